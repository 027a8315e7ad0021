"""A scan, an array or a folder of frames to one upright picture of a board, and where the wood is in it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath
from woodlight.core.geometry import View, is_board
from woodlight.core.images import MAX_PIXELS, ImageFile, as_rgb8, is_image, natural_order, resize

Source = StrPath | np.ndarray
_BELT = 40  # The belt is darker than this grey level, and even badly lit wood is brighter.
_STEP = 4


@dataclass(frozen=True)
class Board:
    pixels: np.ndarray
    view: View

    @classmethod
    def load(cls, source: Source, across: int) -> "Board":
        """`across` is the width in pixels that the scan is brought to."""
        if not isinstance(source, np.ndarray) and Path(source).is_dir():
            return cls._from_frames(frame_files(Path(source)), across)
        image = as_rgb8(source) if isinstance(source, np.ndarray) else ImageFile(Path(source))
        width, height = (image.width, image.height) if isinstance(image, ImageFile) else image.shape[1::-1]
        lying = None if is_board(width, height) else runs_sideways(image)
        view = View.of(width, height, across, width > height if lying is None else lying)
        return cls(view.pixels(image), view)

    @classmethod
    def _from_frames(cls, files: list[Path], across: int) -> "Board":
        first = ImageFile(files[0])
        turned = runs_sideways(first)
        turned = first.height > first.width if turned is None else turned
        parts, length, top = [], 0, 0
        for image in map(ImageFile, files):
            width, height = (image.height, image.width) if turned else (image.width, image.height)
            if width != (first.height if turned else first.width):
                raise WoodlightError(
                    f"{image.path}: is not as wide as {first.path.name}, so they are not one board's frames"
                )
            if width * (length := length + height) > MAX_PIXELS:
                raise WoodlightError(
                    f"{files[0].parent}: its frames are over the limit of {MAX_PIXELS:,} pixels together"
                )
            # Rounded from the whole length so far, so that the frames' roundings do not add up.
            rows = max(1, round(length * across / width) - top)
            parts.append(View(across, rows, turned, across / width, rows / height).pixels(image))
            top += rows
        return cls(np.concatenate(parts), View(across, top, turned, across / width, top / length))

    def wood(self) -> tuple[np.ndarray, tuple[int, int]]:
        """The stretches of rows that hold wood, as (start, end), and the wood's first and last column."""
        grey = cv2.cvtColor(np.ascontiguousarray(self.pixels[:, ::_STEP]), cv2.COLOR_RGB2GRAY)
        bright = grey > _BELT
        widths = bright.sum(axis=1)
        some = widths > 0.05 * grey.shape[1]
        if not some.any() or grey.min() == grey.max():
            raise WoodlightError("shows no board: the picture is dark or blank")
        usual = np.median(widths[some])
        # A slanted end counts from where the board has nearly its whole width. Within it, only a gap interrupts it.
        whole = np.flatnonzero(widths >= 0.8 * usual)
        rows = widths >= 0.25 * usual
        rows[: whole[0]] = rows[whole[-1] + 1 :] = False
        columns = np.flatnonzero(bright[rows].any(axis=0))
        stretches = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
        return stretches, (_STEP * int(columns[0] - 1), _STEP * int(columns[-1] + 1))


def frame_files(folder: Path) -> list[Path]:
    if not (files := sorted(filter(is_image, folder.iterdir()), key=natural_order)):
        raise WoodlightError(f"{folder}: holds no images")
    return files


def runs_sideways(image: ImageFile | np.ndarray) -> bool | None:
    """Whether the belt shows above and below the wood, and not beside it. None where the picture does not tell."""
    pixels = image.pixels(1 / 8) if isinstance(image, ImageFile) else image
    dark = resize(pixels, 64, 64).mean(axis=2) < _BELT
    beside, above = (int(edges.all(axis=1).sum()) for edges in (dark.T[[0, -1]], dark[[0, -1]]))
    return None if beside == above else above > beside
