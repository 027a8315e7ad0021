"""One labelled image."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from woodlight.core.detections import Detections
from woodlight.core.drawing import draw
from woodlight.core.geometry import View
from woodlight.core.images import ImageFile

_PICTURE_WIDTH, _PICTURE_HEIGHT = 480, 360


@dataclass(frozen=True)
class Sample:
    path: Path
    width: int
    height: int
    digest: str  # of the file's bytes
    truth: Detections
    board: str
    split: str | None = None
    original: str | None = None  # the digest of the image that this one is an altered copy of

    def view(self, across: int) -> View:
        return View.of(self.width, self.height, across)

    def picture(
        self, found: Detections, classes: list[str], caption: str, around: Detections | None = None
    ) -> np.ndarray:
        """A small picture with `found` drawn. Of a long board, the stretch at the first box of `around`."""
        view = self.view(_PICTURE_WIDTH)
        first = view.inward(self.truth if around is None else around).boxes[:1, 1].sum()
        top = int(np.clip(first - 60, 0, max(0, view.height - _PICTURE_HEIGHT)))
        pixels = view.pixels(ImageFile(self.path))[top : top + _PICTURE_HEIGHT]
        return draw(pixels, view.inward(found).within(0, top, view.width, len(pixels)), classes, caption)

    def close_up(
        self, around: Detections, size: tuple[int, int], most_zoom: float
    ) -> tuple[np.ndarray, Callable[[Detections], Detections]]:
        """A picture of at most `size` that shows these boxes, and the function that puts any boxes into it."""
        own, first, last = np.array([self.width, self.height]), around.boxes[:, :2].min(0), around.boxes[:, 2:].max(0)
        zoom = 1 / max(1 / most_zoom, *(1.3 * (last - first).clip(max=own) / size))
        window = np.minimum(np.divide(size, zoom), own)
        corner = ((first + last - window) / 2).clip(0, own - window)
        whole = Image.fromarray(ImageFile(self.path).pixels(min(1, zoom)))
        region = (np.concatenate([corner, corner + window]) * np.tile(whole.size / own, 2)).clip(max=whole.size * 2)
        part = whole.resize((window * zoom).round().clip(min=1).astype(int).tolist(), box=tuple(region))
        return np.asarray(part), lambda found: (shown := found.within(*corner, *window)).at(shown.boxes * zoom)
