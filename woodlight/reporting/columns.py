"""The columns that a table of accuracy can show: each one's heading and text, and which value is best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from woodlight.reporting.typeset import TICK

Record = Mapping[str, Any]
BOARDS_ALONE = "‡"
_PER_CLASS = {"ap50": "AP50", "precision": "Precision", "recall": "Recall", "f1": "F1"}


@dataclass(frozen=True)
class Column:
    heading: str
    key: str  # of the record. Its CSV also holds the keys that extend this one.
    style: str | Callable[[Record, str], str] = ".3f"
    best: Callable[..., Any] | None = max

    def text(self, record: Record) -> str:
        if callable(self.style):
            return self.style(record, self.key)
        return "n/a" if record.get(self.key) is None else format(record[self.key], self.style)


def _spread(record: Record, key: str) -> str:
    if record.get(key) is None:
        return "n/a"
    return f"{record[key]:.3f}" + ("" if record[f"{key}_std"] is None else f" ± {record[f'{key}_std']:.3f}")


def _delta(record: Record, key: str) -> str:
    if record.get(key) is None:
        return ""
    span = None if record[f"{key}_low"] is None else (record[f"{key}_low"], record[f"{key}_high"])
    return with_interval(record[key], span, record[key.removesuffix("delta") + "interval_over"] == "boards")


def with_interval(mean: float, span: tuple[float, float] | None, boards_alone: bool, style: str = "+.3f") -> str:
    interval = f" ({span[0]:{style}} to {span[1]:{style}})" + BOARDS_ALONE * boards_alone if span else ""
    return f"{mean:{style}}{interval}"


def _words(record: Record, key: str) -> str:
    return str(record.get(key) or "")


def _millions(record: Record, key: str) -> str:
    return "n/a" if record.get(key) is None else f"{record[key] / 1e6:.2f} M"


def _compared(prefix: str, on: str) -> list[Column]:
    return [
        Column(f"mAP50{on}", f"{prefix}map50", _spread),
        Column(f"Δ{on or ' mAP50'}", f"{prefix}delta", _delta, None),
        Column(f"Verdict{on}", f"{prefix}verdict", _words, None),
    ]


def columns_for(groups: Sequence[str], records: Sequence[Record]) -> Iterator[tuple[str, Column]]:
    """Each column of these groups for which a record has a value, with its group. Ticks come first."""
    keys = list(dict.fromkeys(key for record in records for key in record))

    def after(prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): key for key in keys if key.startswith(prefix)}

    named = len(_PER_CLASS.keys() & set(groups)) > 1
    tests = [name.removesuffix(": map50") for name in after("on ") if name.endswith(": map50")]
    known = {
        "ticks": [Column(name, key, lambda r, k: TICK * r[k], None) for name, key in after("with ").items()],
        "seeds": [Column("Seeds", "seeds", "d", None)],
        **{name: [column] for name, column in zip(("map50", "delta", "verdict"), _compared("", ""), strict=True)},
        "power": [Column("Detectable", "detectable", best=None), Column("To settle it", "to_settle", _words, None)],
        "paper": [Column("Paper", "published_map50", best=None)],
        "target": [Column(key.capitalize(), key, _words, None) for key in after("reaches ").values()],
        "tests": [column for test in tests for column in _compared(f"on {test}: ", f" on {test}")],
        "map50_95": [Column("mAP50-95", "map50_95")],
        "map75": [Column("AP75", "map75")],
        "sizes": [Column(f"AP {size}", key) for size, key in after("ap ").items()],
        "found": [Column("Found", "defects_found", ".1%")],
        "recall_at": [Column(f"Recall at {rate}", key, ".1%") for rate, key in after("found at ").items()],
        "alarms": [Column("Alarms", "false_alarms", ".1%", min)],
        "parameters": [Column("Parameters", "parameters", _millions, min)],
        "gflops": [Column("GFLOPs", "gflops", ".2f", min)],
        "ms": [Column("ms", "milliseconds", ".1f", min)],
        "errors": [Column(kind.capitalize(), key, best=None) for kind, key in after("lost ").items()],
        "folds": [Column(key.capitalize(), key) for key in after("fold ").values()],
        **{
            group: [Column(f"{title} {name}" if named else name, key) for name, key in after(f"{group} ").items()]
            for group, title in _PER_CLASS.items()
        },
    }
    for group in dict.fromkeys(["ticks", *groups]):
        for column in known[group]:
            # A class or a test set with no figure keeps its column, so that the lack shows.
            kept = group in _PER_CLASS or column.key.endswith(("map50", "false_alarms")) and group != "paper"
            if column.key in keys and (kept or any(record.get(column.key) is not None for record in records)):
                yield group, column
