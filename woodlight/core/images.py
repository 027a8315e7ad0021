"""Image files to 8-bit RGB arrays, as a viewer displays them."""

import contextlib
import functools
import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath, atomic
from woodlight.core.host import any_image_size

# Only these formats are opened, and only their headers.
_READERS: dict[Any, tuple[str, ...]] = {
    JpegImageFile: (".jpg", ".jpeg", ".jpe", ".jfif"),
    PngImageFile: (".png",),
    BmpImageFile: (".bmp",),
    TiffImageFile: (".tif", ".tiff"),
    PpmImageFile: (".pgm", ".ppm", ".pnm"),
    Jpeg2KImageFile: (".jp2", ".j2k", ".jpf", ".jpx"),
    GifImageFile: (),  # Only under another format's name, as downloads have it.
    WebPImageFile: (".webp",),
    AvifImageFile: (".avif",),
}
SUFFIXES = {suffix for suffixes in _READERS.values() for suffix in suffixes}
MAX_PIXELS = 1_000_000_000
_REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    1: cv2.IMREAD_COLOR,
}
# libjpeg's warnings that pixels are lost. Many cameras leave a few harmless bytes before a marker.
_LOST_DATA = re.compile(
    r"premature end|bad \w+ code|instead of RST|\d{3,} extraneous bytes before marker 0xd[0-79]", re.I
)
_UNREADABLE = (OSError, SyntaxError, ValueError, TypeError, IndexError, EOFError, RuntimeError, struct.error)
_SCAN, _END, _HEADER_BYTES = b"\xff\xda", b"\xff\xd9", 1 << 17
_HOT_PIXELS = 0.002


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


class ManyPagesError(WoodlightError):
    """A file holds several images, and the caller asked for one."""

    def __init__(self, path: Path, pages: list[int]) -> None:
        super().__init__(f"{path}: holds {len(pages)} pages; save each as an image of its own")
        self.pages = pages


class ImageFile:
    """An image whose header has been read. `width` and `height` follow its rotation tag.

    `page` chooses a page of a TIFF. Without it, a file of several pages is refused, so that none is ignored.
    With `content`, the file's bytes, nothing is read from the disk and `path` is only a name.
    """

    def __init__(self, path: Path, page: int | None = None, content: bytes | None = None) -> None:
        self.path, self.page, self._content = path, page or 0, content
        with self._opened() as header:
            if page is None and (pages := _pages(header))[1:]:
                raise ManyPagesError(path, pages)
            header.seek(self.page)
            self._format = header.format
            self.width, self.height = header.size
            if self.width * self.height > MAX_PIXELS:
                raise WoodlightError(f"{path}: {self.width}×{self.height} is over the limit of {MAX_PIXELS:,} pixels")
            # The base method reads the header alone; PNG's own would decode the image. TIFF sizes come turned.
            orientation = Image.Image.getexif(header).get(ExifTags.Base.Orientation, 1)
            if header.format != "TIFF" and orientation in (5, 6, 7, 8):
                self.width, self.height = self.height, self.width
            self._plain_jpeg = header.format == "JPEG" and header.mode != "CMYK" and orientation == 1
            self._progressive = "progressive" in header.info

    def again(self) -> "ImageFile":
        """A copy to decode, so that this one does not keep the file's bytes."""
        return ImageFile(self.path, self.page, self._content)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        try:
            with self.path.open("rb") if self._content is None else io.BytesIO(self._content) as file:
                for reader in _READERS:
                    try:
                        file.seek(0)
                        with any_image_size():
                            header = reader(file)
                    except (SyntaxError, RuntimeError):
                        continue
                    except OSError:
                        if reader is not WebPImageFile:  # It alone refuses other formats in this way.
                            raise
                        continue
                    yield header
                    return
                raise SyntaxError
        except (*_UNREADABLE, Image.DecompressionBombError) as error:
            reason = getattr(error, "strerror", None) or "is not a readable image"
            raise WoodlightError(f"{self.path}: {reason}") from None

    @functools.cached_property
    def data(self) -> bytes:
        """The file's bytes. OpenCV decodes these, since it cannot open every name that the system allows."""
        try:
            return self.path.read_bytes() if self._content is None else self._content
        except OSError as error:
            raise WoodlightError(f"{self.path}: {error.strerror}") from None

    def pixels(self, scale: float = 1.0) -> np.ndarray:
        """The image at `scale` times its size or more: a JPEG decodes faster at 1/2, 1/4 or 1/8."""
        if self._format == "AVIF":  # Not every build of OpenCV reads it.
            with self._opened() as image:
                return np.array(ImageOps.exif_transpose(image).convert("RGB"))
        if self._format == "JPEG":
            return self._jpeg(next((factor for factor in _REDUCED if factor * scale <= 1), 1))
        return self._decoded(cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)

    def _jpeg(self, factor: int) -> np.ndarray:
        """OpenCV makes up what a damaged JPEG lacks, so every JPEG goes through a strict decoder first."""
        damaged = WoodlightError(f"{self.path}: is truncated or damaged")
        if not self._progressive and _has_zeroed_stretch(self.data):
            raise damaged
        width, height = (-(-side // factor) if self._plain_jpeg else 1 for side in (self.width, self.height))
        try:
            pixels = simplejpeg.decode_jpeg(self.data, min_width=width, min_height=height, fastupsample=factor > 1)
            if self._plain_jpeg:
                return pixels
        except (ValueError, KeyError) as error:
            # A scanner may reserve a file's full length first, which leaves it without an end marker.
            if _LOST_DATA.search(str(error)) or self.data.rfind(_END) < self.data.rfind(_SCAN, 0, _HEADER_BYTES):
                raise damaged from None
        return self._decoded(_REDUCED[factor])

    def _decoded(self, flags: int) -> np.ndarray:
        data, pixels = np.frombuffer(self.data, np.uint8), None
        with contextlib.suppress(cv2.error, IndexError):
            if self.page:
                pixels = cv2.imdecodemulti(data, flags, None, (self.page, self.page + 1))[1][0]
            else:
                pixels = cv2.imdecode(data, flags)
        if pixels is None:
            raise WoodlightError(f"{self.path}: is truncated or damaged")
        return as_rgb8(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels))


def _has_zeroed_stretch(jpeg: bytes) -> bool:
    """Zero bytes often decode without a warning. A sound file has many in a row only if zero codes a flat block."""
    start = jpeg.rfind(_SCAN, 0, _HEADER_BYTES)
    if start < 0 or (zeros := jpeg.find(bytes(64), start)) < 0:
        return False
    shortest_codes = re.findall(rb"\xff\xc4..\x10.{16}(.)", jpeg[:start], re.DOTALL)  # of the luminance's AC table
    return shortest_codes[-1:] not in ([], [b"\0"]) and zeros < jpeg.find(_END, start)


def _pages(header: Image.Image) -> list[int]:
    """The numbers of a file's pages, less a TIFF's previews and masks."""
    if not isinstance(header, TiffImageFile):
        return list(range(getattr(header, "n_frames", 1)))
    pages, width = [0], header.width
    for page in range(1, header.n_frames):
        header.seek(page)
        if not header.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 0b101 and 2 * header.width > width:
            pages.append(page)
    return pages


def as_rgb8(pixels: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Grey, RGB or RGBA pixels of any depth as 8-bit RGB.

    Cameras put 10, 12 or 14 bits into 16-bit files, so without `bits` the depth is the least that holds all but a
    few hot pixels.
    """
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise WoodlightError(f"an image must be height × width, with 1, 3 or 4 channels, not {pixels.shape}")
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise WoodlightError("an image must not hold NaN or infinite pixels")
        full = 2**bits - 1 if bits else _white(pixels)
        pixels = np.atleast_3d(cv2.convertScaleAbs(np.ascontiguousarray(pixels), alpha=255 / full))
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def _white(pixels: np.ndarray) -> float:
    brightest = float(np.quantile(pixels[:: max(1, pixels.size // 1_000_000)].astype(np.float32), 1 - _HOT_PIXELS))
    return next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if brightest <= 2**bits), brightest)


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    shrinks_much = pixels.shape[1] > 1.5 * width
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinks_much else cv2.INTER_LINEAR)


def picture_file(name: StrPath) -> Path:
    """The name of a picture to write, which must tell its format."""
    if Path(name).suffix.lower() not in SUFFIXES:
        raise WoodlightError(f"{name}: a picture's name must end in .png, .jpg or another image format's suffix")
    return Path(name)


def write_image(path: Path, pixels: np.ndarray) -> None:
    with atomic(picture_file(path)) as partial:
        Image.fromarray(pixels).save(partial, quality=90, compress_level=1)
