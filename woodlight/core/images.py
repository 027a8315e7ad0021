"""Image files to 8-bit RGB arrays, as a viewer displays them."""

import os
import re
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from woodlight.core.errors import WoodlightError
from woodlight.core.files import atomic

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
MAX_PIXELS = 1_000_000_000
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}

Image.MAX_IMAGE_PIXELS = None  # MAX_PIXELS takes its place: Pillow's own limit is below a long board.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def natural_order(path: Path) -> list[str | int]:
    """A sort key under which `frame2` comes before `frame10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def walk(folder: Path) -> list[Path]:
    """Every file below a folder, through links, less hidden files and what archivers add."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        above = here.resolve()
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not above.is_relative_to((here / name).resolve())
        )
        files += [here / name for name in sorted(names) if not name.startswith(".")]
    return files


class ImageFile:
    """An image whose header has been read. `width` and `height` follow its rotation tag."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path) as header:
                self._is_jpeg = header.format in ("JPEG", "MPO")
                self.width, self.height = header.size
                if self.width * self.height > MAX_PIXELS:
                    raise WoodlightError(
                        f"{path}: {self.width}×{self.height} is over the limit of {MAX_PIXELS:,} pixels"
                    )
                # The base method reads the header alone; PNG's own would decode the image. TIFF sizes come turned.
                if header.format != "TIFF" and Image.Image.getexif(header).get(ExifTags.Base.Orientation, 1) > 4:
                    self.width, self.height = self.height, self.width
            # From a file, OpenCV fills in what a truncated JPEG lacks, and fails on a turned TIFF.
            self._data = path.read_bytes() if self._is_jpeg or header.format == "TIFF" else None
        except (OSError, SyntaxError, ValueError) as error:
            raise WoodlightError(f"{path}: {getattr(error, 'strerror', None) or 'is not a readable image'}") from None

    def pixels(self, scale: float = 1.0) -> np.ndarray:
        """The image at `scale` times its size or more: a JPEG decodes faster at 1/2, 1/4 or 1/8."""
        flags, data = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, self._data
        if self._is_jpeg:
            flags = next((flag for factor, flag in _REDUCED.items() if factor * scale <= 1), flags)
        if data is None:
            pixels = cv2.imread(str(self.path), flags)
        elif self._is_jpeg and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda", 0, 1 << 17):
            pixels = None  # No end marker: a scanner may reserve the full length first, which would decode as grey.
        else:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if pixels is None:
            raise WoodlightError(f"{self.path}: is truncated or damaged")
        return as_rgb8(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels))


def as_rgb8(pixels: np.ndarray) -> np.ndarray:
    """Grey, RGB or RGBA pixels of any depth as 8-bit RGB.

    Cameras put 10, 12 or 14 bits into 16-bit files, so the depth is the least that holds the brightest pixel.
    """
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise WoodlightError(f"an image must be height × width, with 1, 3 or 4 channels, not {pixels.shape}")
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        brightest = float(pixels.max())
        if not np.isfinite(brightest):
            raise WoodlightError("an image must not hold NaN or infinite pixels")
        full = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
        pixels = np.atleast_3d(cv2.convertScaleAbs(np.ascontiguousarray(pixels), alpha=255 / full))
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    shrinks_much = pixels.shape[1] > 1.5 * width
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinks_much else cv2.INTER_LINEAR)


def write_image(path: Path, pixels: np.ndarray) -> None:
    with atomic(path) as partial:
        Image.fromarray(pixels).save(partial, quality=90, compress_level=1)
