"""A table of text, written as Markdown or CSV. Users' text stays text in each."""

import csv
import io
import re
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from woodlight.core.files import write_text


@dataclass(frozen=True)
class Table:
    """`rows` are for reading; `records` hold the same figures as plain numbers, for the CSV."""

    name: str
    title: str
    caption: str
    rows: list[dict[str, str]]
    records: list[dict[str, Any]]

    @property
    def header(self) -> list[str]:
        return _columns(self.rows)

    @property
    def cells(self) -> list[list[str]]:
        return [[row.get(column, "") for column in self.header] for row in self.rows]

    def _grid(self, lines: list[list[str]]) -> list[str]:
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
        return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]

    def __str__(self) -> str:
        """For a terminal: the columns that do not fit continue in another block."""
        room = shutil.get_terminal_size((120, 0)).columns
        first, *others = zip(self.header, *self.cells, strict=True)
        blocks = [[first]]
        for column in others:
            if sum(max(map(len, cells)) + 3 for cells in [*blocks[-1], column]) >= room and blocks[-1][1:]:
                blocks.append([first])
            blocks[-1].append(column)
        grids = ("\n".join(self._grid(list(map(list, zip(*block, strict=True))))) for block in blocks)
        return "\n\n".join([self.title, *grids, textwrap.fill(self.caption, room)]) + "\n"

    def markdown(self) -> str:
        grid = self._grid([[_markdown(cell) for cell in line] for line in [self.header, *self.cells]])
        return "\n".join([f"### {_markdown(self.title)}", "", *grid, "", _markdown(self.caption), ""])

    def write(self, folder: Path) -> list[Path]:
        columns = _columns(self.records)
        numbers = csv_text([columns, *([record.get(column) for column in columns] for record in self.records)])
        files = {folder / f"{self.name}.md": self.markdown(), folder / f"{self.name}.csv": numbers}
        for path, text in files.items():
            write_text(path, text)
        return list(files)


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every key, in the order of the fullest row."""
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", lambda m: "\\" + m[0], " ".join(text.split()))


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()
