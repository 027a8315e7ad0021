"""A whole upright board, from file to result with the model loaded: woodlight against Ultralytics and SAHI, in one run.

Also a cold start, 100 boards in a row, and a board ten times as long. With a JSON file of the same name beside
the image, a list of {"box": [x1, y1, x2, y2]}, also what is found, turned and in frames.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import cv2
import numpy as np
from harness import run_peer

import woodlight
from woodlight.core.detections import Detections
from woodlight.core.hardware import keep_freed_memory
from woodlight.core.images import ImageFile, write_image
from woodlight.evaluation.matching import match
from woodlight.line.inspector import Inspection


def boxes(result: Inspection) -> np.ndarray:
    return np.array([[x, y, x + w, y + h] for x, y, w, h in (defect["bbox"] for defect in result.defects or [])])


def agreement(found: np.ndarray, wanted: np.ndarray) -> str:
    """One to one, any class, at IoU 0.3."""
    sides = (Detections.of(side, [0] * len(side)) for side in (found, wanted))
    hits = int((match(*sides, 0.3, False) >= 0).sum())
    return f"{hits / len(wanted):.1%} of {len(wanted)} found, {hits / len(found):.1%} of {len(found)} boxes right"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", type=Path)
    parser.add_argument("--weights", type=Path, help="woodlight's; default: the shipped ones")
    parser.add_argument("--peer", type=Path, help="the python of Ultralytics' environment")
    parser.add_argument("--peer-weights", type=Path, help="a YOLOv8n trained by Ultralytics")
    parser.add_argument("--mm-per-px", default="0.06,0.15")
    given = parser.parse_args()
    keep_freed_memory()  # As the command does.
    board, inspector = given.board.absolute(), woodlight.Inspector(given.weights, mm_per_px=given.mm_per_px)

    def seconds(path: Path, repeat: int) -> float:
        return statistics.median(timeit.repeat(lambda: inspector(path), number=1, repeat=repeat + 2)[2:])

    print(f"woodlight: {(ours := seconds(board, 7)):.3f} s")
    with tempfile.TemporaryDirectory() as folder:
        if given.peer and given.peer_weights:
            for name, theirs in run_peer(
                given.peer, folder, "board", board, shutil.copy(given.peer_weights, folder)
            ).items():
                print(f"{name}: {theirs:.3f} s, {theirs / ours:.2f}x as long")

        command = [
            sys.executable,
            "-m",
            "woodlight",
            "inspect",
            str(board),
            "--weights",
            str(given.weights or "shipped"),
        ]
        cold = timeit.timeit(lambda: subprocess.run(command, check=True, capture_output=True), number=1)
        print(f"Cold command: {cold:.2f} s")
        began, times, peaks = time.perf_counter(), [], []
        for result in inspector.inspect_all([board] * 100):
            times.append(result.seconds)
            peaks.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 2**20)
        print(
            f"100 boards: one every {(time.perf_counter() - began) / 100:.3f} s, the slowest {max(times):.3f} s; "
            f"{peaks[19]} MB after 20, {peaks[-1]} MB after 100"
        )

        pixels, upright = ImageFile(board).pixels(), boxes(inspector(board))
        for _ in range(2):  # The first compiles the network for a stream's tiles.
            stream = inspector.stream()
            for top in range(0, len(pixels), 256):
                stream.add(pixels[top : top + 256])
                time.sleep(0.02)  # as a camera would
            last = stream.finish().seconds
        print(f"In chunks of 256 rows: the plan comes {last:.3f} s after the last")
        if (labels := board.with_suffix(".json")).exists():
            print(
                "Against the labels:",
                agreement(upright, np.array([row["box"] for row in json.loads(labels.read_text())])),
            )
        write_image(turned := Path(folder) / "turned.jpg", cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE))
        back = boxes(inspector(turned))[:, [3, 0, 1, 2]] * [-1, 1, -1, 1] + [pixels.shape[1], 0] * 2
        print("Turned 90°, against upright:", agreement(back, upright))
        for number, frame in enumerate(np.array_split(pixels, 18)):
            write_image(Path(folder) / "frames" / f"{number}.jpg", frame)
        print("As 18 frames, against upright:", agreement(boxes(inspector(Path(folder) / "frames")), upright))

        # JPEG ends at 65,500 rows, so these two are BMP.
        lengths = {times: Path(folder) / f"{times}.bmp" for times in (1, 10)}
        for count, path in lengths.items():
            write_image(path, np.tile(pixels, (count, 1, 1)))
        short, long = (seconds(path, 3) for path in lengths.values())
        print(f"As BMP: {short:.2f} s; ten times as long: {long:.2f} s, {long / short:.1f}x")


if __name__ == "__main__":
    main()
