"""Cross-validation: weights for each part of a data set, trained on the other parts."""

import functools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from woodlight.core.cache import cached
from woodlight.core.errors import WoodlightError
from woodlight.core.files import digest
from woodlight.core.progress import log
from woodlight.core.sample import Sample
from woodlight.core.settings import TrainSettings
from woodlight.data.convert import write_dataset
from woodlight.data.dataset import Dataset
from woodlight.data.splits import fold_split

_STEPS, _CHECKS = 200, 2
_EPOCHS_FROM_IMAGENET = 30


def cross_validated(
    dataset: Dataset, folds: int, start: Path | None, width: int, epochs: int | None
) -> Iterator[tuple[list[Sample], Path]]:
    """Each fold's samples, with weights that never saw their boards. With no `start`, they train from ImageNet."""
    epochs = epochs or (None if start else _EPOCHS_FROM_IMAGENET)
    try:
        for fold in range(1, folds + 1):
            parts = fold_split(dataset, folds, fold, seed=0)
            settings = {**_length(len(parts.part("train")), epochs), "data.width": width, "data.board": "none"}
            key = [parts.digest(), settings, start and digest(start.read_bytes())]
            log.info(f"Cross-validating: fold {fold} of {folds}")
            trained = cached(
                "folds", key, functools.partial(_train, parts, start, {**settings, "name": f"review, fold {fold}"})
            )
            yield parts.part("test"), trained / "model.safetensors"
    except WoodlightError as error:
        raise WoodlightError(f"cannot cross-validate ({error}); --folds 0 uses the weights as they are") from None


def _length(frames: int, epochs: int | None) -> dict[str, object]:
    """Few frames make short epochs, so they need more of them for the same number of steps."""
    limit = None if epochs else _STEPS // _CHECKS
    epochs = epochs or max(_CHECKS, round(_STEPS / math.ceil(max(1, frames) / TrainSettings().batch)))
    return {"train.epochs": epochs, "train.epoch_steps": limit, "train.validate_every": math.ceil(epochs / _CHECKS)}


def _train(parts: Dataset, start: Path | None, settings: dict[str, object], out: Path) -> None:
    from woodlight.training.run import train

    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        write_dataset(data := Path(folder, "folds"), "yolo", parts.samples, parts.classes)
        train(data=data, out=out, weights=start, settings=settings)
