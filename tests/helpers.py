from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from woodlight.core.settings import DataSettings
from woodlight.data.loading import load_dataset

TINY = {"train.epochs": 2, "train.epoch_steps": 2, "train.batch": 4}


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else yaml.safe_dump(content, sort_keys=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def image(path, width=200, height=100, **options):
    """Noise that differs from path to path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(path).encode()))
    Image.fromarray(rng.integers(0, 255, (height, width, 3), np.uint8)).save(path, **options)
    return path


def load(path, **settings):
    return load_dataset(DataSettings.parse({"path": str(path), **settings}))


def boxes_of(dataset, digits=2):
    return {
        sample.path.stem: sorted(
            (dataset.classes[label], *box)
            for label, box in zip(sample.truth.labels, sample.truth.boxes.round(digits).tolist(), strict=True)
        )
        for sample in dataset.samples
    }


def sets(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
