import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, load, sets, write
from optuna.trial import TrialState
from outside import outside_variant

import woodlight
from woodlight.core.errors import WoodlightError
from woodlight.core.files import bundled
from woodlight.core.settings import load_settings
from woodlight.data import synthetic
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.outside import evaluate_boxes
from woodlight.evaluation.scored import Scored
from woodlight.experiments.grid import plan_grid
from woodlight.experiments.ledger import Ledger
from woodlight.experiments.pool import environment
from woodlight.experiments.spec import Sweep, SweepSpec
from woodlight.experiments.worker import Work, work_through
from woodlight.reporting.comparison import Row
from woodlight.reporting.figures import read_figures
from woodlight.reporting.layout import Layout
from woodlight.reporting.records import record_of
from woodlight.reporting.tables import accuracy_table, tables
from woodlight.tracking.store import Store
from woodlight.training.job import Planner
from woodlight.training.run import Pruned, execute

ODD = '<b>&"=1+1_%'
PAIR = {"variants": {"Plain": {}, "=MPDIoU": {"set": {"model.mpdiou": True}, "published": 0.7}}}
DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("mlruns")).folder


@pytest.fixture
def in_this_process(monkeypatch, empty_store):
    """Trials run without the pool, whose workers would import torch anew, and on a store that is ready made."""
    shutil.copytree(empty_store, "mlruns")
    for module in ("grid", "search"):
        monkeypatch.setattr(f"woodlight.experiments.{module}.run_study", lambda work, *_: work_through(work))


def sweep(spec, data, **options):
    options = {"seeds": 1, "workers": 1, "budget": "quick", "settings": TINY} | options
    return woodlight.sweep(write("mine.yaml", {"model": "yolov8", **spec}), data, **options)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def trained_runs():
    return Store().search(kind="run")


def test_a_sweep_from_table_to_report(in_this_process, own_boards, command):
    settings = TINY | {"data.rename": {"Crack": ODD}}
    result = sweep(PAIR, own_boards, seeds=2, settings=settings)
    plain, changed = rows("results/mine.csv")
    assert (plain["verdict"], changed["verdict"], changed["variant"]) == ("baseline", "can't tell", "'=MPDIoU")
    assert (
        float(changed["delta_low"]) <= float(changed["map50"]) - float(plain["map50"]) <= float(changed["delta_high"])
    )
    assert "bräder och träd" in result.tables[0].caption and "2 seeds" in result.tables[0].caption
    store = Store()
    assert len(store.client.search_runs([store.experiment], f"tags.sweep LIKE '%{result.study}%'")) == 5
    assert [set(trial.params) for trial in Ledger(result.study).trials()] == [{"variant", "seed", "model.mpdiou"}] * 4

    table = Path("results/mine.md").read_text()
    assert tables(*read_figures(Path("results/mine-runs.jsonl")))[0].markdown() == table
    sweep(PAIR, own_boards, seeds=2, settings=settings)
    assert len(trained_runs()) == 4 and Path("results/mine.md").read_text() == table

    write(own_boards / "labels/train/b000_00.txt", "0 0.5 0.5 0.2 0.2")
    result = sweep(PAIR, own_boards, settings=settings)
    assert len(trained_runs()) == 6 and result.tables[0].records[1]["verdict"] == "no verdict"

    shutil.rmtree(own_boards)
    assert command("report")[0] == 0
    page = Path("results/report.html").read_text()
    assert "Confusion: =MPDIoU, seed 0" in page and "Errors of Plain, seed 0" in page
    assert ODD not in page and "&lt;b&gt;&amp;&#34;=1+1_%" in page
    assert (
        page.count("<section>") == 1
        and page.count("data:image") > 4
        and not re.search(r'(src|href)="(?!data:|#)', page)
    )


@pytest.mark.slow
def test_a_grid_with_folds_tests_each_board_once(in_this_process, boards):
    theirs = outside_variant(load(boards), "theirs", [0], split=None)
    result = sweep({"folds": 2, "grid": {"model.mpdiou": [False, True]}, "variants": {"Theirs": theirs}}, boards)
    assert [(row["Model"], row["mpdiou"]) for row in result.tables[0].rows] == [
        ("Baseline", ""),
        ("mpdiou", "✓"),
        ("Theirs", ""),
    ]
    tested = [Scored.load(run.file("test.npz")).boards for run in Store().search(variant="Baseline")]
    assert len(tested) == 2 and not set(tested[0]) & set(tested[1]) and sum(map(len, tested)) == 60
    pooled = evaluate_boxes(boards, theirs["predictions"][0], "all")
    record = result.tables[0].records[2]
    assert [record[key] for key in ("map50", "defects_found", "map75")] == pytest.approx(
        [pooled[key] for key in ("map50", "defects_found", "map75")], abs=1e-4
    )
    assert "2-fold" in result.tables[0].caption and "12 test boards" in result.tables[0].caption
    assert list(rows("results/mine-folds.csv")[0])[-2:] == ["fold 1", "fold 2"]


def test_a_further_test_set_gets_its_own_columns(in_this_process, boards, trained):
    synthetic.write(Path("oak"), {"test": 2}, frames=5, seed=2)
    theirs = outside_variant(load(boards), "theirs", [0]) | {
        "tests": {"Oak": outside_variant(load("oak"), "oak", [0])["predictions"]}
    }
    ours = {"set": {"train.weights": str(trained.weights)}}
    table = sweep({"tests": {"Oak": "oak"}, "variants": {"Ours": ours, "Theirs": theirs}}, boards).tables[0]
    alone = woodlight.evaluate("oak", trained_runs()[0].file("model.safetensors"), runtime="torch")["map50"]
    assert alone > 0.3 and table.records[0]["on Oak: map50"] == pytest.approx(alone, abs=0.002)
    assert table.rows[1]["Δ on Oak"].endswith("‡") and table.rows[1]["Δ on Oak"] != table.rows[1]["Δ mAP50"]
    assert tables(*read_figures(Path("results/mine-runs.jsonl")))[0] == table
    assert "AdamW with a learning rate of 0.002" in Path("results/mine-methods.txt").read_text()
    with pytest.raises(WoodlightError, match="have seen all these images"):
        sweep({"tests": {"Same": {"data": str(boards), "split": "train"}}, "variants": {"Ours": ours}}, boards)


def test_a_grids_rows_and_ticks():
    grid = {"model.backbone": [None, "resnet18"], "train.lr": [0.1, 0.2, 0.3], "Big": {"data.width": 640}}
    variants = SweepSpec.read(write("grid.yaml", {"grid": grid})).variants
    assert len(variants) == 12 and list(variants)[:5] == ["Baseline", "resnet18", "lr 0.2", "lr 0.3", "Big"]
    assert variants["resnet18 + lr 0.3 + Big"].set == {"model.backbone": "resnet18", "train.lr": 0.3, "data.width": 640}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"grid": {f"model.{n}": [False, True] for n in range(40)}}, "combinations are over the limit"),
        ({"grid": {"train.lr": [0.1, 0.2, 0.2]}}, "twice"),
        ({"variants": {"a": {"beats": "b"}, "b": {}}}, "give both a 'published'"),
        ({"variants": {"a": {"predictions": "a.json", "model": "yolov8"}}}, "trains nothing"),
        ({"variants": {"a": {"predictions": "lost.json"}}}, "lost.json: no such file"),
        ({"variants": {"a": {}}, "columns": ["mAP5"]}, "unknown column 'mAP5'"),
        ({"variants": {"a": {}}, "folds": 50}, "needs 50 boards"),
        ({"variants": {"a": {}}, "budgets": {"quick": {"seeds": 10**9}}}, "less than or equal to 1000"),
    ],
)
def test_a_faulty_sweep_is_refused_before_any_work(boards, spec, cause):
    with pytest.raises(WoodlightError, match=cause):
        sweep(spec, boards)
    assert not Path("mlruns").exists()


@pytest.mark.slow
def test_runs_from_two_machines_merge_into_one_table(in_this_process, empty_store, boards, monkeypatch, tmp_path):
    for machine, (name, variant) in zip("ab", PAIR["variants"].items(), strict=True):
        (tmp_path / machine).mkdir()
        monkeypatch.chdir(tmp_path / machine)
        shutil.copytree(empty_store, "mlruns")
        sweep({"variants": {name: variant}}, shutil.copytree(boards, "data"))
    monkeypatch.chdir(tmp_path)
    Path("a").rename("moved")
    assert woodlight.merge("moved/mlruns", "b/mlruns") == 4 and woodlight.merge("b/mlruns") == 0
    result = sweep(PAIR, boards)
    assert len(trained_runs()) == 2 and [row["seeds"] for row in result.tables[0].records] == [1, 1]


FRAGILE = """
import os, signal, torch
from woodlight.models.yolo.v8 import YoloV8

class Net(YoloV8):
    def __init__(self, classes: int, fault: str = "") -> None:
        super().__init__(classes)
        self.fault = fault

    def losses(self, images, targets):
        if self.fault == "memory":
            raise torch.OutOfMemoryError("out of memory")
        if self.fault == "cuda" or hasattr(os, "broken_gpu"):
            os.broken_gpu = True
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if self.fault == "first" and not os.path.exists("fixed"):
            raise ValueError("not yet")
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().losses(images, targets)
"""


@pytest.mark.parametrize(
    ("fault", "cause"), [("memory", "out of memory"), pytest.param("kill", "killed twice", marks=pytest.mark.slow)]
)
def test_a_failed_trial_keeps_its_cause_and_the_sweep_continues(boards, command, fault, cause):
    write("fragile.py", FRAGILE), write("net.yaml", {"model": {"architecture": "fragile:Net"}})
    variants = {
        "Good": {},
        "NaN": {"set": {"train.lr": 1e9, "train.weight_decay": 1e9}},
        "Big": {"model": "net.yaml", "set": {"model.fault": fault}},
    }
    arguments = ("--data", boards, "--seeds", 1, "--workers", 1, "--json", *sets(TINY))
    code, out, error = command("sweep", write("mine.yaml", {"model": "yolov8", "variants": variants}), *arguments)
    assert out, error
    failures = json.loads(out)["failures"]
    assert code == 1 and "NaN" in failures["NaN, seed 0"] and cause in failures["Big, seed 0"]
    assert [row["verdict"] for row in rows("results/mine.csv")] == ["baseline", "failed", "failed"]
    assert sorted(run.status for run in trained_runs()) == ["FAILED", "FAILED", "FINISHED"]


@pytest.mark.slow
def test_a_worker_is_replaced_after_a_cuda_error(boards):
    write("fragile.py", FRAGILE), write("net.yaml", {"model": {"architecture": "fragile:Net"}})
    result = sweep({"model": "net.yaml", "variants": {"Bad": {"set": {"model.fault": "cuda"}}, "Good": {}}}, boards)
    assert list(result.failures) == ["Bad, seed 0"]


@pytest.mark.slow
def test_a_search_tries_a_failed_trial_again(in_this_process, boards):
    write("fragile.py", FRAGILE), write("net.yaml", {"model": {"architecture": "fragile:Net", "fault": "first"}})
    spec = {"model": "net.yaml", "search": {"trials": 1, "space": {"train.lr": {"low": 0.001, "high": 0.01}}}}
    with pytest.raises(WoodlightError, match="not yet"):
        sweep(spec, boards)
    write("fixed", "")
    sweep(spec, boards)
    failed, again = rows("results/mine-trials.csv")
    assert (failed["state"], again["state"], again["train.lr"]) == ("fail", "complete", failed["train.lr"])


@pytest.mark.parametrize(("warmup", "first_judged"), [(0.05, 4), (0.6, 6)])
def test_the_pruner_waits_for_the_warm_up(boards, monkeypatch, warmup, first_judged):
    job = Planner().job(load_settings("yolov8", {"data.path": str(boards), "train.epochs": 9, "train.warmup": warmup}))
    judged = []

    def execute(*_, pruner, **__):
        judged.extend(epoch for epoch in range(1, 10) if pruner(epoch, 0))
        raise WoodlightError("ended")

    monkeypatch.setattr("woodlight.training.run.execute", execute)
    monkeypatch.setattr("optuna.Trial.should_prune", lambda _: True)
    work_through(Work(Ledger("study"), Store(), lambda _: ("trial", job), {}, new_trials=1))
    assert judged[0] == first_judged


def test_an_archive_carries_a_sweep_to_another_machine(boards, trained, monkeypatch, tmp_path, capsys):
    spec = {"set": {"train.weights": str(trained.weights)}, "variants": {"Plain": {}}}
    first = sweep(spec, boards, archive=tmp_path / "runs").tables[0]
    assert re.search(r"1 run to train, 1 at a time, in about \d+ min", capsys.readouterr().err)
    assert first.caption.startswith("A trial run") and "4 steps of 4 images" in first.caption
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    spec["variants"]["Later"] = {"set": {"train.lr": 0.1}}
    result = sweep(spec, boards, archive=tmp_path / "runs", train=False)
    plain, later = result.tables[0].records
    assert (plain["map50"], later["verdict"], result.failures) == (first.records[0]["map50"], "not run", {})
    assert plain == pytest.approx(first.records[0], abs=0.01)
    [run] = trained_runs()
    assert Matches(Scored.load(run.file("test.npz"))).map50(np.ones((1, 3))) == pytest.approx(plain["map50"], abs=0.01)
    assert plain["map50"] > 0.5 and woodlight.report().exists()


def test_a_run_is_archived_before_the_next_one_starts(in_this_process, boards, monkeypatch):
    def interrupted(job, *arguments, **options):
        if job.settings.seed:
            raise KeyboardInterrupt
        return execute(job, *arguments, **options)

    monkeypatch.setattr("woodlight.training.run.execute", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sweep({"variants": {"Plain": {}}}, boards, seeds=2, archive="runs")
    assert [file.stem for file in Path("runs").iterdir()] == [run.tags["key"] for run in trained_runs()] != []


def test_rows_from_random_weights_are_marked_beside_pretrained_ones():
    figures = {"map50": 0.5, "map50_95": 0.2, "ap50": {"Resin": 0.5}}
    rows = [Row(name, [{"imagenet": name == "Warm", "test": figures}]) for name in ("Warm", "Cold")]
    records = [record_of(row, None, Layout.parse({"variants": {row.name: {}}}), "") for row in rows]
    table = accuracy_table("t", "", rows, records, None, "")
    assert [row["Model"] for row in table.rows] == ["Warm", "Cold †"] and "† Without ImageNet weights" in table.caption


def test_the_documented_model_trains_and_sweeps(in_this_process, boards, command):
    for name, content in re.findall(r"`([\w-]+\.\w+)`:\n\n```\w+\n(.*?)```", (DOCS / "models.md").read_text(), re.S):
        write(name, content)
    result = woodlight.sweep("attention.yaml", boards, seeds=1, workers=1, settings=TINY | {"train.pretrained": False})
    baseline, mine = result.tables[0].records
    assert not result.failures and mine["parameters"] > baseline["parameters"]
    weights = next(run for run in trained_runs() if run.tags["model"] == "gated").file("model.safetensors")
    assert command("predict", boards / "images/val", "--weights", weights, "--trust", "gated:Gated")[0] == 0


@pytest.mark.parametrize("latency", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_search_sees_validation_only_and_its_winner_trains(in_this_process, boards, latency):
    space = {
        "train.lr": {"low": "1e-4", "high": "0,01", "log": True},
        "data.balance": {"low": 0, "high": 1},
        "model.mpdiou": [False, True],
    }
    result = sweep({"search": {"trials": 3, "space": space, "latency": latency}}, boards)
    [parent] = Store().search(kind="search")
    children = [run for run in trained_runs() if run.tags.get("mlflow.parentRunId") == parent.id]
    assert parent.status == "FINISHED" and len(children) == 3
    assert not any("test" in run.summary() or run.artifact("test.npz") for run in children)
    trials = rows("results/mine-trials.csv")
    assert {run.run.data.params["train.lr"] for run in children} == {trial["train.lr"] for trial in trials}
    assert all(0 < float(trial["data.balance"]) < 1 for trial in trials)
    assert {run.run.data.params["seed"] for run in Store().search(kind="run", sweep=result.study)} == {"100"}
    assert all(
        Path(f"results/mine-{chart}.png").exists() for chart in ["history", "importance", "pareto"][: 2 + latency]
    )
    best = max(trials, key=lambda trial: float(trial["val_map50"]))
    assert load_settings("results/best.yaml").train.lr == float(best["train.lr"])
    assert woodlight.train("results/best.yaml").summary["data"] == "boards"


def test_a_pruned_run_is_not_marked_failed(boards):
    job = Planner().job(load_settings("yolov8", TINY, {"data.path": str(boards), "train.epochs": 3}))
    with pytest.raises(Pruned):
        execute(job, Store(), Path("last.ckpt"), {}, test=False, pruner=lambda epoch, _: epoch == 2)
    assert [(run.status, run.tags["outcome"]) for run in trained_runs()] == [("KILLED", "pruned after epoch 2")]


def test_an_abandoned_trial_is_taken_over_and_a_live_one_is_not():
    first, second = Ledger("study"), Ledger("study")
    abandoned = first.study.ask()
    drawn = abandoned.suggest_float("x", 0, 1)
    with first.claim(1) as trial:
        assert (trial.number, trial.suggest_float("x", 0, 1)) == (0, drawn)
        with second.claim(1) as other:
            assert other is None and not second.is_done(1)
    with pytest.raises(KeyboardInterrupt), second.claim(1):
        raise KeyboardInterrupt
    assert [trial.state for trial in first.trials()] == [TrialState.WAITING]


def test_workers_share_the_gpus_evenly():
    def dealt(workers, devices):
        return [environment(slot, workers, devices, list("4567"))["CUDA_VISIBLE_DEVICES"] for slot in range(workers)]

    assert dealt(8, 1) == list("45674567") and dealt(2, 2) == ["4,5", "6,7"]


def test_workers_keep_to_the_users_thread_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert environment(0, 1, 1, [])["OMP_NUM_THREADS"] == "1"


def test_variants_on_different_test_wood_are_refused(boards):
    with pytest.raises(WoodlightError, match="different test images"):
        sweep({"variants": {"a": {}, "b": {"set": {"data.split": "fresh"}}}}, boards)


def test_each_bundled_sweep_is_valid_at_each_budget():
    for name in bundled("sweeps"):
        for budget in ["full"] if name == "baseline" else ["quick", "standard", "full", "paper"]:
            chosen = Sweep.load(name, budget, {})
            assert all(chosen.settings(variant, 0) for variant in chosen.spec.variants.values())


@pytest.mark.parametrize("budget", ["standard", pytest.param("paper", marks=pytest.mark.slow)])
def test_the_papers_sweeps_train(boards, budget):
    few = {"train.epochs": 1, "train.epoch_steps": 2, "data.crops": 10}
    for name, variant, data in (("ablation", "SiM-YOLO", boards), ("ssd", "YOLO-tiny", None)):
        chosen = Sweep.load(name, budget, few | {"data.path": data and str(data)})
        settings = plan_grid(chosen, [0], Planner()).jobs[variant, 0].settings
        result = woodlight.train(write(f"{name}.yaml", settings.model_dump(mode="json")))
        assert 0 < result.summary["history"][0]["loss"] < float("inf")


@pytest.mark.slow
def test_two_ranks_share_one_trial(boards, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = sweep({"variants": {"Plain": {}}}, boards, devices=2)
    assert [trial.state for trial in Ledger(result.study).trials()] == [TrialState.COMPLETE]
    assert [(run.status, run.run.data.params["devices"]) for run in trained_runs()] == [("FINISHED", "2")]
