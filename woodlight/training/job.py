"""A run before it starts: checked settings, its data, and the key that identifies its result."""

import functools
import inspect
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import woodlight
from woodlight.core.errors import WoodlightError
from woodlight.core.files import PACKAGE, digest, existing
from woodlight.core.hardware import cores
from woodlight.core.schema import flattened
from woodlight.core.settings import DataSettings, Settings
from woodlight.core.weights import find_weights, read_card
from woodlight.data.dataset import Dataset
from woodlight.data.preparation import prepare_dataset
from woodlight.models.registry import ARCHITECTURES, detector_class, resolve


@dataclass(frozen=True)
class Job:
    settings: Settings
    dataset: Dataset
    data_hash: str

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """All that the result depends on. Files count by their content, wherever they lie."""
        values = flattened(self.settings.model_dump(mode="json"))
        del values["name"], values["data.path"]
        values["data"] = self.data_hash
        for setting in ("train.weights", "train.pretrained"):
            if isinstance(values[setting], str):
                values[setting] = digest(existing(values[setting]).read_bytes())
        if (architecture := values["model.architecture"]) not in ARCHITECTURES:
            values["model code"] = digest(Path(inspect.getfile(detector_class(architecture))).read_bytes())
        return values

    def run_key(self, test: bool = True) -> str:
        """A run that never read the test split cannot stand in for one that did."""
        return digest(self.identity) + ("" if test else "-val")


class Planner:
    """Turns settings into jobs, and reads each data set once."""

    def __init__(self) -> None:
        self._datasets: dict[str, tuple[Dataset, str]] = {}

    def job(self, settings: Settings) -> Job:
        settings = settings.model_copy(update={"model": resolve(settings.model)})
        _check(settings)
        if settings.train.weights:
            path = find_weights(settings.train.weights)
            width = read_card(path).width
            data = settings.data.model_copy(update={"width": settings.data.width or width})
            train = settings.train.model_copy(update={"weights": str(path)})
            settings = settings.model_copy(update={"data": data, "train": train})
        return Job(settings, *self._dataset(settings.data))

    def _dataset(self, settings: DataSettings) -> tuple[Dataset, str]:
        key = settings.model_dump_json(exclude={"balance"})
        if key not in self._datasets:
            dataset = prepare_dataset(settings)
            self._datasets[key] = dataset, dataset.digest()
        return self._datasets[key]


def _check(settings: Settings) -> None:
    """What would otherwise fail only once training has begun."""
    if settings.augment.albumentations:
        from woodlight.data.transforms import Transform

        Transform(settings.augment.albumentations)
    if isinstance(settings.train.pretrained, str):
        existing(settings.train.pretrained)


@functools.cache
def code_version() -> str:
    """The release, a hash of the source, and the commit where woodlight runs from a checkout."""
    version = (
        f"{woodlight.__version__}+{digest([file.read_text('utf-8') for file in sorted(PACKAGE.rglob('*.py'))])[:8]}"
    )
    if (PACKAGE.parent / ".git").exists():
        described = subprocess.run(
            ["git", "describe", "--always", "--dirty"], cwd=PACKAGE, capture_output=True, text=True
        )
        version += f" {described.stdout.strip()}"
    return version.strip()


def check_devices(devices: int) -> None:
    if (gpus := torch.cuda.device_count()) and devices > gpus:
        raise WoodlightError(f"devices = {devices}, but this machine has {gpus} GPU{'s' * (gpus > 1)}")
    if not gpus and devices > max(2, cores()):
        raise WoodlightError(f"devices = {devices}, but this machine has no GPU and {cores()} cores")
