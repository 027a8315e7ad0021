"""An inspection as a line of text, rows for the saw, and a picture."""

from pathlib import Path

import numpy as np

from woodlight.core.drawing import draw, sheet
from woodlight.core.images import write_image
from woodlight.core.tables import csv_text
from woodlight.line.inspector import Inspection

_COLUMNS = ("file_name", "status", "piece", "start_mm", "end_mm", "length_mm", "value")


def describe(result: Inspection) -> str:
    if result.error:
        return f"{result.file_name}: error: {result.error}"
    defects = len(result.defects or []) + len(result.back_defects or [])
    if result.pieces is None:
        return f"{result.file_name}: {defects} defects in {result.seconds:.2f} s; {result.record()['note']}"
    pieces = "".join(f"\n  {p.start_mm:8.1f} to {p.end_mm:8.1f} mm: {p.length_mm:7.1f} mm" for p in result.pieces)
    plan = f"{len(result.pieces)} pieces, yield {result.yield_:.1%}"
    return f"{result.file_name}: {defects} defects in {result.seconds:.2f} s; {plan}{pieces}"


class SawFile:
    """A CSV with a row per piece, or one row that says why a board has none. It is added to, never replaced."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (path.exists() and path.stat().st_size):
                path.write_text(csv_text([_COLUMNS]), "utf-8")

    def add(self, result: Inspection) -> None:
        status = f"error: {result.error}" if result.error else "no scale" if result.pieces is None else "no clear piece"
        rows = [
            (result.file_name, "ok", number, piece.start_mm, piece.end_mm, piece.length_mm, piece.value)
            for number, piece in enumerate(result.pieces or [], 1)
        ]
        if self.path:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(csv_text(rows or [(result.file_name, status, *[None] * 5)]))


def picture(result: Inspection) -> np.ndarray:
    """The faces side by side with their defects. On the front, waste is dimmed and each cut is a red line."""
    pictures = [face.board.pixels for face in result.faces]
    if result.pieces is not None and result.mm_per_row:
        front = pictures[0] // 5 * 3
        for piece in result.pieces:
            rows = slice(round(piece.start_mm / result.mm_per_row), round(piece.end_mm / result.mm_per_row))
            front[rows] = pictures[0][rows]
        for cut in result.cuts_mm or []:
            row = round(cut / result.mm_per_row)
            front[max(0, row - 1) : row + 2] = (230, 20, 20)
        pictures[0] = front
    return sheet(
        [draw(p, face.found, face.classes) for p, face in zip(pictures, result.faces, strict=True)], len(pictures)
    )


def write_picture(result: Inspection, folder: Path) -> None:
    write_image(folder / f"{result.file_name}.cuts.png", picture(result))
