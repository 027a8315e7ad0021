"""A row's figures as plain numbers, as the CSV and `--json` give them."""

from typing import Any

import numpy as np

from woodlight.evaluation.statistics import Difference
from woodlight.reporting.comparison import Row
from woodlight.reporting.layout import Layout

LEAST_OF_INTEREST = 0.01  # of mAP50: no advice aims to detect less
# The prefix of a record's keys, for each figure of a summary that has several values.
_SEVERAL = {
    "ap50": "ap50",
    "precision": "precision",
    "recall": "recall",
    "f1": "f1",
    "recall_at_false_boxes": "found at",
    "ap_by_size": "ap",
    "map50_lost": "lost",
    "folds": "fold",
}


def record_of(row: Row, baseline: Row | None, layout: Layout, absent: str) -> dict[str, Any]:
    """`absent` is the verdict on a row with no run."""
    record: dict[str, Any] = {"variant": row.name, "seeds": len(row.summaries)}
    record |= {f"with {tick}": tick in layout.variants[row.name].ticks for tick in ticks(layout)}
    if not row.summaries:
        return record | {"map50": None, "verdict": absent}
    record |= _accuracy(row, baseline)
    if any(variant.published for variant in layout.variants.values()):
        record["published_map50"] = layout.variants[row.name].published
    if layout.target:
        record[f"reaches {layout.target:.0%}"] = "yes" if record["map50"] >= layout.target else "no"
    record |= {figure: row.mean("test", figure) for figure in ("map50_95", "defects_found", "false_alarms")}
    record |= {"parameters": row.values("parameters")[0], "gflops": row.mean("gflops"), "start": start_of(row)}
    if layout.time:
        record["milliseconds"] = min(filter(None, row.values("milliseconds")), default=None)
    for figure, prefix in _SEVERAL.items():
        record |= {f"{prefix} {name}": row.mean("test", figure, name) for name in row.values("test", figure)[0] or ()}
    record["map75"] = row.mean("test", "map75")
    for test, other in row.tests.items():
        figures = _accuracy(other, baseline and baseline.tests[test]) if other.summaries else {"map50": None}
        record |= {f"on {test}: {key}": value for key, value in figures.items()}
    return {key: round(float(value), 5) if isinstance(value, float) else value for key, value in record.items()}


def ticks(layout: Layout) -> list[str]:
    return list(dict.fromkeys(tick for variant in layout.variants.values() for tick in variant.ticks))


def start_of(row: Row) -> str:
    """The weights that its runs started from. Those of another tool are unknown."""
    summary = row.summaries[0]
    if "imagenet" not in summary:
        return "unknown"
    return "earlier" if summary.get("fine_tuned") else "ImageNet" if summary["imagenet"] else "random"


def _accuracy(row: Row, baseline: Row | None) -> dict[str, Any]:
    scores = row.values("test", "map50")
    record = {"map50": np.mean(scores), "map50_std": np.std(scores, ddof=1) if scores[1:] else None}
    if not (baseline and baseline.summaries):
        return record
    keys = ("delta", "delta_low", "delta_high", "verdict", "interval_over", "detectable", "to_settle")
    record |= dict.fromkeys(keys) | {"verdict": "baseline"}
    if row is not baseline:
        gap = row.against(baseline)
        record |= {"delta": gap.mean, "verdict": gap.verdict}
        if gap.interval:
            over = "boards and seeds" if gap.seeds > 1 else "boards"
            record |= {"delta_low": gap.interval[0], "delta_high": gap.interval[1], "interval_over": over}
        if gap.verdict in ("can't tell", "no verdict"):
            record["to_settle"] = what_settles(gap, max(abs(gap.mean), LEAST_OF_INTEREST))
        if gap.verdict == "can't tell":
            record["detectable"] = gap.detectable()
    return record


def what_settles(gap: Difference, difference: float, surely: bool = False) -> str:
    """`Difference.needed` in words."""
    if gap.boards < 2 or gap.seeds < 2:
        return "a second test board" if gap.boards < 2 else "a second seed"
    if not surely and gap.detectable() <= difference:
        return "nothing more"

    def more(seeds: int, boards: int) -> str:
        counts = {"seed": seeds - gap.seeds, "board": boards - gap.boards}
        return " and ".join(f"{count:,} more {thing}{'s' * (count > 1)}" for thing, count in counts.items() if count)

    return " or ".join(more(*size) for size in gap.needed(difference, surely)) or "far more seeds and boards"
