"""Per-image transforms. albumentations is imported here and nowhere else."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import albumentations
import numpy as np

from woodlight.core.detections import Detections
from woodlight.core.errors import WoodlightError, one_line, unknown
from woodlight.core.images import resize

_KNOWN = {
    name: kind
    for name, kind in vars(albumentations).items()
    if isinstance(kind, type) and issubclass(kind, albumentations.BasicTransform)
}


class Transform:
    """Transforms listed as `{"name": "GaussNoise", "p": 0.2}`. The image keeps its size."""

    def __init__(self, listed: Sequence[Mapping[str, Any]], seed: int = 0) -> None:
        boxes = albumentations.BboxParams(
            "pascal_voc", label_fields=["labels"], clip=True, filter_invalid_bboxes=True, min_visibility=0.2
        )
        # NoOp takes boxes, which spares a warning where every listed transform changes only pixels.
        steps = [*map(_build, listed), albumentations.NoOp()]
        self.compose = albumentations.Compose(steps, bbox_params=boxes, seed=seed)

    def __call__(self, pixels: np.ndarray, truth: Detections) -> tuple[np.ndarray, Detections]:
        made = self.compose(image=pixels, bboxes=truth.boxes.astype(np.float32), labels=truth.labels.tolist())
        truth = Detections.of(made["bboxes"], made["labels"])
        stretch = np.divide(pixels.shape[1::-1], made["image"].shape[1::-1])
        return resize(made["image"], *pixels.shape[1::-1]), truth.at(truth.boxes * np.tile(stretch, 2))


def _build(listed: Mapping[str, Any]) -> albumentations.BasicTransform:
    options = dict(listed)
    name = str(options.pop("name", ""))
    if name not in _KNOWN:
        raise unknown("albumentations transform", name, _KNOWN)
    if name in ("Normalize", "ToFloat") or name.startswith("ToTensor"):
        raise WoodlightError(f"augment.albumentations: leave out {name}; each model scales its own input")
    accepted = inspect.signature(_KNOWN[name]).parameters
    for option in options.keys() - accepted.keys():
        raise unknown(f"option of {name}", option, accepted)
    try:
        return _KNOWN[name](**options)
    except (ValueError, TypeError) as error:
        raise WoodlightError(f"augment.albumentations: {name}: {one_line(error)}") from None
