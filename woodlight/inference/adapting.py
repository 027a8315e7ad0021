"""Brings a scan to the model: upright, at the training scale, cropped to the wood, and in the training colours."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from woodlight.core.geometry import ScaleError, View, check_scaled, is_board, runs
from woodlight.core.images import ImageFile
from woodlight.core.weights import Card, Wood
from woodlight.inference.belt import Lane, find_direction, find_lane
from woodlight.inference.familiar import as_trained
from woodlight.inference.optics import Optics
from woodlight.inference.outline import CELL, Outline, cells, trace

_MARGIN = 8
_SCALE_STEPS = 16  # per doubling: few sizes, so that frames go through the network in batches
_GAIN_STEP = 0.03
_USUAL_SHARE = 0.87
_USUAL_BELT = [14.0, 18.0, 18.0]


class Scan(Protocol):
    width: int
    height: int

    def pixels(self, scale: float = 1.0) -> np.ndarray:
        """At `scale` times its size or more."""


class Array:
    """A scan that is already in memory. `size` is its width and height, if `pixels` are reduced."""

    def __init__(self, pixels: np.ndarray, size: tuple[int, int] | None = None) -> None:
        self.width, self.height = size or pixels.shape[1::-1]
        self._pixels = pixels

    def pixels(self, scale: float = 1.0) -> np.ndarray:
        return self._pixels


@dataclass(frozen=True)
class Adapted:
    view: View
    scan: np.ndarray  # in its own colours
    pixels: np.ndarray  # as the network sees it
    outline: Outline
    colours: np.ndarray  # of the scan's wood, for each row of the outline
    contrast: float
    gamma: float  # the exponent that brought it to the training wood's
    wanted: list[float]  # the colour that the wood was given
    channels: list[int]  # of the scan, in the network's order
    lane: Lane
    direction_known: bool
    size: tuple[int, int]  # of the image, as it is stored

    @property
    def colour(self) -> np.ndarray:
        """The wood's usual colour in the scan."""
        return np.median(self.colours[self.outline.present], axis=0)

    @property
    def belt(self) -> np.ndarray | None:
        return np.mean([belt.colour for belt in self.lane.belts if belt], axis=0) if self.lane.sides else None

    @property
    def wood_width(self) -> float:
        """In the network's pixels."""
        return CELL * float(np.median(np.diff(self.outline.edges[self.outline.present])))


def training_wood(card: Card) -> Wood:
    """Weights of format 1 record nothing, so their wood is taken to fill most of a frame on a dark belt."""
    return card.wood or Wood([card.width * share for share in (0.7, _USUAL_SHARE, 1)], belt=_USUAL_BELT)


def adapt(scan: Scan, card: Card, optics: Optics, usually_sideways: bool = False) -> Adapted:
    """`card` is that of a network that takes upright images. A frame of unclear direction is taken to lie as usual."""
    wood = training_wood(card)
    likely = scan.width > scan.height if is_board(scan.width, scan.height) else usually_sideways
    guess = likely_factors(scan.height if likely else scan.width, card, optics)
    source = scan.pixels(max(guess))
    if optics.sideways is None:
        sideways, lane = find_direction(source, optics.belt)
    else:
        sideways, lane = optics.sideways, find_lane(source.swapaxes(0, int(optics.sideways)), optics.belt)
    turned = sideways or False
    if sideways is None and likely:
        turned, lane = True, find_lane(source.swapaxes(0, 1), optics.belt)
    width, height = (scan.height, scan.width) if turned else (scan.width, scan.height)
    across, along = likely_factors(width, card, optics, lane)

    # A board may drift by its own width, and what lies beyond that or beyond the belt is never needed.
    span, (near, far) = lane.right - lane.left, lane.belts
    first, last = max(lane.left - span, near.reach if near else 0), min(lane.right + span, far.reach if far else 1)
    check_scaled(max(1, round(width * (last - first))), height, across, along)
    if max(across, along) * scan.width > 1.2 * source.shape[1] < 1.2 * scan.width:
        source = scan.pixels(max(across, along))
    columns = source.shape[0 if turned else 1]
    start, stop = int(first * columns), max(int(last * columns + 0.5), int(first * columns) + 1)
    part = source[start:stop] if turned else source[:, start:stop]
    first, last = start / columns, stop / columns
    size = max(CELL, round(width * (last - first) * across)), max(CELL, round(height * along))
    scaled = cv2.transpose(resized(part, *size[::-1])) if turned else resized(part, *size)
    across = size[0] / (width * (last - first))

    reduced = cells(scaled)
    inner = replace(lane, left=(lane.left - first) / (last - first), right=(lane.right - first) / (last - first))
    outline = trace(reduced, inner, int(1.8 * card.height / CELL))
    if not outline.present.any():
        outline = replace(outline, present=~outline.present, edges=np.tile([0, reduced.shape[1]], (len(reduced), 1)))
    colours, contrast, swings = outline.appearance(reduced)

    low, high = CELL * outline.straight[:, 0].min(), CELL * outline.straight[:, 1].max()
    needed = high - low + 2 * _MARGIN * (wood.belt is not None)
    canvas = card.width if needed <= card.width + _MARGIN else 32 * -(-needed // 32)
    left = CELL * int((low + high - canvas) // (2 * CELL))
    cropped = _window(scaled, left, canvas)
    outline = replace(outline, edges=outline.edges - left // CELL)
    wanted = wood.colour or np.median(colours, axis=0).tolist()
    channels = _channels(np.median(colours, axis=0), swings, wanted) if wood.colour else [0, 1, 2]
    pixels = _recoloured(cropped, colours, channels, wanted)
    # Within one frame, strong grain cannot be told from a camera's gamma.
    gamma = _gamma(wood.contrast / max(contrast, 1e-3)) if wood.contrast and size[1] > 2 * card.height else 1
    if gamma != 1:
        levels = wanted * (np.arange(256)[:, None, None] / np.maximum(wanted, 1)) ** gamma
        cv2.LUT(pixels, levels.round().clip(0, 255).astype(np.uint8), dst=pixels)
    _paint_belt(pixels, outline, wood.belt or _USUAL_BELT)
    view = View(canvas, size[1], turned, across, size[1] / height, round(first * width * across) + left)
    known, stored = sideways is not None, (scan.width, scan.height)
    return Adapted(view, cropped, pixels, outline, colours, contrast, gamma, wanted, channels, lane, known, stored)


def upright_card(card: Card) -> Card:
    """The card of the same network, were it given its images with the wood running down them."""
    if not (card.wood and card.wood.sideways):
        return card
    return replace(card, width=card.height, height=card.width, wood=replace(card.wood, sideways=False))


def adapt_file(image: Scan, card: Card, optics: Optics) -> Adapted:
    if optics.sideways is None and card.wood and card.wood.sideways is None:  # The training frames lay either way.
        optics = replace(optics, sideways=image.width > image.height and is_board(image.width, image.height))
    return adapt(image, upright_card(card), optics, bool(training_wood(card).sideways))


def unstretched(image: ImageFile, card: Card, optics: Optics) -> Iterator[Adapted]:
    """A square image of unknown scale, brought to the training frames' aspect, if that is far from square."""
    aspect = card.height / card.width
    if image.width == image.height and not (optics.mm_per_px or optics.calibration) and not 1 / 1.5 < aspect < 1.5:
        pixels = image.pixels(min(1, max(card.width, card.height) / image.width))
        rows = max(1, round(len(pixels) * aspect))
        with contextlib.suppress(ScaleError):
            adapted = adapt_file(Array(resized(pixels, len(pixels), rows)), card, optics)
            view, factors = adapted.view, np.array([len(pixels), rows]) / image.width
            across, along = factors[:: -1 if view.turned else 1] * (view.scale_x, view.scale_y)
            yield replace(adapted, view=replace(view, scale_x=across, scale_y=along), size=(image.width, image.height))


def as_seen(image: ImageFile, card: Card) -> tuple[View, np.ndarray]:
    """An image as the network itself takes it."""
    if plain := as_trained(image, card, Optics()):
        return plain
    adapted = adapt_file(image, card, Optics())
    return adapted.view, cv2.transpose(adapted.pixels) if training_wood(card).sideways else adapted.pixels


def likely_factors(width: int, card: Card, optics: Optics, lane: Lane | None = None) -> tuple[float, float]:
    """By how much to scale an upright scan, across and along."""
    wood, factors = training_wood(card), np.full(2, card.width / width)
    if optics.mm_per_px and wood.mm_per_px:
        factors = np.divide(optics.mm_per_px, wood.mm_per_px)
    elif lane:
        narrowest, usual, widest = wood.widths
        if not narrowest <= (found := card.width * (lane.right - lane.left)) <= widest:
            factors *= 2 ** (round(_SCALE_STEPS * np.log2(usual / max(found, 1))) / _SCALE_STEPS)
            factors[abs(factors - 1) < 0.04] = 1  # Resampling would cost more sharpness than it is worth.
    if optics.across:
        factors *= optics.across / width / factors[0]
    factors[abs(factors - 1) < 0.01] = 1
    return float(factors[0]), float(factors[1])


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """By halves, which average as `INTER_AREA` does but are faster, and work when only one side shrinks."""
    while pixels.shape[:2] != (height, width):
        rows, columns = (max(wanted, -(-now // 2)) for wanted, now in zip((height, width), pixels.shape, strict=False))
        enlarges = rows > 1.1 * len(pixels) or columns > 1.1 * pixels.shape[1]
        pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_CUBIC if enlarges else cv2.INTER_LINEAR)
    return pixels


def _window(pixels: np.ndarray, left: int, width: int) -> np.ndarray:
    """These columns, with black for those that the image lacks."""
    inside = pixels[:, max(0, left) : left + width]
    if inside.shape[1] == width:
        return inside
    before = max(0, -left)
    return cv2.copyMakeBorder(inside, 0, 0, before, width - before - inside.shape[1], cv2.BORDER_CONSTANT)


def _channels(colour: np.ndarray, swings: np.ndarray, wanted: list[float]) -> list[int]:
    """Which of the scan's channels are red, green and blue.

    Wood is brightest in red and darkest in blue. Where a scan's is not, the light may be tinted or the channels in
    another order. The grain tells which: it is faintest in red and strongest in blue, under any light.
    """
    if (np.diff(np.log(colour + 4)) < 0.03).all() or (np.diff(wanted) > 0).any():
        return [0, 1, 2]
    return np.argsort(swings - 0.25 * np.log(colour + 4), kind="stable").tolist()  # type: ignore[no-any-return]


def _recoloured(scan: np.ndarray, colours: np.ndarray, channels: list[int], wanted: list[float]) -> np.ndarray:
    """Each stretch of the board in the wanted colour."""
    order = np.eye(3)[channels]
    gains = np.log(np.divide(wanted, colours[:, channels].clip(min=2)))
    steps = (gains / _GAIN_STEP).round()
    starts = np.flatnonzero(np.diff(steps, axis=0, prepend=np.inf).any(axis=1))
    matrices = np.exp(np.add.reduceat(gains, starts) / np.diff(starts, append=len(gains))[:, None])[..., None] * order
    pixels = np.empty(scan.shape, np.uint8)
    for top, bottom, matrix in zip(CELL * starts, [*(CELL * starts[1:]), None], matrices, strict=True):
        cv2.transform(scan[top:bottom], matrix, dst=pixels[top:bottom])
    return pixels


def _gamma(ratio: float) -> float:
    """Undoes a camera's gamma. Boards differ in contrast too, so only a large difference counts, and only in part."""
    return 1 if 0.82 < (exponent := float(np.clip(ratio**0.75, 0.6, 1.8))) < 1.22 else exponent


def _paint_belt(pixels: np.ndarray, outline: Outline, belt: list[float]) -> None:
    """All but the wood becomes the training belt. A notch stays as it is, since it may be a dark knot."""
    rows = CELL * np.arange(len(outline.edges))
    left = CELL * np.minimum(outline.edges[:, 0], outline.straight[:, 0]) - 1
    right = CELL * np.maximum(outline.edges[:, 1], outline.straight[:, 1])
    for edge, border in ((left, -9), (right, pixels.shape[1] + 9)):
        corners = [[edge[-1], len(pixels)], [border, len(pixels)], [border, 0]]
        cv2.fillPoly(pixels, [np.concatenate([np.column_stack([edge, rows]), corners]).astype(np.int32)], belt)
    for start, end in CELL * runs(~outline.present):
        cv2.rectangle(pixels, (0, int(start)), (pixels.shape[1], int(end) - 1), belt, cv2.FILLED)
