"""How an image meets a network: upright, scaled to the training width, and cut into tiles if long."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from woodlight.core.detections import Detections, transpose
from woodlight.core.errors import WoodlightError
from woodlight.core.images import MAX_PIXELS, ImageFile, resize

BOARD_ASPECT = 4


def is_board(width: int, height: int) -> bool:
    """Whether an image is a whole board, whose short side lies across the wood. A frame's width does."""
    return max(width, height) > BOARD_ASPECT * min(width, height)


@dataclass(frozen=True)
class View:
    """The mapping between an image's own pixels and the upright, scaled ones that a network sees."""

    width: int
    height: int
    turned: bool
    scale_x: float
    scale_y: float

    @classmethod
    def of(cls, width: int, height: int, across: int, turned: bool | None = None) -> Self:
        """The view in which the side that lies across the wood is `across` pixels wide."""
        if turned is None:
            turned = width > height and is_board(width, height)
        if turned:
            width, height = height, width
        along = max(1, round(height * across / width))
        if across * along > MAX_PIXELS:
            raise WoodlightError(f"a {width}×{height} image is over the limit of {MAX_PIXELS:,} pixels once scaled")
        return cls(across, along, turned, across / width, along / height)

    def pixels(self, image: ImageFile | np.ndarray) -> np.ndarray:
        source = image.pixels(self.scale_x) if isinstance(image, ImageFile) else image
        if self.turned:
            return cv2.transpose(resize(source, self.height, self.width))
        return resize(source, self.width, self.height)

    def inward(self, found: Detections) -> Detections:
        boxes = transpose(found.boxes) if self.turned else found.boxes
        return found.at(boxes * ([self.scale_x, self.scale_y] * 2))

    def outward(self, found: Detections) -> Detections:
        boxes = found.boxes / ([self.scale_x, self.scale_y] * 2)
        return found.at(transpose(boxes) if self.turned else boxes).rounded()


def tile_tops(length: int, tile: int, overlap: int) -> list[int]:
    """Where the fewest evenly spread tiles start that cover `length` and share `overlap` or more."""
    count = max(1, math.ceil((length - overlap) / (tile - overlap)))
    return np.linspace(0, max(0, length - tile), count).round().astype(int).tolist()
