"""`predict` and `evaluate` as commands on the test frames: woodlight against Ultralytics in OpenVINO, in one run.

Both sides have converted their weights beforehand. Each time is the best of several rounds, in which they take turns.
"""

import argparse
import functools
import json
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from harness import copy_frames, run_peer

PEER_BATCH = 16  # Faster than 1, and faster in OpenVINO than in torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="the python of Ultralytics' environment")
    parser.add_argument("--peer-weights", type=Path, required=True, help="a YOLOv8n trained by Ultralytics")
    parser.add_argument("--frames", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy_frames(given.data, data := Path(folder) / "data", train=16, val=16, test=given.frames)
        model = run_peer(given.peer, folder, "export", shutil.copy(given.peer_weights, folder), PEER_BATCH)

        def ours(*arguments: object) -> object:
            command = [sys.executable, "-m", "woodlight", *map(str, arguments), "--json"]
            return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

        ours("evaluate", "--data", data, "--split", "val")
        frames, evaluate = data / "images/test", ("evaluate", "--data", data)
        jobs = {
            "predict": (frames, {"": ("predict", frames), ", adapted": ("predict", frames, "--direction", "vertical")}),
            "evaluate": (data / "data.yaml", {"": evaluate, ", INT8": (*evaluate, "--runtime", "int8")}),
        }
        for job, (source, ways) in jobs.items():
            calls = {"Ultralytics": functools.partial(run_peer, given.peer, folder, job, source, model, PEER_BATCH)}
            calls |= {f"woodlight{way}": functools.partial(ours, *arguments) for way, arguments in ways.items()}
            rounds = [[timeit.timeit(call, number=1) for call in calls.values()] for _ in range(given.rounds)]
            for name, seconds in zip(calls, best := np.min(rounds, axis=0), strict=True):
                print(f"{f'{job}, {name}':<30}{seconds:6.1f} s, {best[0] / seconds:.2f}x", flush=True)


if __name__ == "__main__":
    main()
