"""Which saved runs make up a comparison, and those runs with their predictions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from woodlight.core.cache import cached
from woodlight.core.files import StrPath, check_format, digest, read_json, write_text
from woodlight.core.progress import progress
from woodlight.core.tables import Table
from woodlight.evaluation.figures import further_figures
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.scored import Scored
from woodlight.evaluation.statistics import Difference, Resampled, Side
from woodlight.reporting.layout import Layout
from woodlight.tracking.store import SavedRun, Store

FORMAT = 2
_FURTHER_FIGURES = 2  # Raise it when they change, so that the cached ones are worked out again.


@dataclass(frozen=True)
class Row:
    """One variant's figures, with a summary per seed. Tables do without `runs` and `matches`; charts need them."""

    name: str
    summaries: list[dict[str, Any]]
    boards: int = 0
    over_boards: dict[str, float] = field(default_factory=dict)  # the variance of its difference from each row
    variance: float = 0.0  # over boards, of its own mean
    interaction: float = 0.0
    missing: int = 0  # runs that finished, and are no longer in the store
    tests: dict[str, "Row"] = field(default_factory=dict)  # the same runs on each further test set
    runs: list[SavedRun] = field(default_factory=list)
    matches: list[Matches] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, found: Sequence[SavedRun | None], folds: int = 1) -> Self:
        """`found` holds each seed's folds in turn. A seed counts only with all of them."""
        row = cls(name, [], missing=sum(run is None for run in found))
        for start in range(0, len(found), folds):
            if len(runs := list(filter(None, found[start : start + folds]))) == folds:
                summary, scored = _seed(runs)
                row.summaries.append(summary)
                row.runs.extend(runs)
                row.matches.append(Matches(scored))
        return row

    def against(self, other: "Row | None") -> Difference:
        """Its mAP50 less the other's; with no other, its own."""
        sides = [Side(row.values("test", "map50"), row.interaction) for row in filter(None, (self, other))]
        return Difference(sides, self.over_boards[other.name] if other else self.variance, self.boards)

    def values(self, *path: str) -> list[Any]:
        """One per seed: None where its summary lacks the figure."""
        values: list[Any] = self.summaries
        for key in path:
            values = [value and value.get(key) for value in values]
        return values

    def mean(self, *path: str) -> float | None:
        """Over the seeds that have the figure."""
        values = [value for value in self.values(*path) if value is not None]
        return float(np.mean(values)) if values else None


def _seed(runs: Sequence[SavedRun]) -> tuple[dict[str, Any], Scored]:
    """One seed's summary and predictions. Those of several folds are pooled, each at its own threshold."""
    files, summaries = [run.file("test.npz") for run in runs], [run.summary() for run in runs]
    folds, tests = list(map(Scored.load, files)), [summary["test"] for summary in summaries]
    scored, test = Scored.pooled(folds) if folds[1:] else folds[0], tests[0]
    if folds[1:]:
        clean = [sum(not len(truth) for truth in fold.truth) for fold in folds]
        defects = [sum(map(len, fold.truth)) for fold in folds]
        test = asdict(mean_average_precision(scored.found, scored.truth, scored.classes)) | {
            "defects_found": np.average([t["defects_found"] for t in tests], weights=defects),
            "false_alarms": np.average([t["false_alarms"] or 0 for t in tests], weights=clean) if any(clean) else None,
            "confusion": np.sum([t["confusion"] for t in tests], axis=0).tolist(),
            "folds": {str(number): t["map50"] for number, t in enumerate(tests, 1)},
        }
    key = [_FURTHER_FIGURES, test["confusion"], *(digest(file.read_bytes()) for file in files)]
    counts = np.array(test["confusion"])
    further = cached("figures", key, lambda path: write_text(path, json.dumps(further_figures(scored, counts))))
    about = {"seed": int(runs[0].run.data.params["seed"]), "code": runs[0].tags["code"]}
    return about | summaries[0] | {"test": test | read_json(further)}, scored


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
    planned: dict[str, int] = field(default_factory=dict)  # each variant's seeds, finished or not
    splits: dict[str, tuple[int, int]] = field(default_factory=dict)  # images and boards; with folds, of the first
    tests: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # `variants` for each further test set
    format: int = FORMAT

    @property
    def layout(self) -> Layout:
        return Layout.of(self.spec)

    @property
    def baseline(self) -> str:
        return self.spec.get("baseline") or next(iter(self.variants))

    @property
    def folds(self) -> int:
        return self.spec.get("folds") or 1

    @property
    def keys(self) -> list[str]:
        return [key for variants in (self.variants, *self.tests.values()) for keys in variants.values() for key in keys]

    def rows(self, store: Store) -> dict[str, Row]:
        tests = {test: self._paired(variants, store) for test, variants in self.tests.items()}
        return {
            name: replace(row, tests={test: rows[name] for test, rows in tests.items()})
            for name, row in self._paired(self.variants, store).items()
        }

    def _paired(self, variants: Mapping[str, list[str]], store: Store) -> dict[str, Row]:
        listed = progress(variants.items(), "Comparing", len(variants))
        rows = {name: Row.of(name, list(map(store.finished, keys)), self.folds) for name, keys in listed}
        resampled = {name: Resampled.of(row.matches) for name, row in rows.items() if row.runs}
        for name, own in resampled.items():
            rows[name] = replace(
                rows[name],
                boards=own.boards,
                over_boards={other: own.variance_against(theirs) for other, theirs in resampled.items()},
                variance=own.variance_against(None),
                interaction=own.interaction(),
            )
        return rows

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @classmethod
    def parse(cls, values: dict[str, Any], source: StrPath) -> Self:
        check_format(values["format"], FORMAT, source)
        return cls(**{**values, "classes": Table(**values["classes"])})

    @classmethod
    def of(cls, run: SavedRun) -> Self:
        return cls.parse(read_json(run.file("comparison.json")), f"run {run.id}")
