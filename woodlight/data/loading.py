"""From a path to a data set: read, name the classes, check each image and box."""

import os
import re
from pathlib import Path

import numpy as np

from woodlight.core.classes import PRESETS, VSB, class_key, class_name
from woodlight.core.detections import Detections, area, clip
from woodlight.core.errors import WoodlightError, unknown
from woodlight.core.files import existing
from woodlight.core.sample import Sample
from woodlight.core.settings import DataSettings
from woodlight.data import readers, synthetic
from woodlight.data.audit import audit
from woodlight.data.dataset import Dataset, Problem
from woodlight.data.probe import Probe, probe_all
from woodlight.data.readers.listing import FRACTIONS, Entry, Listing
from woodlight.data.readers.yolo import class_list

MAX_BOXES = 5000
# VSB's own names, where all but the last five digits name the board; and `b012_01834`.
_BOARD = re.compile(r"^[1-9]\d{2,3}(?=\d{5}(?!\d))|^b\d+(?=_\d)")
_PAST_EDGE = 0.02


def load_dataset(settings: DataSettings) -> Dataset:
    """The data as its files give it, with its problems listed. With no path, the synthetic boards."""
    path = Path(os.path.abspath(existing(settings.path))) if settings.path else synthetic.folder()
    listing = readers.read(path, _names(settings.classes))
    entries, problems = list(listing.entries.values()), listing.problems
    if not any(entry.source for entry in entries) and not any(problem.fatal for problem in problems):
        raise WoodlightError(f"{path}: found no labels in YOLO, COCO, Pascal VOC, Supervisely or VSB form")
    classes, numbers = _classes(listing, settings)
    for split in {entry.split for entry in entries} - {entry.split for entry in entries if entry.source}:
        if split:
            problems.append(Problem("missing labels", str(path), f"no image in {split} has labels", fatal=True))

    samples = []
    for entry, probe in zip(entries, probe_all(listing.root, [entry.image for entry in entries]), strict=True):
        if isinstance(probe, WoodlightError):
            problems.append(Problem.of("unreadable image", entry.image, probe))
        elif entry.source or settings.unlabelled == "clean":
            truth = _truth(entry, probe, numbers, problems)
            board = _board(entry.image, listing.root, settings.board, problems)
            samples.append(
                Sample(entry.image, *probe, truth, board, entry.split if settings.split == "given" else None)
            )
        else:
            message = "has no labels, so it is left out; if such images are clean wood, set data.unlabelled=clean"
            problems.append(Problem("missing labels", str(entry.image), message))
    name = "synthetic boards" if not settings.path else path.name if path.is_dir() else path.parent.name
    if path.is_file() and path.stem.lower() != "data":
        name += f"/{path.name}"
    return Dataset(name, classes, samples, problems + audit(samples))


def _names(given: str | list[str] | None) -> list[str] | None:
    """Class names from a list, a preset, a file, or text with commas."""
    if not isinstance(given, str):
        return given
    if given.lower() in PRESETS:
        return list(PRESETS[given.lower()])
    if given.lower().endswith((".txt", ".names")):
        return class_list(existing(given))
    return [name.strip() for name in re.split("[,;]", given) if name.strip()]


def _classes(listing: Listing, settings: DataSettings) -> tuple[list[str], dict[str, int]]:
    """The classes after renaming and choosing, and the number of each spelling that is kept."""
    met = {box.name for entry in listing.entries.values() for box in entry.boxes}
    spellings = [*listing.classes, *sorted(met, key=lambda s: ((*VSB, class_name(s)).index(class_name(s)), s))]
    rename = {class_key(old): new for old, new in settings.rename.items()}
    renamed = {spelling: class_name(rename.get(class_key(spelling), spelling)) for spelling in spellings}
    classes: dict[str, str] = {}
    for name in renamed.values():
        classes.setdefault(class_key(name), name)
    keep = _names(settings.keep)
    known = {*map(class_key, (*spellings, *VSB)), *classes}
    for name in [*settings.rename, *(keep or [])]:
        if class_key(name) not in known:
            raise unknown("class", name, classes.values())
    if keep:
        classes = {class_key(name): classes.get(class_key(name), class_name(name)) for name in keep}
    order = {key: number for number, key in enumerate(classes)}
    return list(classes.values()), {s: order[key] for s, name in renamed.items() if (key := class_key(name)) in order}


def _truth(entry: Entry, probe: Probe, numbers: dict[str, int], problems: list[Problem]) -> Detections:
    def report(kind: str, message: str, line: int | None = None, fatal: bool = False) -> None:
        which = "" if line else f"{entry.image.name}: "
        problems.append(Problem(kind, str(entry.source), which + message, line, fatal))

    if len(entry.boxes) > MAX_BOXES:
        report(
            "too many boxes", f"{len(entry.boxes):,} boxes are over the limit of {MAX_BOXES:,} per image", fatal=True
        )
        return Detections.of()
    actual = (probe.width, probe.height)
    stated = entry.size or actual
    if stated not in (actual, FRACTIONS):
        turned = stated == actual[::-1] or not all(0 < side < np.inf for side in stated)
        outcome = "they were drawn with another rotation" if turned else "the boxes are scaled to match"
        report(
            "other size",
            "the labels are for {:g}×{:g}, but it displays as {}×{}; ".format(*stated, *actual) + outcome,
            fatal=turned,
        )
        if turned:
            return Detections.of()
    kept = [box for box in entry.boxes if box.name in numbers]
    written = np.array([box.corners for box in kept], float).reshape(-1, 4) * np.tile(np.divide(actual, stated), 2)
    boxes = clip(written, *actual)
    past_edge = (abs(boxes - written) / (actual * 2)).max(axis=1) > _PAST_EDGE
    sound: dict[tuple[float, ...], int] = {}
    for row, (box, corners, size) in enumerate(zip(kept, boxes.tolist(), area(boxes), strict=True)):
        if not np.isfinite(written[row]).all():
            report("bad label", "a box has a coordinate that is not a number", box.line, fatal=True)
        elif size <= 0:
            report("bad box", "a box has no area inside the image, and is dropped", box.line)
        elif sound.setdefault((numbers[box.name], *corners), row) != row:
            report("bad box", "a box stands twice, and counts once", box.line)
        elif past_edge[row]:
            report("bad box", "a box reaches well past the edge, and is clipped", box.line)
    rows = list(sound.values())
    return Detections.of(boxes[rows], [numbers[kept[row].name] for row in rows])


def _board(image: Path, root: Path, pattern: str | None, problems: list[Problem]) -> str:
    """The board of an image. Where no pattern tells, the image is a board of its own."""
    name = os.path.relpath(image, root).replace(os.sep, "/") if pattern and "/" in pattern else image.name
    if pattern and pattern.lower() == "none":
        pattern, match = None, None
    else:
        match = re.search(pattern or _BOARD, name)
    if match:
        return match[1 if match.re.groups else 0] or ""
    if pattern:
        problems.append(Problem("no board", str(image), f"its name does not match data.board, '{pattern}'", fatal=True))
    # Roboflow's augmented copies of one image differ only after `.rf.`.
    return image.name.partition(".rf.")[0] if ".rf." in image.name else "/".join(image.parts[-3:])
