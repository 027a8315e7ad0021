"""Times Ultralytics, which is AGPL, in an environment of its own. The last line of stdout is the result as JSON.

usage: peer.py train DATA_YAML BATCH EPOCHS
       peer.py board IMAGE WEIGHTS
       peer.py export WEIGHTS BATCH
       peer.py predict|evaluate DATA MODEL BATCH
"""

import json
import os
import statistics
import sys
import time
import timeit
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", OPENVINO_TELEMETRY_OPTOUT="1")

import torch
import ultralytics.data.utils
import ultralytics.engine.trainer
import ultralytics.utils.torch_utils
from PIL import Image
from ultralytics import YOLO

CORES = len(os.sched_getaffinity(0))
# Left alone, Ultralytics keeps one core idle, and downloads a model and a font.
ultralytics.utils.torch_utils.NUM_THREADS = CORES
ultralytics.engine.trainer.check_amp = lambda _: torch.cuda.is_available()
ultralytics.data.utils.check_font = lambda _: None


def train(data: str, batch: str, epochs: str) -> dict[str, Any]:
    """Its fastest settings: frames at their own aspect, which turns mosaic off, and cached in memory."""
    model, starts, ends = YOLO("yolov8n.yaml"), [], []
    model.add_callback("on_train_epoch_start", lambda _: starts.append(time.perf_counter()))
    model.add_callback("on_train_epoch_end", lambda _: ends.append(time.perf_counter()))
    fastest = {"rect": True, "cache": "ram", "workers": max(1, CORES - 2), "imgsz": 640, "batch": int(batch)}
    bare = {"pretrained": False, "plots": False, "val": False, "project": os.getcwd()}
    model.train(data=data, epochs=int(epochs), **fastest, **bare)
    seconds = statistics.median(end - start for start, end in zip(starts[1:], ends[1:], strict=True))
    return {"images_per_second": len(model.trainer.train_loader.dataset) / seconds}


def board(image: str, weights: str) -> dict[str, Any]:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    width, length = Image.open(image).size
    size = (32 * -(-length * 640 // (width * 32)), 640)
    whole = YOLO(YOLO(weights).export(format="openvino", imgsz=size), task="detect")
    sliced = AutoDetectionModel.from_pretrained("ultralytics", weights, confidence_threshold=0.25, device="cpu")
    slices = {"slice_width": width, "slice_height": 1024, "perform_standard_pred": False, "verbose": 0}
    ways = {
        "Ultralytics, whole board, OpenVINO": lambda: whole.predict(image, imgsz=size, verbose=False),
        "SAHI": lambda: get_sliced_prediction(image, sliced, **slices),
    }
    torch.set_num_threads(CORES)
    return {name: statistics.median(timeit.repeat(way, number=1, repeat=9)[2:]) for name, way in ways.items()}


def export(weights: str, batch: str) -> str:
    """For any shape, so that frames keep their aspect."""
    return YOLO(weights).export(format="openvino", imgsz=640, dynamic=True, batch=int(batch))


def predict(folder: str, model: str, batch: str) -> int:
    results = YOLO(model, task="detect").predict(folder, batch=int(batch), rect=True, stream=True, verbose=False)
    return sum(len(result.boxes) for result in results)


def evaluate(data: str, model: str, batch: str) -> float:
    options = {"split": "test", "batch": int(batch), "rect": True, "plots": False, "project": os.getcwd()}
    return YOLO(model, task="detect").val(data=data, **options).box.map50


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (train, board, export, predict, evaluate)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
