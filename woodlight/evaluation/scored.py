"""A split's predictions beside its truth: all that tables and figures need, in one file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from woodlight.core.classes import class_key
from woodlight.core.detections import MAX_DETECTIONS, SCORING_FLOOR, Detections
from woodlight.core.files import check_format
from woodlight.core.geometry import is_board
from woodlight.core.sample import Sample
from woodlight.inference.scanner import Scanner

FORMAT = 1
SCORING = 2  # Raise it when the same weights would get other figures, so that sweeps score their runs again.
_FRAME_ASPECT = 0.4


def within_limit(found: Detections, sample: Sample) -> Detections:
    """COCO scores the best 100 of each class in an image. A whole board gets 100 for each frame's length."""
    across, along = sorted((sample.width, sample.height))
    limit = MAX_DETECTIONS * (math.ceil(along / across / _FRAME_ASPECT) if is_board(across, along) else 1)
    if len(found) <= limit:
        return found
    found = found.ranked()
    return Detections.joined([found[found.labels == label][:limit] for label in np.unique(found.labels)])


@dataclass(frozen=True)
class Scored:
    classes: list[str]
    files: list[str]
    boards: list[str]
    truth: list[Detections]
    found: list[Detections]

    @classmethod
    def of(cls, scanner: Scanner, samples: Sequence[Sample], classes: list[str]) -> Self:
        return cls.beside(samples, scanner.all_files([s.path for s in samples], SCORING_FLOOR, "Scoring"), classes)

    @classmethod
    def by_name(
        cls, scanner: Scanner, samples: Sequence[Sample], classes: list[str], rename: Mapping[str, str]
    ) -> Self:
        """For weights whose own classes are not `classes`. Detections of a class that those lack are dropped."""
        keys, new = list(map(class_key, classes)), {class_key(old): class_key(name) for old, name in rename.items()}
        own = (new.get(key, key) for key in map(class_key, scanner.card.classes))
        numbers, scored = (
            np.array([keys.index(key) if key in keys else -1 for key in own]),
            cls.of(scanner, samples, classes),
        )
        found = (replace(boxes, labels=numbers[boxes.labels]) for boxes in scored.found)
        return replace(scored, found=[boxes[boxes.labels >= 0] for boxes in found])

    @classmethod
    def beside(cls, samples: Sequence[Sample], found: Sequence[Detections], classes: list[str]) -> Self:
        """Each sample's detections beside its truth."""
        found = [within_limit(boxes, sample) for boxes, sample in zip(found, samples, strict=True)]
        return cls(
            classes, [s.path.name for s in samples], [s.board for s in samples], [s.truth for s in samples], found
        )

    @classmethod
    def pooled(cls, folds: Sequence["Scored"]) -> Self:
        """Test sets with no board in common, as one."""
        boards = [f"{number}/{board}" for number, fold in enumerate(folds) for board in fold.boards]
        files, truth, found = ([x for fold in folds for x in getattr(fold, f)] for f in ("files", "truth", "found"))
        return cls(folds[0].classes, files, boards, truth, found)

    def labelled(self) -> Self:
        """Without the detections of classes that have no label here, which may be right and cannot be checked."""
        present = np.unique(Detections.joined(self.truth).labels)
        return replace(self, found=[found[np.isin(found.labels, present)] for found in self.found])

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"format": FORMAT, "classes": self.classes, "files": self.files, "boards": self.boards}
        for name, parts in (("truth", self.truth), ("found", self.found)):
            joined = Detections.joined(parts)
            arrays |= {f"{name}_{field}": values for field, values in vars(joined).items()}
            arrays[f"{name}_counts"] = [len(part) for part in parts]
        np.savez_compressed(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as file:
            check_format(int(file["format"]), FORMAT, path)

            def parts(name: str) -> list[Detections]:
                ends = file[f"{name}_counts"].cumsum()[:-1]
                return list(
                    map(Detections, *(np.split(file[f"{name}_{f}"], ends) for f in ("boxes", "labels", "scores")))
                )

            return cls(
                file["classes"].tolist(),
                file["files"].tolist(),
                file["boards"].tolist(),
                parts("truth"),
                parts("found"),
            )
