"""Runs Ultralytics' side of a benchmark, on a copy of the data."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from woodlight.core.files import to_yaml
from woodlight.core.settings import data_settings
from woodlight.data.preparation import prepare_dataset
from woodlight.data.writers import yolo_lines


def copy_frames(data: Path, folder: Path, **counts: int) -> None:
    """This many frames of each split, since Ultralytics writes beside its labels.

    Each file gets a byte after its picture, so that no weights know it by its hash.
    """
    dataset = prepare_dataset(data_settings(data))
    for split, count in counts.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for sample in dataset.part(split)[:count]:
            (folder / "images" / split / sample.path.name).write_bytes(sample.path.read_bytes() + b"\0")
            (folder / "labels" / split / f"{sample.path.stem}.txt").write_text(
                yolo_lines(sample.truth, sample.width, sample.height)
            )
    places = {split: f"images/{split}" for split in counts}
    (folder / "data.yaml").write_text(to_yaml({**places, "names": dataset.classes}))


def run_peer(python: Path, folder: str, *arguments: object) -> Any:
    """In `folder`, which takes all that Ultralytics writes."""
    command = [str(python.absolute()), str(Path(__file__).absolute().with_name("peer.py")), *map(str, arguments)]
    usual = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV_")}  # Those are ours.
    done = subprocess.run(command, cwd=folder, env=usual | {"YOLO_CONFIG_DIR": folder}, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Ultralytics failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])
