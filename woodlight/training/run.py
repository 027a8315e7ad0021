"""One tracked run, from a job to a finished MLflow run. Called again after any interruption, it resumes."""

import contextlib
import inspect
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.files import StrPath, digest
from woodlight.core.outputs import check_folder, check_results, publish
from woodlight.core.progress import log
from woodlight.core.schema import flattened, layered
from woodlight.core.settings import Settings, given, own_names, run_settings
from woodlight.evaluation.scored import SCORING
from woodlight.inference.network import load_detector
from woodlight.models.parts import imported
from woodlight.models.registry import detector_class
from woodlight.tracking.model import log_model
from woodlight.tracking.store import SavedRun, Store, is_unreachable, tracking
from woodlight.training.checkpoint import read_checkpoint
from woodlight.training.cluster import Cluster
from woodlight.training.datamodule import data_module
from woodlight.training.fit import Pruner, Recorder, choose_gpus, fit, precision
from woodlight.training.job import Job, Planner, code_version
from woodlight.training.module import DetectorModule
from woodlight.training.results import RESULT_FILES, write_results

_imported: dict[tuple[Any, ...], str] = {}  # the hash of the user's code when this process first trained it


class Pruned(Exception):
    """The pruner gave the run up."""


class Diverged(WoodlightError):
    pass


@dataclass(frozen=True)
class Result:
    weights: Path
    run_id: str
    summary: dict[str, Any]


@tracking()
def train(
    model: StrPath | None = None,
    data: StrPath | None = None,
    out: StrPath | None = None,
    *,
    epochs: int | None = None,
    seed: int | None = None,
    devices: int | None = None,
    weights: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Result | None:
    """Train a bundled model or a YAML's, to `out/model.safetensors`. A cluster's other ranks return None.

    With no `model`, it is that of `weights`, or else woodlight's own. `force` discards an unfinished run.
    """
    cluster = Cluster.find()
    arguments = {"data.path": data, "train.epochs": epochs, "seed": seed, "train.weights": weights}
    chosen = run_settings(model, settings or {}, given({**arguments, "devices": cluster.ranks if cluster else devices}))
    precision(chosen, choose_gpus(chosen.devices, cluster))
    folder = Path(out or Path("results") / re.sub(r"[^\w.-]+|^\.+$", "_", chosen.name)[:100]).absolute()
    check_folder(folder)
    job = Planner().job(chosen)
    checkpoint = folder / "last.ckpt"
    check_results(folder, [*RESULT_FILES, checkpoint.name], _inputs(job, folder))
    folder.mkdir(parents=True, exist_ok=True)
    if force and cluster and checkpoint.exists():
        raise WoodlightError(f"--force cannot be used on a cluster; delete {checkpoint} first")
    if cluster and cluster.rank:
        _fit(job, Recorder(None, "", checkpoint, job.identity), cluster)
        return None
    try:
        with filelock.FileLock(folder / ".lock", blocking=False):
            if force and checkpoint.exists():
                read_checkpoint(checkpoint)  # Another program's is not ours to discard.
                checkpoint.unlink()
            run = execute(job, Store(), checkpoint, {}, cluster=cluster, out=folder)
    except filelock.Timeout:
        raise WoodlightError(f"another run is training into {folder}; give this one another --out") from None
    return Result(folder / "model.safetensors", run.id, run.summary())


def _inputs(job: Job, out: Path) -> Iterator[StrPath | None]:
    """Results may lie within the data's folder, so a JSON file counts as labels only where no run has written."""
    pretrained = job.settings.train.pretrained
    yield from (job.settings.data.path, pretrained if isinstance(pretrained, str) else None)
    yield from (sample.path for sample in job.dataset.samples)
    if not (out / "split.csv").exists():
        yield from (file for file in job.dataset.files if file.suffix.lower() == ".json")


def execute(
    job: Job,
    store: Store,
    checkpoint: Path,
    tags: Mapping[str, str],
    *,
    test: bool = True,
    pruner: Pruner | None = None,
    cluster: Cluster | None = None,
    out: Path | None = None,
) -> SavedRun:
    """The caller holds a lock on `checkpoint`. With `test` false, the test split is never read."""
    run = _open_run(job, store, checkpoint, {**tags, "place": digest(str(checkpoint)) if out else "sweep"}, test)
    try:
        module = _fit(job, Recorder(store, run, checkpoint, job.identity, pruner), cluster)
        saved = read_checkpoint(checkpoint)
        outcome, epochs = saved["outcome"], len(saved["outcome"]["history"])
        if outcome["stopped"] == "diverged":
            raise Diverged(f"the loss became NaN in epoch {epochs}; try a lower train.lr")
        if outcome["stopped"] == "pruned":
            raise Pruned(f"pruned after epoch {epochs}")
        module.average.load_state_dict(outcome["best"])
        training = {name: outcome[name] for name in ("best_epoch", "history")} | {
            "steps": saved["global_step"],
            "batch": job.settings.train.batch * job.settings.devices,
            "precision": precision(job.settings, choose_gpus(job.settings.devices, cluster)),
            "cpu_seconds": outcome.get("cpu_seconds"),
        }
        with tempfile.TemporaryDirectory() as folder:
            card = module.card or module.card_for(data_module(job.dataset, job.settings), trains=True)
            summary = write_results(Path(folder), job, module.average, card, training, test, tags.get("variant"))
            _log_results(store, run, Path(folder), summary)
            if out:
                publish(Path(folder), out, "run", job.run_key())
    except BaseException as error:
        if isinstance(error, Diverged | Pruned):
            checkpoint.unlink()
        if not is_unreachable(error):
            with contextlib.suppress(Exception):  # On a full disk this fails too; the first error is the one to show.
                store.client.set_tag(run, "outcome", one_line(error)[:2000])
                store.client.set_terminated(
                    run, "KILLED" if isinstance(error, KeyboardInterrupt | Pruned) else "FAILED"
                )
        raise
    store.client.set_tag(run, "outcome", "complete")
    store.client.set_terminated(run)
    checkpoint.unlink()
    return store.get(run)


def rescore(run: SavedRun, job: Job) -> SavedRun:
    """Replace a finished run's figures with those that its weights get today."""
    detector, card = load_detector(run.file("model.safetensors"), ",".join(own_names(job.settings.model)))
    training = {name: value for name, value in run.summary().items() if name != "start"}
    with tempfile.TemporaryDirectory() as folder:
        summary = write_results(
            Path(folder), job, detector, card, training, "test" in training, run.tags.get("variant")
        )
        _log_results(run.store, run.id, Path(folder), summary)
    return run.store.get(run.id)


def _log_results(store: Store, run: str, folder: Path, summary: dict[str, Any]) -> None:
    store.log_files(run, folder)
    log_model(store, run, folder / "model.safetensors")
    store.log(run, headline(summary))
    store.client.set_tag(run, "scoring", str(SCORING))


def _fit(job: Job, recorder: Recorder, cluster: Cluster | None) -> DetectorModule:
    settings, saved = job.settings, read_checkpoint(recorder.path) if recorder.path.exists() else None
    if saved and saved["woodlight_format"] == 1 and settings.train.weights:  # It has the data's classes alone.
        settings = Settings.parse(layered(settings.model_dump(), {"data.keep": job.dataset.classes}))
    data = data_module(job.dataset, settings)
    if recorder.store:
        log.info("{}: {:,} training frames of {}×{}".format(settings.name, len(data.train_frames), *data.size))
    module = DetectorModule(settings, data.classes)
    if not (saved and saved["outcome"]["stopped"]):
        fit(module, data, recorder, cluster)
    return module


def _open_run(job: Job, store: Store, checkpoint: Path, tags: dict[str, str], test: bool) -> str:
    """The interrupted MLflow run that this job resumes, or a new one."""
    settings, key, saved = job.settings, job.run_key(test), None
    if code := job.identity.get("your code"):  # Python does not import a file again once it has been edited.
        key += "" if _imported.setdefault(tuple(map(imported, own_names(settings.model))), code) == code else "-edited"
    if checkpoint.exists():
        saved = read_checkpoint(checkpoint)
        _check_unchanged(saved, job, checkpoint)
        log.info(f"{settings.name}: resuming after epoch {len(saved['outcome']['history'])}")
    params = flattened(settings.model_dump(mode="json"))
    for run in store.search() if saved and saved["identity"] != job.identity else store.search(key=key):
        cut_short = run.status == "RUNNING" or run.tags.get("outcome") == "KeyboardInterrupt"
        fresh = cut_short and run.tags.get("place") == tags["place"] and "replaced" not in run.tags
        if (run.id == saved["run"]) if saved else fresh:
            store.client.update_run(run.id, "RUNNING")
            store.log(run.id, params=None if run.run.data.params else params)
            run_id = run.id
            break
    else:
        about = {"key": key, "model": settings.name, "data": job.dataset.name, "data_hash": job.data_hash}
        run_id = store.start(settings.name, {**about, "code": code_version(), **tags, "kind": "run"}, params)
    name = f"{tags.get('variant', settings.name)[:150]}, seed {settings.seed}, on {job.dataset.name[:60]}"
    store.client.update_run(run_id, name=f"{name} ({run_id[:6]})")
    store.log_data(run_id, job.dataset.name, job.data_hash, settings.data.path)
    logged = {point.step for point in store.client.get_metric_history(run_id, "loss")} if saved else set()
    for epoch, values in enumerate(saved["outcome"]["history"] if saved else (), 1):
        if epoch not in logged:
            store.log(run_id, values, epoch)
    return run_id


def _check_unchanged(saved: dict[str, Any], job: Job, checkpoint: Path) -> None:
    was, now = saved["identity"], job.identity
    if saved["woodlight_format"] == 1:  # It knows no recipes or stretch, and of the user's code only the class's file.
        now = {n: value for n, value in now.items() if not n.startswith(("recipe", "augment.stretch", "your code"))}
        if "model code" in was:
            file = Path(inspect.getfile(detector_class(job.settings.model["architecture"])))
            options = {f"model.{name}": value for name, value in job.settings.model.items() if f"model.{name}" in was}
            now |= options | {"model code": digest(file.read_bytes())}
    if changes := [f"{n} was {was.get(n)} and is now {now.get(n)}" for n in was | now if was.get(n) != now.get(n)]:
        raise WoodlightError(
            f"{checkpoint} is from an unfinished run in which {'; '.join(changes)}. "
            "Use its settings to resume it, or --force to start again"
        )


def headline(summary: dict[str, Any]) -> dict[str, float | None]:
    """The summary's figures as MLflow metrics. A class's number keeps its name unique once MLflow's rules cut it."""
    metrics = {name: summary[name] for name in ("best_epoch", "threshold", "parameters", "gflops", "milliseconds")}
    metrics["best_val_map50"] = summary["val"]["map50"]
    if test := summary.get("test"):
        metrics |= {f"test_{name}": test[name] for name in ("map50", "map50_95", "defects_found", "false_alarms")}
        for number, (name, value) in enumerate(test["ap50"].items()):
            metrics[f"test_ap50/{number} " + re.sub(r"[^\w-]", "_", name)[:200]] = value
    return metrics
