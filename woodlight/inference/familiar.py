"""Frames like the training frames, which the network takes as they are.

Adapting one would cost as much time as the network does, and some accuracy too.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from woodlight.core.files import digest
from woodlight.core.geometry import View, is_board
from woodlight.core.images import ImageFile
from woodlight.core.weights import LOOK_BANDS, SEEN_DIGITS, Card
from woodlight.inference.belt import grain_evidence, middle
from woodlight.inference.optics import Optics
from woodlight.inference.outline import HUES

_SLACK = 0.25  # of the training frames' range, on each side
_LEAST_SLACK = np.append(np.full(6 * LOOK_BANDS, 6), 0.5)  # grey levels, and units of `grain_evidence`
_TALLEST, _SAME_SCALE = 1.25, 0.02


def look(pixels: np.ndarray) -> np.ndarray:
    """The usual colour of each band across a frame and of each band along it, and the direction of its grain."""
    height, width = pixels.shape[:2]
    sampled = cv2.resize(pixels, (8 * LOOK_BANDS,) * 2, interpolation=cv2.INTER_NEAREST)
    grid = cv2.resize(sampled, (LOOK_BANDS,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32) @ HUES
    centre = pixels[height // 8 : -height // 8, width // 8 : -width // 8]
    return np.append([middle(grid, 0), middle(grid, 1)], grain_evidence(centre))


def usual_looks(frames: Sequence[np.ndarray]) -> list[list[float]]:
    """The least and the greatest value of each entry of `look` that counts as like these frames."""
    low, high = np.quantile(list(map(look, frames)), [0.02, 0.98], axis=0)
    slack = np.maximum(_SLACK * (high - low), _LEAST_SLACK)
    return np.round([low - slack, high + slack], 1).tolist()  # type: ignore[no-any-return]


def as_trained(image: ImageFile, card: Card, optics: Optics) -> tuple[View, np.ndarray] | None:
    """The image as training would show it, or None if it must be adapted. A direction or a calibration always adapts.

    Images of the weights' own data set are never adapted, so that a run's scores can be repeated.
    """
    if optics.sideways is not None:
        return None
    if not card.wood or digest(image.data)[:SEEN_DIGITS] in card.own:
        view = View.of(image.width, image.height, card.width)
        return view, view.pixels(image)
    scale = card.width / image.width
    if not card.wood.looks or is_board(image.width, image.height) or scale * image.height > _TALLEST * card.height:
        return None
    wanted = np.divide(optics.mm_per_px, card.wood.mm_per_px) if optics.mm_per_px and card.wood.mm_per_px else scale
    if np.max(np.abs(wanted / scale - 1)) > _SAME_SCALE:
        return None
    view = View.of(image.width, image.height, card.width)
    values, (low, high) = look(pixels := view.pixels(image)), card.wood.looks
    return (view, pixels) if (low <= values).all() and (values <= high).all() else None
