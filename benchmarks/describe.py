"""Adds to trained weights what the line needs: their training wood, the policy chosen on validation boards, and INT8.

`woodlight train --set data.mm_per_px=...` records these itself. This is for weights that were trained without.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from woodlight.core.geometry import parse_scale
from woodlight.core.settings import data_settings
from woodlight.core.weights import SEEN_DIGITS, read_card, read_tensors, save_weights
from woodlight.data.loading import load_dataset
from woodlight.evaluation.int8 import allow_int8
from woodlight.evaluation.metrics import mean_average_precision
from woodlight.evaluation.scored import Scored
from woodlight.evaluation.yields import choose_policy
from woodlight.inference.runtimes import open_scanner
from woodlight.inference.scanner import Scanner
from woodlight.line.learning import survey


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="changed in place")
    parser.add_argument("data", type=Path, help="the data set that they were trained on")
    parser.add_argument("--mm-per-px", type=parse_scale, required=True)
    given = parser.parse_args()
    dataset, card = load_dataset(data_settings(given.data)), read_card(given.weights)
    if dataset.classes != card.classes:
        parser.error(f"the weights' classes are {card.classes}, and the data's are {dataset.classes}")
    tested = sorted({sample.digest[:SEEN_DIGITS] for sample in dataset.part("test")})
    card = replace(card, tested=tested, wood=survey(dataset.part("train"), card, given.mm_per_px), line=None)
    scanner = Scanner(open_scanner(given.weights, "auto", exact=True).network, card)
    card = replace(card, line=choose_policy(scanner, dataset.part("val"), given.mm_per_px))
    save_weights(given.weights, read_tensors(given.weights), card)
    scored = Scored.of(scanner, dataset.part("val"), card.classes)
    exact = mean_average_precision(scored.found, scored.truth, card.classes)
    print(card.line, exact, allow_int8(given.weights, dataset, exact), sep="\n")


if __name__ == "__main__":
    main()
