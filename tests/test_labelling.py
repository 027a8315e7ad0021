import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycocotools.coco
import pytest
from formats import zipped
from helpers import boxes_of, image, load, write
from PIL import Image

import woodlight
from woodlight.core.detections import Detections
from woodlight.core.errors import WoodlightError
from woodlight.core.sample import Sample
from woodlight.core.weights import SEEN_DIGITS, SHIPPED, Card, read_card, read_tensors, save_weights
from woodlight.data import synthetic
from woodlight.data.boards import named_board
from woodlight.labelling import folds, ranking
from woodlight.labelling.findings import compare

TORCH = {"runtime": "torch"}
CARD = Card({}, ["Live_Knot", "Dead_Knot", "Crack"], 608, 224)
HERE, THERE = [100, 50, 140, 90], [300, 50, 340, 90]


def findings(labels, found, classes=CARD.classes):
    """Of one image, beside ten on which the labels and the model agree."""
    truths = [Detections.of([box for box, _ in labels], [label for _, label in labels])]
    truths += [Detections.of([HERE], [number % 2 % len(classes)]) for number in range(10)]
    detections = [Detections.of(*zip(*found, strict=True))]
    detections += [Detections.of([HERE], [number % 2], [0.6]) for number in range(10)]
    samples = [Sample(Path(str(number)), 612, 224, "", truth, "") for number, truth in enumerate(truths)]
    return [(f.sample.path.name, f.kind) for f in compare(samples, classes, detections, CARD) if f.score > 0.2]


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ([(HERE, 0)], None),
        ([([104, 52, 142, 95], 0)], None),
        ([], "missing"),
        ([(HERE, 0), (THERE, 0)], "spurious"),
        ([([120, 70, 160, 110], 0)], "misplaced"),
        ([([126, 76, 166, 116], 0)], "misplaced"),
        ([([80, 30, 160, 110], 0)], "misplaced"),
        ([(HERE, 1)], "wrong class"),
        ([([120, 50, 160, 90], 0)], "misplaced"),
        ([(HERE, 0), ([102, 51, 142, 91], 0)], "spurious"),
    ],
)
def test_each_kind_of_error(labels, kind):
    assert findings(labels, [(HERE, 0, 0.7)]) == [("0", kind)] * bool(kind)


def test_a_model_that_hesitates_between_two_classes_accuses_neither():
    assert not findings([(HERE, 1)], [(HERE, 0, 0.5), (HERE, 1, 0.3)])


def test_classes_that_the_weights_name_otherwise_or_lack():
    assert not findings([(HERE, 0)], [(HERE, 1, 0.7), (THERE, 2, 0.7)], ["knot"])
    assert findings([], [(HERE, 1, 0.7)], ["knot"]) == [("0", "missing")]
    assert findings([(HERE, 0)], [(HERE, 1, 0.7)], ["活节", "死节"]) == [("0", "wrong class")]
    assert not findings([(THERE, 2)], [], ["Live_Knot", "Dead_Knot", "Blue_Stain"])


@pytest.mark.parametrize(("votes", "missing"), [(2, False), (12, True)])
def test_a_few_mistakes_do_not_make_one_class_count_as_another(votes, missing):
    truths = [Detections.of([HERE], [0])] * votes + [Detections.of()]
    samples = [Sample(Path(str(number)), 612, 224, "", truth, "") for number, truth in enumerate(truths)]
    found = compare(samples, ["Crack"], [Detections.of([HERE], [0], [0.7])] * len(samples), CARD)
    assert ("missing" in {finding.kind for finding in found}) == missing


def test_a_class_that_nobody_labels_is_not_missing_everywhere():
    truths = [Detections.of([HERE], [0])] * 12
    samples = [Sample(Path(str(number)), 612, 224, "", truth, "") for number, truth in enumerate(truths)]
    knots_too = [Detections.of([HERE, THERE], [2, 0], [0.6, 0.7])] * 11
    assert not compare(samples[:11], ["Crack"], knots_too, CARD)
    found = compare(samples, ["Crack"], [*knots_too, Detections.of([HERE], [0], [0.7])], CARD)
    assert "missing" not in {finding.kind for finding in found}


def chosen(doubt, look, boards, count, taken=()):
    doubt, look = np.array(doubt, float)[:, None], np.array(look, float)[:, None]
    return [row for row, _ in ranking.choose(doubt, look, list(boards), np.ones(len(doubt)), taken, count)]


def test_selection_prefers_the_uncertain_the_unlike_and_other_boards():
    assert chosen([0, 1, 0.2], [0, 1, 2], "abc", 3) == [1, 2, 0]
    assert chosen([1, 1, 0.6], [0, 0, 2], "abc", 2) == [0, 2]
    assert chosen([1, 1, 0.9], [0, 5, -5], "aab", 2) == [0, 2]
    assert chosen([1, 1, 0.6], [0, 0, 2], "abc", 1, taken=[0]) == [2]


def test_doubt_is_greatest_at_the_threshold_and_between_classes():
    def doubt(*scores):
        return ranking.doubts(Detections.of([HERE] * len(scores), range(len(scores)), scores), 0.25, 3).sum()

    assert doubt(0.25) > max(doubt(0.06), doubt(0.9)) and doubt(0.9, 0.8) > doubt(0.9) > doubt() == 0


@pytest.fixture
def scans(boards):
    return Path(shutil.copytree(boards / "images/val", "scans"))


def test_select_cuts_boards_and_passes_over_what_is_labelled(scans, command):
    board = np.concatenate([synthetic.board(1, number)[0] for number in range(16)])
    Image.fromarray(board).save(scans / "plank.png"), Image.fromarray(board[::-1].swapaxes(0, 1)).save(scans / "z.bmp")
    shutil.copy(min(scans.iterdir()), scans / "copy.jpg"), write(scans / "broken.jpg", "x")
    code, out, err = command("data", "select", scans, "--count", 12, "--json", "--runtime", "torch")
    first = json.loads(out)
    assert code == 1 and "broken.jpg" in err and len({frame["board"] for frame in first}) == 5 + ("copy" in out)
    assert sorted(frame["file_name"] for frame in first) == sorted(os.listdir("selected")) and len(first) == 12
    rest = woodlight.select_frames(scans, 999, "rest", labelled=["selected"], **TORCH).frames
    assert not {frame["file_name"] for frame in first} & {frame["file_name"] for frame in rest}
    cut = [(Path(name, f["file_name"]), f) for name, part in (("selected", first), ("rest", rest)) for f in part]
    assert sum(file.suffix == ".jpg" for file, _ in cut) == 15
    covered = np.zeros(len(board), bool)
    for file, frame in cut:
        if "plank" in file.name:
            _, top, _, height = frame["bbox"]
            np.testing.assert_array_equal(Image.open(file), board[top : top + height])
            covered[top : top + height] = True
        assert Image.open(file).width == board.shape[1]
    assert covered.all()
    with pytest.raises(WoodlightError, match="not empty"):
        woodlight.select_frames(scans)


def test_selected_frames_keep_their_board_and_a_labelled_zip_counts(scans):
    for number, file in enumerate(sorted(scans.iterdir())[:4]):
        write(f"planks/plank{number // 2}/{number % 2}.jpg", file.read_bytes())
    first = woodlight.select_frames("planks", 2, **TORCH).frames
    assert {named_board(Path(frame["file_name"]), Path(), None) for frame in first} == {"plank0", "plank1"}
    rest = woodlight.select_frames("planks", 4, "rest", labelled=[zipped("selected")], **TORCH).frames
    assert len({frame["source"] for frame in first + rest}) == len(first + rest) == 4


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_predicted_folders_read_back_unchanged(scans, to):
    Image.open(min(scans.iterdir())).save(scans / "scan.1.tif"), image(scans / "deeper/scan.1.JPG", 192, 64)
    result = woodlight.predict(scans, conf=0.05, out="out", to=to, **TORCH)
    dataset = load("out")
    assert not [p for p in dataset.problems if p.kind != "duplicate"] and len(dataset.samples) == 17
    assert dataset.classes == read_card(SHIPPED).classes and len(result.detections) > 10
    expected = {stem: [] for stem in boxes_of(dataset)}
    for found in result.detections:
        x, y, width, height = found["bbox"]
        stem = found["file_name"].rpartition(".")[0] + "_2" * found["file_name"].endswith(".JPG")
        expected[stem.removesuffix("_2") if stem not in expected else stem].append(
            (found["category"], x, y, round(x + width, 2), round(y + height, 2))
        )
    assert boxes_of(dataset) == {stem: sorted(boxes) for stem, boxes in expected.items()}
    if to == "coco":
        coco = pycocotools.coco.COCO("out/annotations/instances_default.json")
        assert all(Path("out/images/default", file["file_name"]).exists() for file in coco.imgs.values())
        assert all(box["segmentation"] == [] for box in coco.anns.values())  # CVAT's importer needs the key.
        assert "Model-labelled" in coco.dataset["info"]["description"]
    else:
        assert all(Path("out", line).exists() for line in Path("out/train.txt").read_text().splitlines())
        assert "Model-labelled" in Path("out/data.yaml").read_text()


def test_predict_replaces_its_own_files_but_no_labels(scans):
    write(scans / "labels.json", '{"images": []}')
    with pytest.raises(WoodlightError, match="is an input"):
        woodlight.predict(scans, out=scans / "labels.json", **TORCH)
    with pytest.raises(WoodlightError, match="not empty"):
        woodlight.predict(scans, out=scans, to="coco", **TORCH)
    for file in sorted(scans.glob("*.jpg"))[2:]:
        file.unlink()
    for _ in range(2):
        woodlight.predict(scans, out=scans / "boxes.csv", draw=scans, **TORCH)
    assert len(list(scans.glob("*.png"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_the_loop_with_odd_names_changes_no_label(scans, command):
    name = os.fsdecode(b"<i>Bj\xf6rk")
    for number, file in enumerate(sorted(scans.iterdir())):
        Image.open(file).save(scans / f"{name}{number}.png") if number < 3 else None
        file.unlink()
    assert woodlight.select_frames(scans, 3, **TORCH).frames[0]["file_name"].startswith("<i>Björk")
    for out in ("p.json", "p.csv"):
        assert woodlight.predict(scans, conf=0.05, out=out, draw="pictures", **TORCH).detections
    for number in range(3):
        write(scans / f"{name}{number}.txt", "0 0.1 0.2 0.1 0.3")
    before = {file: file.read_bytes() for file in scans.iterdir()}
    options = ("--classes", "Marrow", "--out", "page.html", "--runtime", "torch")
    code, out, _ = command("data", "review", scans, *options, "--json")
    listed = json.loads(out)
    assert code == 0 and {file: file.read_bytes() for file in scans.iterdir()} == before
    assert [found["score"] for found in listed] == sorted((found["score"] for found in listed), reverse=True)
    assert {"file_name": f"{name}0.png", "kind": "spurious", "bbox": [9.6, 3.2, 19.2, 19.2]} in [
        {key: found[key] for key in ("file_name", "kind", "bbox")} for found in listed
    ]
    page = Path("page.html").read_text("utf-8")
    assert "&lt;i&gt;Björk0.png" in page and page.count("<img") == 2 * len(listed)


def having_seen(samples):
    card = read_card(SHIPPED)
    card = replace(card, seen=[*card.seen, *(sample.digest[:SEEN_DIGITS] for sample in samples)])
    save_weights(Path("seen.safetensors"), read_tensors(SHIPPED), card)
    return "seen.safetensors"


def test_weights_do_not_judge_the_labels_that_they_learnt(boards, monkeypatch):
    trainings = []

    def train(parts, start, settings, out):
        trainings.append(parts)
        out.mkdir()
        shutil.copy(start, out / "model.safetensors")

    monkeypatch.setattr(folds, "_train", train)
    data = write("wood.yaml", {"train": str(boards / "images/val"), "names": load(boards).classes})
    weights = having_seen(load(data).samples)
    assert {found["seen"] for found in woodlight.review_labels(data, weights, folds=0, **TORCH).records()} == {True}
    assert not trainings
    assert {found["seen"] for found in woodlight.review_labels(data, weights, **TORCH).records()} == {False}
    held_out = [{sample.board for sample in parts.part("test")} for parts in trainings]
    assert len(held_out) == 3 == len(set.union(*held_out))
    assert not any(
        s.board in held for parts, held in zip(trainings, held_out, strict=True) for s in parts.part("train")
    )


@pytest.mark.parametrize("frames", [1, 20, 100, 500, 5000])
def test_a_fold_trains_about_200_steps_on_few_frames_or_many(frames):
    length = folds._length(frames, None)
    assert length["train.epochs"] * min(-(-frames // 16), length["train.epoch_steps"]) == pytest.approx(200, abs=10)


@pytest.mark.slow
def test_cross_validation_finds_a_deleted_label(own_boards):
    label = max((own_boards / "labels/train").iterdir(), key=lambda file: file.stat().st_size)
    label.write_text("")
    weights = having_seen(load(own_boards).samples)
    card = replace(read_card(Path(weights)), width=192)
    save_weights(Path(weights), read_tensors(Path(weights)), card)
    listed = woodlight.review_labels(own_boards, weights, folds=2, **TORCH).records()
    assert (f"{label.stem}.jpg", "missing") in [(found["file_name"], found["kind"]) for found in listed[:3]]
