"""One reader per format, chosen from the files that are there."""

from pathlib import Path

from woodlight.core.errors import WoodlightError
from woodlight.core.files import read_yaml
from woodlight.core.images import is_image, walk
from woodlight.data.readers import coco, supervisely, voc, vsb, yolo
from woodlight.data.readers.listing import Listing

_YAML = (".yaml", ".yml")


def read(path: Path, names: list[str] | None) -> Listing:
    """The images and labels of a folder, or of a YAML, JSON or Parquet file. `names` name YOLO's class numbers."""
    if path.is_dir():
        return _read_folder(path, names)
    suffix = path.suffix.lower()
    if suffix in _YAML:
        return yolo.read_described(path, names)
    if suffix == ".parquet":
        return vsb.read_parquet(path.parent, [path])
    if suffix == ".json":
        files = walk(root := path.parent)
        if not any(map(is_image, files)):
            files = walk(root := root.parent)
        listing = coco.read(root, files, [path])
        listing.entries = {image: entry for image, entry in listing.entries.items() if entry.source}
        return listing
    raise WoodlightError(f"{path}: give the data's folder, or its .yaml, COCO .json or .parquet file")


def _read_folder(root: Path, names: list[str] | None) -> Listing:
    if description := _description(root, [file for file in sorted(root.iterdir()) if file.is_file()]):
        return yolo.read_described(description, names)
    files = walk(root)
    if description := _description(root, files):
        return yolo.read_described(description, names)

    def ending(text: str) -> list[Path]:
        return [file for file in files if file.name.lower().endswith(text)]

    if ending(".parquet"):
        return vsb.read_parquet(root, files)
    stems = {file.stem.casefold() for file in files if is_image(file)}
    if not stems:
        raise WoodlightError(f"{root}: holds no images")
    if ending(vsb.ENDING):
        return vsb.read_original(root, files)
    if any(file.stem.casefold() in stems for file in ending(".txt")):
        return yolo.read_folder(root, files, names)
    if labels := ending(".xml"):
        return voc.read(root, files, labels)
    if labels := [file for file in ending(".json") if file.parent.name.lower() == "ann" or is_image(Path(file.stem))]:
        return supervisely.read(root, files, labels)
    return coco.read(root, files, ending(".json"))


def _description(root: Path, files: list[Path]) -> Path | None:
    """The `data.yaml` among these files, or the only YAML that lists classes."""
    found = [file for file in files if file.suffix.lower() in _YAML and not file.name.startswith(".")]
    found = [file for file in found if file.stem.lower() == "data"] or [
        file for file in found if "names" in map(str.lower, map(str, read_yaml(file)))
    ]
    if len(found) > 1:
        raise WoodlightError(f"{root}: holds both {found[0]} and {found[1]}; give the one that you mean")
    return found[0] if found else None
