"""The weights that a run starts from: random, ImageNet's, or those of an earlier run."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from woodlight.core.classes import class_key
from woodlight.core.detections import Detections, to_xywh
from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.files import existing
from woodlight.core.progress import log
from woodlight.core.settings import Settings
from woodlight.core.weights import read_card, read_tensors
from woodlight.models.detector import Detector
from woodlight.models.registry import build


def starting_detector(settings: Settings, classes: list[str], truth: list[Detections]) -> Detector:
    torch.manual_seed(settings.seed)
    detector = build(settings.model, len(classes))
    detector.adapt(to_xywh(Detections.joined(truth).boxes)[:, 2:])
    if settings.train.weights:
        _load_earlier(detector, settings.model, existing(settings.train.weights), classes)
    elif settings.train.pretrained:
        if not detector.imagenet:
            raise WoodlightError(
                f"{settings.model['architecture']} has no ImageNet backbone; set train.pretrained=false"
            )
        try:
            detector.load_imagenet(_imagenet_state(detector.imagenet, settings.train.pretrained))
        except (KeyError, RuntimeError):
            raise WoodlightError(
                f"{settings.train.pretrained}: does not hold the tensors of {detector.imagenet}"
            ) from None
    return detector


def _imagenet_state(name: str, source: bool | str) -> dict[str, Tensor]:
    import huggingface_hub

    try:
        path = existing(
            source if isinstance(source, str) else huggingface_hub.hf_hub_download(f"timm/{name}", "model.safetensors")
        )
        return (
            safetensors.torch.load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:
        raise WoodlightError(
            f"could not get the ImageNet weights timm/{name} ({one_line(error)[:200]}); "
            "set train.pretrained to a local file, or to false to start from random weights"
        ) from error


def _load_earlier(detector: Detector, model: dict[str, Any], path: Path, classes: list[str]) -> None:
    """Take every tensor that fits. Of the class outputs, take the rows of the classes that both know, by name."""
    card, earlier = read_card(path), read_tensors(path)
    known = {class_key(name): row for row, name in enumerate(card.classes)}
    rows = np.array([known.get(class_key(name), -1) for name in classes])
    state, taken = detector.state_dict(), 0
    one_more = build(model, len(classes) + 1).state_dict()
    per_class = {
        name
        for name, t in state.items()
        if (t.shape[:1], one_more[name].shape[:1]) == ((len(classes),), (len(classes) + 1,))
    }
    for name, tensor in state.items():
        if name not in earlier:
            continue
        old = torch.from_numpy(earlier[name]).to(tensor.dtype)
        if name in per_class and old.shape == (len(card.classes), *tensor.shape[1:]):
            tensor[rows >= 0] = old[rows[rows >= 0]]
        elif old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            continue
        taken += 1
        if name not in per_class or (rows >= 0).all():
            detector.carried |= {name}
    if taken < len(state) / 2:
        raise WoodlightError(f"{path}: holds {card.model}, which does not fit this model")
    log.info(f"Starting from {path}: {taken} of {len(state)} tensors, and {(rows >= 0).sum()} classes by name")
