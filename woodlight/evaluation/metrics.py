"""COCO's mean average precision, from torchmetrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torchmetrics.detection import MeanAveragePrecision

from woodlight.core.detections import Detections
from woodlight.core.errors import WoodlightError
from woodlight.evaluation.matching import RECALLS


@dataclass(frozen=True)
class Metrics:
    map50: float
    map50_95: float
    ap50: dict[str, float | None]  # None for a class with no labelled box


def mean_average_precision(found: Sequence[Detections], truth: Sequence[Detections], classes: Sequence[str]) -> Metrics:
    if not any(map(len, truth)):
        raise WoodlightError("these images hold no labelled defect, so they have no mAP")
    if not any(map(len, found)):
        present = set(Detections.joined(truth).labels.tolist())
        return Metrics(0.0, 0.0, {name: 0.0 if label in present else None for label, name in enumerate(classes)})
    metric = MeanAveragePrecision(
        iou_thresholds=np.linspace(0.5, 0.95, 10).tolist(),
        rec_thresholds=RECALLS.tolist(),
        extended_summary=True,
        backend="faster_coco_eval",
        sync_on_compute=False,
    )
    metric.warn_on_many_detections = False
    metric.update(*([{k: torch.from_numpy(v) for k, v in vars(d).items()} for d in side] for side in (found, truth)))
    summary = metric.compute()
    # (IoU threshold, class); a class that was only predicted has -1.
    precision = summary["precision"][..., 0, -1].mean(1).numpy()
    labelled = precision[0] >= 0
    ap50 = dict(zip(summary["classes"].reshape(-1)[labelled].tolist(), precision[0, labelled].tolist(), strict=True))
    return Metrics(
        float(precision[0, labelled].mean()),
        float(precision[:, labelled].mean()),
        {name: ap50.get(label) for label, name in enumerate(classes)},
    )
