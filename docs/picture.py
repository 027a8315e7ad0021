"""Makes the README's picture: trains on the synthetic boards, then inspects five that it has not seen."""

import contextlib
import tempfile
from pathlib import Path

import woodlight
from woodlight.core.drawing import sheet
from woodlight.core.images import write_image
from woodlight.data import synthetic
from woodlight.line.output import picture

RULES = {"shortest_mm": 40, "margin_mm": 2, "classes": {"Live_Knot": {"tolerated": True}}}
OUT = Path(__file__).absolute().with_name("boards.jpg")

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    run = woodlight.train(epochs=8, settings={"train.validate_every": 8})
    assert run
    inspector = woodlight.Inspector(run.weights, mm_per_px=1, rules=RULES, runtime="torch")
    boards = [synthetic.board(5, seed) for seed in range(1000, 1100)]
    sparse = sorted(boards, key=lambda board: len(board[1]))[:5]  # So that the captions have room.
    write_image(OUT, sheet([picture(inspector(pixels)) for pixels, _ in sparse], len(sparse)))
