"""Saved runs to tables. Nothing here trains or reads an image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from woodlight.reporting import captions
from woodlight.reporting.columns import BOARDS_ALONE, columns_for, with_interval
from woodlight.reporting.comparison import Comparison, Row
from woodlight.reporting.layout import MAIN_COLUMNS, Layout, TableSpec
from woodlight.reporting.records import record_of, what_settles
from woodlight.reporting.typeset import ResultTable

# Where a table is split, these stay together.
_MINOR = ("map50_95", "found", "recall_at", "alarms", "parameters", "gflops", "ms")
FURTHER_TABLES = (
    TableSpec(name="power", title="What would settle the open comparisons", columns=["delta", "power"]),
    TableSpec(name="folds", title="mAP50 of each fold", columns=["map50", "folds"]),
    TableSpec(name="sizes", title="Stricter overlaps, and AP by size", columns=["map50_95", "map75", "sizes"]),
    TableSpec(name="errors", title="mAP50 lost to each kind of error", columns=["errors"]),
    TableSpec(name="precision", title="Precision by class", columns=["precision"]),
    TableSpec(name="recall", title="Recall by class", columns=["recall"]),
    TableSpec(name="f1", title="F1 by class", columns=["f1"]),
)


def table_names(sweep: str, layout: Layout) -> list[str]:
    """Of all the tables that a sweep may have."""
    return [sweep, *(f"{sweep}-{name}" for name in ["claims", *(t.name for t in (*layout.tables, *FURTHER_TABLES))])]


def tables(comparison: Comparison, rows: Mapping[str, Row]) -> list[ResultTable]:
    """The table of all variants, those that the sweep declares, and that of its claims."""
    layout = comparison.layout
    main = TableSpec(name="all", title=layout.title or comparison.name, columns=layout.columns)
    made = [_table(comparison, rows, main, comparison.name)]
    made += [_table(comparison, rows, table, f"{comparison.name}-{table.name}") for table in layout.tables]
    claims = claims_table(comparison, rows)
    return made + [claims] * (bool(claims.rows) and claims.name not in {table.name for table in made})


def further_tables(comparison: Comparison, rows: Mapping[str, Row]) -> list[ResultTable]:
    """Less those whose names the sweep uses for its own."""
    own = {f"{comparison.name}-{table.name}" for table in comparison.layout.tables}
    made = with_figures(lambda spec: _table(comparison, rows, spec, f"{comparison.name}-{spec.name}"))
    return [table for table in made if table.name not in own]


def with_figures(make: Callable[[TableSpec], ResultTable]) -> list[ResultTable]:
    """Each of `FURTHER_TABLES` that has figures for its last columns."""
    return [table for spec in FURTHER_TABLES if spec.columns[-1] in (table := make(spec)).groups.values()]


def _table(comparison: Comparison, rows: Mapping[str, Row], spec: TableSpec, name: str) -> ResultTable:
    chosen = [rows[row] for row in spec.rows or rows]
    setting = captions.setting(comparison, chosen)
    if spec.kind == "classes":
        table = replace(ResultTable(**vars(comparison.classes)), name=name, title=spec.title)
        return _with_published(table, spec.published)
    if spec.kind == "counts":
        return _with_published(counts_table(name, spec.title, chosen, setting), spec.published)
    baseline = next((row for row in chosen if row.name == comparison.baseline), chosen[0])
    failed, layout = {run.rpartition(", seed ")[0] for run in comparison.failures}, comparison.layout
    absent = {row.name: "missing" if row.missing else "failed" if row.name in failed else "not run" for row in chosen}
    records = [record_of(row, baseline, layout, absent[row.name]) for row in chosen]
    lead = " ".join([setting, *captions.gaps(comparison, chosen)])
    table = accuracy_table(name, spec.title, chosen, records, baseline, lead, spec.columns)
    return replace(table, records=records) if name == comparison.name else table


def accuracy_table(
    name: str,
    title: str,
    rows: Sequence[Row],
    records: list[dict[str, Any]],
    baseline: Row | None,
    lead: str,
    groups: Sequence[str] = (),
) -> ResultTable:
    """With no `groups` of columns, the usual ones. `lead` begins the caption."""
    done, shown = [row for row in rows if row.summaries], list(groups or MAIN_COLUMNS)
    if len({len(row.summaries) for row in done}) > 1:
        shown.insert(0, "seeds")
    whole = "map50" in shown
    starts = {record["start"] for record in records if record["seeds"]} - {"unknown"}
    marked = [whole and len(starts) > 1 and record.get("start") == "random" for record in records]
    cells = [{"Model": row.name + f" {captions.RANDOM_START}" * mark} for row, mark in zip(rows, marked, strict=True)]
    headings, best, keys, said = {"Model": "model"}, set(), {"variant", "seeds"}, False
    for group, column in columns_for(shown, records):
        heading = column.heading
        while heading in headings:
            heading += " (class)" if group == "ap50" else "'"
        headings[heading] = group
        keys |= {column.key + ending for ending in ("", "_std", "_low", "_high")}
        for record, row_cells in zip(records, cells, strict=True):
            counted = record["seeds"] or group in ("ticks", "seeds")
            row_cells[heading] = column.text(record) if counted else "" if said else record["verdict"]
        said |= group not in ("ticks", "seeds")
        values = {n: record[column.key] for n, record in enumerate(records) if record.get(column.key) is not None}
        figures = {n: cells[n][heading].split()[0] for n in values} if column.best else {}
        if column.best and len(set(figures.values())) > 1:  # Figures that print alike are equal.
            best |= {(n, heading) for n in values if figures[n] == figures[column.best(values, key=values.get)]}
    caption = [lead, *(captions.notes(set(headings.values()), done, baseline) if done else ())]
    caption += [captions.ONE_SEED] * any(text.endswith(BOARDS_ALONE) for row in cells for text in row.values())
    caption += captions.training(done) if whole else []
    kept = [{key: value for key, value in record.items() if key in keys or not groups} for record in records]
    blocks = {heading: "minor" if group in _MINOR else group for heading, group in headings.items()}
    return ResultTable(name, title, " ".join(caption), cells, kept, frozenset(best), blocks)


def claims_table(comparison: Comparison, rows: Mapping[str, Row]) -> ResultTable:
    """A verdict on each `beats` and `reaches` of the sweep's variants."""
    layout, records, cells = comparison.layout, [], []
    for name, variant in layout.variants.items():
        claims: dict[str | None, float | None] = {**layout.claimed_gains(name), None: variant.reaches}  # type: ignore[dict-item]
        for other, claimed in claims.items():
            if claimed is not None:
                records.append(record := _judged(rows[name], rows[other] if other else None, claimed))
                style, span = (
                    "+.3f" if other else ".3f",
                    None if record["low"] is None else (record["low"], record["high"]),
                )
                measured = record["measured"]
                cells.append(
                    {
                        "Claim": f"{name} beats {other}" if other else f"{name} reaches {claimed:.0%}",
                        "Paper": format(claimed, style),
                        "Here": "n/a"
                        if measured is None
                        else with_interval(measured, span, record["seeds"] < 2, style),
                        "Verdict": record["verdict"],
                        "To decide it": record["to_decide"] or "",
                    }
                )
    caption = [
        captions.setting(comparison, list(rows.values())),
        *captions.gaps(comparison, rows.values()),
        "Figures are mAP50, with a 95% interval over the test boards and the seeds. A claim is refuted at this budget "
        "if the interval lies below the published figure, and else confirmed if it shows a gain. To decide it is an "
        "estimate of the seeds a side, or test boards, that would leave the interval too narrow to hold both"
        " 0 and the published gain.",
        *[captions.ONE_SEED] * any(row["Here"].endswith(BOARDS_ALONE) for row in cells),
    ]
    cells = [{key: text for key, text in row.items() if any(other[key] for other in cells)} for row in cells]
    return ResultTable(f"{comparison.name}-claims", "The published claims", " ".join(caption), cells, records)


def _judged(row: Row, other: Row | None, claimed: float) -> dict[str, Any]:
    record = {"variant": row.name, "against": other and other.name, "claimed": claimed}
    record |= dict.fromkeys(("measured", "low", "high", "seeds")) | {"verdict": "undecided", "to_decide": None}
    if lacking := [side.name for side in filter(None, (row, other)) if not side.summaries]:
        return record | {"to_decide": f"runs of {' and '.join(lacking)}"}
    gap = row.against(other)
    verdict, (low, high) = gap.verdict_on(claimed, 0 if other else claimed), gap.interval or (None, None)
    record |= {"measured": gap.mean, "low": low, "high": high, "seeds": gap.seeds}
    if verdict == "undecided":
        record["to_decide"] = what_settles(gap, claimed, True) if other else what_settles(gap, abs(gap.mean - claimed))
    record["verdict"] = "refuted at this budget" if verdict == "refuted" else verdict
    return {key: round(value, 5) if isinstance(value, float) else value for key, value in record.items()}


def counts_table(name: str, title: str, rows: Sequence[Row], setting: str) -> ResultTable:
    records, readable = [], []
    for row in (row for row in rows if row.summaries):
        counts = np.mean(row.values("test", "confusion"), axis=0)
        for label, kind in enumerate(row.values("test", "ap50")[0]):
            true, labelled = float(counts[label, label]), float(counts[label].sum())
            false, ap = float(counts[:, label].sum()) - true, row.mean("test", "ap50", kind)
            recall = true / labelled if labelled else None
            records.append(
                {
                    "variant": row.name,
                    "Class": kind,
                    "true_positives": true,
                    "false_positives": false,
                    "recall": recall,
                    "ap50": ap,
                }
            )
            shares = {"Recall": f"{recall:.1%}", "AP50": f"{ap:.3f}"} if labelled else {"Recall": "n/a", "AP50": "n/a"}
            readable.append(
                {
                    "Class": kind,
                    "Model": row.name,
                    "True positives": f"{true:.4g}",
                    "False positives": f"{false:.4g}",
                    **shares,
                }
            )
    caption = f"{setting} Counts are means over seeds, at IoU 0.5 and a threshold chosen on validation data."
    return ResultTable(name, title, caption, readable or [{"Class": "", "Model": "no runs"}], records)


def _with_published(table: ResultTable, published: Mapping[str, str]) -> ResultTable:
    def added(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [row | {"Paper": published.get(row["Class"], "")} for row in rows] if published else rows

    return replace(table, rows=added(table.rows), records=added(table.records))
