"""Worker processes on this machine, each with its share of the cores and GPUs."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterable

import torch
from optuna.trial import TrialState

from woodlight.core.errors import WoodlightError
from woodlight.core.hardware import cores
from woodlight.core.progress import log, progress
from woodlight.experiments.worker import Work, worker_name

_MOST_CPU_WORKERS = 4


def default_workers(devices: int) -> int:
    """One per GPU. On a CPU, runs side by side get more done than one run on all the cores."""
    return max(1, (torch.cuda.device_count() or min(cores(), _MOST_CPU_WORKERS)) // devices)


def environment(slot: int, workers: int, devices: int, gpus: list[str]) -> dict[str, str]:
    """GPUs are dealt round, so that more workers than GPUs share them evenly. OMP_NUM_THREADS is a limit."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = str(max(1, min(cores() // workers, int(allowed) if allowed.isdecimal() else cores())))
    shares = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    if gpus:
        shares["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[(slot * devices + i) % len(gpus)] for i in range(devices))
    return shares


def run_study(work: Work, workers: int, devices: int) -> None:
    """Work until every trial has ended. A worker that is killed is replaced."""
    ledger = work.ledger
    earlier = {trial.number for trial in ledger.trials() if trial.state.is_finished()}
    total = max(work.new_trials, len(ledger.trials())) - len(earlier)
    if not total:
        return
    count = torch.cuda.device_count()
    gpus = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))).split(",")[:count]
    log.info(f"{ledger.name}: {total} run{'s' * (total > 1)} to train, {min(workers, total)} at a time")

    def start(slots: Iterable[int]) -> list[subprocess.Popen[bytes]]:
        started = [
            subprocess.Popen(
                [sys.executable, "-P", "-c", "from woodlight.experiments.worker import main; main()"],
                stdin=subprocess.PIPE,
                stdout=2,
                env={**os.environ, **environment(slot, workers, devices, gpus)},
                start_new_session=True,
            )
            for slot in slots
        ]
        message = pickle.dumps((work, sys.path))
        for process in started:  # Only now, since a write waits for the worker's imports.
            assert process.stdin
            pickle.dump(message, process.stdin)
            process.stdin.flush()
        return started

    processes = start(range(min(workers, total)))
    shape = "{l_bar}{bar}| {n:.1f}/{total} runs, {elapsed} spent, {remaining} left"
    try:
        with progress(None, ledger.name, total, bar_format=shape, smoothing=0, miniters=0) as bar:
            told = set(earlier)
            while True:
                codes = [process.poll() for process in processes]
                bar.update(min(total, _show(work, told) - len(earlier)) - bar.n)
                if all(code == 0 for code in codes):
                    return
                for slot, code in enumerate(codes):
                    if code and code > 0:
                        raise WoodlightError("a worker stopped; once the cause is mended, the same command goes on")
                    if code:
                        ledger.note_death(worker_name(processes[slot].pid))
                        [processes[slot]] = start([slot])
                time.sleep(1)
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
        for process in processes:
            process.wait()
            process.communicate()


def _show(work: Work, told: set[int]) -> float:
    """Announce the trials that have just ended, and count how many are done, with parts of those that run."""
    running = 0.0
    for trial in work.ledger.trials():
        if not trial.state.is_finished():
            running += 0.95 * (trial.last_step or 0) / trial.user_attrs.get("epochs", 1)
        elif trial.number not in told:
            told.add(trial.number)
            ending = {TrialState.PRUNED: "pruned", TrialState.FAIL: f"failed: {trial.user_attrs.get('cause')}"}
            log.info(
                f"{trial.user_attrs.get('label')}: {ending.get(trial.state) or f'val mAP50 {trial.values[0]:.3f}'}"
            )
    return len(told) + running
