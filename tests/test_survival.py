"""Real processes and servers, killed without warning."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from helpers import TINY, sets, write
from optuna.trial import TrialState

from woodlight.experiments.ledger import Ledger
from woodlight.tracking.store import Store

pytestmark = pytest.mark.slow
PASSWORD = "s3cret-word"
SPEC = {"model": "yolov8", "time": False, "variants": {"Plain": {}, "SPD": {"set": {"model.spd": True}}}}


def start_sweep(folder, boards, *arguments, env=None, epochs=8):
    write(folder / "mine.yaml", SPEC)
    command = [sys.executable, "-m", "woodlight", "sweep", "mine.yaml", "--data", str(boards), *arguments]
    with (folder / "log.txt").open("ab") as log:
        settings = sets(TINY | {"train.epochs": epochs, "train.epoch_steps": 4})
        return subprocess.Popen([*command, *settings], cwd=folder, stdout=log, stderr=log, env=os.environ | (env or {}))


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def checkpoints(folder):
    stamps = set()
    for path in folder.glob("mlruns/checkpoints/[!.]*.ckpt"):
        with contextlib.suppress(FileNotFoundError):
            stamps.add((path, path.stat().st_mtime_ns))
    return stamps


def test_a_sweep_killed_ten_times_gives_the_same_table(boards, tmp_path, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Children would inherit a background job's "ignore".
    calm, rough, rng = tmp_path / "calm", tmp_path / "rough", random.Random(0)
    assert start_sweep(calm, boards, "--workers", "2", epochs=24).wait(600) == 0
    for kill in range(11):
        before, process = checkpoints(rough), start_sweep(rough, boards, "--workers", "2", epochs=24)
        if kill % 4 == 0:  # While it starts and makes its databases
            wait_for((rough / "mlruns").exists)
            time.sleep(rng.uniform(0, 4))
        else:
            wait_for(lambda: checkpoints(rough) - before)  # noqa: B023
            time.sleep(rng.uniform(0, 1))
        assert process.poll() is None
        process.send_signal(signal.SIGINT if kill == 10 else signal.SIGKILL)
        assert process.wait(120) != 0
    assert start_sweep(rough, boards, "--workers", "2", epochs=24).wait(600) == 0

    for name in ("mine.csv", "mine.md"):
        assert (rough / "results" / name).read_text() == (calm / "results" / name).read_text()
    left_alone, runs = (Store(folder / "mlruns").search(kind="run") for folder in (calm, rough))
    assert [run.status for run in runs] == ["FINISHED"] * 4
    weights = [
        {run.tags["key"]: run.file("model.safetensors").read_bytes() for run in side} for side in (left_alone, runs)
    ]
    assert weights[0] == weights[1]
    monkeypatch.chdir(rough)
    assert [trial.state for trial in Ledger(runs[0].tags["sweep"]).trials()] == [TrialState.COMPLETE] * 4


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def postgres():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")][0]
    assert found, "this test needs PostgreSQL's server programs"
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/password", PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([Path(found).with_name(program), "-D", "db", *arguments], user=user, cwd=folder, check=True)

        run("initdb", "-U", "wood", "-A", "scram-sha-256", "--pwfile=password", "--no-sync")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        yield f"postgresql://wood:{PASSWORD}@127.0.0.1:{port}/postgres"
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def mlflow_server(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    places = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        str(tmp_path / "served"),
    ]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen([*command, *places], env=env, start_new_session=True)
    try:
        wait_for(lambda: listening(port))
        yield f"http://wood:{PASSWORD}@127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_three_machines_finish_one_study_though_one_dies(boards, tmp_path, postgres, mlflow_server, monkeypatch):
    env = {"WOODLIGHT_STORAGE": postgres, "MLFLOW_TRACKING_URI": mlflow_server}
    folders = [tmp_path / name for name in "abc"]
    workers = [
        start_sweep(f, boards, "--workers", "1", "--seeds", "3", env=env | {"OMP_NUM_THREADS": "1"}) for f in folders
    ]
    try:
        wait_for(lambda: checkpoints(folders[0]))
        workers[0].kill()
        assert [worker.wait(600) for worker in workers] == [-signal.SIGKILL, 0, 0]
    finally:
        for worker in workers:
            worker.kill()

    for name, value in (env | {"MLFLOW_TRACKING_USERNAME": "", "MLFLOW_TRACKING_PASSWORD": ""}).items():
        monkeypatch.setenv(name, value)
    runs = Store().search(kind="run")
    assert [run.status for run in runs] == ["FINISHED"] * 6 and len({run.tags["key"] for run in runs}) == 6
    trials = Ledger(runs[0].tags["sweep"], postgres).trials()
    assert [trial.state for trial in trials] == [TrialState.COMPLETE] * 6
    assert sorted(len(trial.user_attrs["workers"]) for trial in trials) == [1, 1, 1, 1, 1, 2]
    assert (folders[1] / "results/mine.csv").read_text() == (folders[2] / "results/mine.csv").read_text()

    subprocess.run([sys.executable, "-m", "woodlight", "report", "--out", "report.html"], check=True)
    wrong = {"WOODLIGHT_STORAGE": postgres.replace(PASSWORD, PASSWORD + "x")}
    assert start_sweep(tmp_path / "d", boards, env=wrong).wait(120) == 1
    assert "password authentication failed" in (tmp_path / "d/log.txt").read_text()
    assert [file for file in tmp_path.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()] == []


def test_ui_takes_its_server_with_it():
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", "woodlight", "ui", "--port", str(port)]) as ui:
        try:
            wait_for(lambda: listening(port) or ui.poll() is not None)
            assert listening(port)
        finally:
            ui.terminate()
    assert ui.returncode == 0 and not listening(port)
