"""From what was found on a board's faces to its defects and its pieces, under the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from woodlight.core.detections import Detections
from woodlight.core.geometry import View
from woodlight.core.weights import Card, Policy
from woodlight.line import cutting, grading, unknown
from woodlight.line.drift import Look
from woodlight.line.quality import Unjudged
from woodlight.line.rules import Rules

DOUBT_FLOOR = 0.02
_TAIL_SCORE = 0.075


@dataclass(frozen=True)
class Face:
    """One face as the network saw it: upright, and in its pixels."""

    view: View
    size: tuple[int, int]  # of the scan, as it is stored
    pixels: np.ndarray
    wood: np.ndarray  # the stretches of rows that hold wood, as (start, end)
    found: Detections  # every class of every box, down to `DOUBT_FLOOR`
    defects: Detections  # one box for each of those, with the sum of its scores
    unknown: Detections
    unjudged: list[Unjudged]
    look: Look

    @property
    def extent(self) -> tuple[int, int]:
        """Rows without a picture count as part of the board, since they may be."""
        rows = [*self.wood.ravel().tolist(), *(row for stretch in self.unjudged for row in stretch[:2])]
        return min(rows), max(rows)


class Verdict(NamedTuple):
    shown: Detections  # one box per defect
    counted: Detections  # what the rules apply to
    doubtful: Detections  # what did not reach its threshold


class Planner:
    def __init__(
        self, card: Card, rules: Rules, mm_per_px: tuple[float, float] | None, conf: float | None = None
    ) -> None:
        self.rules, self.scale = rules, mm_per_px
        self._frame = card.height
        self.classes = [*card.classes, unknown.NAME]
        policy, own = card.line or Policy(card.threshold), rules.per_class(self.classes)
        given = np.array([np.nan if rule.conf is None else rule.conf for rule in own])
        given[:-1] = np.where(np.isnan(given[:-1]), np.nan if conf is None else conf, given[:-1])

        def thresholds(usual: float) -> np.ndarray:
            return np.where(np.isnan(given), [*[usual] * len(card.classes), unknown.THRESHOLD], given)

        self._of_sums, self._of_classes = thresholds(policy.threshold), thresholds(card.threshold)
        self._recognised = self._of_sums.clip(max=policy.threshold)
        self._open_to_doubt = np.isnan(given)  # A threshold that the user gives is the whole decision.
        self._caution = policy.caution_mm if rules.caution_mm is None else rules.caution_mm
        self._allowances = np.array([policy.allowances.get(name, 0) for name in self.classes]) * self._open_to_doubt
        self._limits = rules.limits(self.classes)
        self.floor = float(min(DOUBT_FLOOR, self._of_sums.min()))

    def explaining(self, defects: Detections) -> Detections:
        """Those that the weights recognise. A higher threshold in the rules does not make them `Unknown`."""
        return defects[defects.scores >= self._recognised[defects.labels]]

    def judge(self, face: Face) -> Verdict:
        defects = face.defects
        alone = face.found[face.found.scores >= self._of_classes[face.found.labels]]
        strong = {box.tobytes() for box in alone.boxes}  # These are cut out, so they are shown whatever their sum.
        reached = defects.scores >= self._of_sums[defects.labels]
        reached |= np.array([box.tobytes() in strong for box in defects.boxes], bool)
        sure, doubtful = defects[reached], defects[~reached & self._open_to_doubt[defects.labels]]
        strange = replace(face.unknown, labels=np.full(len(face.unknown), len(self.classes) - 1))
        shown = Detections.joined([sure, strange[strange.scores >= self._of_sums[-1]]])
        shown = shown[np.argsort(shown.boxes[:, 1], kind="stable")]
        # Every class that reaches its threshold counts, so a tolerated knot cannot hide the crack in it.
        return Verdict(shown, Detections.joined([shown, alone]), doubtful)

    def sizes(self, face: Face, found: Detections) -> np.ndarray:
        """In millimetres, across and along."""
        assert self.scale
        return (found.boxes[:, 2:] - found.boxes[:, :2]) * np.divide(self.scale, (face.view.scale_x, face.view.scale_y))

    def positions(self, face: Face, rows: np.ndarray | Sequence[tuple[int, int]], back: bool = False) -> np.ndarray:
        """Spans of a face's rows, as millimetres from the start of the front's scan."""
        assert self.scale
        spans = np.reshape(rows, (-1, 2))
        if back and self.rules.back.direction == "reversed":
            spans = face.view.height - spans[:, ::-1]
        return spans * self.scale[1] / face.view.scale_y + back * self.rules.back.offset_mm

    def plan(self, faces: Sequence[Face], verdicts: Sequence[Verdict], doubting: bool = True) -> list[cutting.Piece]:
        obstacles: dict[str | None, tuple[list[Any], list[Any]]] = {grade: ([], []) for grade in self._limits}
        ends = []
        for face, verdict, back in zip(faces, verdicts, (False, True), strict=False):
            gaps = np.column_stack([face.wood[:-1, 1], face.wood[1:, 0]])
            for grade, (zones, doubts) in obstacles.items():
                rejected, doubtful = (self._beyond(face, d, self._limits[grade]) for d in verdict[1:])
                for rows in (rejected.boxes[:, 1::2], gaps, [stretch[:2] for stretch in face.unjudged]):
                    zones += self.positions(face, rows, back).tolist()
                if doubting and self._caution:
                    risks = Detections.joined([doubtful, self._tails(rejected)])
                    spans = self.positions(face, risks.boxes[:, 1::2], back)
                    doubts += np.column_stack([spans, self._caution * risks.scores]).tolist()
            ends.append(self.positions(face, face.wood.ravel()[[0, -1]], back)[0].round(1))
        usable = max(start for start, _ in ends), min(end for _, end in ends)  # Both faces must have been seen.
        return grading.plan(usable, obstacles, self.rules)

    def rejected(self, face: Face, verdict: Verdict) -> Detections:
        """What no grade tolerates."""
        return self._beyond(face, verdict.counted, np.max(list(self._limits.values()), axis=0))

    def _beyond(self, face: Face, found: Detections, limits: np.ndarray) -> Detections:
        return found[self.sizes(face, found).max(axis=1) > limits[found.labels]]

    def _tails(self, found: Detections) -> Detections:
        """A crack or a resin pocket fades out, and may run on beyond either end of its box."""
        found = found[self._allowances[found.labels] > 0]
        left, top, right, bottom = found.boxes.T
        reach = np.minimum(bottom - top, self._frame) * self._allowances[found.labels]
        rows = [pair for share in (0.5, 1) for pair in ((top - share * reach, top), (bottom, bottom + share * reach))]
        boxes = np.concatenate([np.column_stack([left, first, right, last]) for first, last in rows])
        return Detections.of(boxes, np.tile(found.labels, len(rows)), np.full(len(boxes), _TAIL_SCORE))
