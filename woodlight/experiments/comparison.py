"""Which saved runs make up a comparison, and those runs with their predictions."""

import functools
import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from woodlight.core.files import check_format
from woodlight.core.tables import Table
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.scored import Scored
from woodlight.evaluation.statistics import Resampled
from woodlight.training.store import SavedRun, Store

FORMAT = 1


@dataclass(frozen=True)
class Row:
    """One variant's finished runs, one per seed."""

    name: str
    runs: list[SavedRun]

    @functools.cached_property
    def summaries(self) -> list[dict[str, Any]]:
        return [run.summary() for run in self.runs]

    @functools.cached_property
    def matches(self) -> list[Matches]:
        return [Matches(Scored.load(run.file("test.npz"))) for run in self.runs]

    @functools.cached_property
    def resampled(self) -> Resampled:
        return Resampled.of(self.matches)

    def values(self, *path: str) -> list[Any]:
        return [functools.reduce(dict.__getitem__, path, summary) for summary in self.summaries]  # type: ignore[arg-type]

    def mean(self, *path: str) -> float | None:
        values = self.values(*path)
        return None if None in values else float(np.mean(values))


@dataclass(frozen=True)
class Comparison:
    """Runs are named by key, not by MLflow's id, so that a comparison survives a merge of stores."""

    name: str
    study: str
    spec: dict[str, Any]
    data: str
    budget: str
    variants: dict[str, list[str]]
    failures: dict[str, str]
    classes: Table
    format: int = FORMAT

    def rows(self, store: Store) -> dict[str, Row]:
        return {name: Row(name, list(filter(None, map(store.finished, keys)))) for name, keys in self.variants.items()}

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @classmethod
    def of(cls, run: SavedRun) -> Self:
        values = json.loads(run.file("comparison.json").read_bytes())
        check_format(values["format"], FORMAT, f"run {run.id}")
        return cls(**{**values, "classes": Table(**values["classes"])})
