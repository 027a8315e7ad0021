"""Every figure of one scored split, under the keys of `evaluate --json`."""

from dataclasses import asdict
from typing import Any

import numpy as np

from woodlight.core.detections import Detections, area
from woodlight.evaluation.errors import map_lost
from woodlight.evaluation.matching import OVERLAPS, match_at
from woodlight.evaluation.metrics import average_precision, mean_average_precision
from woodlight.evaluation.operating import class_figures, confusion, mill_figures, recall_at_false_boxes
from woodlight.evaluation.scored import Scored

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, in the image's pixels


def main_figures(scored: Scored, threshold: float) -> dict[str, Any]:
    """Those that a run's summary holds."""
    metrics = mean_average_precision(scored.found, scored.truth, scored.classes)
    counts = confusion(scored, threshold).tolist()
    return {**asdict(metrics), **asdict(mill_figures(scored, threshold)), "confusion": counts}


def further_figures(scored: Scored, counts: np.ndarray) -> dict[str, Any]:
    """Those that are worked out from a run's predictions and its confusion matrix when a table needs them."""
    taken = [match_at(*image, OVERLAPS, True) for image in zip(scored.found, scored.truth, strict=True)]
    ap = {size: _ap(scored, taken, *limits) for size, limits in {"all": (0, np.inf), **SIZES}.items()}
    return {
        "map75": float(ap.pop("all")[:, np.isclose(OVERLAPS, 0.75)].mean()),
        "ap_by_size": {size: float(values.mean()) if values.size else None for size, values in ap.items()},
        **class_figures(counts, scored.classes),
        "recall_at_false_boxes": recall_at_false_boxes(scored),
        "map50_lost": map_lost(scored),
    }


def all_figures(scored: Scored, threshold: float) -> dict[str, Any]:
    figures = main_figures(scored, threshold)
    return figures | further_figures(scored, np.array(figures["confusion"]))


def _ap(scored: Scored, taken: list[np.ndarray], least: float, most: float) -> np.ndarray:
    """AP as (classes, IoU thresholds) for the labels with an area in this range, by COCO's rules.

    A detection does not count if it takes a label of another size, or takes none and is of another size itself.
    """

    def inside(boxes: Detections) -> np.ndarray:
        return (least <= (areas := area(boxes.boxes))) & (areas <= most)

    found, truth = Detections.joined(scored.found), Detections.joined(scored.truth)
    wanted, images = inside(truth), []
    parts = np.split(wanted, np.cumsum(list(map(len, scored.truth)))[:-1])
    for boxes, labels, part, took in zip(scored.found, scored.truth, parts, taken, strict=True):
        if part.any() and not part.all():  # A detection prefers a label of the size in question.
            took = match_at(boxes, labels, OVERLAPS, True, preferred=part)
        images.append(np.append(np.where(part, 1, -1), 0)[took])
    outcomes = np.concatenate(images, axis=1)
    counted = (outcomes > 0) | ((outcomes == 0) & inside(found))
    order = np.argsort(-found.scores, kind="stable")
    ap = []
    for label, labelled in zip(*np.unique(truth.labels[wanted], return_counts=True), strict=True):
        rows = order[found.labels[order] == label]
        ap.append(
            [average_precision(o[c] > 0, labelled) for o, c in zip(outcomes[:, rows], counted[:, rows], strict=True)]
        )
    return np.array(ap)
