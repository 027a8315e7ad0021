"""What a run leaves behind: its weights, predictions, figures and summary."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from woodlight.core.drawing import sheet
from woodlight.core.files import to_yaml
from woodlight.core.images import ImageFile, write_image
from woodlight.core.sample import Sample
from woodlight.core.settings import own_names
from woodlight.core.tables import csv_text
from woodlight.core.weights import Card, read_card, save_weights
from woodlight.evaluation import pictures
from woodlight.evaluation.charts import run_charts
from woodlight.evaluation.figures import main_figures
from woodlight.evaluation.int8 import allow_int8
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.metrics import Metrics, mean_average_precision
from woodlight.evaluation.mistakes import write_mistakes
from woodlight.evaluation.operating import choose_threshold
from woodlight.evaluation.scored import SCORING, Scored
from woodlight.evaluation.yields import choose_policy
from woodlight.inference.explain import heat_picture
from woodlight.inference.network import TorchNetwork, load_detector
from woodlight.inference.scanner import Scanner
from woodlight.models.detector import Detector
from woodlight.models.gradcam import grad_cam
from woodlight.training.job import Job

RESULT_FILES = ("model.safetensors", "settings.yaml", "summary.json", "split.csv", "val.npz", "test.npz", "figures/*.*")


def write_results(
    folder: Path, job: Job, detector: Detector, card: Card, training: Mapping[str, Any], test: bool, variant: str | None
) -> dict[str, Any]:
    """Score the weights from the image files, as `evaluate` does. The test split is read only if `test`.

    `training` holds the summary's entries that scoring cannot give, such as the history. `variant` is the run's name in
    its sweep.
    """
    data, settings, classes = job.dataset, job.settings, card.classes
    network = TorchNetwork(detector)
    scanner = Scanner(network, card)
    scored = {split: Scored.of(scanner, data.part(split), classes) for split in ("val", "test")[: 1 + test]}
    card = replace(card, threshold=choose_threshold(scored["val"].labelled()))
    if settings.data.mm_per_px and card.wood and card.wood.mm_per_px:
        card = replace(card, line=choose_policy(Scanner(network, card), data.part("val"), settings.data.mm_per_px))
    save_weights(folder / "model.safetensors", {k: v.cpu().numpy() for k, v in detector.state_dict().items()}, card)

    frame = _frame(data.part("val")[0], card)
    summary: dict[str, Any] = {
        **training,
        "data": data.name,
        "size": (card.width, card.height),
        "scoring": SCORING,
        "threshold": card.threshold,
        "parameters": detector.deployed_parameters(),
        "gflops": network.flops(frame[None]) / 1e9,
        "milliseconds": 1000 * network.time(lambda: list(scanner.scan([frame], len(frame), card.threshold))),
        "hardware": network.hardware,
        "imagenet": bool(settings.train.pretrained) and not settings.train.weights,
        "fine_tuned": bool(settings.train.weights),
    }
    for split, result in scored.items():
        result.save(folder / f"{split}.npz")
        summary[split] = main_figures(result, card.threshold)
    exact = Metrics(*(summary["val"][name] for name in ("map50", "map50_95", "ap50")))
    summary["val_int8"] = allow_int8(folder / "model.safetensors", data, exact) if test else None
    if settings.train.weights and "start" not in summary:
        summary["start"] = _starting_scores(job, list(scored))

    (folder / "summary.json").write_text(json.dumps(summary, indent=1))
    (folder / "settings.yaml").write_text(to_yaml(settings.model_dump(mode="json")), "utf-8")
    rows = [("file", "board", "split"), *((str(s.path), s.board, s.split) for s in data.samples)]
    (folder / "split.csv").write_text(csv_text(rows), "utf-8", "backslashreplace")
    if test:
        title = f"{variant or settings.name}, seed {settings.seed}, on {card.data}"
        _write_figures(folder / "figures", title, data.part("test"), detector, card, scored["test"], summary)
    return summary


def _starting_scores(job: Job, splits: list[str]) -> dict[str, Any] | None:
    """The mAP of the weights that the run started from, on the same images. A class that they lack scores 0."""
    path, data = Path(job.settings.train.weights or ""), job.dataset
    trusted = own_names(job.settings.model)
    if not set(own_names(read_card(path).model)) <= set(trusted):
        return None
    detector, card = load_detector(path, ",".join(trusted))
    scanner, scores = Scanner(TorchNetwork(detector), card), {}
    for split in splits:
        scored = Scored.by_name(scanner, data.part(split), data.classes, job.settings.data.rename)
        scores[split] = asdict(mean_average_precision(scored.found, scored.truth, data.classes))
    return scores


def _frame(sample: Sample, card: Card) -> np.ndarray:
    """A frame's length of an image at the network's scale, from near its first defect."""
    view = sample.view(card.width)
    top = int(np.clip(view.inward(sample.truth).boxes[:1, 1].sum() - 16, 0, max(0, view.height - card.height)))
    return view.pixels(ImageFile(sample.path))[top : top + card.height]


def _write_figures(
    folder: Path,
    title: str,
    samples: list[Sample],
    detector: Detector,
    card: Card,
    test: Scored,
    summary: dict[str, Any],
) -> None:
    folder.mkdir()
    for name, chart in run_charts(title, summary, Matches(test).curves()).items():
        chart.write(folder, name, ["png"])
    write_mistakes(folder, samples, test, card.threshold)
    write_image(folder / "detections.jpg", pictures.side_by_side(samples, test, card.threshold))
    if detector.explained_layer() is not None:
        frames = {label: _frame(samples[row], card) for label, row in pictures.examples(samples).items()}
        heat = [heat_picture(f, *grad_cam(detector, f, [n])[0], card.classes[n]) for n, f in frames.items()]
        write_image(folder / "grad_cam.jpg", sheet(heat))
