"""Which boards to inspect: those given, or those that a scanner keeps writing into a folder."""

import time
from collections.abc import Iterator
from pathlib import Path

from woodlight.core.errors import WoodlightError
from woodlight.core.geometry import is_board
from woodlight.core.images import ImageFile, is_image, natural_order
from woodlight.core.progress import log
from woodlight.line.board import runs_sideways

_POLL = 0.1
_PATIENCE = 3.0
Pair = tuple[Path, Path | None]


def listed(paths: list[Path], backs: list[Path] | None) -> list[Pair]:
    """Each board with its back. A folder of whole boards stands for its files, and a folder of frames for one board."""
    fronts = [board for path in paths for board in _boards_in(path)]
    if not backs:
        return [(front, None) for front in fronts]
    if len(paths) == len(backs) == 1 and fronts != paths:
        return [(front, backs[0] / front.name) for front in fronts]
    if len(backs) != len(fronts):
        raise WoodlightError(f"there are {len(fronts)} boards but {len(backs)} --back; give one for each")
    return list(zip(fronts, backs, strict=True))


def _images(folder: Path) -> list[Path]:
    return sorted(filter(is_image, folder.iterdir()), key=natural_order)


def _boards_in(path: Path) -> list[Path]:
    for file in (files := _images(path) if path.is_dir() else []):
        try:
            image = ImageFile(file)
            # A thin frame is as slender as a board, but there the belt shows at its short ends.
            thin = is_board(image.width, image.height) and runs_sideways(image) == (image.height > image.width)
        except WoodlightError:
            continue
        return files if is_board(image.width, image.height) and not thin else [path]
    return [path]


def watch(folder: Path, backs: list[Path] | None) -> Iterator[list[Pair]]:
    """Batches of the files that have stopped changing, for ever. A file that changes again is inspected again.

    A file that is not yet whole is waited for a few seconds, and then handed on to get its error line.
    """
    if backs and (len(backs) > 1 or not backs[0].is_dir()):
        raise WoodlightError("with --watch, --back takes one folder, whose files have the same names")
    log.info(f"Watching {folder} (Ctrl-C ends this)")
    stamps: dict[Path, tuple[object, float]] = {}
    done: dict[Path, object] = {}
    while True:
        ready, now, earlier, stamps = [], time.monotonic(), stamps, {}
        for file in filter(is_image, folder.iterdir()):
            pair = (file, backs[0] / file.name if backs else None)
            stamp = [_stamp(face) for face in pair if face]
            last, since = earlier.get(file, (None, now))
            stamps[file] = stamp, since if stamp == last else now
            if (
                stamp == last
                and stamp != done.get(file)
                and (now - since > _PATIENCE or all(map(_is_whole, filter(None, pair))))
            ):
                done[file] = stamp
                ready.append(pair)
        done = {file: stamp for file, stamp in done.items() if file in stamps}
        if ready:
            yield sorted(ready, key=lambda pair: natural_order(pair[0]))
        time.sleep(_POLL)


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


def _is_whole(file: Path) -> bool:
    try:
        ImageFile(file).pixels(1 / 8)
    except WoodlightError:
        return False
    return True
