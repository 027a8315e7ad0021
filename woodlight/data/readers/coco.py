"""COCO JSON: one file per split, or one for all."""

import os
from pathlib import Path, PurePosixPath

from woodlight.core.errors import WoodlightError
from woodlight.core.files import read_json
from woodlight.data.readers.listing import Box, Entry, Listing, named, outline, split_named


def read(root: Path, files: list[Path], labels: list[Path]) -> Listing:
    listing = Listing(root, files)

    def read_file(label: Path) -> None:
        content = read_json(label)
        if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
            return
        names = {category["id"]: named(category["name"]) for category in content["categories"]}
        entries: dict[object, Entry | None] = {}
        for image in content["images"]:
            name = PurePosixPath(image["file_name"].replace("\\", "/"))
            entry = entries[image["id"]] = listing.entry(label, name.stem, name.suffix, _exact(listing, label, name))
            if entry:
                entry.split = split_named(label.stem) or entry.split
                if image.get("width") and image.get("height"):
                    entry.size = float(image["width"]), float(image["height"])
        for annotation in content["annotations"]:
            if annotation["category_id"] not in names:
                raise WoodlightError(
                    f"class {annotation['category_id']} is out of range: 'categories' does not list it"
                )
            if annotation["image_id"] not in entries:
                raise WoodlightError(f"a box is on image {annotation['image_id']}, which 'images' does not list")
            if entry := entries[annotation["image_id"]]:
                entry.boxes.append(Box(names[annotation["category_id"]], _corners(annotation)))
        # Roboflow lists the parent of all classes as a class.
        parents = {
            category.get("supercategory")
            for category in content["categories"]
            if category.get("supercategory") != category["name"]
        }
        listing.classes += [names[number] for number in sorted(names) if names[number] not in parents]

    listing.read_each(labels, read_file)
    return listing


def _exact(listing: Listing, label: Path, name: PurePosixPath) -> Path | None:
    bases = (label.parent, listing.root, listing.root / "images")
    return next((path for base in bases if (path := Path(os.path.normpath(base / name))) in listing.entries), None)


def _corners(annotation: dict) -> list[float]:
    if annotation.get("bbox"):
        x, y, width, height = map(float, annotation["bbox"])
        return [x, y, x + width, y + height]
    values = [value for polygon in annotation["segmentation"] for value in polygon]
    return outline(list(zip(values[::2], values[1::2], strict=True)))
