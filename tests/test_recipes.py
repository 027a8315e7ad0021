"""A run's key follows the code: whatever changes a result must also change a version."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, write
from test_models import MODELS, batch, detector_of, tensors

import woodlight
from woodlight.core.detections import SCORING_FLOOR, Detections, select
from woodlight.core.settings import AugmentSettings, Settings, TrainSettings, load_settings
from woodlight.data.augment import augment
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.operating import choose_threshold, mill_figures
from woodlight.evaluation.scored import SCORING, Scored
from woodlight.models.detector import Targets
from woodlight.models.yolo.v8 import YoloV8
from woodlight.tracking.store import Store
from woodlight.training import identity
from woodlight.training.batches import draw_order, padded_boxes
from woodlight.training.job import Planner
from woodlight.training.optimizers import build_optimizer, rate_factor

PINNED = json.loads(Path(__file__).with_name("recipes.json").read_text())


def check(name, version, values, constant):
    values = [float(f"{float(value):.7g}") for value in values]
    assert f"{name} {version}" in PINNED, f'add to tests/recipes.json: "{name} {version}": {values}'
    assert values == pytest.approx(PINNED[f"{name} {version}"], rel=2e-4), f"{name} has changed: raise {constant}"


@pytest.mark.parametrize("name", MODELS)
def test_a_models_loss_changes_only_with_its_recipe(name):
    detector = detector_of(name)
    with torch.no_grad():
        losses = detector.losses(*tensors(*batch()))
    check(name, detector.recipe, losses.values(), f"{type(detector).__name__}.recipe")


def test_augmentation_and_optimisers_change_only_with_the_training_recipe():
    pixels, truth = batch(4)
    generator = torch.Generator().manual_seed(0)
    images, *targets = augment(torch.from_numpy(pixels), *padded_boxes(truth, 1), AugmentSettings(), True, generator)
    values = [images.mean(), images.std(), targets[0][Targets(*targets).real].sum()]
    values += [draw_order(truth, 0.5, np.random.default_rng(0), 9) @ np.arange(9)]
    values += [rate_factor(TrainSettings(), 100, step) for step in (0, 50)]
    for name in ("adamw", "sgd", "muon"):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Conv2d(16, 8, 3, bias=False), torch.nn.Conv2d(8, 2, 1))
        network.loaded, inputs = (), torch.randn(4, 16, 5, 5)
        optimizer = build_optimizer(network, TrainSettings(optimizer=name), fused=True)
        for _ in range(5):
            optimizer.zero_grad()
            (loss := network(inputs).square().mean()).backward()
            optimizer.step()
        values.append(loss.item())
    check("training", identity.RECIPE, values, "RECIPE in training/identity.py")


def test_scores_change_only_with_the_scoring_version():
    rng, truth = np.random.default_rng(0), batch(6)[1]
    found = []
    for labelled in truth:
        boxes = np.repeat(labelled.boxes, 12, axis=0) + rng.normal(0, 2, (12 * len(labelled), 4))
        found.append(select(boxes, rng.random((len(boxes), 7)) ** 12, SCORING_FLOOR))
    scored = Scored(list("abcdefg"), [], [], [*truth, Detections.of()], [*found, found[0]])
    metrics, threshold = mean_average_precision(scored.found, scored.truth, scored.classes), choose_threshold(scored)
    values = [metrics.map50, metrics.map50_95, threshold, mill_figures(scored, threshold).defects_found]
    check("scoring", SCORING, values, "SCORING in evaluation/scored.py")


@pytest.fixture
def key(boards):
    return lambda model="yolov8", **settings: (
        Planner().job(load_settings(model, {"data.path": str(boards)}, settings)).run_key()
    )


def test_a_recipe_changes_the_keys_of_its_model_alone(key, monkeypatch):
    before = key(), key("sim-yolo"), key("yolov5")
    monkeypatch.setattr(YoloV8, "recipe", 99, raising=False)
    assert [key(name) == was for name, was in zip(("yolov8", "sim-yolo", "yolov5"), before, strict=True)] == [0, 0, 1]


def test_a_new_setting_keeps_the_key_at_its_default(monkeypatch):
    class Augment(AugmentSettings):
        blur: float = 1

    class Later(Settings):
        augment: Augment = Augment()

    def of(kind, **augment):
        return identity.identity(kind(name="", model={"architecture": "yolov8"}, augment=augment), "")

    before = of(Settings)
    monkeypatch.setattr(identity, "Settings", Later)
    assert of(Later) == before != of(Later, blur=2)


def test_the_users_imports_count_and_their_comments_do_not(key):
    write("own_net.py", "import numpy\nfrom own.parts import GAIN\nfrom woodlight.models.yolo.v8 import YoloV8 as Net")
    write("own/parts.py", "GAIN = 1\ndef later():\n    from . import deep")
    write("own/deep.py", "WIDTH = 8"), write("unused.py", "")
    model = write("net.yaml", {"model": {"architecture": "own_net:Net"}})
    first = key(model)
    write("own/deep.py", '"""Widths."""\n\nWIDTH   = (8)  # channels\n'), write("unused.py", "WIDTH = 9")
    assert key(model) == first
    write("own/deep.py", "WIDTH = 9")
    assert key(model) != first


def test_new_scoring_rescores_the_weights_and_force_trains_again(boards):
    def sweep(**options):
        spec = write("mine.yaml", {"time": False, "variants": {"Plain": {"model": "yolov8"}}})
        return woodlight.sweep(spec, boards, seeds=1, settings=TINY, **options).tables[0].records

    right = sweep()
    [run] = Store().search(kind="run")
    write(run.file("summary.json"), json.dumps(run.summary() | {"test": run.summary()["test"] | {"map50": 0.9}}))
    assert sweep()[0]["map50"] == 0.9
    Store().client.set_tag(run.id, "scoring", "1")
    assert sweep() == right and len(Store().search(kind="run")) == 1
    assert sweep(force=True) == right and Store().finished(run.tags["key"]).id != run.id
    assert Store().get(run.id).file("model.safetensors").exists()
