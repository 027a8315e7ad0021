"""What the line wins on boards joined from vsb612's frames: as scanned, on other scanners, and with damage."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import scans
from scans import MM_PER_PX, belt, both, channels, lit, shaded, species

import woodlight
from woodlight.core.detections import Detections, intersection
from woodlight.core.settings import data_settings
from woodlight.data.loading import load_dataset
from woodlight.evaluation.matching import match
from woodlight.evaluation.yields import Board, curve, examined, joined, yields
from woodlight.line import cutting, unknown
from woodlight.line.planning import Planner

# The method was not tuned to these, except that the light grey belt showed a fault, which was fixed.
CHANGES: dict[str, scans.Change] = {
    "Light at 35%": lit(0.35),
    "Light at 115%": lit(1.15),
    "Tungsten light": lit(0.95, 0.72, 0.45),
    "A camera with gamma 0.75": lit(1, gamma=0.75),
    "Uneven light": shaded([0.55, 1, 0.7, 0.95], [1, 0.9, 0.65]),
    "Oak's colour": species(0.72, 0.62, 0.6, gamma=1.15),
    "Mahogany's colour": species(0.55, 0.3, 0.28),
    "Channels as BRG": channels(2, 0, 1),
    "Dim, and channels as BGR": both(lit(0.5), channels(2, 1, 0)),
    "A teal belt, twice as wide": belt((20, 120, 130), 4, 600),
    "A light grey belt": belt((185, 185, 190), 5),
    "Teak's colour on a yellow belt": both(species(0.6, 0.48, 0.35), belt((220, 200, 30), 3)),
    "Lying sideways": lambda pixels, _: cv2.transpose(pixels),
}
Scans = list[tuple[np.ndarray, Detections]]


def pieces_of(board: Board, planner: Planner) -> list[cutting.Piece]:
    return planner.plan([board.face], [planner.judge(board.face)]) if board.face else []


def shown(board: Board, planner: Planner) -> Detections:
    """In the upright scan's pixels."""
    if not board.face:
        return Detections.of()
    return replace(board.face.view, turned=False).outward(planner.judge(board.face).shown)


def score_pieces(inspector: woodlight.Inspector, boards: list[Board], classes: list[str]) -> None:
    for row in [yields(boards, inspector.planner, classes).record(), *curve(boards, inspector, classes)]:
        setting = next((f"{key} {row[key]}" for key in ("caution_mm", "conf") if key in row), "Default")
        print(
            f"{setting:<16}{row['pieces']:>5} pieces, {row['pieces_with_defect']:.1%} with a defect; "
            f"yield {row['yield']:.1%}, {row['yield'] / row['labels_yield']:.1%} of the labels'"
        )


def score_changes(inspector: woodlight.Inspector, images: Scans, plain: list[Board], classes: list[str]) -> None:
    planner, masks = inspector.planner, [scans.wood_mask(pixels) for pixels, _ in images]
    usual = yields(plain, planner, classes).clear_length_won or 1
    for name, change in {"As scanned": None, **CHANGES}.items():
        boards = plain
        if change:
            boards = [examined(inspector, change(p, m), t, len(p)) for (p, t), m in zip(images, masks, strict=True)]
        hits = sum(int((match(shown(b, planner).ranked(), b.truth, 0.3, False) >= 0).sum()) for b in boards)
        figures = yields(boards, planner, classes)
        print(
            f"{name:<32}recall {hits / sum(len(b.truth) for b in boards):.1%}, {figures.pieces_with_defect:.1%} of "
            f"pieces with a defect, {(figures.clear_length_won or 0) / usual:.1%} of the clear length"
        )


def score_damage(inspector: woodlight.Inspector, images: Scans, plain: list[Board], classes: list[str]) -> None:
    """Each piece of the undamaged board is damaged."""
    planner, rng, kinds = inspector.planner, np.random.default_rng(1), itertools.cycle(scans.DAMAGE)
    painted, kept_out = Counter[str](), Counter[str]()
    for (pixels, truth), board in zip(images, plain, strict=True):
        pixels, damage = pixels.copy(), []
        for piece, kind in zip(pieces_of(board, planner), kinds, strict=False):
            row = int((piece.start_mm + piece.end_mm) / 2 / MM_PER_PX[1])
            damage.append((kind, np.array([scans.damage(pixels, kind, row, rng)]) * MM_PER_PX[1]))
        pieces = pieces_of(examined(inspector, pixels, truth, len(pixels)), planner)
        painted.update(kind for kind, _ in damage)
        kept_out.update(kind for kind, span in damage if not cutting.overlaps(span, pieces).any())
    each = ", ".join(f"{kind} {kept_out[kind]}/{count}" for kind, count in painted.items())
    print(f"Damage kept out of the pieces: {kept_out.total() / painted.total():.1%} ({each})")
    blind = [b._replace(face=b.face and replace(b.face, unknown=Detections.of())) for b in plain]
    cost = yields(blind, planner, classes).yield_ - yields(plain, planner, classes).yield_
    print(f"Unknown costs {100 * cost:.2f} points of yield on undamaged boards")


def score_rare(inspector: woodlight.Inspector, folder: Path, split: str) -> None:
    """Each frame with such a defect, between its neighbours."""
    dataset, planner = load_dataset(data_settings(folder / "nine.yaml")), inspector.planner
    samples = sorted(dataset.part(split), key=lambda sample: sample.path.name)
    for name in ("Quartzity", "Blue_Stain"):
        label = dataset.classes.index(name)
        near = np.convolve([label in sample.truth.labels for sample in samples], np.ones(7), "same") > 0
        named, flagged, kept_out = [], [], []
        for scan, truth in joined(list(itertools.compress(samples, near)), False, False):
            board, boxes = examined(inspector, scan, truth, scan.height), truth.boxes[truth.labels == label]
            found = shown(board, planner)
            names = np.array(planner.classes)[found.labels]
            for hits, wanted in ((named, name), (flagged, unknown.NAME)):
                hits += (intersection(boxes, found.boxes[names == wanted]) > 0).any(axis=1).tolist()
            kept_out += (~cutting.overlaps(boxes[:, 1::2] * MM_PER_PX[1], pieces_of(board, planner)).any(1)).tolist()
        print(
            f"{name}: of {len(flagged)} boxes, {np.mean(named):.0%} named, {np.mean(flagged):.0%} Unknown, "
            f"{np.mean(kept_out):.0%} kept out of the pieces"
        )


def score_chunks(inspector: woodlight.Inspector, images: Scans, plain: list[Board]) -> None:
    def covered(pieces: list[cutting.Piece]) -> Iterator[int]:
        return (tenth for piece in pieces for tenth in range(round(10 * piece.start_mm), round(10 * piece.end_mm)))

    differing = length = 0
    for (pixels, _), board in zip(images, plain, strict=True):
        stream = inspector.stream()
        for top in range(0, len(pixels), 100):
            stream.add(pixels[top : top + 100])
        differing += len(set(covered(stream.finish().pieces or [])) ^ set(covered(pieces_of(board, inspector.planner))))
        length += 10 * len(pixels) * MM_PER_PX[1]
    print(f"In chunks, the plan differs from the whole board's on {differing / length:.1%} of the length")


def main() -> None:
    parts = ("pieces", "changes", "damage", "rare", "chunks")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vsb612", type=Path)
    parser.add_argument("--weights", type=Path, help="default: the shipped ones")
    parser.add_argument("--split", default="test")
    parser.add_argument("--every", type=int, default=1, help="use every Nth board")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    inspector = woodlight.Inspector(given.weights, mm_per_px=MM_PER_PX)
    dataset = load_dataset(data_settings(given.vsb612 / "data.yaml"))
    images = [(scan.pixels(), truth) for scan, truth in joined(dataset.part(given.split), False, False)][:: given.every]
    plain = [examined(inspector, pixels, truth, len(pixels)) for pixels, truth in images]
    classes = inspector.scanner.card.classes
    if classes[: len(dataset.classes)] != dataset.classes:
        parser.error(f"the weights' classes must start with {dataset.classes}")
    print(f"{len(plain)} boards, {sum(len(board.truth) for board in plain):,} labelled defects")
    if "pieces" in given.only:
        score_pieces(inspector, plain, classes)
    if "changes" in given.only:
        score_changes(inspector, images, plain, classes)
    if "damage" in given.only:
        score_damage(inspector, images, plain, classes)
    if "rare" in given.only:
        score_rare(inspector, given.vsb612, given.split)
    if "chunks" in given.only:
        score_chunks(inspector, images, plain)


if __name__ == "__main__":
    main()
