"""A comparison in sentences: its findings, and a paragraph of methods for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from woodlight.evaluation.statistics import POWER, RESAMPLES
from woodlight.reporting import captions
from woodlight.reporting.captions import counted
from woodlight.reporting.comparison import Comparison, Row
from woodlight.reporting.records import start_of

_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "muon": "Muon"}
_AUGMENTATIONS = {
    "mosaics": ["mosaic"],
    "scaling": ["scale"],
    "stretching": ["stretch"],
    "shifts": ["shift"],
    "flips": ["flip_across", "flip_along"],
    "colour jitter": ["brightness", "saturation", "tint"],
    "albumentations transforms": ["albumentations"],
}
_OFF = ("0", "0.0", "[]", "None")
_NOT_METHOD = ("name", "seed", "data.path", "data.fold")


def findings(comparison: Comparison, records: Sequence[Mapping[str, Any]]) -> list[str]:
    """From the main table's records: the finding in a sentence, and then one for each comparison that is open."""
    done = [record for record in records if record["seeds"]]
    others = sorted((record for record in done if record.get("delta") is not None), key=lambda r: -abs(r["delta"]))
    if not others:
        scores = _and(map("{variant} scores {map50:.3f} mAP50".format_map, done))
        return [f"{scores or 'No run has finished'}."]
    baseline = next(record for record in done if record["verdict"] == "baseline")

    def sized(record: Mapping[str, Any]) -> str:
        span = "" if record["delta_low"] is None else " ({delta_low:+.3f} to {delta_high:+.3f})"
        return ("{delta:+.3f}" + span).format_map(record)

    clear = [
        f"{record['variant']} is {'better' if record['delta'] > 0 else 'worse'}, at {sized(record)}"
        for record in others
        if record["verdict"] in ("helps", "hurts")
    ]
    lead = f"Against {baseline['variant']}'s mAP50 of {baseline['map50']:.3f}, "
    if clear:
        lead += "; ".join(clear) + ("." if len(clear) == len(others) else "; the others are undecided.")
    elif all(record["verdict"] == "no verdict" for record in others):
        lead += f"the largest difference is that of {others[0]['variant']}, {sized(others[0])}, with no verdict yet."
    else:
        lead += f"no difference is shown: the largest is that of {others[0]['variant']}, {sized(others[0])}."
    sentences = [f"{captions.TRIAL} " * captions.is_trial(comparison) + lead]
    for record in filter(lambda record: record["to_settle"], others):
        state = "No verdict" + ": the interval is over boards alone" * (record["interval_over"] == "boards")
        if record["detectable"]:
            state = f"Can't tell: a difference of {record['detectable']:.3f} would have shown"
        sentences.append(f"{record['variant']}, {sized(record)}. {state}. Settling it takes {record['to_settle']}.")
    return sentences


def methods(comparison: Comparison, rows: Mapping[str, Row]) -> str:
    """From the settings that the runs recorded."""
    done = [row for row in rows.values() if row.runs]
    trained = sorted(
        (row for row in done if start_of(row) != "unknown"), key=lambda row: row.name != comparison.baseline
    )
    sentences = [f"We compared {_and(row.name for row in done)} on {comparison.data}.", *_data(comparison)]
    if trained:
        sentences += _training(trained)
    if outside := [row.name for row in done if start_of(row) == "unknown"]:
        sentences.append(f"The detections of {_and(outside)} were made with another tool, and scored as ours were.")
    sentences.append(
        f"Each model was run with {captions.seeds(done)}. We report COCO's mean average precision at "
        "IoU 0.5 (mAP50) and over IoU 0.5 to 0.95 on the test images."
    )
    if done[1:]:
        sentences.append(
            f"The 95% interval of a difference combines a paired bootstrap over the {done[0].boards} test boards "
            f"({RESAMPLES:,} resamples) with each side's variance over seeds, and counts their interaction once. "
            f"It is not corrected for multiple comparisons, and detectable differences assume {POWER:.0%} power."
        )
    if any(len(row.summaries) < 2 for row in done):
        sentences.append("Where a model has one seed, the interval covers the boards alone.")
    if comparison.tests:
        sentences.append(f"The same weights were also tested on {_and(comparison.tests)}.")
    versions = _and(dict.fromkeys(code.partition("+")[0] for row in done for code in row.values("code")))
    return " ".join([*sentences, f"We used woodlight {versions}."]) if done else ""


def _data(comparison: Comparison) -> list[str]:
    uses = {"train": "training", "val": "validation", "test": "testing"}
    parts = _and(
        f"{counted(images, 'image')} of {counted(boards, 'board')} for {uses[s]}"
        for s, (images, boards) in comparison.splits.items()
    )
    classes = _and(record["Class"] for record in comparison.classes.records[:-1])
    if comparison.folds > 1:
        folds = f"We cross-validated by board in {comparison.folds} folds, and pooled the folds' test predictions."
        return [f"Its classes are {classes}.", folds, f"The first fold has {parts}."]
    return [f"Its classes are {classes}.", *[f"We used {parts}."] * bool(parts)]


def _training(rows: Sequence[Row]) -> list[str]:
    """The first row's recipe in words, and then how each other row departs from it."""
    first, summary = rows[0], rows[0].summaries[0]
    given = first.runs[0].run.data.params
    train = {key.removeprefix("train."): value for key, value in given.items()}
    steps = f" ({first.mean('steps'):,.0f} steps)" if first.mean("steps") else ""
    used = [
        name
        for name, keys in _AUGMENTATIONS.items()
        if any(given.get(f"augment.{key}", "0") not in _OFF for key in keys)
    ]
    size, warmup, final = "{}×{}".format(*summary["size"]), float(train["warmup"]), float(train["final_lr"])
    sentences = [
        f"{first.name} ({given['model.architecture']}) was trained from {start_of(first)} weights on {size} px frames "
        f"for {len(summary['history'])} epochs{steps} with batches of {summary.get('batch', train['batch'])}, using "
        f"{_OPTIMIZERS[train['optimizer']]} with a learning rate of {train['lr']}"
        + f", a warm-up over {warmup:.0%} of the steps" * bool(warmup)
        + f", decay to {final:.0%} of that rate" * (final < 1)
        + f" and a weight decay of {train['weight_decay']}.",
        f"Images were augmented with {_and(used)}." if used else "Images were not augmented.",
    ]
    for row in rows[1:]:
        own = row.runs[0].run.data.params
        if changes := [f"{k} = {v}" for k, v in sorted(own.items()) if v != given.get(k) and k not in _NOT_METHOD]:
            sentences.append(f"{row.name} differs in {_and(changes)}.")
    sentences += ["We kept a moving average of the weights."] * (train["ema"] not in _OFF)
    hardware = _and(dict.fromkeys(name for row in rows for name in row.values("hardware")))
    return [*sentences, f"The epoch and the score threshold were chosen on validation data. Runs were on {hardware}."]


def _and(items: Iterable[object]) -> str:
    *others, last = list(map(str, items)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
