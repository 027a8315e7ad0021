"""`data select`: from unlabelled scans to a folder of the frames that are most worth labelling."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from woodlight.core.classes import legible
from woodlight.core.detections import Detections
from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath, atomic, digest, existing
from woodlight.core.geometry import BOARD_ASPECT, Scale, is_board, tile_tops
from woodlight.core.hardware import cores
from woodlight.core.images import ImageFile, is_image, walk, write_image
from woodlight.core.progress import ahead, log, progress
from woodlight.core.settings import data_settings
from woodlight.core.weights import Card
from woodlight.data.boards import CUT_MARK, named_board
from woodlight.data.readers.archive import unpacked
from woodlight.data.readers.paths import UPLOAD_PREFIX
from woodlight.data.writers import copy_for_tools, flat_stem, new_folder, unique_stems
from woodlight.inference.adapting import upright_card
from woodlight.inference.optics import Optics
from woodlight.inference.predict import file_names, image_files
from woodlight.inference.runtimes import open_scanner
from woodlight.labelling import ranking

_SEEN_WORTH = 1e-6
_LEAST_PIXELS = 96
_VISIBLE = 0.2


@dataclass(frozen=True)
class Selection:
    folder: Path
    frames: list[dict[str, Any]]  # best first
    errors: list[str]  # one for each file that could not be read


class _Frame(NamedTuple):
    source: Path
    digest: str
    stem: str
    window: tuple[int, int, int, int]  # left, top, width, height
    cut: bool
    look: np.ndarray


def select_frames(
    scans: StrPath | Sequence[StrPath],
    count: int = 100,
    out: StrPath = "selected",
    weights: StrPath | None = None,
    *,
    labelled: Sequence[StrPath] = (),
    mm_per_px: Scale | None = None,
    direction: str | None = None,
    scanner: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    runtime: str = "auto",
    trust: str | None = None,
) -> Selection:
    """Copy the `count` best frames into `out`, a new folder. Frames that are in a `labelled` folder are passed over."""
    if count < 1:
        raise WoodlightError("--count must be at least 1")
    folder, pattern, files = new_folder(out), data_settings(None, settings).board, image_files(scans)[0]
    optics, done = Optics.of(mm_per_px, direction, scanner), [file for path in labelled for file in _images(path)]
    model = open_scanner(weights, runtime, trust)
    # Where names repeat, the folders tell the boards, and the new names keep that.
    stems = unique_stems(flat_stem(CUT_MARK.join(name.rsplit("/", 1))) for name in file_names(files))
    model.optics, card = optics, upright_card(model.card)
    cuts = ahead(lambda job: _frames(*job, card), zip(files, stems, strict=True), min(cores(), 4))
    frames: dict[tuple[str, object], tuple[_Frame, np.ndarray]] = {}  # Copies of one file count once.
    errors = []
    for cut, found in progress(zip(cuts, model.files(files, ranking.FLOOR), strict=True), "Scoring", len(files)):
        if not isinstance(cut, list) or not isinstance(found, Detections):
            errors.append(str(found if isinstance(cut, list) else cut))
            continue
        for frame in cut:
            left, top, width, height = frame.window
            doubt = ranking.doubts(found.within(left, top, width, height, _VISIBLE), card.threshold, len(card.classes))
            frames.setdefault((frame.digest, frame.window), (frame, doubt))
    if not frames:
        raise WoodlightError(errors[0])
    pool = [frame for frame, _ in frames.values()]
    worth = np.array([_SEEN_WORTH if card.has_seen(frame.digest) else 1 for frame in pool])
    doubts, looks = np.array([doubt for _, doubt in frames.values()]), np.array([frame.look for frame in pool])
    boards = _boards(pool, pattern)
    chosen = ranking.choose(doubts, looks, boards, worth, _labelled(pool, done), count)
    if not chosen:
        raise WoodlightError("every frame is labelled already")
    if len(chosen) < count:
        log.warning(f"note: there are only {len(chosen):,} frames to choose from")
    if again := sum(worth[row] < 1 for row, _ in chosen):
        log.warning(f"note: for lack of others, {again:,} of the frames are ones that the weights were trained on")
    names = _write(folder, [pool[row] for row, _ in chosen])
    records = [
        {
            "file_name": names[pool[row].stem],
            "source": str(pool[row].source),
            "bbox": list(pool[row].window),
            "board": boards[row],
            "uncertainty": round(uncertainty, 3),
        }
        for row, uncertainty in chosen
    ]
    return Selection(folder, records, errors)


def _images(labelled: StrPath) -> list[Path]:
    path = existing(labelled)
    files = walk(path) if path.is_dir() else [path]
    files += [file for archive in files if archive.suffix.lower() == ".zip" for file in walk(unpacked(archive))]
    if not (images := list(filter(is_image, files))):
        raise WoodlightError(f"{labelled}: holds no images; give --labelled a folder or a zip of labelled frames")
    return images


def _frames(file: Path, stem: str, card: Card) -> list[_Frame] | WoodlightError:
    """The image as one frame or, if it is a whole board, as frames of the shape that the weights were trained on."""
    try:
        image = ImageFile(file)
        across, along = sorted((image.width, image.height))
        pixels = image.pixels(min(1, _LEAST_PIXELS / across))
        if along > 10_000 * across:
            raise WoodlightError(f"{file}: is too narrow to be a board")
    except WoodlightError as error:
        return error
    key = digest(image.data)
    if not is_board(image.width, image.height):
        return [_Frame(file, key, stem, (0, 0, image.width, image.height), False, ranking.looks(pixels))]
    upright = image.height > image.width
    pixels = pixels if upright else pixels.swapaxes(0, 1)
    length = int(np.ceil(across * np.clip(card.height / card.width, 1 / BOARD_ASPECT, BOARD_ASPECT / 2)))
    frames, scale = [], len(pixels) / along
    for top in tile_tops(along, length, 0):
        window = (0, top, across, length) if upright else (top, 0, length, across)
        part = np.ascontiguousarray(pixels[int(top * scale) : int((top + length) * scale) + 1])
        frames.append(_Frame(file, key, f"{stem}{CUT_MARK}{top:06}", window, True, ranking.looks(part)))
    return frames


def _boards(frames: list[_Frame], pattern: str | None) -> list[str]:
    """A frame whose name does not tell its board is grouped with the other frames of its scan or folder."""
    root = Path(os.path.commonpath({os.path.abspath(frame.source.parent) for frame in frames}))
    alone = (pattern or "").lower() == "none"
    return [
        named_board(frame.source, root, pattern) or str(frame.source if frame.cut or alone else frame.source.parent)
        for frame in frames
    ]


def _labelled(frames: list[_Frame], done: list[Path]) -> list[int]:
    """A frame that was copied is known by its bytes, and one that was cut or converted by its name."""
    digests = {digest(file.read_bytes()) for file in progress(done, "Reading labelled images")}
    names = {UPLOAD_PREFIX.sub("", legible(file.stem)) for file in done if file.suffix.lower() == ".png"}
    return [
        row
        for row, frame in enumerate(frames)
        if frame.digest in digests or frame.stem in names and (frame.cut or frame.source.suffix.lower() != ".jpg")
    ]


def _write(folder: Path, frames: list[_Frame]) -> dict[str, str]:
    """Each frame's file name, by its stem. A board is decoded once, and its frames are turned upright."""
    names = {}
    with atomic(folder) as root:
        by_source = itertools.groupby(sorted(frames, key=lambda frame: frame.source), lambda frame: frame.source)
        for source, group in progress(by_source, "Copying"):
            pixels = None
            for frame in group:
                if not frame.cut:
                    names[frame.stem] = copy_for_tools(source, root, frame.stem)
                    continue
                pixels = ImageFile(source).pixels() if pixels is None else pixels
                left, top, width, height = frame.window
                part = np.rot90(pixels[top : top + height, left : left + width], -int(pixels.shape[1] > len(pixels)))
                names[frame.stem] = f"{frame.stem}.png"
                write_image(root / names[frame.stem], part)
    return names
