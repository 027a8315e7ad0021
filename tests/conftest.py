import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

from helpers import TINY

import woodlight
from woodlight import cli
from woodlight.data import synthetic

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WOODLIGHT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("WOODLIGHT_STORAGE", raising=False)
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def boards(tmp_path_factory):
    """A small labelled folder. Tests that change it use `own_boards`."""
    root = tmp_path_factory.mktemp("data") / "boards"
    synthetic.write(root, {"train": 6, "val": 3, "test": 3}, frames=5, seed=1)
    return root


@pytest.fixture
def own_boards(boards, tmp_path):
    return Path(shutil.copytree(boards, tmp_path / "bräder och träd"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, private_state):
    """A YOLOv8 that has learned the synthetic boards, in a folder with its mlruns."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return woodlight.train("yolov8", epochs=4, settings={"train.validate_every": 2})


@pytest.fixture
def train_tiny(boards):
    def train(model="yolov8", data=boards, out="out", **settings):
        return woodlight.train(model, data, out, settings=TINY | {k.replace("__", "."): v for k, v in settings.items()})

    return train


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit code, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["woodlight", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        code = ended.value.code
        return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)

    return run


@pytest.fixture
def real():
    if not os.environ.get("WOODLIGHT_DATA"):
        pytest.skip("WOODLIGHT_DATA does not name the folder of real wood")
    return Path(os.environ["WOODLIGHT_DATA"])


@pytest.fixture(scope="session")
def written_inputs(tmp_path_factory, private_state):
    from commands import write_inputs

    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture
def inputs(written_inputs, tmp_path):
    """The files of `commands.CALLS`, in the working folder."""
    shutil.copytree(written_inputs, tmp_path, dirs_exist_ok=True)
