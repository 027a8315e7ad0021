"""YOLO labels: a text file per image, with `data.yaml`, `classes.txt` or neither."""

import os
from pathlib import Path
from typing import Any

from woodlight.core.errors import WoodlightError
from woodlight.core.files import read_text, read_yaml
from woodlight.core.images import is_image, walk
from woodlight.data.dataset import SPLITS, Problem
from woodlight.data.readers.listing import FRACTIONS, BadLine, Box, Entry, Listing, from_centre, outline, split_named
from woodlight.data.readers.rows import rows

_CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


def class_list(path: Path) -> list[str]:
    return [name for line in read_text(path).splitlines() if (name := line.strip())]


def read_folder(root: Path, files: list[Path], names: list[str] | None) -> Listing:
    listing = Listing(root, files)
    lists = {tuple(class_list(file)): file for file in files if file.name.lower() in _CLASS_FILES}
    if not names and len(lists) > 1:
        raise WoodlightError(
            "{} and {} list different classes; give the right ones with --classes".format(*lists.values())
        )
    labels = [
        file
        for file in files
        if file.suffix.lower() == ".txt"
        and file.name.lower() not in _CLASS_FILES
        and (
            listing.has_image(file.stem) or file.parent.name.lower() == "labels" or file.parent.parent.name == "labels"
        )
    ]
    _read_labels(listing, labels, dict(enumerate(names or next(iter(lists), ()))))
    return listing


def read_described(description: Path, names: list[str] | None) -> Listing:
    """The images that a `data.yaml` names."""
    content = {str(key).lower(): value for key, value in read_yaml(description).items()}
    root = description.parent
    listed = {split_named(key): value for key, value in content.items() if key.isalpha() and value}
    if not listed.keys() & set(SPLITS):
        return read_folder(root, walk(root), names or list(_names(content, description).values()))
    listing = Listing(root, [])
    for split in filter(listed.__contains__, SPLITS):
        for place in listed[split] if isinstance(listed[split], list) else [listed[split]]:
            images = _images(root, str(content.get("path") or "."), str(place))
            if not images:
                # Roboflow names a test folder even where it exports none.
                message = f"'{split}: {place}' leads to no images"
                listing.problems.append(Problem("missing split", str(description), message, fatal=split != "test"))
            for image in images:
                if image not in listing.entries:
                    listing.add(Entry(image, split=split))
                elif (other := listing.entries[image].split) != split:
                    listing.problems.append(
                        Problem(
                            "listed twice",
                            str(description),
                            f"{place} is in {other} and in {split}; it counts as {other}",
                        )
                    )
                    break
    folders = sorted(
        {folder for image in {image.parent for image in listing.entries} for folder in (image, _label_folder(image))}
    )
    texts = [
        file
        for folder in folders
        if folder.is_dir()
        for file in sorted(folder.iterdir())
        if file.suffix.lower() == ".txt"
    ]
    labels = [file for file in texts if listing.has_image(file.stem)]
    if not (names or content.get("names")):
        names = next((class_list(file) for file in root.iterdir() if file.name.lower() in _CLASS_FILES), None)
    _read_labels(listing, labels, dict(enumerate(names)) if names else _names(content, description))
    return listing


def _names(content: dict[str, Any], description: Path) -> dict[int, str]:
    names = content.get("names") or {}
    try:
        return {int(n): str(name) for n, name in (enumerate(names) if isinstance(names, list) else names.items())}
    except (AttributeError, ValueError):
        raise WoodlightError(f"{description}: 'names' must be a list, or map numbers to names") from None


def _images(root: Path, base: str, place: str) -> list[Path]:
    """`path` is often from another machine, and Roboflow writes `../train` for `train`."""
    place = place.replace("\\", "/")
    tried = (root / base / place, root / place.removeprefix("../"), root / place)
    order = (1, 0, 2) if place.startswith("../") else (0, 1, 2)
    found = next((Path(os.path.normpath(tried[i])) for i in order if tried[i].exists()), None)
    if found is None:
        return []
    if found.is_dir():
        return list(filter(is_image, walk(found)))
    return [Path(os.path.normpath(found.parent / line.replace("\\", "/"))) for line in class_list(found)]


def _label_folder(images: Path) -> Path:
    parts = list(images.parts)
    last = max((i for i, part in enumerate(parts) if part.lower() == "images"), default=None)
    if last is None:
        return images
    above = Path(*parts[:last])
    return next((f for f in above.iterdir() if f.name.lower() == "labels"), above / "labels").joinpath(
        *parts[last + 1 :]
    )


def _read_labels(listing: Listing, labels: list[Path], names: dict[int, str]) -> None:
    if labels and not names:
        raise WoodlightError(
            f"{listing.root}: nothing here says which number is which class; give the names in order with "
            "--classes A,B,C (for Kaggle's copy of VSB: --classes kaggle)"
        )
    listing.classes = [names[number] for number in sorted(names)]

    def read(label: Path) -> None:
        if entry := listing.entry(label, label.stem):
            entry.size = FRACTIONS
            entry.boxes = [_box(*row, names) for row in rows(label)]

    listing.read_each(labels, read)


def _box(line: int, written: str, values: list[float], names: dict[int, str]) -> Box:
    number = written.replace(",", ".").partition(".")
    if not number[0].isdecimal() or number[2].strip("0") or int(number[0]) not in names:
        raise BadLine(line, f"class {written} is out of range: the classes are numbered {min(names)} to {max(names)}")
    if len(values) % 2:
        raise BadLine(line, f"has {len(values)} numbers after the class: a box has four, and a polygon pairs")
    corners = from_centre(*values) if len(values) == 4 else outline(list(zip(values[::2], values[1::2], strict=True)))
    return Box(names[int(number[0])], corners, line)
