"""Writes the tables of docs/results.md from docs/runs/, with no training.

usage: tables.py DATA     from the archived runs there, whose intervals need the labels in DATA (vsb612)
       tables.py          from the figures that the first form left there, NAME-runs.jsonl
       tables.py --check  fails if the page, the figures and the archived runs do not agree

A table stands between `<!-- table NAME -->` and `<!-- end -->`. NAME is that of its file in a sweep's results.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import woodlight
from woodlight.reporting.figures import read_figures
from woodlight.reporting.tables import further_tables, tables

PAGE = Path(__file__).absolute().parents[1] / "docs/results.md"
RUNS = PAGE.with_name("runs")
BUDGETS = {"ablation": "standard", "comparison": "standard", "ssd": "standard", "baseline": "full"}
SEEDS = {"comparison": 2}  # The others have those of their budget.
COLUMNS = ["map50", "delta", "verdict", "paper", "map50_95", "recall_at", "parameters", "gflops"]


def update_figures(data: Path) -> None:
    """In a store of its own, so that only archived runs count. A sweep with none keeps its figures."""
    for name in ("MLFLOW_TRACKING_URI", "WOODLIGHT_STORAGE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.chdir(scratch):
        for name, budget in BUDGETS.items():
            result = woodlight.sweep(name, data, budget=budget, seeds=SEEDS.get(name), train=False, archive=RUNS)
            if any(record["seeds"] for record in result.tables[0].records):
                shutil.copy(f"results/{name}-runs.jsonl", RUNS)


def filled(page: str) -> str:
    made = {}
    for comparison, rows in map(read_figures, RUNS.glob("*.jsonl")):
        narrow = replace(comparison, spec=comparison.spec | {"columns": COLUMNS})
        made |= {table.name: table for table in tables(narrow, rows) + further_tables(narrow, rows)}

    def block(found: re.Match[str]) -> str:
        body = made[found[1]].markdown().partition("\n")[2] if found[1] in made else "\nNo runs give this table yet.\n"
        return f"<!-- table {found[1]} -->\n{body}\n<!-- end -->"

    return re.sub(r"<!-- table ([\w-]+) -->.*?<!-- end -->", block, page, flags=re.S)


def unused_runs() -> list[str]:
    used = {key for file in RUNS.glob("*.jsonl") for key in read_figures(file)[0].keys}
    return sorted(file.name for file in RUNS.glob("*.npz") if file.stem not in used)


if __name__ == "__main__":
    page, checking = PAGE.read_text("utf-8"), sys.argv[1:] == ["--check"]
    if sys.argv[1:] and not checking:
        update_figures(Path(sys.argv[1]).absolute())
    if not checking:
        PAGE.write_text(filled(page), "utf-8")
    elif filled(page) != page:
        sys.exit(f"{PAGE}: its tables differ from {RUNS}; run make tables")
    if unused := unused_runs():
        sys.exit(f"{RUNS}: no table uses {', '.join(unused)}; run make tables DATA=vsb612, and delete what is left")
