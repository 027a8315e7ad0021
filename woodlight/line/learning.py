"""What is learned from scans of ordinary wood: how it lies in them, its colours, and how clear wood varies."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from woodlight.core.cache import cached
from woodlight.core.detections import Detections
from woodlight.core.files import read_json
from woodlight.core.geometry import View, is_board
from woodlight.core.images import ImageFile
from woodlight.core.sample import Sample
from woodlight.core.weights import Card, Wood
from woodlight.inference.adapting import Adapted, Array, adapt, upright_card
from woodlight.inference.belt import find_direction
from woodlight.inference.calibration import Clear, Gaussian, Mixture
from woodlight.inference.familiar import usual_looks
from woodlight.inference.optics import Optics
from woodlight.line import unknown
from woodlight.line.quality import PATCH, Surface

_METHOD = 6  # Raise it when a survey would give other figures, so that cached ones are made again.
_FRAMES = 400
_LONGEST = 4  # training frames of one image that are used
_POINTS, _PARTS, _ROUNDS = 40_000, 6, 25
_LEAST_PATCHES = 2000
# Per training frame: patches, spots and within defects. A false patch is long, and so costs the most wood.
_FALSE_REGIONS = (0.005, 0.025, 0.01)
_LEAST_LIMIT = 20
_HARMLESS_NOISE = 6  # grey levels
_SOFTEST, _NOISIEST = 0.3, 3  # against the usual wood


def survey(samples: Sequence[Sample], card: Card, mm_per_px: Sequence[float] | None = None) -> Wood:
    """What a card records of its training images, whose scale across and along is `mm_per_px`."""
    samples = samples[:: -(-len(samples) // _FRAMES)]
    labelled = [(sample.digest, sample.truth.boxes.tolist()) for sample in samples]
    key = [_METHOD, card.width, card.height, mm_per_px, labelled]
    path = cached("wood", key, lambda path: path.write_text(json.dumps(asdict(_survey(samples, card, mm_per_px)))))
    return Wood(**read_json(path))


def _survey(samples: Sequence[Sample], card: Card, mm_per_px: Sequence[float] | None) -> Wood:
    frames = []
    for sample in samples:
        view = sample.view(card.width)
        frames.append((sample, view, view.pixels(ImageFile(sample.path))[: _LONGEST * card.height].copy()))
    votes = [False if is_board(s.width, s.height) else find_direction(pixels)[0] for s, _, pixels in frames]
    sideways = next((way for way in (False, True) if votes.count(way) > max(4 * votes.count(not way), 0)), None)
    upright = upright_card(replace(card, wood=Wood([0, card.width, np.inf], sideways=sideways)))

    def brought(wood: Wood) -> Iterable[tuple[Adapted, Detections]]:
        for sample, view, pixels in frames:
            optics = Optics(sideways=bool(sideways), across=pixels.shape[0 if sideways else 1])
            adapted = adapt(Array(pixels), replace(upright, wood=wood), optics)
            yield adapted, adapted.view.inward(view.inward(sample.truth))

    measures = [(a.wood_width, a.colour, a.contrast, a.belt) for a, _ in brought(Wood([0, upright.width, np.inf]))]
    widths, colours, contrasts, belts = zip(*measures, strict=True)
    seen = [belt for belt in belts if belt is not None]
    wood = Wood(
        np.quantile(widths, [0.02, 0.5, 0.98]).round(1).tolist(),
        rounded_median(colours, 1),
        round(float(np.median(contrasts)), 4),
        rounded_median(seen, 1) if 2 * len(seen) > len(belts) else None,
        sideways,
        None if mm_per_px is None else rounded_median([_scaled(mm_per_px, view) for _, view, _ in frames], 5),
        looks=usual_looks([pixels[: card.height] for *_, pixels in frames]),
    )
    return replace(wood, clear=learn_clear(brought(wood), upright).model_dump(mode="json"))


def _scaled(mm_per_px: Sequence[float], view: View) -> np.ndarray:
    return np.divide(mm_per_px, (view.scale_x, view.scale_y))


def rounded_median(rows: Sequence[np.ndarray], digits: int) -> list[float]:
    return np.median(rows, axis=0).astype(float).round(digits).tolist()  # type: ignore[no-any-return]


def learn_clear(scans: Iterable[tuple[Adapted, Detections]], card: Card) -> Clear:
    """From scans with their known defects, in the network's pixels. With too little clear wood, the defaults."""
    seen, details, noises = [], [], []
    for adapted, known in scans:
        surface = Surface.of(adapted)
        if (free := unknown.unexplained(surface.inside, known)).any() and np.isfinite(surface.sharpness).all():
            seen.append((unknown.departures(adapted, surface), surface.inside, free))
            details.append(surface.sharpness)
            noises.append(np.median(surface.noise))
    if sum(int(free.sum()) for *_, free in seen) < _LEAST_PATCHES:
        return Clear()

    covariance = unknown.spread(_sampled([(images[0], free) for images, _, free in seen]))
    frames = sum(PATCH * int(inside.any(axis=1).sum()) for _, inside, _ in seen) / card.height
    kinds = (
        unknown.searched(unknown.whitened(images, inside, covariance), inside, free) for images, inside, free in seen
    )
    patches, spots, defects = map(_mixture, zip(*kinds, strict=True), np.multiply(_FALSE_REGIONS, frames))
    assert patches and spots
    return Clear(
        covariance=_symmetric(covariance),
        patches=patches,
        spots=spots,
        defects=defects,
        detail=(_SOFTEST * np.median(details, axis=0).astype(float)).round(3).tolist(),
        noise=round(max(_HARMLESS_NOISE, _NOISIEST * float(np.median(noises))), 2),
    )


def _sampled(images: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    values = np.concatenate([colours[where > 0] for colours, where in images])
    return np.random.default_rng(0).choice(values, min(len(values), _POINTS), replace=False)


def _mixture(images: Sequence[tuple[np.ndarray, np.ndarray]], allowed: float) -> Mixture | None:
    """Its limit is one that only `allowed` regions of these images reach."""
    if len(points := _sampled(images)) < _LEAST_PATCHES:
        return None
    table = unknown.excess_table(mixture := _fitted(unknown.in_deviations(points)))
    masses = np.append(Detections.joined([unknown.regions(*image, table) for image in images]).ranked().scores, 0)
    limit = max(_LEAST_LIMIT, masses[min(int(allowed), len(masses) - 1)])
    return mixture.model_copy(update={"limit": round(float(limit), 1)})


def _symmetric(matrix: np.ndarray) -> Any:
    return ((matrix + matrix.T).astype(float) / 2).round(4).tolist()


def _fitted(points: np.ndarray) -> Mixture:
    """A Gaussian mixture by expectation maximisation, started from bands of brightness."""
    shares = np.eye(_PARTS, dtype=np.float32)[:, points[:, 0].argsort().argsort() * _PARTS // len(points)]
    for _ in range(_ROUNDS):
        parts = []
        for share in shares + 1e-6:
            mean = share @ points / share.sum()
            covariance = (points - mean).T * share @ (points - mean) / share.sum() + 0.05 * np.eye(3)
            weight, centre = round(float(share.mean()), 6), mean.astype(float).round(4).tolist()
            parts.append(Gaussian(weight=weight, mean=centre, covariance=_symmetric(covariance)))
        logs = np.stack(list(unknown.log_densities(mixture := Mixture(parts=parts), points)))
        shares = np.exp(logs - logs.max(axis=0))
        shares /= shares.sum(axis=0)
    return mixture
