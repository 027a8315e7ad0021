"""Close-ups of a run's worst errors, by kind, each with its labels and its detection."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from woodlight.core.classes import legible
from woodlight.core.detections import Detections, area, one_per_defect
from woodlight.core.drawing import draw, sheet
from woodlight.core.images import write_image
from woodlight.core.sample import Sample
from woodlight.evaluation.errors import KINDS, RIGHT, Errors
from woodlight.evaluation.scored import Scored

KEY = "Dashed white: a label. Solid pink: a detection."
_PER_KIND = 4
_TILE = (256, 176)
_LEAST_WINDOW = 1 / 5  # of the image's width
_DASH = 6


@dataclass(frozen=True)
class _Mistake:
    kind: str
    weight: float  # a detection's score, or a missed label's area
    sample: Sample
    around: Detections
    shown: Detections
    lines: list[str]


def write_mistakes(folder: Path, samples: Sequence[Sample], scored: Scored, threshold: float) -> None:
    """`worst.jpg` is a sheet for people, and `worst.json` holds the same tiles for the report."""
    found = sorted(_mistakes(samples, scored, threshold), key=lambda mistake: -mistake.weight)
    records, pictures = [], []
    for mistake in (m for kind in KINDS for m in [m for m in found if m.kind == kind][:_PER_KIND]):
        (tile := _tile(mistake)).save(file := io.BytesIO(), "webp", quality=75, method=1)
        records.append(
            {"kind": mistake.kind, "lines": mistake.lines, "webp": base64.b64encode(file.getvalue()).decode()}
        )
        pictures.append(_captioned(np.asarray(tile), [f"Error: {mistake.kind}", *mistake.lines]))
    folder.mkdir(exist_ok=True)
    (folder / "worst.json").write_text(json.dumps(records))
    if pictures:
        write_image(folder / "worst.jpg", _captioned(sheet(pictures, _PER_KIND), [KEY]))


def _captioned(pixels: np.ndarray, lines: list[str]) -> np.ndarray:
    for line in reversed(lines):
        pixels = draw(pixels, Detections.of(), [], line)
    return pixels


def _mistakes(samples: Sequence[Sample], scored: Scored, threshold: float) -> Iterator[_Mistake]:
    for sample, found in zip(samples, scored.found, strict=True):
        seen, truth, name = one_per_defect(found, threshold), sample.truth, legible(sample.path.name)
        errors = Errors.of(seen, truth)
        for row in np.flatnonzero(errors.kinds != RIGHT):
            box, meant = seen[[row]], truth[np.arange(len(truth)) == errors.nearest[row]]
            label = f"Labelled {scored.classes[meant.labels[0]]}" if len(meant) else "No label"
            lines = [label, f"Detected {scored.classes[box.labels[0]]} {box.scores[0]:.2f}", name]
            yield _Mistake(str(errors.kinds[row]), box.scores[0], sample, Detections.joined([box, meant]), box, lines)
        for label_row in np.flatnonzero(errors.missed):
            lines = [f"Labelled {scored.classes[truth.labels[label_row]]}", "Not detected", name]
            yield _Mistake("miss", area(truth.boxes)[label_row], sample, truth[[label_row]], seen, lines)


def _tile(mistake: _Mistake) -> Image.Image:
    sample = mistake.sample
    pixels, inside = sample.close_up(mistake.around, _TILE, sample.view(_TILE[0]).scale_x / _LEAST_WINDOW)
    tile, margin = Image.new("RGB", _TILE, "#dddddd"), np.subtract(_TILE, pixels.shape[1::-1]) // 2
    tile.paste(Image.fromarray(pixels), tuple(margin.tolist()))
    pen = ImageDraw.Draw(tile)

    def placed(found: Detections) -> list[list[float]]:
        return (inside(found).boxes + np.tile(margin, 2)).tolist()

    for box in placed(mistake.shown):
        pen.rectangle([box[0] - 1, box[1] - 1, box[2] + 1, box[3] + 1], outline="#ff2fd0", width=3)
    for left, top, right, bottom in placed(sample.truth):
        pen.rectangle([left, top, right, bottom], outline="black")
        for x in np.arange(left, right, 2 * _DASH):
            for y in (top, bottom):
                pen.line([x, y, min(x + _DASH, right), y], "white", 2)
        for y in np.arange(top, bottom, 2 * _DASH):
            for x in (left, right):
                pen.line([x, y, x, min(y + _DASH, bottom)], "white", 2)
    return tile
