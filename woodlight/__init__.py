"""Find defects on sawn wood. The names below are the Python API; each loads on first use."""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# These libraries read their switches when they are imported.
for _switch in (
    "MLFLOW_DISABLE_TELEMETRY",
    "NO_ALBUMENTATIONS_UPDATE",
    "OPENVINO_TELEMETRY_OPTOUT",
    "ORT_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_TELEMETRY",
):
    os.environ.setdefault(_switch, "true" if _switch.startswith("MLFLOW") else "1")

_API = {
    "WoodlightError": "core.errors",
    "Detections": "core.detections",
    "check_data": "data.check",
    "convert_data": "data.convert",
    "fetch_vsb": "data.fetch",
    "write_example": "data.example",
    "select_frames": "labelling.select",
    "review_labels": "labelling.review",
    "Detector": "models.detector",
    "Targets": "models.detector",
    "list_models": "models.registry",
    "FramesDataModule": "training.datamodule",
    "CropsDataModule": "training.datamodule",
    "DetectorModule": "training.module",
    "train": "training.run",
    "merge": "tracking.merge",
    "ui": "tracking.ui",
    "sweep": "experiments.sweep",
    "report": "reporting.report",
    "evaluate": "evaluation.evaluate",
    "predict": "inference.predict",
    "explain": "inference.explain",
    "export": "inference.export",
    "calibrate": "line.calibrate",
    "Inspector": "line.inspector",
    "serve": "service.server",
}
__all__ = list(_API)


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'woodlight' has no attribute {name!r}")
    return getattr(importlib.import_module(f"woodlight.{_API[name]}"), name)
