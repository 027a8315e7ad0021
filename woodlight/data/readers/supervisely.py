"""Supervisely: `ann/NAME.jpg.json` for each `img/NAME.jpg`."""

import base64
import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from woodlight.core.classes import class_key
from woodlight.core.detections import area, intersection
from woodlight.core.errors import WoodlightError
from woodlight.core.files import read_json
from woodlight.data.readers.listing import Box, Listing, named, outline


def read(root: Path, files: list[Path], labels: list[Path]) -> Listing:
    listing = Listing(root, files)

    def read_file(label: Path) -> None:
        image = Path(label.stem)
        if entry := listing.entry(label, label.stem if listing.has_image(label.stem) else image.stem, image.suffix):
            content = read_json(label)
            entry.size = float(content["size"]["width"]), float(content["size"]["height"])
            drawn = [
                (shape["geometryType"], Box(named(shape["classTitle"]), _corners(shape)))
                for shape in content["objects"]
            ]
            rectangles = [box for kind, box in drawn if kind == "rectangle"]
            entry.boxes = rectangles + [b for kind, b in drawn if kind != "rectangle" and not _repeats(b, rectangles)]

    listing.read_each(labels, read_file)
    return listing


def _corners(shape: dict) -> list[float]:
    if "bitmap" not in shape:
        left, top, right, bottom = outline(shape["points"]["exterior"])
        return [left, top, right + 1, bottom + 1]  # Supervisely's last row and column are inside the shape.
    try:
        width, height = Image.open(io.BytesIO(zlib.decompress(base64.b64decode(shape["bitmap"]["data"])))).size
    except zlib.error:
        raise WoodlightError("holds a damaged bitmap") from None
    left, top = shape["bitmap"]["origin"]
    return [left, top, left + width, top + height]


def _repeats(mask: Box, rectangles: list[Box]) -> bool:
    """Dataset Ninja's copies give a defect twice: as a rectangle, and as one or more masks inside it."""
    same = np.array([box.corners for box in rectangles if class_key(box.name) == class_key(mask.name)]).reshape(-1, 4)
    own = np.array([mask.corners])
    return bool((intersection(own, same) >= 0.7 * area(own)).any())
