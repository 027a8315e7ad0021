"""A clean copy of a data set, in YOLO or COCO form."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from woodlight.core.errors import WoodlightError, unknown
from woodlight.core.files import StrPath, atomic, to_yaml, write_text
from woodlight.core.progress import progress
from woodlight.core.sample import Sample
from woodlight.core.settings import data_settings
from woodlight.data.loading import load_dataset
from woodlight.data.writers import coco_content, yolo_lines


def convert_data(data: StrPath, to: str, out: StrPath, settings: Mapping[str, Any] | None = None) -> Path:
    """Copy the images to `out`, which must be new or empty, with labels as `to`: "yolo" or "coco"."""
    out, to = Path(out).absolute(), to.lower()
    if to not in ("yolo", "coco"):
        raise unknown("format", to, ("yolo", "coco"))
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise WoodlightError(f"{out}: is not empty; give a new folder")
    dataset = load_dataset(data_settings(data, settings))
    dataset.require_sound()
    parts: dict[str, dict[str, Sample]] = {}
    taken = set()
    for sample in dataset.samples:
        stem, copy = sample.path.stem, 1
        while (sample.split, stem.casefold()) in taken:
            stem = f"{sample.path.stem}_{(copy := copy + 1)}"
        taken.add((sample.split, stem.casefold()))
        parts.setdefault(sample.split or "all", {})[stem + sample.path.suffix] = sample

    with atomic(out) as root:
        for split, samples in parts.items():
            (root / "images" / split).mkdir(parents=True)
            for name, sample in progress(samples.items(), f"Copying {split}"):
                shutil.copyfile(sample.path, root / "images" / split / name)
                if to == "yolo":
                    label = (root / "labels" / split / name).with_suffix(".txt")
                    write_text(label, yolo_lines(sample.truth, sample.width, sample.height))
            if to == "coco":
                content = coco_content({f"{split}/{name}": sample for name, sample in samples.items()}, dataset.classes)
                write_text(root / "annotations" / f"instances_{split}.json", json.dumps(content))
        if to == "yolo":
            places = {
                "train" if split == "all" else split: f"images/{split}" for split in parts if set(parts) != {"all"}
            }
            write_text(root / "data.yaml", to_yaml({**places, "names": dataset.classes}))
    return out
