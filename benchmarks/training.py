"""Training images per second for YOLOv8n, augmentation included: woodlight against Ultralytics, in one run.

Both train on the same frames. The first epoch, which holds warm-up and compilation, and validation are not counted.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

import torch
from harness import copy_frames, run_peer

import woodlight
from woodlight.core.hardware import cores, own_process
from woodlight.tracking.store import Store

EPOCHS = 4


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="the python of Ultralytics' environment")
    parser.add_argument("--frames", type=int, default=2880 if gpu else 192)
    parser.add_argument("--batch", type=int, default=64 if gpu else 16)
    parser.add_argument("--precisions", nargs="+", default=["auto"] if gpu else ["auto", "fp32"])
    given = parser.parse_args()
    own_process()  # As the command line does
    python = given.peer.absolute()
    with tempfile.TemporaryDirectory() as folder:
        copy_frames(given.data, data := Path(folder) / "data", train=given.frames, val=16, test=16)
        peer = run_peer(python, folder, "train", data / "data.yaml", given.batch, EPOCHS)["images_per_second"]
        print(f"{torch.cuda.get_device_name() if gpu else f'{cores()} CPU cores'}, batch {given.batch}")
        print(f"Ultralytics      {peer:8.1f} images/s")
        images = given.batch * -(-len(list((data / "images/train").iterdir())) // given.batch)
        for precision in given.precisions:
            with contextlib.chdir(folder):
                # A validated last epoch is added, and left out of the median.
                settings = {"batch": given.batch, "validate_every": 99, "compile": gpu, "precision": precision}
                result = woodlight.train("yolov8", data, precision, epochs=EPOCHS + 1, settings={"train": settings})
                assert result
                epochs = Store().client.get_metric_history(result.run_id, "epoch_seconds")
            ours = images / statistics.median(epoch.value for epoch in epochs if 1 < epoch.step <= EPOCHS)
            print(f"woodlight, {result.summary['precision']:<6}{ours:8.1f} images/s, {ours / peer:.2f}x")


if __name__ == "__main__":
    main()
