"""One short training of the woodlight model, scored on validation wood and compared with earlier trials.

usage: trials.py VSB612 FOLDER NAME STEPS [KEY=VALUE ...]

The validation wood is the validation split and every fourth block of large.yaml. Training takes 2,916 other frames.
The network alone also scores the validation split stretched square, and cropped to its width with no resampling.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import lightning
import yaml

import woodlight
from woodlight.core.detections import SCORING_FLOOR
from woodlight.core.geometry import View
from woodlight.core.hardware import own_process
from woodlight.core.images import ImageFile
from woodlight.core.sample import Sample
from woodlight.core.settings import data_settings
from woodlight.data.dataset import Dataset
from woodlight.data.loading import load_dataset
from woodlight.evaluation.matching import Matches
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.operating import recall_at_false_boxes
from woodlight.evaluation.scored import Scored
from woodlight.evaluation.statistics import Resampled
from woodlight.inference.runtimes import open_scanner
from woodlight.inference.scanner import Scanner

TRAINING_FRAMES = 2916


def held_out(whole: Dataset) -> Dataset:
    blocks = sorted({sample.board for sample in whole.part("train")})[::4]
    rest = [sample for sample in whole.part("train") if sample.board not in blocks]
    train = [rest[row * len(rest) // TRAINING_FRAMES] for row in range(TRAINING_FRAMES)]
    val = [replace(sample, split="val") for sample in whole.part("train") if sample.board in blocks]
    return replace(whole, samples=train + val + whole.part("val"))


def altered(scanner: Scanner, samples: list[Sample], square: bool) -> Scored:
    found, side = [], scanner.card.width
    for sample in samples:
        pixels = ImageFile(sample.path).pixels()
        if square:
            view = View(side, side, False, side / sample.width, side / sample.height)
            pixels = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_CUBIC)
        else:
            view, pixels = View(side, sample.height, False, 1, 1), pixels[:, :side]
        found.append(view.outward(next(scanner.scan([pixels], len(pixels), SCORING_FLOOR))))
    return Scored.beside(samples, found, scanner.card.classes)


def map50(scored: Scored) -> float:
    return mean_average_precision(scored.found, scored.truth, scored.classes).map50


def main(vsb: str, folder: str, name: str, steps: str, *changes: str) -> None:
    own_process()
    whole = load_dataset(data_settings(Path(vsb, "large.yaml")))
    settings = {key: yaml.safe_load(value) for key, value in (change.split("=", 1) for change in changes)}
    data = woodlight.FramesDataModule(held_out(whole))
    model = woodlight.DetectorModule("woodlight", data.classes, settings)
    bare = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    began = time.process_time()
    lightning.Trainer(max_steps=int(steps), precision="bf16-mixed", limit_val_batches=0, **bare).fit(model, data)
    minutes = (time.process_time() - began) / 60

    scanner = open_scanner(model.save(Path(folder, f"{name}.safetensors")), "openvino")
    scored = Scored.of(scanner, data.dataset.part("val"), data.classes)
    scored.save(Path(folder, f"{name}.npz"))
    metrics = mean_average_precision(scored.found, scored.truth, scored.classes)
    recall = recall_at_false_boxes(scored)["0.2"]
    print(f"{name}, {minutes:.1f} core-minutes: {metrics.map50:.3f} / {metrics.map50_95:.3f}, recall {recall:.1%}")
    usual = map50(Scored.of(scanner, whole.part("val"), data.classes))
    square, cropped = (map50(altered(scanner, whole.part("val"), way)) - usual for way in (True, False))
    print(f"  the validation split {usual:.3f}, stretched {square:+.3f}, not resampled {cropped:+.3f}")
    own = Resampled.of([Matches(scored)])
    for file in sorted(set(Path(folder).glob("*.npz")) - {Path(folder, f"{name}.npz")}):
        spread = own.variance_against(Resampled.of([Matches(other := Scored.load(file))])) ** 0.5
        print(f"  against {file.stem}: {metrics.map50 - map50(other):+.3f} ± {2 * spread:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
