"""`predict` and `evaluate` as commands on the test frames: woodlight against Ultralytics in OpenVINO, in one run.

Both sides have converted their weights beforehand. Neither has read the frames.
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

from harness import copy_frames, run_peer

PEER_BATCH = 16  # Faster than 1, and faster in OpenVINO than in torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="the python of Ultralytics' environment")
    parser.add_argument("--peer-weights", type=Path, required=True, help="a YOLOv8n trained by Ultralytics")
    parser.add_argument("--frames", type=int, default=1500)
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
            theirs = timeit.timeit(
                functools.partial(run_peer, given.peer, folder, job, source, model, PEER_BATCH), number=1
            )
            print(f"{job + ', Ultralytics':<28}{theirs:6.1f} s")
            for way, arguments in ways.items():
                seconds = timeit.timeit(functools.partial(ours, *arguments), number=1)
                print(f"{f'{job}, woodlight{way}':<28}{seconds:6.1f} s, {theirs / seconds:.2f}x", flush=True)


if __name__ == "__main__":
    main()
