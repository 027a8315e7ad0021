"""Seconds and peak memory of `data check`, `data select` and `data review`, on a data set and on ten times as much.

The larger set is written once into FOLDER. Each of its frames is a real one, rolled along the wood and saved again,
so that none is a copy of another. `data check` runs with an empty cache and then with a full one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from woodlight.core.detections import Detections
from woodlight.core.files import atomic, to_yaml
from woodlight.core.settings import DataSettings
from woodlight.data.loading import load_dataset
from woodlight.data.writers import yolo_lines


def write_copies(data: str, folder: Path, times: int) -> None:
    dataset = load_dataset(DataSettings(path=data))
    splits = {sample.split or "train" for sample in dataset.samples}
    with atomic(folder) as root:
        for place in (f"{kind}/{split}" for kind in ("images", "labels") for split in splits):
            (root / place).mkdir(parents=True)
        for sample in dataset.samples:
            pixels, size = np.asarray(Image.open(sample.path)), (sample.width, sample.height)
            for copy in range(times):
                shift, name = copy * sample.height // 11, f"{sample.split or 'train'}/{sample.path.stem}_{copy}"
                Image.fromarray(np.roll(pixels, shift, axis=0)).save(root / f"images/{name}.jpg", quality=85)
                parts = [sample.truth.within(0, top, *size) for top in (-shift, sample.height - shift)]
                (root / f"labels/{name}.txt").write_text(yolo_lines(Detections.joined(parts), *size))
        (root / "data.yaml").write_text(to_yaml({**{s: f"images/{s}" for s in splits}, "names": dataset.classes}))


def measure(name: str, command: list[object], cache: str) -> None:
    began, environment = time.perf_counter(), os.environ | {"WOODLIGHT_CACHE": cache}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        print(f"{name:<34}{wall:8.1f} s {cpu:8.1f} CPU s {usage.ru_maxrss / 1024:6.0f} MB", flush=True)
        if status:  # `data select` also fails for single files, after it has done its job.
            output.seek(0)
            print("  failed:", output.read()[-1000:].decode(errors="replace"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--only", nargs="+", default=["check", "select", "review"])
    parser.add_argument("--against", metavar="COMMAND", help="another version of woodlight, for `data check`")
    given = parser.parse_args()
    ours = [sys.executable, "-m", "woodlight"]
    for times in given.times:
        if not (data := given.folder / f"times-{times}").exists():
            write_copies(given.data, data, times)
        with tempfile.TemporaryDirectory() as scratch:
            versions = {"check": ours} | ({"check, other version": [given.against]} if given.against else {})
            for name, program in versions.items() if "check" in given.only else ():
                for cache in ("empty", "full"):
                    measure(f"×{times} {name}, {cache}", [*program, "data", "check", data], f"{scratch}/{name}")
            cache = f"{scratch}/check"
            if {"select", "review"} & set(given.only):
                measure("(converting the weights)", [*ours, "predict", min(data.glob("images/*/*"))], cache)
            if "select" in given.only:
                measure(f"×{times} select", [*ours, "data", "select", data, "--out", f"{scratch}/selected"], cache)
            if "review" in given.only:
                measure(f"×{times} review", [*ours, "data", "review", data], cache)


if __name__ == "__main__":
    main()
