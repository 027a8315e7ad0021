"""A run before it starts: checked settings, its data, and the key that identifies its result."""

import functools
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from typing import Any

import woodlight
from woodlight.core.errors import WoodlightError
from woodlight.core.files import PACKAGE, digest, existing
from woodlight.core.progress import log
from woodlight.core.settings import DataSettings, Settings
from woodlight.core.weights import find_weights, read_card
from woodlight.data.dataset import Dataset
from woodlight.data.preparation import prepare_dataset
from woodlight.models.registry import resolve
from woodlight.training.identity import identity


@dataclass(frozen=True)
class Job:
    settings: Settings
    dataset: Dataset
    data_hash: str
    identity: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", identity(self.settings, self.data_hash))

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
        if not settings.train.weights:
            return Job(settings, *self._dataset(settings.data))
        card = read_card(path := find_weights(settings.train.weights))
        data = settings.data.model_copy(update={"width": settings.data.width or card.width})
        train = settings.train.model_copy(update={"weights": str(path)})
        job = Job(settings.model_copy(update={"data": data, "train": train}), *self._dataset(data))
        # The earlier weights may have seen images that are test images now. Those would flatter the result.
        leaked = {s.digest for s in job.dataset.part("test") if card.has_seen(s.digest)}
        if not leaked:
            return job
        if len(leaked) == len({sample.digest for sample in job.dataset.part("test")}):
            raise WoodlightError(
                f"{path} has seen all the test images of {job.dataset.name}; give data with a test split of other wood"
            )
        log.warning(f"note: {len(leaked)} test images that {path.name} has seen are left out")
        dataset = replace(
            job.dataset, samples=[sample for sample in job.dataset.samples if sample.digest not in leaked]
        )
        return Job(job.settings, dataset, dataset.digest())

    def _dataset(self, settings: DataSettings) -> tuple[Dataset, str]:
        key = repr(settings.model_dump(exclude={"balance"}))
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
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        described = subprocess.run(
            ["git", "describe", "--always", "--dirty"], cwd=PACKAGE, capture_output=True, text=True
        )
        version += f" {described.stdout.strip()}"
    return version.strip()
