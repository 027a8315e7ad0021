"""Which images and classes of a data set are scored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from woodlight.core.classes import class_key
from woodlight.core.errors import WoodlightError
from woodlight.core.progress import log
from woodlight.core.sample import Sample
from woodlight.core.settings import DataSettings
from woodlight.core.weights import Card
from woodlight.data.dataset import Dataset
from woodlight.data.loading import load_dataset
from woodlight.data.preparation import prepare_dataset


def data_to_score(settings: DataSettings, also_known: Sequence[str] = ()) -> Dataset:
    derived = settings.protocol == "crops" or settings.folds
    dataset = prepare_dataset(settings) if derived else load_dataset(settings, also_known)
    # Wood shared between splits matters only to weights trained on them, and their card says what they saw.
    dataset.require_sound(splits_matter=False)
    return dataset


def split_to_score(dataset: Dataset, split: str) -> list[Sample]:
    split = split.lower()
    samples = dataset.samples if split == "all" else dataset.part({"valid": "val"}.get(split, split))
    if not samples and split == "test":
        samples = dataset.part("val") or dataset.samples
        log.info(f"{dataset.name} has no test split, so {'val' if dataset.part('val') else 'all of it'} is scored")
    if not samples:
        present = sorted({sample.split for sample in dataset.samples if sample.split})
        raise WoodlightError(f"{dataset.name} has no '{split}' split; choose from: {', '.join([*present, 'all'])}")
    return samples


def for_weights(dataset: Dataset, split: str, card: Card, unseen: bool = False) -> tuple[list[Sample], list[str]]:
    """The samples, labelled in the classes that follow: the weights' own and then the data's others.

    A test score never includes an image that the weights were trained or validated on; with `unseen`, no score does.
    """
    classes, numbers = _shared_classes(dataset, card)
    samples, strict = split_to_score(dataset, split), unseen or split.lower() == "test"
    kept = [sample for sample in samples if not (strict and card.has_seen(sample.digest))]
    if not kept:
        way = "" if unseen else "; --split all scores them anyway"
        raise WoodlightError(f"the weights have seen all these images of {dataset.name}{way}")
    if len(kept) < len(samples):
        log.warning(f"note: {len(samples) - len(kept)} images that the weights have seen are left out")
    truths = (replace(sample.truth, labels=numbers[sample.truth.labels]) for sample in kept)
    return [replace(s, truth=truth[truth.labels >= 0]) for s, truth in zip(kept, truths, strict=True)], classes


def _shared_classes(dataset: Dataset, card: Card) -> tuple[list[str], np.ndarray]:
    """The weights' classes and then the data's others, with each data class's number among them, or -1."""
    rename = {class_key(old): new for old, new in card.rename.items()}
    keys, classes, numbers = list(map(class_key, card.classes)), list(card.classes), []
    for name in dataset.classes:
        name = name if class_key(name) in keys else rename.get(class_key(name), name)
        if class_key(name) not in keys and not card.only_own_classes:
            keys.append(class_key(name))
            classes.append(name)
        numbers.append(keys.index(class_key(name)) if class_key(name) in keys else -1)
    if not any(0 <= number < len(card.classes) for number in numbers):
        raise WoodlightError(
            f"the weights know {', '.join(card.classes)}, and the data has {', '.join(dataset.classes)}; "
            "match them with --set data.rename='{OLD: NEW}'"
        )
    if others := classes[len(card.classes) :]:
        log.warning(f"note: the weights do not know {', '.join(others)}, which score 0; data.keep leaves classes out")
    return classes, np.array(numbers)
