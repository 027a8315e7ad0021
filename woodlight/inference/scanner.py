"""Images of any size through a network of any kind, to detections in the images' own pixels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from woodlight.core.detections import Detections, one_per_defect, select
from woodlight.core.errors import WoodlightError
from woodlight.core.geometry import ScaleError, View, tile_tops
from woodlight.core.hardware import cores
from woodlight.core.images import ImageFile
from woodlight.core.progress import ahead, progress
from woodlight.core.weights import Card
from woodlight.inference.adapting import adapt_file, unstretched, upright_card
from woodlight.inference.familiar import as_trained
from woodlight.inference.optics import Optics
from woodlight.inference.stitching import stitch, stitch_across

Network = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From uint8 (images, height, width, 3) to boxes (images, n, 4) and scores (images, n, classes)."""

STRIDE = 32
BOARD_TILES = range(896, 1153, 64)  # The usual lengths of a board's tiles: few, so that each can be compiled.
_LONGEST_TILE = 1120
_OVERLAP = 96
_BATCH_PIXELS = 2_500_000
_BATCH_IMAGES = 16
_SURE = 0.1


class _Loaded(NamedTuple):
    scanner: "Scanner"
    view: View
    pixels: np.ndarray
    size: tuple[int, int] | None = None  # of the image, where `pixels` may reach beyond it

    def placed(self, found: Detections) -> Detections:
        found = self.view.outward(found)
        return found.within(0, 0, *self.size) if self.size else found


def _surest(views: list[_Loaded], floor: float) -> Detections:
    """The detections of the view in which the network is surest."""
    lowest = min(floor, _SURE) if views[1:] else floor
    found = [view.placed(next(view.scanner.scan([view.pixels], len(view.pixels), lowest))) for view in views]
    if not views[1:]:
        return found[0]
    best = max(found, key=lambda boxes: (one_per_defect(boxes, _SURE).scores ** 4).sum())
    return best[best.scores >= floor]


class Scanner:
    optics = Optics()
    refuses_shapes = True  # If not, an image that cannot be scaled has no detections.

    def __init__(self, network: Network, card: Card, batches: bool = True) -> None:
        """A network that gains nothing from `batches` is called from several threads at once."""
        self.network, self.card, self.batches = network, card, batches

    @cached_property
    def upright(self) -> "Scanner":
        """A scanner for wood that runs down the image, whichever way it ran in the training frames."""
        if (card := upright_card(self.card)) is self.card:
            return self

        def network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            boxes, scores = self.network(np.ascontiguousarray(pixels.swapaxes(1, 2)))
            return boxes[..., [1, 0, 3, 2]], scores

        return Scanner(network, card, self.batches)

    def renamed(self, classes: Sequence[str]) -> "Scanner":
        """With a new name for each class. Classes that get the same name become one, and their scores add up."""
        if (names := list(dict.fromkeys(classes))) == self.card.classes:
            return self
        merging = np.array([[old == name for name in names] for old in classes], np.float32)

        def network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            boxes, scores = self.network(pixels)
            return boxes, (scores @ merging).clip(max=1)

        return Scanner(network, replace(self.card, classes=names), self.batches)

    def files(self, paths: Iterable[Path], floor: float) -> Iterator[Detections | WoodlightError]:
        """Each file's detections or its error, in order. The next files decode meanwhile."""

        def load(path: Path) -> list[_Loaded] | Detections | WoodlightError:
            try:
                views = self._views(ImageFile(path))
            except ScaleError as error:
                return ScaleError(f"{path}: {error}") if self.refuses_shapes else Detections.of()
            except WoodlightError as error:
                return error
            return views if self.batches else _surest(views, floor)

        def batch(item: object) -> "tuple[Scanner, tuple[int, ...]] | None":
            return (item[0].scanner, item[0].pixels.shape) if isinstance(item, list) and len(item) == 1 else None

        loaded = ahead(load, paths, min(cores() + (not self.batches), 8), _BATCH_IMAGES // 4)
        for kind, group in itertools.groupby(loaded, batch):
            if not kind:
                yield from (_surest(item, floor) if isinstance(item, list) else item for item in group)
                continue
            first, second = itertools.tee(views[0] for views in cast(Iterator[list[_Loaded]], group))
            for found, item in zip(kind[0].scan((i.pixels for i in first), kind[1][0], floor), second, strict=True):
                yield item.placed(found)

    def all_files(self, paths: Sequence[Path], floor: float, doing: str) -> list[Detections]:
        """With a progress bar. The first file that cannot be read raises its error."""
        found = []
        for result in progress(self.files(paths, floor), doing, len(paths)):
            if isinstance(result, WoodlightError):
                raise result
            found.append(result)
        return found

    def _views(self, image: ImageFile) -> list[_Loaded]:
        """The ways to show an image. A square one may be a frame that was stretched, as Roboflow exports them."""
        if plain := as_trained(image, self.card, self.optics):
            return [_Loaded(self, *plain)]
        views = [adapt_file(image, self.card, self.optics), *unstretched(image, self.card, self.optics)]
        return [_Loaded(self.upright, adapted.view, adapted.pixels, adapted.size) for adapted in views]

    def scan(self, images: Iterable[np.ndarray], length: int, floor: float, grid: int = 1) -> Iterator[Detections]:
        """Upright images at the network's scale, all `length` pixels long and equally wide."""
        tile, tops = self._tiling(length, grid)
        found = self._run((image[top : top + tile] for image in images for top in tops), floor)
        while tiles := list(itertools.islice(found, len(tops))):
            yield stitch(tiles, tops, tile, self.card.height)

    def scan_rows(self, pixels: np.ndarray, top: int, bottom: int, floor: float) -> Detections:
        """These rows of a board. With `top` a multiple of `STRIDE`, every tile meets the board on the same grid."""
        rows = pixels[top : bottom + (top - bottom) % STRIDE]
        if spare := -len(rows) % STRIDE if len(rows) > self.card.height else 0:
            rows = cv2.copyMakeBorder(rows, 0, spare, 0, 0, cv2.BORDER_REFLECT)
        found = next(self.scan([rows], len(rows), floor, STRIDE))
        return found.at(found.boxes + [0, top] * 2).within(0, 0, pixels.shape[1], len(pixels))

    def _tiling(self, length: int, grid: int) -> tuple[int, list[int]]:
        frame = self.card.height
        if not self.card.any_size:
            tile = length if length <= 1.25 * frame else frame
            return tile, tile_tops(length, tile, tile // 3)
        count = len(tile_tops(length, max(_LONGEST_TILE, frame), _OVERLAP))
        if count == 1:
            return length, [0]
        count += count % 2  # Tiles go through in pairs, one for each of two cores.
        step = STRIDE if grid == 1 else BOARD_TILES.step
        tile = step * -(-(length + (count - 1) * _OVERLAP) // (step * count))
        return tile, [grid * top for top in tile_tops(length // grid, tile // grid, _OVERLAP // grid)]

    def _run(self, tiles: Iterator[np.ndarray], floor: float) -> Iterator[Detections]:
        for first in tiles:
            height, width, _ = first.shape
            if width > self.card.width and not self.card.any_size:
                lefts = tile_tops(width, self.card.width, self.card.width // 3)
                parts = self._run((first[:, left : left + self.card.width] for left in lefts), floor)
                yield stitch_across(list(parts), lefts, self.card.width)
                continue
            more = min(_BATCH_IMAGES, max(2, _BATCH_PIXELS // (2 * height * width) * 2)) - 1
            pixels = np.stack([first, *itertools.islice(tiles, more)])
            # A short image is padded as it is in training, not stretched.
            if height < self.card.height:
                pixels = np.pad(pixels, ((0, 0), (0, self.card.height - height), (0, 0), (0, 0)))
            frames = max(1, height // self.card.height) * max(1, width // self.card.width)
            for boxes, scores in zip(*self.network(pixels), strict=True):
                if not np.isfinite(scores).all():
                    raise WoodlightError("the model's scores are not numbers; its weights are damaged")
                yield select(boxes, scores, floor, frames).within(0, 0, width, height)
