"""What an operator sees at a threshold: defects found, false boxes, and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from woodlight.core.detections import SCORING_FLOOR, Detections, one_per_defect
from woodlight.evaluation.matching import match
from woodlight.evaluation.scored import Scored

FOUND_IOU = 0.3
FALSE_BOXES = (0.1, 0.2, 0.3)  # per image
USUAL_THRESHOLD = 0.25  # where there is no validation data to choose one on


@dataclass(frozen=True)
class MillFigures:
    defects_found: float
    false_alarms: float | None  # the share of clean images with a detection; None where there is no clean image


def _ranked_hits(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """The score of each box that an operator could see, best first, and whether it lies on a defect of any class."""
    seen = [one_per_defect(found, SCORING_FLOOR) for found in scored.found]
    hit = np.concatenate([match(f, t, FOUND_IOU, False) >= 0 for f, t in zip(seen, scored.truth, strict=True)])
    scores = Detections.joined(seen).scores
    order = np.argsort(-scores, kind="stable")
    return scores[order], hit[order]


def choose_threshold(validation: Scored) -> float:
    """The threshold with the best F1 for finding defects of any class."""
    scores, hit = _ranked_hits(validation)
    if not hit.any():
        return USUAL_THRESHOLD
    f1 = hit.cumsum() / (np.arange(1, len(hit) + 1) + sum(map(len, validation.truth)))
    return float(scores[f1.argmax()])


def recall_at_false_boxes(scored: Scored) -> dict[str, float]:
    """The share of defects found at the lowest threshold that keeps to each of `FALSE_BOXES`."""
    scores, hit = _ranked_hits(scored)
    last = np.diff(scores, append=-1) < 0  # No threshold parts boxes of equal score.
    hits, false = hit.cumsum()[last] / sum(map(len, scored.truth)), (~hit).cumsum()[last] / len(scored.truth)
    return {str(rate): float(hits[false <= rate].max(initial=0)) for rate in FALSE_BOXES}


def mill_figures(scored: Scored, threshold: float) -> MillFigures:
    images = [
        (one_per_defect(found, threshold), truth) for found, truth in zip(scored.found, scored.truth, strict=True)
    ]
    hits = sum(int((match(seen, truth, FOUND_IOU, False) >= 0).sum()) for seen, truth in images)
    alarms = [len(seen) > 0 for seen, truth in images if not len(truth)]
    return MillFigures(hits / sum(map(len, scored.truth)), float(np.mean(alarms)) if alarms else None)


def class_figures(counts: np.ndarray, classes: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """Each class's precision, recall and F1 from a `confusion` matrix. A share of nothing is None."""
    right, detected, labelled = counts.diagonal(), counts.sum(axis=0), counts.sum(axis=1)
    wholes = {"precision": detected, "recall": labelled, "f1": (detected + labelled) / 2}
    return {
        figure: {name: float(right[n] / whole[n]) if whole[n] else None for n, name in enumerate(classes)}
        for figure, whole in wholes.items()
    }


def confusion(scored: Scored, threshold: float) -> np.ndarray:
    """Counts by labelled class (rows) and predicted class (columns) at IoU 0.5. Background comes last in both."""
    background = len(scored.classes)
    counts = np.zeros((background + 1, background + 1), int)
    for found, truth in zip(scored.found, scored.truth, strict=True):
        seen = one_per_defect(found, threshold)
        taken = match(seen, truth, 0.5, False)
        np.add.at(counts, (np.append(truth.labels, background)[taken], seen.labels), 1)
        np.add.at(counts[:, background], np.delete(truth.labels, taken[taken >= 0]), 1)
    return counts
