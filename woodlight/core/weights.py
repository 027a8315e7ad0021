"""The weights file: safetensors, with a card in its metadata. Opening one runs no code."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from woodlight.core.errors import WoodlightError
from woodlight.core.files import PACKAGE, StrPath, atomic, check_format, existing

FORMAT = 1
SHIPPED = PACKAGE / "weights" / "woodlight.safetensors"
CARD_KEY = "woodlight"
SEEN_DIGITS = 12  # `Card.seen` holds this much of the hash of each training and validation image.


@dataclass(frozen=True)
class Card:
    """All that is needed to use a network, beside its tensors. Exported models carry it too."""

    model: dict[str, Any]
    classes: list[str]
    width: int
    height: int
    threshold: float = 0.25
    any_size: bool = False
    static: bool = False
    data: str = ""
    rename: dict[str, str] = field(default_factory=dict)
    only_own_classes: bool = False
    seen: list[str] = field(default_factory=list, repr=False)
    format: int = FORMAT

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str | None, source: Path) -> Self:
        try:
            values = json.loads(text or "")
            check_format(values["format"], FORMAT, source)
            return cls(**values)
        except (ValueError, TypeError, KeyError):
            raise WoodlightError(f"{source}: was not written by woodlight") from None


def find_weights(given: StrPath | None) -> Path:
    return existing(SHIPPED if given is None or str(given) == "shipped" else given)


def save_weights(path: Path, tensors: dict[str, np.ndarray], card: Card) -> None:
    packed = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(packed, {CARD_KEY: card.dumps()}))


def read_card(path: Path) -> Card:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return Card.loads((file.metadata() or {}).get(CARD_KEY), path)
    except (safetensors.SafetensorError, OSError):
        raise WoodlightError(f"{path}: is not a whole .safetensors file") from None


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(path)
