"""Changes to the process that last only for a call. As a library, woodlight leaves its host as it found it."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping

from PIL import Image

_lifting = threading.Lock()


@contextlib.contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Other libraries' loggers show errors only."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@contextlib.contextmanager
def environment(defaults: Mapping[str, str | None]) -> Iterator[None]:
    """Set those of these variables that are unset, and restore all of them afterwards. None only restores."""
    before = {name: os.environ.get(name) for name in defaults}
    os.environ.update({name: value for name, value in defaults.items() if value and name not in os.environ})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def any_image_size() -> Iterator[None]:
    """For reading a header: Pillow's pixel limit is below a long board."""
    with _lifting:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextlib.contextmanager
def own_modules() -> Iterator[None]:
    """Modules in the working folder can be imported."""
    folder = os.getcwd()
    sys.path.append(folder)
    try:
        yield
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
