"""Seconds for each command, from a cold process, and for the same call through the Python API with its imports done.

Runs are cut to a few steps, so that what shows is the cost around the training: start-up, decoding, scoring and saving.
Whatever a command writes to stderr, other than progress bars, is printed under it.
"""

import argparse
import contextlib
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import woodlight
from woodlight.core.files import to_yaml

SHORT = {"train.epochs": 1, "train.epoch_steps": 2}
PAIR = {"model": "yolov8", "variants": {"Plain": {}, "MPDIoU": {"set": {"model.mpdiou": True}}}}


def jobs(
    data: Path, images: Path, board: Path, scale: str
) -> dict[str, tuple[list[object], Callable[[], object] | None]]:
    """The API's calls come second, so they find the caches full, and write under other names."""
    short = [part for key, value in SHORT.items() for part in ("--set", f"{key}={value}")]
    image, sweep = min(images.glob("*.jpg")), ["sweep", "pair.yaml", "--data", data, "--seeds", 1, *short]
    return {
        "--help": (["--help"], None),
        "models": (["models"], woodlight.list_models),
        "data check": (["data", "check", data], lambda: woodlight.check_data(data)),
        "data convert": (
            ["data", "convert", data, "--to", "coco", "--out", "coco"],
            lambda: woodlight.convert_data(data, "coco", "coco2"),
        ),
        "train": (["train", "--data", data, *short], lambda: woodlight.train(data=data, out="two", settings=SHORT)),
        "evaluate": (["evaluate", "--data", data], lambda: woodlight.evaluate(data)),
        "inspect, first": (["inspect", board], None),
        "inspect": (["inspect", board, "--mm-per-px", scale], lambda: woodlight.Inspector(mm_per_px=scale)(board)),
        "predict": (["predict", images, "--out", "p.json"], lambda: woodlight.predict(images)),
        "evaluate, pieces": (
            ["evaluate", "--data", data, "--mm-per-px", scale, "--predictions", "scored.json"],
            lambda: woodlight.evaluate(data, mm_per_px=scale),
        ),
        "evaluate --boxes": (
            ["evaluate", "--data", data, "--boxes", "scored.json"],
            lambda: woodlight.evaluate(data, boxes="scored.json"),
        ),
        "calibrate": (
            ["calibrate", board, "--mm-per-px", scale],
            lambda: woodlight.calibrate([board], "again.yaml", mm_per_px=scale),
        ),
        "predict --to": (
            ["predict", images, "--to", "coco", "--out", "draft"],
            lambda: woodlight.predict(images, out="draft2", to="coco"),
        ),
        "data select": (["data", "select", images], lambda: woodlight.select_frames(images, out="selected2")),
        "data review": (["data", "review", data], lambda: woodlight.review_labels(data)),
        "explain": (["explain", image], lambda: woodlight.explain(image)),
        "export": (["export", "--to", "onnx", "--out", "m.onnx"], lambda: woodlight.export("onnx", "m.onnx")),
        "sweep": (sweep, None),
        "sweep, again": (sweep, lambda: woodlight.sweep("pair.yaml", data, seeds=1, settings=SHORT)),
        "report": (["report"], woodlight.report),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled images of the shipped weights' classes")
    parser.add_argument("images", type=Path, help="a folder of JPEG frames")
    parser.add_argument("board", type=Path)
    parser.add_argument("scale", help="of the images and the board, as --mm-per-px takes it")
    parser.add_argument("--only", nargs="+", help="the names of the rows to run")
    given = parser.parse_args()
    chosen = jobs(given.data.absolute(), given.images.absolute(), given.board.absolute(), given.scale)
    for name in woodlight.__all__:
        getattr(woodlight, name)
    logging.getLogger("woodlight").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["WOODLIGHT_CACHE"] = f"{folder}/cache"
        Path("pair.yaml").write_text(to_yaml(PAIR))
        for name in given.only or chosen:
            arguments, call = chosen[name]
            began = time.perf_counter()
            command = [sys.executable, "-m", "woodlight", *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True)
            middle = time.perf_counter()
            if done.returncode:
                print(f"{name} failed: {done.stderr[-1000:]}")
                continue
            if call:
                call()
            print(f"{name:<18}{middle - began:7.2f} s" + f"   API {time.perf_counter() - middle:7.2f} s" * bool(call))
            for line in done.stderr.splitlines():
                if line.strip() and not re.search(r"\d+%\|", line):
                    print(f"    {line}", flush=True)


if __name__ == "__main__":
    main()
