import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import image, write
from PIL import Image, ImageOps

from woodlight.core.errors import WoodlightError
from woodlight.core.images import ImageFile, as_rgb8, is_image
from woodlight.data import synthetic

WOOD = synthetic.board(6, 0)[0]


@pytest.mark.parametrize("suffix", ["jfif", "avif", "jp2", "j2k", "webp"])
def test_less_common_formats_read_and_their_halves_do_not(suffix):
    Image.fromarray(WOOD).save(path := Path(f"a.{suffix}"), quality=95)
    assert is_image(path) and np.abs(ImageFile(path).pixels() - WOOD.astype(int)).mean() < 3
    with pytest.raises(WoodlightError, match="truncated|not a readable"):
        ImageFile(write(path, path.read_bytes()[: path.stat().st_size // 2])).pixels()


def test_an_avif_follows_its_rotation_tag():
    tag = Image.Exif()
    tag[0x0112] = 6
    Image.fromarray(WOOD).save(path := Path("a.avif"), exif=tag)
    file = ImageFile(path)
    assert (file.height, file.width) == (192, 384)
    np.testing.assert_array_equal(file.pixels(), ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_name_in_latin_1(suffix):
    Image.fromarray(WOOD).save(path := Path(os.fsdecode(b"Bj\xf6rk." + suffix.encode())))
    assert ImageFile(path).pixels().shape == WOOD.shape


@pytest.mark.parametrize(("start", "end"), [(0.3, 0.7), (0.5, 0.55), (0.1, 0.2)])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_a_zeroed_stretch_is_an_error(start, end, options):
    Image.fromarray(WOOD).save(path := Path("a.jpg"), quality=92, **options)
    data = bytearray(path.read_bytes())
    first, last = int(start * len(data)), int(end * len(data))
    data[first:last] = bytes(last - first)
    with pytest.raises(WoodlightError, match="damaged"):
        ImageFile(write(path, bytes(data))).pixels()


def test_a_cameras_spare_bytes_do_no_harm():
    Image.fromarray(WOOD).save(path := Path("a.jpg"))
    padded = write("b.jpg", path.read_bytes()[:-2] + bytes(20) + b"\xff\xd9" + bytes(500))
    np.testing.assert_array_equal(ImageFile(padded).pixels(), ImageFile(path).pixels())


@pytest.mark.parametrize("hot", [4096, 65535])
def test_hot_pixels_do_not_set_the_depth(hot):
    deep = WOOD.astype(np.uint16) * 16
    deep[5, 5] = deep[200, 17] = hot
    assert np.abs(as_rgb8(deep)[10:190] - WOOD[10:190].astype(int)).max() <= 1


def test_no_page_is_ignored_but_a_preview_is():
    first, second = map(Image.fromarray, np.split(WOOD, 2))
    first.save(path := Path("a.tif"), save_all=True, append_images=[second])
    with pytest.raises(WoodlightError, match="2 pages"):
        ImageFile(path)
    np.testing.assert_array_equal(ImageFile(path, 1).pixels(), second)
    first.save(path, save_all=True, append_images=[first.reduce(4)])
    np.testing.assert_array_equal(ImageFile(path).pixels(), first)


def test_the_hosts_limit_and_log_level_stay_and_do_not_apply():
    Image.fromarray(WOOD).save("a.png")
    code = """
import pathlib, cv2, PIL.Image
PIL.Image.MAX_IMAGE_PIXELS, level = 100, cv2.utils.logging.getLogLevel()
from woodlight.core.images import ImageFile
assert ImageFile(pathlib.Path("a.png")).pixels().shape == (384, 192, 3)
assert (PIL.Image.MAX_IMAGE_PIXELS, cv2.utils.logging.getLogLevel()) == (100, level)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_a_flat_belt_is_not_taken_for_a_zeroed_stretch(options):
    Image.fromarray(np.pad(WOOD, ((900, 900), (0, 0), (0, 0)))).save(path := Path("a.jpg"), **options)
    assert not ImageFile(path).pixels()[:800].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "jp2", "webp"])
def test_pillows_pixel_limit_neither_applies_nor_changes(suffix, monkeypatch):
    path = image(f"board.{suffix}", 64, 48)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert ImageFile(path).pixels().shape == (48, 64, 3) and Image.MAX_IMAGE_PIXELS == 100
