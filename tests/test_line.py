import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st
from painting import CARD, corners, painted, perfect, spans
from PIL import Image

import woodlight
from woodlight.core.detections import Detections, iou
from woodlight.core.errors import WoodlightError
from woodlight.core.images import write_image
from woodlight.core.settings import load_settings
from woodlight.core.weights import Card, save_weights
from woodlight.data import synthetic
from woodlight.inference.runtimes import open_scanner
from woodlight.inference.scanner import Scanner
from woodlight.line import feed
from woodlight.models.registry import build, resolve


@pytest.fixture(autouse=True)
def perfect_model(monkeypatch):
    """Stands in wherever an inspector is given no weights."""
    opened = lambda weights, *rest: open_scanner(weights, *rest) if weights else Scanner(perfect, CARD)  # noqa: E731
    monkeypatch.setattr("woodlight.line.inspector.open_scanner", opened)


@given(st.integers(0, 1100), st.integers(10, 2400), st.integers(0, 3400), st.integers(6, 40), st.booleans())
def test_a_defect_across_tiles_is_one_box_and_neighbours_stay_apart(top, length, knot, size, any_size):
    defects = [(0, 20, top, 26, top + length), (0, 28, top, 34, top + length)]
    defects += [
        (1, 50, knot, 80, knot + size),
        (1, 50, knot + size + 2, 80, knot + 2 * size + 2),
        (1, 82, knot, 99, knot + size),
    ]
    scanner = Scanner(perfect, Card(**vars(CARD) | {"any_size": any_size}))
    [found] = scanner.scan([painted(3500, defects)], 3500, 0.5)
    assert sorted(np.column_stack([found.labels, found.boxes]).round(6).tolist()) == sorted(map(list, defects))


def test_a_chain_of_slender_boxes_is_one_defect():
    board = painted(900, [(0, 20 + i, 60 * i, 28 + i, 60 * i + 58) for i in range(5)] + [(0, 24, 330, 32, 400)])
    assert corners(woodlight.Inspector()(board).defects).tolist() == [[20, 0, 32, 298], [24, 330, 32, 400]]


def test_any_way_of_giving_a_board_finds_the_same_defects():
    defects = [(1, 40, 90, 60, 110), (0, 70, 500, 78, 1400)]
    board, expected = painted(1600, defects).repeat(3, 0).repeat(3, 1), 3 * np.array(defects)[:, 1:]
    write_image(Path("board.png"), board)
    for number, frame in enumerate(np.array_split(board, 24)):
        write_image(Path(f"frames/{number}.png"), frame)
    inspector = woodlight.Inspector()
    for source in (board, "board.png", "frames", board.astype(np.uint16) * 257):
        np.testing.assert_allclose(corners(inspector(source).defects), expected, atol=3)
    np.testing.assert_allclose(corners(inspector(board.transpose(1, 0, 2)).defects), expected[:, [1, 0, 3, 2]], atol=3)
    np.testing.assert_allclose(corners(inspector(board[200:350]).defects), [[120, 70, 180, 130]], atol=3)
    assert feed.listed([Path("frames")], None) == [(Path("frames"), None)]


def test_the_plan_keeps_to_the_wood_and_the_rules():
    board = painted(1000, [(1, 40, 300, 50, 310), (1, 40, 500, 80, 520), (0, 70, 700, 76, 720)])
    board[:50] = board[950:] = 15
    plain = woodlight.Inspector()(board).record()
    assert (plain["pieces"], plain["yield"], len(plain["defects"])) == (None, None, 3) and "scale" in plain["note"]

    result = woodlight.Inspector(mm_per_px=(0.5, 1), rules={"classes": {"live knot": {"up_to_mm": 15}}})(board)
    assert spans(result) == [(50, 495), (525, 695), (725, 950)] and result.yield_ == round(840 / 900, 4)
    assert [(d["tolerated"], d["size_mm"]) for d in result.defects] == [
        (True, [5, 10]),
        (False, [20, 20]),
        (False, [3, 20]),
    ]
    assert [d["bbox"] for d in result.defects] == [d["bbox"] for d in plain["defects"]]
    assert spans(woodlight.Inspector(mm_per_px=1, rules={"classes": {"Live_Knot": {"conf": 0.7}}})(board)) == [
        (50, 695),
        (725, 950),
    ]


def test_each_piece_takes_the_grade_that_makes_the_board_worth_most():
    knotty = {"classes": {"Live_Knot": {"tolerated": True}}, "price_per_m": 2}
    rules = {"grades": {"clear": {"prices": {300: 3}}, "knotty": knotty}}
    board = painted(900, [(1, 40, 400, 60, 420), (1, 40, 520, 60, 540), (0, 70, 700, 76, 720)])
    result = woodlight.Inspector(mm_per_px=1, rules=rules)(board).record()
    pieces = [(piece["grade"], piece["length_mm"], piece["value"]) for piece in result["pieces"]]
    assert pieces == [("clear", 300, 3), ("knotty", 391, 0.782), ("knotty", 175, 0.35)]
    assert [defect["tolerated"] for defect in result["defects"]] == [True, True, False]
    with pytest.raises(WoodlightError, match="'knotty' needs prices or price_per_m"):
        woodlight.Inspector(rules={"grades": {"knotty": {}}})


@pytest.mark.parametrize(
    ("back", "expected"),
    [
        ({}, [(0, 195), (225, 800)]),
        ({"direction": "reversed"}, [(0, 575), (605, 800)]),
        ({"offset_mm": 30}, [(30, 225), (255, 800)]),
    ],
)
def test_both_faces_combine(back, expected):
    result = woodlight.Inspector(mm_per_px=1, rules={"back": back})(painted(800), painted(800, [(0, 70, 200, 76, 220)]))
    assert spans(result) == expected and (len(result.defects), len(result.back_defects)) == (0, 1)


def test_a_bad_board_is_never_clear_and_the_line_continues(command):
    write_image(Path("in/1.png"), painted(800))
    write("in/2.png", Path("in/1.png").read_bytes()[:200])
    write_image(Path("in/3.png"), np.full((800, 128, 3), 9, np.uint8))
    write_image(Path("in/10.png"), painted(800, [(0, 70, 200, 76, 220)]))
    code, out, _ = command(
        "inspect", "in", "gone.png", "--mm-per-px", "1", "--json", "--csv", "saw.csv", "--draw", "pictures"
    )
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 1 and [line["file_name"] for line in lines] == ["1.png", "2.png", "3.png", "10.png", "gone.png"]
    assert [line["yield"] for line in lines] == [1, None, None, 0.9625, None]
    assert all(line["defects"] is None and line["error"] for line in lines if line["yield"] is None)
    assert [row["status"][:5] for row in csv.DictReader(Path("saw.csv").read_text().splitlines())] == [
        "ok",
        "error",
        "error",
        "ok",
        "ok",
        "error",
    ]
    assert sorted(path.name for path in Path("pictures").iterdir()) == ["1.png.cuts.png", "10.png.cuts.png"]


def test_a_trained_model_finds_the_defects_of_a_long_board(trained):
    pixels, truth = synthetic.board(40, seed=999)
    overlaps = iou(corners(woodlight.Inspector(trained.weights)(pixels).defects), truth.boxes) >= 0.3
    assert overlaps.any(0).mean() > 0.8 and overlaps.any(1).mean() > 0.8


@pytest.mark.parametrize(("to", "out"), [("onnx", "m.onnx"), ("openvino", "m")])
def test_an_exported_model_scores_as_the_trained_one(trained, command, to, out):
    assert command("export", "--weights", trained.weights, "--to", to, "--out", out)[0] == 0
    result = json.loads(command("evaluate", "--weights", out, "--json")[1])
    assert result["map50"] == pytest.approx(trained.summary["test"]["map50"], abs=0.005)
    assert open_scanner(out).card == open_scanner(trained.weights).card


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["woodlight", "sim-yolo", "yolov5", "yolov7", "yolov9", "yolox", "yolo-tiny", "ssd-vgg16", "densenet-ssd"]
)
def test_each_family_exports_for_any_size(name):
    model = resolve(load_settings(name).model)
    tensors = {key: value.numpy() for key, value in build(model, 2).state_dict().items()}
    save_weights(Path("w.safetensors"), tensors, Card(model, ["a", "b"], 192, 64, static=True))
    pixels = synthetic.board(3, 0)[0][None, :150, :170].copy()
    boxes, scores = open_scanner("w.safetensors").network(pixels)
    for runtime, pixel_error, score_error in (("onnx", 0.02, 1e-4), ("openvino", 1.5, 0.01)):
        exported = open_scanner("w.safetensors", runtime).network(pixels)
        np.testing.assert_allclose(exported[0], boxes, atol=pixel_error)
        np.testing.assert_allclose(exported[1], scores, atol=score_error)


def test_predict_names_an_unreadable_file_and_keeps_the_rest(trained, boards, command):
    shutil.copytree(boards / "images/val", "in/å"), shutil.copytree(boards / "images/val", "in/b")
    write("in/broken.jpg", "x")
    code, _, err = command("predict", "in", "--weights", trained.weights, "--out", "p.csv", "--draw", "drawn")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert code == 1 and "broken.jpg" in err and {row["file_name"].split("/")[0] for row in rows} == {"å", "b"}
    assert len(list(Path("drawn").rglob("*.png"))) == 30


def test_predict_answers_in_the_images_own_pixels(trained):
    pixels = synthetic.board(1, 4)[0]
    tag = Image.Exif()
    tag[0x0112] = 6
    Image.fromarray(pixels).save("small.png")
    Image.fromarray(np.rot90(pixels.repeat(4, 0).repeat(4, 1))).save("turned.png", exif=tag)
    small, turned = (
        corners(woodlight.predict(name, trained.weights).detections) for name in ("small.png", "turned.png")
    )
    assert len(small) and turned == pytest.approx(4 * small, abs=0.1)


def test_classes_are_scored_by_name(trained, boards):
    usual = woodlight.evaluate(boards, trained.weights)
    woodlight.convert_data(boards, "yolo", "reversed", {"data.keep": list(usual["ap50"])[::-1]})
    assert woodlight.evaluate("reversed", trained.weights)["ap50"] == pytest.approx(usual["ap50"])
    with pytest.raises(WoodlightError, match="the weights know"):
        woodlight.evaluate(boards, trained.weights, settings={"data.classes": list("abcdefg")})


def test_explain_draws_a_map_per_class(trained, boards, command):
    assert (
        command("explain", boards / "images/val/b006_00.jpg", "--weights", trained.weights, "--out", "cam.png")[0] == 0
    )
    assert Image.open("cam.png").size == (2 * 486, 4 * 184)


def test_the_shipped_weights_on_a_real_board(real):
    truth = Detections.of([defect["box"] for defect in json.loads((real / "board/board.json").read_text())])
    overlaps = iou(corners(woodlight.Inspector("shipped")(real / "board/board.jpg").defects), truth.boxes) >= 0.3
    assert overlaps.any(0).mean() >= 0.9 and overlaps.any(1).mean() >= 0.9


def test_the_readmes_quick_start_for_a_mill_cuts_every_board(command):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    example, inspect = re.findall(r"^woodlight ((?:data example|inspect example)[^#\n]*)", readme, re.M)
    assert command(*example.split())[0] == 0
    code, out, _ = command(*inspect.split(), "--json", "--weights", "shipped")
    boards = list(map(json.loads, out.splitlines()))
    assert code == 0 and len(boards) == 5 and all(board["pieces"] and board["defects"] for board in boards)
