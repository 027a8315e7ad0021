import base64
import contextlib
import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import load
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import woodlight
from woodlight.core.detections import Detections, one_per_defect, select
from woodlight.core.sample import Sample
from woodlight.data import synthetic
from woodlight.data.writers import coco_content
from woodlight.evaluation.errors import KINDS, Errors, map_lost
from woodlight.evaluation.figures import all_figures
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.mistakes import write_mistakes
from woodlight.evaluation.operating import (
    choose_threshold,
    class_figures,
    confusion,
    mill_figures,
    recall_at_false_boxes,
)
from woodlight.evaluation.scored import Scored, within_limit
from woodlight.reporting.typeset import ResultTable
from woodlight.training.validation import frames_map

CLASSES = ["a", "b", "absent"]
BOX, FAR = [0, 0, 10, 10], [50, 50, 60, 60]


def scored(truth, found, boards=None):
    names = [str(i) for i in range(len(truth))]
    return Scored(CLASSES, names, boards or names, truth, found)


def noisy(seed, images=12):
    rng = np.random.default_rng(seed)
    truth, found = [], []
    for image in range(images):
        corners = rng.uniform(0, 60, (rng.integers(image == 0, 5), 2))
        truth.append(Detections.of(np.hstack([corners, corners + 20]), rng.integers(0, 2, len(corners))))
        boxes = np.repeat(truth[-1].boxes, 3, 0) + rng.normal(0, 3, (3 * len(corners), 4))
        found.append(Detections.of(boxes, rng.integers(0, 3, len(boxes)), rng.random(len(boxes))))
    return scored(truth, found, [f"board{image // 3}" for image in range(images)])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.lists(st.integers(0, 3), min_size=3, max_size=3))
def test_reweighting_boards_equals_rescoring_them_with_torchmetrics(seed, weights):
    run, weights = noisy(seed), [1, *weights]
    rows = [row for row in range(12) for _ in range(weights[row // 3])]
    rescored = mean_average_precision([run.found[i] for i in rows], [run.truth[i] for i in rows], CLASSES)
    assert Matches(run).map50(np.array([weights]))[0] == pytest.approx(rescored.map50, abs=1e-6)
    assert rescored.ap50["absent"] is None
    assert np.nanmean(Matches(run).curves()) == pytest.approx(Matches(run).map50(np.ones((1, 4)))[0])
    reference = frames_map([run.found[i] for i in rows], [run.truth[i] for i in rows])
    assert (rescored.map50, rescored.map50_95) == pytest.approx(reference, abs=1e-6)


def test_predicting_nothing_scores_zero():
    run = scored([Detections.of([BOX], [0])], [Detections.of()])
    metrics = mean_average_precision(run.found, run.truth, CLASSES)
    assert (metrics.map50, metrics.map50_95, metrics.ap50) == (0, 0, {"a": 0, "b": None, "absent": None})
    assert Matches(run).map50(np.ones((1, 1))) == 0 and mill_figures(run, choose_threshold(run)).defects_found == 0


def test_predictions_survive_their_file():
    noisy(0).save(Path("test.npz"))
    read = Scored.load(Path("test.npz"))
    assert read.boards == noisy(0).boards
    assert [f.records(CLASSES) for f in read.found + read.truth] == [
        f.records(CLASSES) for f in noisy(0).found + noisy(0).truth
    ]


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_ap75_and_ap_by_size_are_those_of_pycocotools(seed):
    run = noisy(seed)
    zoom = np.random.default_rng(seed).choice([1.55, 1.6, 4.8], 12)  # Sides of 20 px come near 32 and 96.
    run = scored(
        *([boxes.at(boxes.boxes * z) for boxes, z in zip(side, zoom, strict=True)] for side in (run.truth, run.found))
    )
    for truth in run.truth:
        truth.boxes[:, 2] += np.arange(len(truth)) * 3 - 2.5
    truth = COCO()
    truth.dataset = coco_content({n: Sample(Path(), 500, 500, "", t, "") for n, t in enumerate(run.truth)}, CLASSES)
    boxes = [
        b | {"image_id": n, "category_id": b["category"]}
        for n, f in enumerate(run.found, 1)
        for b in f.records([1, 2, 3])
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        coco = COCOeval(truth, truth.loadRes(boxes), "bbox")
        coco.evaluate(), coco.accumulate(), coco.summarize()
    ours = all_figures(run, 0.5)
    sizes = [-1 if ap is None else ap for ap in ours["ap_by_size"].values()]
    assert [ours["map75"], *sizes] == pytest.approx(coco.stats[2:6], abs=0.002)


@pytest.mark.parametrize(
    ("kind", "box", "label", "lost"),
    [
        ("class", FAR, 1, 50 / 101),
        ("place", [50, 50, 60, 80], 0, 1 - 51 / 101 / 2),
        ("duplicate", BOX, 0, 0),
        ("background", [90, 90, 99, 99], 0, 51 / 101 / 2),
        ("both", [50, 50, 60, 80], 1, 0),
    ],
)
def test_each_kind_of_error_costs_what_tide_says(kind, box, label, lost):
    """One of two labels is found, below a wrong box. Only a box that could be corrected explains the other."""
    truth, found = Detections.of([BOX, FAR], [0, 0]), Detections.of([box, BOX], [label, 0], [0.9, 0.8])
    assert sorted(Errors.of(found, truth).kinds) == sorted([kind, "right"])
    missed = {"duplicate": 50 / 101, "background": 25 / 101, "both": 50 / 101}.get(kind, 0)
    assert map_lost(scored([truth], [found])) == pytest.approx(dict.fromkeys(KINDS, 0) | {kind: lost, "miss": missed})


def test_precision_recall_and_f1_by_class():
    figures = class_figures(np.array([[6, 1, 0, 1], [2, 0, 0, 0], [0, 0, 0, 0], [4, 0, 0, 0]]), CLASSES)
    assert [list(values.values()) for values in figures.values()] == [[0.5, 0, None], [0.75, 0, None], [0.6, 0, None]]


def test_a_box_on_a_label_of_its_class_is_no_background_error(boards):
    sample = next(sample for sample in load(boards).samples if len(sample.truth))
    sample = replace(sample, truth=Detections.of([[20, 20, 40, 40]], [0]))
    found = Detections.of([[20, 20, 40, 24], [100, 10, 120, 30]], [0, 1], [0.9, 0.8])
    write_mistakes(Path(), [sample], Scored.beside([sample], [found], CLASSES), 0.5)
    place, background = json.loads(Path("worst.json").read_text())
    assert (place["kind"], place["lines"][:2]) == ("place", ["Labelled a", "Detected a 0.90"])
    assert (background["kind"], background["lines"][:2]) == ("background", ["No label", "Detected b 0.80"])
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(place["webp"])))).astype(int)
    white, pink = pixels.min(axis=2) > 235, pixels[..., 2] - pixels[..., 1] > 80
    assert white.sum() > 100 and pink.sum() > 100 and white.any(axis=1).sum() > 2 * pink.any(axis=1).sum()


def test_recall_at_a_rate_of_false_boxes():
    """Ten images with a defect each. Best first: 4 hits, a false box, 2 hits, and a hit tied with 2 false boxes."""
    rows = [(BOX, 0.9)] * 4 + [(FAR, 0.8), (BOX, 0.7), (BOX, 0.7), (BOX, 0.5), (FAR, 0.5), (FAR, 0.5)]
    run = scored([Detections.of([BOX], [0])] * 10, [Detections.of([box], [1], [score]) for box, score in rows])
    assert recall_at_false_boxes(run) == {"0.1": 0.6, "0.2": 0.6, "0.3": 0.7}
    assert recall_at_false_boxes(replace(run, found=[Detections.of()] * 10)) == {"0.1": 0, "0.2": 0, "0.3": 0}


def test_the_mills_figures_and_the_confusion_matrix():
    truth = [Detections.of([BOX, FAR], [0, 0]), Detections.of(), Detections.of()]
    found = [
        Detections.of([BOX, FAR], [1, 0], [0.9, 0.2]),
        Detections.of([BOX], [0], [0.6]),
        Detections.of([BOX], [0], [0.1]),
    ]
    run = scored(truth, found)
    assert vars(mill_figures(run, 0.5)) == {"defects_found": 0.5, "false_alarms": 0.5}
    assert confusion(run, 0.5).tolist() == [[0, 1, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert choose_threshold(run) == 0.2


def test_scoring_keeps_several_classes_and_the_operator_sees_one():
    found = select(np.array([BOX, [0, 0, 10, 11], FAR]), np.array([[0.9, 0.4], [0.8, 0], [0, 0.0001]]), 0.001)
    assert found.labels.tolist() == [0, 1] and one_per_defect(found, 0.1).labels.tolist() == [0]


@pytest.mark.parametrize("floor", [0.001, 0.5])
def test_the_candidates_of_a_class_vote_on_a_box_whatever_the_floor(floor):
    boxes = np.array([BOX, [0, 0, 10, 14], [0, 0, 14, 10], FAR, [5, 5, 5, 5]])
    found = select(boxes, np.array([[0.9, 0], [0.3, 0], [0, 0.6], [0.8, 0], [0.7, 0]]), floor)
    np.testing.assert_allclose(found.boxes, [[0, 0, 10, 11], FAR, [5, 5, 5, 5], [0, 0, 14, 10]])
    assert found.scores.tolist() == [0.9, 0.8, 0.7, 0.6]


def test_evaluate_agrees_with_pycocotools_and_with_the_run(trained, command):
    result = woodlight.evaluate(synthetic.folder(), trained.weights, predictions="p.json")
    data = load(synthetic.folder())
    truth = COCO()
    truth.dataset = coco_content({sample.path.name: sample for sample in data.part("test")}, data.classes)
    ids = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
    boxes = json.loads(Path("p.json").read_text())
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        found = truth.loadRes(
            [b | {"image_id": ids[b["file_name"]], "category_id": data.classes.index(b["category"]) + 1} for b in boxes]
        )
        coco = COCOeval(truth, found, "bbox")
        coco.evaluate(), coco.accumulate(), coco.summarize()
    assert result["map50"] > 0.5
    assert [result["map50_95"], result["map50"]] == pytest.approx(coco.stats[:2], abs=0.001)
    assert result["map50"] == pytest.approx(trained.summary["test"]["map50"], abs=1e-4)
    arguments = ("evaluate", "--boxes", "p.json", "--conf", trained.summary["threshold"], "--json")
    again, keys = json.loads(command(*arguments)[1]), ("map50", "map50_95", "map75", "defects_found")
    assert list(again) == list(result) and [again[k] for k in keys] == pytest.approx(
        [result[k] for k in keys], abs=1e-4
    )
    assert "runs no model" in command(*arguments, "--weights", trained.weights)[2]


def test_users_text_stays_text_in_tables():
    name = '<b>&"=1+1_%'
    rows = [{"Model": "=cmd|x", name: -0.5}]
    ResultTable("t", name, r"\input{x} [a](b)", [{k: str(v) for k, v in rows[0].items()}], rows).write(Path())
    assert list(csv.reader(Path("t.csv").read_text().splitlines())) == [["Model", name], ["'=cmd|x", "-0.5"]]
    latex = Path("t.tex").read_text()
    assert r"\textless{}b\textgreater{}\&\texttt{\char34}=1+1\_\%" in latex and r"\input" not in latex
    assert all(text in Path("t.md").read_text() for text in (r'\<b\>\&"=1+1\_%', r"=cmd\|x", r"[a]\(b)"))


def test_the_limit_on_detections_grows_with_a_board_but_not_a_frame():
    boxes = Detections.of([[0, 50 * n, 10, 50 * n + 10] for n in range(300)], [0] * 300)

    def map50(width, height):
        sample = Sample(Path("a.jpg"), width, height, "", boxes, "a")
        return mean_average_precision([within_limit(boxes, sample)], [boxes], CLASSES).map50

    assert map50(600, 15_000) == 1 and map50(15_000, 15_000) == pytest.approx(1 / 3, abs=0.01)
