"""The stretches of a board that cannot be judged, and why."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from woodlight.core.errors import WoodlightError
from woodlight.core.geometry import runs
from woodlight.core.weights import Card
from woodlight.inference.adapting import Adapted, training_wood
from woodlight.inference.belt import grain_evidence, warmth
from woodlight.inference.calibration import Clear
from woodlight.inference.optics import Optics
from woodlight.inference.outline import CELL, cells
from woodlight.line.board import UNCLEAR_DIRECTION

PATCH = 2 * CELL
"""The side in pixels of the patches in which wood is checked."""

_WINDOW = 13  # patches along the board that are judged together
_DARKEST = 14
WHITE = 250
_BURNT_SHARE = 0.7
_WOOD_MM = (20, 1500)
_MOST_ENLARGED, _MOST_MISMATCH, _MOST_UNLIKE = 4, 1.5, 3


class Unjudged(NamedTuple):
    start: int  # in the network's rows
    end: int
    reason: str


@dataclass(frozen=True)
class Surface:
    """A board's wood in patches. `detail`, `noise` and `burnt` hold a value per row of patches and side."""

    colours: np.ndarray  # as the network sees them
    inside: np.ndarray  # 1 for a patch that is all wood, away from the edges
    detail: np.ndarray  # (across or along, row, side)
    noise: np.ndarray
    burnt: np.ndarray
    clipped: np.ndarray  # 1 for a patch whose red is at the camera's limit

    @property
    def sharpness(self) -> np.ndarray:
        """The usual detail across and along; infinite where there is no wood to measure."""
        measured = self.detail[:, np.isfinite(self.detail[0])]
        return np.median(measured, axis=1) if measured.size else np.full(2, np.inf)

    @classmethod
    def of(cls, adapted: Adapted) -> "Surface":
        colours = cells(cells(adapted.pixels))
        height, width = colours.shape[:2]
        left, right = _inner_edges(adapted, height)
        columns = np.arange(width, dtype=np.int16)
        inside = ((columns >= left) & (columns < right)).view(np.uint8)
        sides = [inside & (columns < (left + right) // 2), inside & (columns >= (left + right) // 2)]
        weights = np.stack(sides, axis=2).astype(np.float32)

        def mean(values: np.ndarray) -> np.ndarray:
            sums = np.matmul(values[:, None], weights)[:, 0]
            return cv2.blur(sums, (1, _WINDOW)) / np.maximum(counts, 1e-3)

        def roughness(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
            return mean(
                cv2.resize(np.abs(cv2.filter2D(image, -1, kernel)), (width, height), None, 0, 0, cv2.INTER_AREA)
            )

        counts = cv2.blur(weights.sum(axis=1), (1, _WINDOW))
        green = cv2.extractChannel(adapted.pixels[: height * PATCH, : width * PATCH], 1)
        # Wood has lines across and along, but nothing that changes from pixel to pixel in both directions.
        upper, centre, lower = (green[row::PATCH].astype(np.float32) for row in range(3))
        if len(upper) != len(lower):
            centre = lower = upper
        noise = roughness(upper + lower - 2 * centre, _curvature(1)) / 6
        detail = []
        for size, turn in (((green.shape[1], height), np.asarray), ((width, green.shape[0]), np.transpose)):
            averaged = cv2.resize(green, size, interpolation=cv2.INTER_AREA).astype(np.float32)
            fine, coarse = (
                np.sqrt((roughness(averaged, turn(_curvature(lag))) ** 2 - 1.5 * noise**2).clip(min=0))
                for lag in (2, 4)
            )
            detail.append(fine * fine / np.maximum(coarse, fine + 1e-3))
        raw = cv2.resize(
            adapted.scan[: height * PATCH, : width * PATCH], (width, height), None, 0, 0, cv2.INTER_NEAREST
        )
        tops = [(plane >= WHITE).view(np.uint8) for plane in cv2.split(raw)]
        red, green, blue = (tops[channel] for channel in adapted.channels)
        burnt, clipped = mean((green & (red | blue)).astype(np.float32)), cv2.dilate(red, np.ones((3, 3)))
        # A window that holds only a board's last rows may show nothing but the shadow at its end.
        measured = (counts > 2) & (cv2.blur(weights.max(axis=1), (1, _WINDOW)) > 0.25)
        return cls(colours, inside, np.where(measured, detail, np.inf), 1.25 * noise, burnt, clipped)


def _curvature(lag: int) -> np.ndarray:
    kernel = np.zeros((1, 2 * lag + 1), np.float32)
    kernel[0, ::lag] = 1, -2, 1
    return kernel


def _inner_edges(adapted: Adapted, height: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of patches, the first that is clear of the wood's edges and ends, and the one after the last."""
    outline = adapted.outline
    edges: np.ndarray = np.zeros_like(outline.edges, np.float32)
    for start, end in outline.stretches:
        own, usual = outline.edges[start + 1 : end - 1], outline.straight[start + 1 : end - 1]
        edges[start + 1 : end - 1] = np.column_stack([-np.maximum(own, usual)[:, 0], np.minimum(own, usual)[:, 1]]) - 3
    edges = cv2.erode(edges, np.ones((5, 1)))[: 2 * height : 2] // 2
    return -edges[:, :1].astype(np.int16), edges[:, 1:].astype(np.int16)


def unjudged(adapted: Adapted, surface: Surface, clear: Clear) -> list[Unjudged]:
    """In order along the board. A stretch that has several faults is named by the first."""
    outline, rows = adapted.outline, len(adapted.outline.present)

    def widened(flags: np.ndarray) -> np.ndarray:
        """From the middles of windows of patches to rows of cells. A fault starts some way before it shows."""
        whole = cv2.dilate(flags.max(axis=1)[:, None].astype(np.uint8), np.ones((_WINDOW + 6, 1))).ravel().repeat(2)
        return np.pad(whole, (0, max(0, rows - len(whole))), "edge")[:rows].astype(bool) & outline.present

    sharpness = (surface.detail / np.maximum(clear.detail, 1e-6)[:, None, None]).min(axis=0)
    blurred = widened(sharpness < 1.25)  # A blurred stretch reaches as far as the wood looks at all soft.
    certain = widened(sharpness < 1)
    for start, end in runs(blurred):
        blurred[start:end] = certain[start:end].any()
    blank = outline.blank.copy()
    for start, end in runs(blank):  # Beyond a stretch of belt, it cannot be more of this board.
        blank[start:end] = outline.present[max(0, start - 8) : end + 8].any()
    reasons = {
        "no picture": blank,
        "too dark": (adapted.colours.max(axis=1) < _DARKEST) & outline.present,
        "burnt out": widened(surface.burnt > _BURNT_SHARE),
        "too noisy": widened(surface.noise > clear.noise),
        "blurred": blurred,
    }
    found, free = [], np.ones(rows, bool)
    for reason, flags in reasons.items():
        found += [Unjudged(CELL * start, CELL * end, reason) for start, end in runs(flags & free).tolist()]
        free &= ~flags
    return sorted(found)


def covered(found: list[Unjudged], rows: int) -> np.ndarray:
    flags = np.zeros(rows, bool)
    for start, end, _ in found:
        flags[start:end] = True
    return flags


def check_whole(adapted: Adapted, card: Card, optics: Optics) -> None:
    """Raises for what makes the whole scan unfit to judge."""
    colour, edged = np.median(adapted.colours, axis=0), adapted.lane.sides > 0
    if not edged and (adapted.contrast < 0.002 or (colour.max() < 40 and warmth(colour) < 0.5)):
        raise WoodlightError("shows no board: the picture is dark or blank")
    if not adapted.direction_known:
        raise WoodlightError(UNCLEAR_DIRECTION)
    wood, scale, width = training_wood(card), adapted.view.scale_x, adapted.wood_width
    cause = None
    if optics.mm_per_px and wood.mm_per_px:
        millimetres, right = width / scale * optics.mm_per_px[0], np.divide(optics.mm_per_px, wood.mm_per_px)
        if not _WOOD_MM[0] <= millimetres <= _WOOD_MM[1]:
            cause = f"the board would be {millimetres:,.0f} mm wide; check --mm-per-px"
        elif right.max() > _MOST_ENLARGED:
            cause = f"its pixels are {right.max():.1f} times as coarse as the weights'; check --mm-per-px"
        elif not 1 / _MOST_MISMATCH <= scale / right[0] <= _MOST_MISMATCH:
            cause = f"--across shows the wood at {scale / right[0]:.2g} times the weights' scale; leave it out"
    elif not wood.widths[0] / _MOST_UNLIKE <= width <= wood.widths[2] * _MOST_UNLIKE:
        cause = f"the wood would be {width:.0f} px wide, and the weights know {wood.widths[1]:.0f}; check --across"
    elif scale > _MOST_ENLARGED:
        cause = f"the wood is only {width / scale:.0f} px wide, and the weights know {wood.widths[1]:.0f}"
    if cause:
        raise WoodlightError(f"cannot judge: absurd scale: {cause}")


def check_enough(adapted: Adapted, found: list[Unjudged]) -> None:
    """Raises if hardly any of the wood can be judged, or if it is no wood."""
    judged = adapted.outline.present & ~covered(found, CELL * len(adapted.outline.present))[::CELL]
    if judged.sum() <= 0.05 * adapted.outline.present.sum():
        raise WoodlightError(f"cannot judge: {max(found, key=lambda stretch: stretch.end - stretch.start).reason}")
    # An empty belt with a rough surface is sharp and well lit. Wood has grain, or else edges and a warm colour.
    if not (adapted.lane.sides and warmth(np.median(adapted.colours, axis=0)) > 0.5):
        start, end = CELL * max(adapted.outline.stretches, key=lambda stretch: stretch[1] - stretch[0])
        left, right = CELL * adapted.outline.straight[(start + end) // (2 * CELL)]
        parts = np.array_split(adapted.pixels[start:end, max(0, left) : right], 1 + (end - start) // 1000)
        if all(grain_evidence(part) < 0.5 for part in parts):
            raise WoodlightError("shows no board: nothing in it has the grain of wood")
