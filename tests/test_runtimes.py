"""INT8, and the frames that the network takes without adapting."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import load, write

import woodlight
from woodlight.core.errors import WoodlightError
from woodlight.core.images import ImageFile, resize, write_image
from woodlight.core.weights import SHIPPED, read_card, read_tensors, save_weights
from woodlight.data import synthetic
from woodlight.evaluation.int8 import allow_int8
from woodlight.evaluation.metrics import Metrics
from woodlight.inference.familiar import as_trained
from woodlight.inference.optics import Optics
from woodlight.inference.runtimes import open_scanner


def test_an_int8_export_is_small_and_stays_close(trained, boards):
    woodlight.export("openvino", "small", trained.weights, int8=boards / "images/train")
    assert Path("small/model.bin").stat().st_size < trained.weights.stat().st_size / 3
    assert woodlight.evaluate(weights="small")["map50"] == pytest.approx(trained.summary["test"]["map50"], abs=0.04)


def test_int8_is_the_default_where_it_passed_validation_but_not_for_scores():
    pixels = synthetic.board(4, 0)[0][None]
    ways = {"auto": ("auto", False), "int8": ("int8", True), "exact": ("auto", True), "torch": ("torch", True)}
    scores = {name: open_scanner(SHIPPED, way, exact=exact).network(pixels)[1] for name, (way, exact) in ways.items()}
    assert np.array_equal(scores["auto"], scores["int8"])
    assert (
        np.abs(scores["exact"] - scores["torch"]).max() < 1e-4 < np.abs(scores["auto"] - scores["torch"]).max() < 0.15
    )


def test_training_allows_int8_only_if_it_keeps_the_validation_scores(boards, monkeypatch):
    monkeypatch.setattr("woodlight.evaluation.int8._LEAST_MAP50", 0)
    monkeypatch.setattr("woodlight.evaluation.int8._MOST_LOST", 0.1)
    result = woodlight.train(None, boards, "out", weights="shipped", epochs=1, settings={"train.batch": 4})
    found, ranges = result.summary["val_int8"], read_card(result.weights).int8
    assert found["allowed"] and ranges.keys() == read_card(SHIPPED).int8.keys() and ranges != read_card(SHIPPED).int8
    assert woodlight.evaluate(boards, result.weights, "val", runtime="int8")["map50"] == pytest.approx(found["map50"])
    assert not allow_int8(result.weights, load(boards), Metrics(found["map50"] + 0.11, 0, {}))["allowed"]
    with pytest.raises(WoodlightError, match="no INT8 ranges"):
        open_scanner(result.weights, "int8")


def test_ranges_that_are_no_numbers_are_refused():
    save_weights(Path("w.safetensors"), read_tensors(SHIPPED), replace(read_card(SHIPPED), int8={"a": (0, np.inf)}))
    with pytest.raises(WoodlightError, match="not written by woodlight"):
        open_scanner("w.safetensors", "auto")


def test_a_score_does_not_depend_on_whether_the_weights_know_the_files(trained):
    own = woodlight.evaluate(None, trained.weights)
    for file in Path(woodlight.convert_data(None, "yolo", "copy")).glob("images/test/*"):
        write(file, file.read_bytes() + b"\0")
    assert woodlight.evaluate("copy", trained.weights)["map50_95"] == pytest.approx(own["map50_95"], abs=0.005)


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_a_frame_stretched_square_is_seen_at_the_training_aspect(trained, boards, runtime):
    copy = Path(woodlight.convert_data(boards, "yolo", "copy"))
    usual = woodlight.evaluate(copy, trained.weights, runtime=runtime)
    for file in copy.glob("images/test/*"):
        write_image(file, resize(ImageFile(file).pixels(), 384, 384))
    assert woodlight.evaluate(copy, trained.weights, runtime=runtime)["map50"] > usual["map50"] - 0.1 > 0.5


OTHER_SCANNERS = {
    "bgr": lambda pixels: pixels[..., ::-1],
    "dim": lambda pixels: pixels // 3,
    "grey belt": lambda pixels: np.where(pixels.max(axis=2, keepdims=True) < 50, np.uint8(120), pixels),
    "more belt": lambda pixels: np.pad(pixels, ((0, 0), (40, 40), (0, 0)), "edge"),
    "turned": lambda pixels: pixels.swapaxes(0, 1),
    "a whole board": lambda pixels: np.tile(pixels, (20, 1, 1)),
}


def test_only_frames_like_the_training_frames_are_left_as_they_are(trained, boards):
    card, pixels = read_card(trained.weights), ImageFile(boards / "images/val/b006_00.jpg").pixels()
    card = replace(card, wood=replace(card.wood, mm_per_px=[1, 1]))

    def is_left(pixels, **optics):
        write_image(Path("frame.png"), np.ascontiguousarray(pixels))
        return bool(as_trained(ImageFile(Path("frame.png")), card, Optics.of(**optics)))

    assert is_left(pixels) and is_left(pixels.repeat(2, 0).repeat(2, 1), mm_per_px=0.5)
    assert not is_left(pixels, mm_per_px=0.5) and not is_left(pixels, direction="vertical")
    assert [name for name, change in OTHER_SCANNERS.items() if is_left(change(pixels))] == []
