"""What stands under a table: where its figures come from, what is lacking, and what its columns mean."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from woodlight.evaluation.errors import KINDS
from woodlight.evaluation.operating import FOUND_IOU
from woodlight.evaluation.statistics import POWER
from woodlight.reporting.columns import BOARDS_ALONE
from woodlight.reporting.comparison import Comparison, Row
from woodlight.reporting.records import LEAST_OF_INTEREST, start_of

RANDOM_START = "†"
ONE_SEED = f"{BOARDS_ALONE} With one seed, the interval is over boards alone: it is too narrow, and gives no verdict."
TRIAL = "A trial run, too short to rank models."


def _trains(comparison: Comparison) -> bool:
    return any(not variant.get("predictions") for variant in comparison.spec["variants"].values())


def is_trial(comparison: Comparison) -> bool:
    return _trains(comparison) and comparison.budget.split()[0] == "quick"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def setting(comparison: Comparison, rows: Sequence[Row]) -> str:
    wood = f"{comparison.folds}-fold cross-validation by board on" if comparison.folds > 1 else "Test split of"
    budget = f"; budget {comparison.budget}" * _trains(comparison)
    return f"{TRIAL} " * is_trial(comparison) + f"{wood} {comparison.data}{budget}; {seeds(rows)}."


def seeds(rows: Iterable[Row]) -> str:
    *fewer, most = sorted({len(row.summaries) for row in rows} - {0}) or [0]
    return " or ".join([*map(str, fewer), counted(most, "seed")])


def gaps(comparison: Comparison, rows: Iterable[Row]) -> list[str]:
    """A sentence for each run that a table should rest on, and does not."""
    sentences, unfinished = [], dict[str, list[str]]()
    for row in rows:
        failed = {run: cause for run, cause in comparison.failures.items() if run.rpartition(", seed ")[0] == row.name}
        sentences += [f"{run} failed: {cause}." for run, cause in failed.items()]
        if missing := row.missing + sum(test.missing for test in row.tests.values()):
            runs = "A run" if missing == 1 else f"{missing} runs"
            sentences.append(
                f"{runs} of {row.name} {'is' if missing == 1 else 'are'} missing from MLflow, which leaves "
                f"{len(row.summaries)} of its {len(comparison.variants[row.name]) // comparison.folds} seeds; "
                "run the sweep again to restore it."
            )
        elif not failed and len(row.summaries) < (planned := comparison.planned.get(row.name, 0)):
            unfinished.setdefault(f"{len(row.summaries)} of {counted(planned, 'seed')}", []).append(row.name)
        for name, test in row.tests.items():
            if not missing and len(test.summaries) < len(row.summaries):
                sentences.append(
                    f"{len(test.summaries)} of the {len(row.summaries)} seeds of {row.name} are scored on {name}."
                )
    states = [f"{', '.join(names)} {'have' if names[1:] else 'has'} {count}" for count, names in unfinished.items()]
    return sentences + [f"Not finished: {'; '.join(states)}."] * bool(states)


def notes(groups: Collection[str], rows: Sequence[Row], baseline: Row | None) -> list[str]:
    """A sentence for each group of columns that needs one. `rows` are those that have runs."""
    sizes = _listed("{}×{}".format(*size) for row in rows for size in row.values("size") if size)
    hardware = _listed(name for row in rows for name in row.values("hardware") if name)
    theirs = _listed(f"{value:.2f}" for row in rows if start_of(row) == "unknown" for value in row.values("threshold"))
    ours = "a threshold chosen on validation data" * any(start_of(row) != "unknown" for row in rows)
    at_threshold = (
        f"at {ours}, or for another tool's boxes at {theirs}"
        if ours and theirs
        else f"at {ours or f'a score of {theirs}'}"
    )
    meanings = {
        "map50": "mAP50 is the mean ± standard deviation over seeds.",
        "ap50": "A class's column is its AP50.",
        "delta": baseline
        and f"Δ is the difference from {baseline.name}, with a paired 95% interval over the {baseline.boards} test "
        "boards and the seeds.",
        "tests": "Further test sets are scored with the same weights.",
        "power": f"Detectable is the smallest true difference that this experiment shows with {POWER:.0%} power. To "
        f"settle it is an estimate of the seeds a side, or test boards, that would detect Δ, or {LEAST_OF_INTEREST} "
        "if that is more.",
        "paper": "Paper is the published figure, from other images and a longer training.",
        "found": f"Found is the share of defects found (any class, IoU {FOUND_IOU}), {at_threshold}.",
        "recall_at": f"Recall at N is the share of defects found (any class, IoU {FOUND_IOU}) with N false boxes per "
        "image.",
        "alarms": f"Alarms is the share of clean images with a detection, {at_threshold}.",
        "gflops": f"FLOPs are per {sizes} image.",
        "ms": f"Times are for one image on {hardware}.",
        "sizes": "AP by size is COCO's, at IoU 0.5 to 0.95: small is under 32² image pixels, and large over 96².",
        **dict.fromkeys(("precision", "recall", "f1"), f"Classes are scored at IoU 0.5, {at_threshold}."),
        "errors": "Each kind of error shows the mAP50 that correcting it alone would gain, as in TIDE. "
        + " ".join(f"{kind.capitalize()}: {meaning}." for kind, meaning in KINDS.items()),
        "folds": "A fold's column is the mAP50 on its boards; the other figures pool all folds.",
    }
    return list(dict.fromkeys(text for group, text in meanings.items() if text and group in groups))


def training(rows: Sequence[Row]) -> list[str]:
    """What each row started from, and how long it trained."""
    starts: dict[str, list[str]] = {}
    lengths: dict[str, list[str]] = {}
    for row in rows:
        starts.setdefault(start_of(row), []).append(row.name)
        if None not in row.values("steps"):
            length = f"{np.mean(row.values('steps')):,.0f} steps of {row.values('batch')[0]} images"
            lengths.setdefault(length, []).append(row.name)
    outside = starts.pop("unknown", [])
    sentences = [f"Trained with another tool, at its own budget: {', '.join(outside)}."] * bool(outside)
    if len(starts) == 1:
        sentences.append(f"{'The others' if outside else 'All'} start from {next(iter(starts))} weights.")
    else:
        named = {"random": f"{RANDOM_START} Without ImageNet weights", "earlier": "Fine-tuned from earlier weights"}
        sentences += [f"{text}: {', '.join(starts[start])}." for start, text in named.items() if start in starts]
    if len(lengths) == 1:
        return [*sentences, f"Each {'of our runs' if outside else 'run'} is {next(iter(lengths))}."]
    return sentences + [f"{', '.join(names)}: {length}." for length, names in lengths.items()]


def _listed(texts: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(texts))
