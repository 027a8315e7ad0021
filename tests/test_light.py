"""The light distribution. `.ci/light` installs and runs it."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from woodlight.core.errors import WoodlightError
from woodlight.core.weights import SHIPPED, read_card, read_tensors, save_weights
from woodlight.data import synthetic
from woodlight.inference.runtimes import open_scanner
from woodlight.models.registry import build, resolve

ROOT = Path(__file__).parents[1]


@pytest.fixture
def without_torch(monkeypatch, tmp_path):
    monkeypatch.setattr("woodlight.inference.export.installed", lambda module: module != "torch")
    monkeypatch.setenv("WOODLIGHT_CACHE", str(tmp_path / "cache"))


def test_its_requirements_are_among_those_of_the_full_install():
    def requirements(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        return set(project["dependencies"]).union(*project["optional-dependencies"].values())

    assert requirements(ROOT / "light") <= requirements(ROOT)


@pytest.mark.parametrize(("classes", "runtime"), [(None, "onnx"), (["a", "b"], "openvino")])
def test_the_shipped_graph_computes_what_torch_does(without_torch, classes, runtime):
    """If this fails after a change to the model, run `python light/graph.py`."""
    weights, card = SHIPPED, read_card(SHIPPED)
    if classes:
        shipped, wanted = read_tensors(SHIPPED), build(card.model, len(classes)).state_dict()
        tensors = {name: shipped[name][tuple(map(slice, tensor.shape))] for name, tensor in wanted.items()}
        save_weights(
            weights := Path("own.safetensors"), tensors, replace(card, model=resolve(card.model), classes=classes)
        )
    pixels = synthetic.board(5, 0)[0][None, :300, :170].copy()
    boxes, scores = open_scanner(weights, runtime, exact=True).network(pixels)
    right = open_scanner(weights, "torch").network(pixels)
    np.testing.assert_allclose(boxes, right[0], atol=0.05)
    np.testing.assert_allclose(scores, right[1], rtol=0.01, atol=1e-6)


def test_another_architecture_must_be_exported_first(without_torch):
    save_weights(Path("v8.safetensors"), {}, replace(read_card(SHIPPED), model={"architecture": "yolov8"}))
    with pytest.raises(WoodlightError, match="woodlight export --to onnx"):
        open_scanner("v8.safetensors", "onnx")
