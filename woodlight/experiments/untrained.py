"""Runs that train nothing: another tool's boxes, and finished runs' weights on a further test set.

Each is an MLflow run with a summary and test predictions, so tables treat it as they do any other.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from woodlight.core.errors import WoodlightError
from woodlight.core.files import digest
from woodlight.core.sample import Sample
from woodlight.core.settings import DataSettings, data_settings, own_names
from woodlight.core.weights import SEEN_DIGITS, Card, read_card
from woodlight.data.dataset import Dataset
from woodlight.evaluation.boxfiles import box_files
from woodlight.evaluation.figures import main_figures
from woodlight.evaluation.mistakes import write_mistakes
from woodlight.evaluation.outside import score_boxes
from woodlight.evaluation.scored import SCORING, Scored
from woodlight.evaluation.selection import data_to_score, for_weights
from woodlight.experiments.spec import Sweep
from woodlight.inference.network import TorchNetwork, load_detector
from woodlight.inference.scanner import Scanner
from woodlight.tracking.store import Store
from woodlight.training.job import Job, code_version

_INHERITED = {"protocol", "crops", "width", "max_width"}  # by a further test set, from the sweep's data settings


@dataclass(frozen=True)
class Wood:
    """The images that runs are scored on, labelled in `dataset.classes`."""

    dataset: Dataset
    samples: list[Sample]
    settings: DataSettings

    @property
    def key(self) -> list[Any]:
        return [SCORING, replace(self.dataset, samples=self.samples).digest()]


def further_tests(sweep: Sweep, jobs: Sequence[Job]) -> dict[str, Wood]:
    """The sweep's `tests`, less the images that any of its runs trains or validates on."""
    if not sweep.spec.tests:
        return {}
    data, own = jobs[0].dataset, jobs[0].settings.data
    datasets = {job.data_hash: job.dataset for job in jobs}.values()
    seen = {s.digest[:SEEN_DIGITS] for each in datasets for s in each.samples if s.split != "test"}
    for weights in {job.settings.train.weights for job in jobs} - {None}:
        seen.update(read_card(Path(str(weights))).seen)
    only_own = bool(own.keep) or own.protocol == "crops"
    card = Card({}, data.classes, 0, 0, rename=own.rename, only_own_classes=only_own, seen=sorted(seen))
    made = {}
    for name, test in sweep.spec.tests.items():
        settings = data_settings(sweep.file(test.data), {"data": own.model_dump(include=_INHERITED)}, test.set)
        samples, classes = for_weights(dataset := data_to_score(settings), test.split, card, unseen=True)
        if not any(len(sample.truth) for sample in samples):
            raise WoodlightError(f"{dataset.name}: the images to test on hold no labelled defect")
        renamed = settings.model_copy(update={"rename": own.rename | settings.rename, "keep": own.keep})
        made[name] = Wood(replace(dataset, classes=classes), samples, renamed)
    return made


def outside_files(sweep: Sweep) -> Iterator[Path]:
    for variant in sweep.spec.variants.values():
        for name in filter(None, [variant.ids, *variant.predictions, *sum(variant.tests.values(), [])]):
            yield from box_files(sweep.file(name))


def add_outside_runs(
    sweep: Sweep, folds: Sequence[Job], tests: Mapping[str, Wood], store: Store
) -> dict[str | None, dict[str, list[str]]]:
    """Score each variant's `predictions`. Returns their runs' keys, for each further test set and under None."""
    own = [Wood(job.dataset, job.dataset.part("test"), job.settings.data) for job in folds]
    keys: dict[str | None, dict[str, list[str]]] = {test: {} for test in [None, *tests]}
    for name, variant in sweep.spec.variants.items():
        ids, thresholds = sweep.file(variant.ids) if variant.ids else None, dict[int, float]()
        for test, files in [(None, variant.predictions), *variant.tests.items()] if variant.predictions else ():
            contents = [_content(sweep.file(file)) for file in files]
            if len(set(contents)) < len(contents):
                raise WoodlightError(f"{name}: two of its files hold the same boxes; give a file per seed")
            for seed, (file, content) in enumerate(zip(files, contents, strict=True)):
                for wood in [tests[test]] if test else own:
                    conf = thresholds.get(seed, variant.conf) if test else variant.conf
                    key = digest([content, ids and _content(ids), conf, wood.key, wood.dataset.digest("val")])
                    if not (run := store.finished(key)):
                        scored = score_boxes(sweep.file(file), wood.dataset, wood.samples, wood.settings, conf, ids)
                        run = store.get(_add_scores(store, key, name, {"seed": seed, "boxes": file}, wood, *scored))
                    thresholds.setdefault(seed, run.summary()["threshold"])
                    keys[test].setdefault(name, []).append(key)
    return keys


def _content(path: Path) -> str:
    return digest([[file.stem if path.is_dir() else "", digest(file.read_bytes())] for file in box_files(path)])


def score_runs(
    wood: Wood, variants: Mapping[str, list[str]], jobs: Iterable[Job], store: Store
) -> dict[str, list[str]]:
    """The keys of the finished runs' scores on other wood. A run from an archive has no weights, and so gets none."""
    trained, keys = {job.run_key(): job for job in jobs}, {name: list[str]() for name in variants}
    for name, run in ((n, store.finished(key)) for n, own in variants.items() for key in own if key in trained):
        if not (run and (weights := run.artifact("model.safetensors"))):
            continue
        keys[name].append(key := digest([digest(weights.read_bytes()), wood.key]))
        if not store.finished(key):
            settings = trained[run.tags["key"]].settings
            detector, card = load_detector(weights, ",".join(own_names(settings.model)))
            scored = Scored.by_name(Scanner(TorchNetwork(detector), card), wood.samples, wood.dataset.classes, {})
            _add_scores(store, key, name, {"seed": settings.seed, "weights_of": run.id}, wood, scored, card.threshold)
    return keys


def _add_scores(
    store: Store, key: str, variant: str, params: dict[str, Any], wood: Wood, scored: Scored, threshold: float
) -> str:
    data, figures = wood.dataset.name, main_figures(scored, threshold)
    tags = {"kind": "scores", "key": key, "variant": variant, "data": data, "code": code_version()}
    summary = {"data": data, "scoring": SCORING, "threshold": threshold, "test": figures}
    metrics = {f"test_{name}": value for name, value in figures.items() if isinstance(value, float)}
    name = f"{variant[:150]}, seed {params['seed']}, on {data[:60]} (scored {key[:6]})"
    return add_run(store, name, tags, params, wood.samples, scored, summary, metrics)


def add_run(
    store: Store,
    name: str,
    tags: Mapping[str, str],
    params: Mapping[str, Any],
    samples: Sequence[Sample],
    scored: Scored,
    summary: Mapping[str, Any],
    metrics: Mapping[str, float | None],
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        scored.save(Path(folder, "test.npz"))
        Path(folder, "summary.json").write_text(json.dumps(summary))
        write_mistakes(Path(folder, "figures"), samples, scored, summary["threshold"])
        store.log_files(run := store.start(name, tags, params), Path(folder))
    store.log(run, metrics)
    store.client.set_terminated(run)
    return run
