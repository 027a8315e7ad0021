import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import torchvision
from helpers import TINY, load, sets, write

import woodlight
from woodlight.core.errors import WoodlightError
from woodlight.core.settings import load_settings, run_settings
from woodlight.core.weights import SHIPPED, Card, read_card, read_tensors, save_weights
from woodlight.tracking.store import Store
from woodlight.training.job import Planner
from woodlight.training.module import DetectorModule
from woodlight.training.start import starting_detector


def same_weights(a, b):
    first, second = read_tensors(a.weights), read_tensors(b.weights)
    return all(np.array_equal(first[name], second[name]) for name in first)


def interrupt(monkeypatch, at_step, error):
    step = DetectorModule.training_step

    def failing(self, batch, index):
        if self.global_step == at_step:
            raise error
        return step(self, batch)

    monkeypatch.setattr(DetectorModule, "training_step", failing)


def test_a_run_is_tracked(trained):
    store = Store(trained.weights.parents[2] / "mlruns")
    run = store.get(trained.run_id)
    assert run.status == "FINISHED" and run.tags["data"] == "synthetic boards" == read_card(trained.weights).data
    assert run.tags["code"].startswith(woodlight.__version__) and len(run.tags["data_hash"]) == 16
    assert run.run.data.params["train.epochs"] == "4"
    assert [point.step for point in store.client.get_metric_history(run.id, "val_map50")] == [2, 4]
    assert run.run.data.metrics["test_map50"] == trained.summary["test"]["map50"]
    figures = ["precision_recall.png", "losses.png", "confusion.png", "detections.jpg", "worst.jpg", "grad_cam.jpg"]
    for name in ["model.safetensors", "test.npz", "split.csv", "settings.yaml", *(f"figures/{f}" for f in figures)]:
        assert run.file(name).read_bytes() == (trained.weights.parent / name).read_bytes()
    assert load_settings(run.file("settings.yaml")).train.epochs == 4


def test_a_moved_mlruns_keeps_its_artifacts(trained):
    moved = Path(shutil.copytree(trained.weights.parents[2] / "mlruns", "flyttad ö/mlruns")).absolute()
    assert Store(moved).get(trained.run_id).file("model.safetensors").is_relative_to(moved)


def test_the_seed_decides_the_run(train_tiny):
    first = train_tiny(out="a")
    assert same_weights(first, train_tiny(out="b")) and not same_weights(first, train_tiny(out="c", seed=1))


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "KILLED"), (OSError(errno.ENOSPC, "full"), "FAILED")]
)
def test_a_resumed_run_equals_an_unbroken_one(train_tiny, monkeypatch, error, status):
    settings = {"train__epochs": 4, "augment__mosaic_until": 0.7, "train__ema": 0.9, "train__validate_every": 2}
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        interrupt(patch, 5, error)
        train_tiny(**settings)
    [broken] = Store().search()
    assert broken.status == status and torch.load("out/last.ckpt")["global_step"] == 4

    with pytest.raises(WoodlightError, match=r"train\.lr was 0.002 and is now 0.1"):
        train_tiny(**settings, train__lr=0.1)
    resumed, whole = train_tiny(**settings), train_tiny(out="whole", **settings)
    assert resumed.run_id == broken.id and Store().get(broken.id).status == "FINISHED"
    assert resumed.summary["history"] == whole.summary["history"] and same_weights(resumed, whole)


def test_the_best_epoch_is_kept_and_the_checkpoint_continues(train_tiny, monkeypatch):
    scores = iter([0.2, 0.6, 0.1])
    monkeypatch.setattr("woodlight.training.module.frames_map", lambda *_: (next(scores), 0.0))
    interrupt(monkeypatch, 6, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(train__epochs=4)
    saved = torch.load("out/last.ckpt")
    name = next(iter(saved["outcome"]["best"]))
    assert (saved["global_step"], saved["outcome"]["best_epoch"]) == (6, 2)
    assert not torch.equal(saved["outcome"]["best"][name], saved["state_dict"][f"average.{name}"])


def test_batches_of_one_train_with_the_learning_rate_given(train_tiny):
    result = train_tiny("sim-yolo", train__batch=1, train__optimizer="sgd", train__lr=0.0123, train__final_lr=1)
    assert [epoch["lr"] for epoch in result.summary["history"]] == pytest.approx([0.0123] * 2)


def test_a_nan_loss_fails_with_its_cause(train_tiny):
    with pytest.raises(WoodlightError, match="NaN in epoch"):
        train_tiny(train__lr=1e9, train__weight_decay=1e9)
    assert [run.status for run in Store().search()] == ["FAILED"] and not Path("out/last.ckpt").exists()


def test_unsplit_data_with_odd_names(train_tiny, own_boards):
    names = ["kvist å", "kvist ä", "a@b", "a:b", "$x$", "节", '<b>&"=1+1_%']
    flat = Path("allt på en gång")
    flat.mkdir()
    for file in own_boards.glob("*/*/*"):
        shutil.copy(file, flat)
    result = train_tiny(data=flat, data__classes=names)
    assert list(result.summary["test"]["ap50"]) == names
    logged = [name for name in Store().get(result.run_id).run.data.metrics if name.startswith("test_ap50")]
    assert len(logged) == sum(ap is not None for ap in result.summary["test"]["ap50"].values()) > 4
    held_out = Path("out/split.csv").read_text().count(",test\n")
    assert woodlight.evaluate(flat, result.weights, settings={"data.classes": names})["images"] == held_out < 20


@pytest.mark.parametrize("name", ["yolov8", "yolov5", "yolov7", "yolox", "yolo-tiny", "densenet-ssd", "faster-rcnn"])
def test_fine_tuning_takes_classes_by_name(name):
    def start(classes, **weights):
        lighter = {"model.backbone": "resnet18"} if name == "faster-rcnn" else {}
        return starting_detector(load_settings(name, {"train.pretrained": False}, lighter, weights), classes).eval()

    first, images = start(["knot", "crack", "resin"]), torch.rand(1, 3, 64, 64)
    for key, tensor in first.state_dict().items():
        if key.endswith("bias"):  # An untrained head gives every class nearly the same score.
            tensor += 0.3 * torch.randn_like(tensor)
    card = Card({"architecture": name}, ["knot", "crack", "resin"], 64, 64)
    save_weights(Path("w.safetensors"), {k: v.numpy() for k, v in first.state_dict().items()}, card)
    with torch.no_grad():
        boxes, scores = first(images)
        reordered = start(["Resin", "knot", "Crack"], **{"train.weights": "w.safetensors", "seed": 1})(images)
    torch.testing.assert_close(reordered, (boxes, scores[..., [2, 0, 1]]))


def test_weights_of_another_model_are_refused(trained):
    with pytest.raises(WoodlightError, match="does not fit"):
        starting_detector(load_settings("yolox", {"train.weights": str(trained.weights)}), ["a"])


def test_fine_tuning_keeps_the_classes_that_the_labels_lack(trained, boards, command):
    knots = woodlight.convert_data(boards, "yolo", "knots", {"data.keep": "Dead_Knot,Live_Knot"})
    settings = {"train.epochs": 1, "train.batch": 2, "train.carried_lr": 0.5}
    code, out, _ = command("train", "--data", knots, "--weights", trained.weights, "--out", "out", *sets(settings))
    before, after = (woodlight.evaluate(boards, weights) for weights in (trained.weights, "out/model.safetensors"))
    assert code == 0 and read_card(Path("out/model.safetensors")).classes[:3] == ["Dead_Knot", "Live_Knot", "Marrow"]
    others = [[scores["ap50"][name] for name in ("Crack", "Resin", "Marrow")] for scores in (before, after)]
    assert np.mean(others[1]) > np.mean(others[0]) - 0.1 > 0.4 and after["defects_found"] > 0.7
    start = (before["ap50"]["Live_Knot"] + before["ap50"]["Dead_Knot"]) / 2
    assert float(re.search(r"starting weights: .* test mAP50 ([\d.]+)", out)[1]) == pytest.approx(start, abs=0.01)


def test_mosaic_ends_within_a_run_of_one_epoch(train_tiny, monkeypatch):
    widths, step = [], DetectorModule.training_step
    monkeypatch.setattr(
        DetectorModule,
        "training_step",
        lambda self, batch, *_: widths.append(batch.images.shape[3]) or step(self, batch),
    )
    result = train_tiny("yolo-tiny", train__epochs=1, augment__canvas=0.5, augment__mosaic_until=0.5)
    assert widths == [160, 192]
    assert result.summary["imagenet"] is False, "so that tables mark a model that has no ImageNet weights"


def test_a_random_backbone_trains_whole():
    detector = starting_detector(load_settings("woodlight", {"train.pretrained": False}), ["a"])
    assert all(p.requires_grad for p in detector.parameters())


def test_patience_stops_a_run_that_does_not_improve(train_tiny, monkeypatch):
    scores = iter([0.2, 0.6, 0.1, 0.5, 0.9])
    monkeypatch.setattr("woodlight.training.module.frames_map", lambda *_: (next(scores), 0.0))
    summary = train_tiny(train__epochs=9, train__epoch_steps=1, train__patience=2).summary
    assert (len(summary["history"]), summary["best_epoch"]) == (4, 2)


def test_with_no_model_named_it_is_that_of_the_weights_or_woodlight():
    assert run_settings(None).model == {"architecture": "woodlight"}
    save_weights(Path("w.safetensors"), {}, Card({"architecture": "yolov8", "spd": True}, ["a"], 64, 64))
    assert run_settings(None, {"train.weights": "w.safetensors"}).model["spd"] is True
    assert run_settings("yolox", {"train.weights": "w.safetensors"}).model["architecture"] == "yolox"
    save_weights(Path("w.safetensors"), {}, Card({"architecture": "planted:Net"}, ["a"], 64, 64))
    with pytest.raises(WoodlightError, match="holds planted:Net"):
        run_settings(None, {"train.weights": "w.safetensors"})


def test_the_shipped_weights_fine_tune_to_other_classes_with_no_download(boards, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("a download"))
    classes = {"data.keep": "Crack,Knot", "data.rename": {"Live_Knot": "Knot", "Dead_Knot": "Knot"}, "data.width": 192}
    result = woodlight.train(data=boards, weights="shipped", settings=TINY | classes | {"train.lr": 1e-9})
    assert read_card(result.weights).classes == ["Crack", "Knot"]
    tuned, shipped, last = read_tensors(result.weights), read_tensors(SHIPPED), "head.classes.0.1.weight"
    np.testing.assert_allclose(tuned[last][0], shipped[last][6], atol=1e-5)


def test_fine_tuning_moves_loaded_tensors_a_tenth_as_far_as_a_new_class(boards):
    step = {"train.epochs": 1, "train.epoch_steps": 1, "train.weight_decay": 0, "train.ema": 0, "data.width": 192}
    result = woodlight.train(data=boards, weights="shipped", settings=step | {"data.rename": {"Resin": "Stain"}})
    tuned, shipped = read_tensors(result.weights), read_tensors(SHIPPED)
    moved = [abs(tuned[name] - shipped[name])[0].max() for name in ("head.boxes.0.1.weight", "head.classes.0.1.weight")]
    assert moved == pytest.approx([0.0001, 0.001], rel=0.02), "Adam's first step is the rate"


def test_imagenet_weights_come_from_a_file_or_fail_loudly(monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(WoodlightError, match="could not get the ImageNet weights timm/densenet121"):
        starting_detector(load_settings("densenet-ssd"), ["a"])
    torch.save(state := torchvision.models.densenet121().state_dict(), "local.pth")
    detector = starting_detector(load_settings("densenet-ssd", {"train.pretrained": "local.pth"}), ["a"])
    assert torch.equal(detector.features.densenet.conv0.weight, state["features.conv0.weight"])
    with pytest.raises(WoodlightError, match="does not hold"):
        starting_detector(load_settings("faster-rcnn", {"train.pretrained": "local.pth"}), ["a"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 99}, "newer woodlight"), ({"model": {"architecture": "planted:Net"}}, "--trust planted:Net")],
)
def test_opening_weights_runs_no_code(trained, boards, change, cause):
    write("planted.py", "open('ran', 'w')")
    card = json.loads(read_card(trained.weights).dumps()) | change
    safetensors.numpy.save_file(read_tensors(trained.weights), "w.safetensors", {"woodlight": json.dumps(card)})
    with pytest.raises(WoodlightError, match=cause):
        woodlight.predict(boards, "w.safetensors")
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["devices", "torchrun"])
def test_two_processes_report_what_one_computes(own_boards, trained, launcher):
    # Of two training images one is clean, so in every step one rank sees only clean wood.
    train = load(own_boards).part("train")
    wood, clean = max(train, key=lambda s: len(s.truth)), min(train, key=lambda s: len(s.truth))
    for sample in train:
        if sample is not wood and sample is not clean:
            sample.path.unlink()
    assert not len(clean.truth) and len(load(own_boards).part("val")) % 2
    settings = TINY | {
        "train.batch": 1,
        "data.balance": 0,
        "train.precision": "fp32",
        "train.lr": 1e-5,
        "augment.mosaic": 0,
    }
    start = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617"]
    arguments = ["train", "--data", own_boards, "--weights", trained.weights, "--out", "out", *sets(settings)]
    command = (
        [*start, "-m", "woodlight", *arguments]
        if launcher == "torchrun"
        else ["-m", "woodlight", *arguments, "--devices", "2"]
    )
    subprocess.run(
        [sys.executable, *map(str, command)], check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    [run] = Store().search()
    assert run.status == "FINISHED" and run.run.data.params["devices"] == "2"
    reported = max(epoch["val_map50"] for epoch in run.summary()["history"])
    assert (
        0.2
        < reported
        == pytest.approx(woodlight.evaluate(own_boards, "out/model.safetensors", "val")["map50"], abs=1e-4)
    )


def test_fine_tuning_is_not_tested_on_what_the_earlier_weights_saw(trained):
    job = Planner().job(load_settings("yolov8", {"train.weights": str(trained.weights), "data.split": "fresh"}))
    assert {sample.path.parent.name for sample in job.dataset.part("test")} == {"test"}
