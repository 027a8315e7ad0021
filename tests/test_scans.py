"""The line never calls wood clear that it could not see, whatever the scanner."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import image, write
from hypothesis import given, settings
from hypothesis import strategies as st
from painting import CARD, WOOD, corners, painted, perfect, spans
from PIL import Image

import woodlight
from woodlight.core.detections import Detections, summed
from woodlight.core.errors import WoodlightError
from woodlight.core.images import write_image
from woodlight.core.weights import SHIPPED, Card, Policy, read_card, read_tensors, save_weights
from woodlight.inference.scanner import Scanner
from woodlight.line.board import Upload

BELT = np.full((60, 128, 3), 15, np.uint8)
BOARD = np.vstack([BELT, painted(900, [(1, 40, 400, 60, 420)]), BELT])
PLAN = [(60, 455), (485, 960)]
SCALED = replace(CARD, wood=replace(WOOD, mm_per_px=[1, 1]))


def dark_marks(pixels):
    """A network that finds what is much less red than the training wood, and so needs its colours."""
    marks = (pixels[..., :1] < 120) & (pixels[..., 1:2] > 60)
    return perfect(np.where(marks, [0, 255, 0], 128))


def inspector(network=perfect, card=SCALED, **options):
    return woodlight.Inspector(Scanner(network, card), **{"mm_per_px": 1} | options)


@pytest.fixture(autouse=True)
def perfect_model(monkeypatch):
    for module in ("line.inspector", "inference.predict", "evaluation.evaluate"):
        monkeypatch.setattr(f"woodlight.{module}.open_scanner", lambda *_, **__: Scanner(perfect, SCALED))


def lit(pixels, *gains):
    return (pixels * np.float32(gains)).clip(0, 255).astype(np.uint8)


def on_belt(pixels, colour):
    return np.where((pixels == 15).all(axis=2, keepdims=True), np.uint8(colour), pixels)


def changed(rows, change):
    pixels = BOARD.copy()
    pixels[rows] = change(pixels[rows])
    return pixels


def noisy(pixels):
    return (pixels + np.random.default_rng(0).normal(0, 25, pixels.shape)).clip(0, 255).astype(np.uint8)


ROUGH = np.random.default_rng(0).integers(172, 190, (len(BOARD) // 12, 128, 1), np.uint8).repeat(12, axis=0)
SCANNERS = {
    "dim": lambda p: lit(p, 0.3),
    "walnut": lambda p: on_belt(lit(p, 0.4, 0.3, 0.3), 15),
    "bgr": lambda p: p[..., ::-1],
    "grey belt": lambda p: on_belt(p, (120, 120, 120)),
    "blue belt": lambda p: on_belt(p, (30, 80, 170)),
    "white belt": lambda p: on_belt(p, (245, 245, 245)),
    "rough belt as bright as the wood": lambda p: np.where(p == 15, ROUGH, p),
    "more belt": lambda p: np.pad(p, ((0, 0), (150, 30), (0, 0)), constant_values=15),
    "sideways": lambda p: p.swapaxes(0, 1),
    "12 bits": lambda p: np.where(np.arange(p.size).reshape(p.shape) == 5, 4096, p.astype(np.uint16) * 16),
}


@pytest.mark.parametrize("name", SCANNERS)
def test_another_scanner_gives_the_same_plan(name):
    board = BOARD.copy()
    board[460:480, 40:60] = 70, 110, 60
    result = inspector(dark_marks)(SCANNERS[name](board))
    assert [defect["category"] for defect in result.defects] == ["Live_Knot"] and not result.cannot_judge
    np.testing.assert_allclose(spans(result), PLAN, atol=2)


@pytest.mark.parametrize("card", [SCALED, CARD], ids=["by millimetres", "by the wood's width"])
def test_a_finer_scan_with_more_belt_is_brought_to_the_training_scale(card):
    scan = SCANNERS["more belt"](BOARD).repeat(3, 0).repeat(3, 1)
    result = inspector(card=card, mm_per_px=1 / 3)(scan)
    assert result.faces[0].view.scale_x == pytest.approx(1 / 3, rel=0.05)
    np.testing.assert_allclose(corners(result.defects), [[570, 1380, 630, 1440]], atol=4)


@pytest.mark.parametrize("any_size", [True, False])
def test_a_wider_board_keeps_its_scale(any_size):
    wide = np.hstack([BOARD[:, :120], BOARD[:, 60:120], BOARD[:, 8:]])
    result = inspector(card=replace(SCALED, any_size=any_size))(wide)
    assert sorted(corners(result.defects).tolist()) == [[40, 460, 60, 480], [212, 460, 232, 480]]


DAMAGE = {
    "hole": (np.s_[700:716, 50:70], (15, 15, 15)),
    "break": (np.s_[700:706, :], (15, 15, 15)),
    "hairline break": (np.s_[701:702, :], (15, 15, 15)),
    "missing edge": (np.s_[700:740, 100:], (15, 15, 15)),
    "stain": (np.s_[700:760, 30:80], (140, 135, 125)),
    "paint": (np.s_[700:720, 40:80], (40, 70, 200)),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_of_no_known_class_is_cut_out(name):
    place, colour = DAMAGE[name]
    board = changed(place, lambda _: colour)
    result = inspector()(board)
    assert {defect["category"] for defect in result.defects} == {"Live_Knot", "Unknown"}
    assert len(result.pieces) == 3 and all(b <= 700 or a >= place[0].stop for a, b in spans(result))
    if name in ("stain", "paint"):
        assert spans(inspector(rules={"classes": {"unknown": {"tolerated": True}}})(board)) == PLAN


FAULTS = {
    "blurred": lambda p: cv2.GaussianBlur(p, (0, 0), 5),
    "too dark": lambda p: lit(p, 0.05),
    "burnt out": lambda p: lit(p, 2.5),
    "too noisy": noisy,
    "no picture": lambda p: 0,
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_stretch_that_cannot_be_judged_is_named_and_goes_into_no_piece(reason, command):
    write_image(Path("a.png"), changed(np.s_[700:], FAULTS[reason]))
    code, out, _ = command("inspect", "a.png", "--mm-per-px", 1, "--json", "--csv", "saw.csv", "--draw", "drawn")
    record = json.loads(out)
    assert code == 0 and 640 < record["pieces"][-1]["end_mm"] <= 700 and record["board_mm"][1] >= 958
    assert reason in [stretch["reason"] for stretch in record["cannot_judge"]]
    assert f"cannot judge: {reason}" in [
        row["status"] for row in csv.DictReader(Path("saw.csv").read_text().splitlines())
    ]
    striped = (np.array(Image.open("drawn/a.png.cuts.png")) == (255, 200, 0)).all(axis=2).any(axis=1)
    assert striped[730:940].all() and not striped[:630].any()


@pytest.mark.parametrize(
    ("scan", "options", "message"),
    [
        (FAULTS["blurred"](BOARD), {}, "cannot judge: blurred"),
        (noisy(BOARD), {}, "cannot judge: too noisy"),
        (BOARD, {"across": 32}, "absurd scale"),
        (BOARD, {"mm_per_px": 0.05}, "absurd scale"),
        (BOARD, {"mm_per_px": 19}, "absurd scale"),
        (np.tile(BELT, (12, 1, 1)), {}, "shows no board"),
        (noisy(np.full((128, 128, 3), (200, 170, 120))), {}, "--direction"),
    ],
    ids=range(7),
)
def test_a_board_that_cannot_be_judged_at_all_is_an_error(scan, options, message):
    with pytest.raises(WoodlightError, match=message):
        inspector(**options)(scan)


def test_images_that_could_be_frames_or_boards_need_the_option(command):
    for number in range(3):  # Their grain does not continue from one to the next.
        frame = painted(200)
        frame[:, 8:120] = np.roll(frame[:, 8:120], 30 * number, axis=1)
        write_image(Path(f"in/{number}.png"), frame)
    first, *others = map(Image.open, sorted(Path("in").iterdir()))
    first.save("pages.tif", save_all=True, append_images=others)
    for source in ("in", "pages.tif"):
        code, out, _ = command("inspect", source)
        assert code == 1 and "--images frames" in out
        for kind, ends in (("frames", [600]), ("boards", [200] * 3)):
            out = command("inspect", source, "--images", kind, "--mm-per-px", 1, "--json")[1]
            assert [json.loads(line)["board_mm"][1] for line in out.splitlines()] == ends


@pytest.mark.parametrize(("end", "reasons"), [(78, []), (90, ["blurred"])])
def test_a_short_shadow_at_the_boards_end_is_not_blur(end, reasons):
    result = inspector()(changed(slice(60, end), lambda rows: cv2.blur(rows, (25, 25))))
    assert [stretch["reason"] for stretch in result.cannot_judge] == reasons


def test_bytes_give_the_result_of_their_file():
    write_image(Path("a.png"), BOARD)
    result = inspector()(Upload("../no/such.png", Path("a.png").read_bytes()))
    assert result.file_name == "../no/such.png" and spans(result) == PLAN


def test_a_calibration_holds_the_scale_and_the_direction_and_measures_drift(command):
    for number in range(2):
        write_image(Path(f"scans/{number}.png"), lit(on_belt(BOARD, (30, 80, 170)), 1 - number / 20).swapaxes(0, 1))
    assert command("calibrate", "scans", "--mm-per-px", 1)[0] == 0
    calibrated = inspector(mm_per_px=None, scanner="scanner.yaml")
    assert calibrated.optics.sideways and calibrated.identity["scanner"] != inspector().identity["scanner"]
    usual = calibrated("scans/0.png")
    dim = calibrated(lit(np.array(Image.open("scans/0.png")), 0.5))
    assert spans(usual) == PLAN and max(usual.drift.values()) < 1 < dim.drift["light"]
    write("newer.yaml", Path("scanner.yaml").read_text().replace("format: 1", "format: 2"))
    with pytest.raises(WoodlightError, match="newer woodlight"):
        inspector(scanner="newer.yaml")


def test_whether_it_is_a_defect_is_the_sum_of_its_scores():
    found = summed(Detections.of([[0, 0, 9, 9], [0, 0, 9, 10], [20, 0, 29, 9]], [0, 1, 1], [0.2, 0.15, 0.3]))
    assert found.labels.tolist() == [0, 1] and found.scores.tolist() == pytest.approx([0.35, 0.3])


def test_a_box_that_is_cut_out_for_one_class_alone_is_listed():
    card = replace(SCALED, threshold=0.15, line=Policy(0.99))
    result = inspector(lambda pixels: (perfect(pixels)[0], perfect(pixels)[1] / 3), card)(
        painted(600, [(1, 40, 10, 50, 20)])
    )
    assert spans(result) == [(25, 600)] and [box["category"] for box in result.defects] == ["Live_Knot"]


def test_a_doubtful_box_is_avoided_where_that_costs_little():
    def unsure(pixels):
        boxes, scores = perfect(pixels)
        return boxes, scores / 3

    def plan(top, **rules):
        card = replace(SCALED, line=Policy(0.5, caution_mm=200))
        rules = {"classes": {"Unknown": {"tolerated": True}}, **rules}
        return inspector(unsure, card, rules=rules)(painted(600, [(1, 40, top, 50, top + 10)]))

    assert spans(cheap := plan(10)) == [(25, 600)] and [box["category"] for box in cheap.doubtful] == ["Live_Knot"]
    assert spans(plan(80)) == spans(plan(10, caution_mm=0)) == [(0, 600)]


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 1500), min_size=1, max_size=5), st.integers(0, 2000), st.integers(10, 900), st.booleans()
)
def test_chunks_of_any_size_give_the_whole_boards_plan(sizes, top, length, fine):
    board = np.vstack([BELT, painted(2950, [(0, 70, top, 78, top + length), (1, 30, 850, 50, 870)]), BELT])
    board, line = board.repeat(1 + fine, 0).repeat(1 + fine, 1), inspector(mm_per_px=1 / (1 + fine))
    stream = line.stream("a")
    for chunk in np.split(board, np.cumsum([*sizes * 50, 1])):
        stream.add(buffer := chunk.copy())
        buffer[:] = 0  # A camera fills the same memory again.
    np.testing.assert_allclose(spans(stream.finish()), spans(line(board)), atol=1)


def test_the_network_has_seen_most_of_a_board_before_its_last_chunk():
    tiles = []
    stream = inspector(lambda pixels: tiles.append(len(pixels)) or perfect(pixels)).stream(bits=12)
    stream.add(painted(4400).astype(np.uint16) * 16)
    early = sum(future.result() is not None for future in stream._early)
    assert stream.finish().yield_ > 0.99 and (early, sum(tiles)) == (5, 6)
    with pytest.raises(WoodlightError, match="finished"):
        stream.add(BELT)


def labelled(folder, names="[Crack, Live_Knot]", turn=False):
    """Six frames of one board. The network finds the knots, and misses a crack in the fifth."""
    for number in range(6):
        pixels, rows = painted(200, [(1, 32, 100, 64, 120)] * (number == 1)), []
        rows += ["1 0.375 0.55 0.25 0.1"] * (number == 1) + ["0 0.5 0.5 0.1 0.1"] * (number == 4)
        if turn:
            pixels, rows = pixels.swapaxes(0, 1), [" ".join(np.array(r.split())[[0, 2, 1, 4, 3]]) for r in rows]
        pixels[0, number] = 0
        write_image(Path(f"{folder}/images/test/b001_{number}.png"), pixels)
        write(f"{folder}/labels/test/b001_{number}.txt", "\n".join(rows))
    return write(f"{folder}/data.yaml", f"test: images/test\nnames: {names}")


@pytest.mark.parametrize("turn", [False, True])
def test_evaluate_scores_the_pieces_against_the_labels_plan(turn, command):
    result = woodlight.evaluate(labelled("d", turn=turn), mm_per_px=1)
    line = result["line"]
    assert result["ap50"] == {"Crack": 0, "Live_Knot": 1}
    assert (line["boards"], line["pieces"], line["pieces_with_defect"]) == (1, 2, 0.5)
    assert (line["labels_yield"], line["clear_length_won"]) == pytest.approx((1140 / 1200, 295 / 1140))
    rules = write("rules.yaml", {"classes": {"Crack": {"tolerated": True}}})
    out = command("evaluate", "--data", "d", "--mm-per-px", 1, "--rules", rules)[1]
    assert next(row for row in out.splitlines() if row.startswith("As given")).split()[3::2] == ["0.0%", "100.0%"]


def test_several_of_the_weights_classes_score_as_one():
    data = labelled("d", "[mark, Mark]")
    result = woodlight.evaluate(data, settings={"data.rename": {"Crack": "mark", "Live_Knot": "mark"}})
    assert result["ap50"] == {"mark": pytest.approx(0.5, abs=0.01)}


def test_evaluate_replaces_predictions_only_when_told_and_labels_never(command):
    call = ("evaluate", "--data", labelled("d"), "--predictions")
    code, _, error = command(*call, mine := write("p.json", "mine"))
    assert code == 1 and "--overwrite" in error and mine.read_text() == "mine"
    assert command(*call, mine, "--overwrite")[0] == 0 and len(json.loads(mine.read_text())) == 1
    assert "is an input" in command(*call, write("d/notes.json", "{}"), "--overwrite")[2]


def test_a_sliver_is_refused_by_predict_and_inspect_and_scored_by_evaluate(command):
    data, sliver = labelled("d"), image("d/images/test/sliver.png", 2000, 1)
    write("d/labels/test/sliver.txt", "")
    for name in ("predict", "inspect"):
        code, out, error = command(name, sliver)
        assert code == 1 and "would be enlarged" in out + error and "sliver.png" in out + error
    assert woodlight.evaluate(data)["images"] == 7
    with pytest.raises(WoodlightError, match="pixels once scaled"):
        inspector(mm_per_px=(1, 15))(np.tile(BOARD, (55, 1, 1)))


def test_rows_are_never_added_to_another_table(command):
    write_image(Path("a.png"), BOARD)
    for theirs in (write("orders.csv", "customer,length\nA,600\n"), Path("a.png")):
        before = theirs.read_bytes()
        assert command("inspect", "a.png", "--csv", theirs)[0] == 1 and theirs.read_bytes() == before


def test_pictures_among_the_scans_are_not_boards(command):
    write_image(Path("in/a.png"), BOARD)
    assert [command("inspect", "in", "--draw", "in", "--json")[1].count("\n") for _ in range(2)] == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_name_in_latin_1_is_read_and_written(suffix, command):
    write_image(Path(name := os.fsdecode(b"Bj\xf6rk.") + suffix), BOARD)
    assert command("inspect", name, "--mm-per-px", 1, "--csv", "saw.csv", "--draw", "drawn", "--json")[0] == 0
    assert command("predict", name, "--out", "boxes.csv", "--draw", "drawn")[0] == 0
    assert "Björk" in Path("saw.csv").read_text("utf-8") and len(os.listdir("drawn")) == 2


def test_export_keeps_a_side_file_that_is_not_its_own():
    theirs = write("m.bin", "firmware")
    with pytest.raises(WoodlightError, match="not part of a woodlight export"):
        woodlight.export("openvino", "m.xml")
    assert theirs.read_text() == "firmware" and not Path("m.xml").exists()


def test_explain_refuses_its_own_image_and_a_name_with_no_format():
    for out, message in ((image("a.jpg"), "is an input"), ("heat", "must end in")):
        with pytest.raises(WoodlightError, match=message):
            woodlight.explain("a.jpg", out=out)


def test_damaged_weights_are_refused():
    save_weights(path := Path("w.safetensors"), {"layer": np.ones((20, 20), np.float32)}, CARD)
    assert read_card(path) == CARD and read_tensors(path)["layer"].all()
    path.write_bytes(path.read_bytes()[:-400] + bytes(400))
    with pytest.raises(WoodlightError, match="checksum"):
        read_tensors(path)


@pytest.mark.parametrize(
    "change", [{"classes": 1.5}, {"line": {"threshold": []}}, {"width": 0}, {"wood": {"widths": []}}]
)
def test_a_card_with_a_wrong_value_is_refused(change):
    with pytest.raises(WoodlightError, match="not written by woodlight"):
        Card.loads(json.dumps(json.loads(CARD.dumps()) | change), Path("w"))


def test_a_card_of_format_1_still_inspects():
    old = {"model": {}, "classes": CARD.classes, "width": 128, "height": 64, "any_size": True, "format": 1}
    assert spans(inspector(card=Card.loads(json.dumps(old), Path("old")))(BOARD)) == PLAN


def test_the_shipped_weights_record_their_wood_and_policy():
    card = read_card(SHIPPED)
    assert card.checksum and card.line and card.wood.colour and card.wood.mm_per_px and card.wood.clear


def test_the_line_imports_nothing_heavy():
    code = "import sys; from woodlight import Inspector, calibrate, evaluate, predict; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "lightning", "mlflow", "matplotlib"} & set(loaded)
