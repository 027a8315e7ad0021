"""The weights that a run starts from: random, ImageNet's, or those of an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from woodlight.core.classes import class_key
from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.files import existing
from woodlight.core.progress import log
from woodlight.core.settings import Settings
from woodlight.core.weights import find_weights, read_card, read_tensors
from woodlight.models.detector import Detector
from woodlight.models.registry import build


@dataclass(frozen=True)
class ClassRows:
    """How a tensor's rows follow the classes: `groups` anchors, each with `shared` rows and then one per class."""

    groups: int
    shared: int
    by_class: bool  # Each class's rows lie together, and not each anchor's.

    def numbers(self, classes: int) -> np.ndarray:
        """The row of each group and place, as (groups, shared + classes)."""
        rows = np.arange(self.groups * (self.shared + classes))
        return rows.reshape(-1, self.groups).T if self.by_class else rows.reshape(self.groups, -1)


def class_rows(detector: Detector, model: Mapping[str, Any], classes: int) -> dict[str, ClassRows]:
    """The tensors whose rows depend on the classes, found by building the model with one more."""
    with torch.random.fork_rng(devices=[]):
        larger = build(model, classes + 1).state_dict()
    found = {}
    for name, tensor in detector.state_dict().items():
        groups = len(larger[name]) - len(tensor) if tensor.ndim and name in larger else 0
        if groups > 0 and len(tensor) % groups == 0 and len(tensor) >= groups * classes:
            found[name] = ClassRows(groups, len(tensor) // groups - classes, name.startswith(detector.by_class))
    return found


def starting_classes(settings: Settings, classes: list[str]) -> list[str]:
    """The data's classes, then the others that the starting weights know, unless the settings drop or rename them."""
    if not settings.train.weights or settings.data.keep or settings.data.protocol == "crops":
        return list(classes)
    taken = set(map(class_key, [*classes, *settings.data.rename]))
    known = read_card(find_weights(settings.train.weights)).classes
    return [*classes, *(name for name in known if class_key(name) not in taken)]


def starting_detector(settings: Settings, classes: list[str]) -> Detector:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        detector = build(settings.model, len(classes))
    if settings.train.weights:
        _load_earlier(detector, settings.model, find_weights(settings.train.weights), classes)
    elif settings.train.pretrained:
        if not detector.imagenet:
            raise WoodlightError(
                f"{settings.model['architecture']} has no ImageNet backbone; set train.pretrained=false"
            )
        try:
            detector.load_imagenet(_imagenet_state(detector.imagenet, settings.train.pretrained))
        except (KeyError, RuntimeError, TypeError):
            raise WoodlightError(
                f"{settings.train.pretrained}: does not hold the tensors of {detector.imagenet}"
            ) from None
    if settings.train.weights or settings.train.pretrained:
        detector.freeze_pretrained()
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
    """Load every tensor that fits. Of the class outputs, load the rows of the classes that both know, by name."""
    card, earlier = read_card(path), read_tensors(path)
    known = {class_key(name): row for row, name in enumerate(card.classes)}
    sources = np.array([known.get(class_key(name), -1) for name in classes])
    state, per_class, loaded = detector.state_dict(), class_rows(detector, model, len(classes)), 0
    for name, tensor in state.items():
        if name not in earlier:
            continue
        old = torch.from_numpy(earlier[name]).to(tensor.dtype)
        if layout := per_class.get(name):
            old_rows = layout.numbers(len(card.classes))
            if old.shape != (old_rows.size, *tensor.shape[1:]):
                continue
            places = np.concatenate([np.arange(layout.shared), np.where(sources < 0, -1, sources + layout.shared)])
            tensor[layout.numbers(len(classes))[:, places >= 0].ravel()] = old[old_rows[:, places[places >= 0]].ravel()]
        elif old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            continue
        loaded += 1
        if not layout or (sources >= 0).all():
            detector.loaded |= {name}
    if loaded < len(state) / 2:
        raise WoodlightError(f"{path}: holds {card.model}, which does not fit this model")
    log.info(f"Starting from {path}: {loaded} of {len(state)} tensors, and {(sources >= 0).sum()} classes by name")
