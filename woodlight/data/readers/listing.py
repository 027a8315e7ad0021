"""What every reader returns, and how labels find their images."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from woodlight.core.classes import class_key
from woodlight.core.errors import WoodlightError, one_line
from woodlight.core.images import is_image
from woodlight.data.dataset import Problem

_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")
_ROLE_FOLDERS = {"images", "image", "img", "jpegimages", "labels", "label", "ann", "annotations"}


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    line: int | None = None


@dataclass
class Entry:
    """An image and its labels as the files state them. No `source` means that none were found."""

    image: Path
    source: Path | None = None
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the image size that the boxes refer to; FRACTIONS if relative
    split: str | None = None


FRACTIONS = (1.0, 1.0)


class BadLine(WoodlightError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def named(name: object) -> str:
    if name is None or not class_key(str(name)):
        raise WoodlightError("a class has no name")
    return str(name)


def outline(points: Sequence[Sequence[float]]) -> list[float]:
    xs, ys = ([float(point[axis]) for point in points] for axis in (0, 1))
    return [min(xs), min(ys), max(xs), max(ys)]


def from_centre(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def split_named(*names: str) -> str | None:
    """The split that the innermost of these folder or file names speaks of."""
    matches = [match for name in names if (match := _SPLIT.search(name.lower()))]
    return next(filter(None, matches[-1].groups())) if matches else None


class Listing:
    """The images below a folder, which a reader then gives their labels."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root = root
        self.classes: list[str] = []
        self.problems: list[Problem] = []
        self.entries: dict[Path, Entry] = {}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_place: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in filter(is_image, files):
            self.add(Entry(file, split=split_named(*file.parts[len(root.parts) : -1])))

    def add(self, entry: Entry) -> None:
        self.entries[entry.image] = entry
        self._by_stem[entry.image.stem.casefold()].append(entry.image)
        self._by_place[self._place(entry.image, entry.image.stem)].append(entry.image)

    @staticmethod
    def _place(file: Path, stem: str) -> tuple[str, ...]:
        return (*(part for part in file.parts[:-1] if part.lower() not in _ROLE_FOLDERS), stem.casefold())

    def has_image(self, stem: str) -> bool:
        return stem.casefold() in self._by_stem

    def entry(self, label: Path, stem: str, suffix: str = "", exact: Path | None = None) -> Entry | None:
        """The entry of the image of this name that lies nearest to `label`, in the same split."""
        images = [exact] if exact else self._by_place.get(self._place(label, stem))
        if not images:
            split = split_named(*label.parts[len(self.root.parts) : -1])
            images = [
                i for i in self._by_stem.get(stem.casefold(), []) if not split or self.entries[i].split in (split, None)
            ]
        if len(images) > 1:
            folders, split = set(label.parts[:-1]), split_named(label.stem)
            fit = [
                (i.suffix.lower() == suffix.lower(), len(folders & set(i.parts)), self.entries[i].split == split)
                for i in images
            ]
            images = [image for image, score in zip(images, fit, strict=True) if score == max(fit)]
        if len(images) > 1:
            raise WoodlightError(f"could label {images[0]} or {images[1]}; rename one")
        if not images:
            self.problems.append(
                Problem("missing image", str(label), f"no image named {stem}; its labels are left out")
            )
            return None
        entry = self.entries[images[0]]
        if entry.source:
            raise WoodlightError(f"labels {entry.image.name}, as {entry.source} does; keep one")
        entry.source = label
        return entry

    def read_each(self, labels: Iterable[Path], read: Callable[[Path], None]) -> None:
        """Call `read` on each label file. What is wrong with one becomes a problem, and the rest are read."""
        for label in labels:
            try:
                read(label)
            except BadLine as error:
                self.problems.append(Problem("bad label", str(label), str(error), error.line, fatal=True))
            except WoodlightError as error:
                self.problems.append(Problem.of("bad label", label, error))
            except (KeyError, TypeError, ValueError, IndexError, AttributeError, OSError) as error:
                cause = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed: {one_line(error)}"
                self.problems.append(Problem("bad label", str(label), cause, fatal=True))
