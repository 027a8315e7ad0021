"""A labelled data set in memory, and the problems found in it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from woodlight.core.errors import WoodlightError
from woodlight.core.files import digest
from woodlight.core.progress import log
from woodlight.core.sample import Sample

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Problem:
    """`fatal` problems would make a result wrong. The others are dealt with as the message says."""

    kind: str
    file: str
    message: str
    line: int | None = None
    fatal: bool = False

    def __str__(self) -> str:
        """On one line of bounded length, whatever text of the user's it quotes."""
        text = f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"
        text = text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:2000])
        return text if len(text) < 900 else f"{text[:600]} ... {text[-250:]}"

    @classmethod
    def of(cls, kind: str, file: Path, error: WoodlightError) -> "Problem":
        return cls(kind, str(file), str(error).removeprefix(f"{file}: "), fatal=True)


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    samples: list[Sample]
    problems: list[Problem] = field(default_factory=list)
    files: list[Path] = field(default_factory=list, repr=False)  # all of the folder's, and the lists of names given
    totals: dict[str, dict[str, int]] = field(default_factory=dict)  # per kind of file, and for boxes: found and used
    boxes_left_out: dict[str, int] = field(default_factory=dict)  # by reason

    def part(self, split: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def counts(self, samples: list[Sample]) -> np.ndarray:
        """Boxes of each class in each sample."""
        rows = [np.bincount(sample.truth.labels, minlength=len(self.classes)) for sample in samples]
        return np.array(rows, np.int64).reshape(len(samples), len(self.classes))

    def digest(self, split: str | None = None) -> str:
        """A hash of the pixels, labels, boards and splits. It does not depend on where the folder lies."""
        rows = [
            (s.digest, s.board, s.split, s.truth.labels.tolist(), s.truth.boxes.round(2).tolist())
            for s in (self.part(split) if split else self.samples)
        ]
        return digest([self.classes, rows])

    def require_sound(self, splits_matter: bool = True) -> None:
        """Stop at a fatal problem, and mention the others."""
        problems = [p for p in self.problems if splits_matter or p.kind not in ("duplicate", "shared wood")]
        if fatal := [problem for problem in problems if problem.fatal]:
            others = f" ({len(fatal) - 1} more: 'woodlight data check' lists them)" if fatal[1:] else ""
            raise WoodlightError(f"{fatal[0]}{others}")
        for kind, count in Counter(problem.kind for problem in problems).items():
            first = next(problem for problem in problems if problem.kind == kind)
            log.warning(f"note: {first}" + (f" ({count - 1} more like it)" if count > 1 else ""))
