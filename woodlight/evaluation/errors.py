"""The kinds of error of Bolya et al.'s TIDE (ECCV 2020), and the mAP50 that each one costs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from woodlight.core.detections import Detections, iou
from woodlight.evaluation.matching import match
from woodlight.evaluation.metrics import average_precision
from woodlight.evaluation.scored import Scored

KINDS = {
    "class": "a box in the right place with the wrong class",
    "place": "a box of the right class at IoU 0.1 to 0.5",
    "both": "a box with the wrong class at IoU 0.1 to 0.5",
    "duplicate": "a second box on a defect",
    "background": "a box that touches no label",
    "miss": "a label that no box explains",
}
RIGHT = "right"
_HIT, _BACKGROUND = 0.5, 0.1


@dataclass(frozen=True)
class Errors:
    """What is wrong in one image."""

    kinds: np.ndarray  # of each detection
    nearest: np.ndarray  # the label that each detection is taken to mean, or -1
    fixable: np.ndarray  # whether a detection would be right once corrected: it is the best on a label that none took
    missed: np.ndarray  # per label

    @classmethod
    def of(cls, found: Detections, truth: Detections) -> Self:
        if not len(truth):
            none = np.zeros(len(found), bool)
            return cls(np.full(len(found), "background"), np.full(len(found), -1), none, np.zeros(0, bool))
        taken, overlaps = match(found, truth, _HIT, True), iou(found.boxes, truth.boxes)
        own = overlaps * (found.labels[:, None] == truth.labels)
        other = overlaps - own
        best_own, best_other = own.max(axis=1), other.max(axis=1)
        tests = {
            RIGHT: (taken >= 0, taken),
            "place": ((best_own >= _BACKGROUND) & (best_own <= _HIT), own.argmax(axis=1)),
            "class": (best_other >= _HIT, other.argmax(axis=1)),
            "duplicate": (best_own >= _HIT, own.argmax(axis=1)),
            "both": (best_other > _BACKGROUND, other.argmax(axis=1)),
        }
        holds, labels = zip(*tests.values(), strict=True)
        first, rows = np.argmax([*holds, np.ones(len(found), bool)], axis=0), np.arange(len(found))
        kinds, nearest = np.array([*tests, "background"])[first], np.array([*labels, 0 * rows - 1])[first, rows]
        missed, fixable = np.ones(len(truth), bool), np.zeros(len(found), bool)
        missed[taken[taken >= 0]] = False
        for row in sorted(
            rows[((kinds == "place") | (kinds == "class")) & missed[nearest]], key=lambda r: -found.scores[r]
        ):
            fixable[row], missed[nearest[row]] = missed[nearest[row]], False
        return cls(kinds, nearest, fixable, missed)


def map_lost(scored: Scored) -> dict[str, float]:
    """How much mAP50 would rise if all errors of one kind were corrected. The gains do not add up to the whole loss."""
    errors = list(map(Errors.of, scored.found, scored.truth))
    found, truth = Detections.joined(scored.found), Detections.joined(scored.truth)
    kinds, fixable, missed = (
        np.concatenate([getattr(e, name) for e in errors]) for name in ("kinds", "fixable", "missed")
    )
    meant = np.concatenate([np.append(t.labels, -1)[e.nearest] for e, t in zip(errors, scored.truth, strict=True)])
    order = np.argsort(-found.scores, kind="stable")

    def map50(corrected: str | None) -> float:
        wrong = kinds == corrected
        kept, labels = order[(~wrong | fixable)[order]], np.where(wrong, meant, found.labels)
        hits, wanted = wrong | (kinds == RIGHT), truth.labels[~missed] if corrected == "miss" else truth.labels
        each = [average_precision(hits[kept[labels[kept] == n]], (wanted == n).sum()) for n in np.unique(truth.labels)]
        return float(np.mean(each))

    before = map50(None)
    return {kind: max(0.0, map50(kind) - before) for kind in KINDS}
