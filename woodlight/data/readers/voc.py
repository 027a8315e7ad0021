"""Pascal VOC: an XML file per image, and perhaps lists of splits under `ImageSets`."""

from pathlib import Path
from xml.etree import ElementTree

from woodlight.core.errors import WoodlightError
from woodlight.core.files import read_text
from woodlight.data.readers.listing import BadLine, Box, Listing, split_named


def read(root: Path, files: list[Path], labels: list[Path]) -> Listing:
    listing = Listing(root, files)
    lists = [file for file in files if "ImageSets" in file.parts and file.stem.isalpha() and split_named(file.stem)]
    splits = {line.strip(): split_named(file.stem) for file in lists for line in read_text(file).splitlines()}

    def read_file(label: Path) -> None:
        try:
            tree = ElementTree.fromstring(label.read_bytes().lstrip())
        except ElementTree.ParseError as error:
            raise BadLine(error.position[0], f"is not valid XML: {error}") from None
        for element in tree.iter():
            element.tag = element.tag.lower()
        if tree.tag != "annotation":
            raise WoodlightError(f"is not Pascal VOC: its root is <{tree.tag}>, not <annotation>")
        named = Path((tree.findtext("filename") or "").strip())
        if entry := listing.entry(label, label.stem if listing.has_image(label.stem) else named.stem, named.suffix):
            entry.split = splits.get(label.stem, entry.split)
            if tree.findtext("size/width") and (size := (_number(tree, "size/width"), _number(tree, "size/height")))[0]:
                entry.size = size
            for found in tree.findall("object"):
                corners = [_number(found, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
                entry.boxes.append(Box(_text(found, "name"), corners))

    listing.read_each(labels, read_file)
    return listing


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def _number(element: ElementTree.Element, path: str) -> float:
    return float(_text(element, path).replace(",", "."))
