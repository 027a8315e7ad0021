"""`data example`: synthetic scans and labelled frames, to try every command on."""

import shutil
from pathlib import Path

import numpy as np

from woodlight.core.files import StrPath, atomic
from woodlight.core.images import write_image
from woodlight.core.progress import log
from woodlight.data import synthetic
from woodlight.data.writers import new_folder

SCALE = "0.4,0.7"


def write_example(out: StrPath = "example") -> Path:
    """A new folder with `scans`, five boards with clear stretches to cut, and `wood`, the synthetic data set."""
    with atomic(folder := new_folder(out)) as root:
        shutil.copytree(synthetic.folder(), root / "wood")
        for number in range(1, 6):
            pixels = synthetic.board(20, 1000 + number, every=5)[0]
            grain = np.random.default_rng(number).normal(
                0, 3, (*pixels.shape[:2], 1)
            )  # Or they would be called blurred.
            write_image(root / "scans" / f"board{number}.png", (pixels + grain).clip(0, 255).astype(np.uint8))
    log.info(f"The scans are drawn, not photographed. Inspect them with --mm-per-px {SCALE}")
    return folder
