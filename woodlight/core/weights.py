"""The weights file: safetensors, with a card in its metadata. Opening one runs no code."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import Field, TypeAdapter

from woodlight.core.errors import WoodlightError
from woodlight.core.files import PACKAGE, StrPath, atomic, check_format, existing

FORMAT = 2
SHIPPED = PACKAGE / "weights" / "woodlight.safetensors"
CARD_KEY = "woodlight"
BLANK_CHECKSUM = "0" * 64  # An ONNX file's checksum is that of its bytes, with this in the checksum's place.
SEEN_DIGITS = 12  # A card holds this much of the hash of each image of its data set.
LOOK_BANDS = 16
_Look = Annotated[list[float], Field(min_length=6 * LOOK_BANDS + 1, max_length=6 * LOOK_BANDS + 1)]
_Range = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Colour = Annotated[list[Annotated[float, Field(ge=-1, le=256)]], Field(min_length=3, max_length=3)]
_Size = Annotated[float, Field(gt=0, le=100_000)]


@dataclass(frozen=True)
class Wood:
    """How the training frames show their wood, at the network's scale. docs/formats.md describes each field."""

    widths: Annotated[list[_Size], Field(min_length=3, max_length=3)]
    colour: _Colour | None = None
    contrast: _Share | None = None
    belt: _Colour | None = None
    sideways: bool | None = None
    mm_per_px: Annotated[list[_Size], Field(min_length=2, max_length=2)] | None = None
    clear: dict[str, Any] = field(default_factory=dict)
    looks: Annotated[list[_Look], Field(min_length=2, max_length=2)] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Policy:
    """How the line acts on scores, as chosen on validation boards. docs/line.md describes each field."""

    threshold: _Share
    caution_mm: Annotated[float, Field(ge=0, le=100_000)] = 0
    allowances: dict[str, _Share] = field(default_factory=dict)


@dataclass(frozen=True)
class Card:
    """All that is needed to use a network, beside its tensors. Exported models carry it too."""

    model: dict[str, Any]
    classes: Annotated[list[str], Field(min_length=1)]
    width: Annotated[int, Field(ge=32, le=4096)]
    height: Annotated[int, Field(ge=32, le=32_768)]
    threshold: _Share = 0.25
    any_size: bool = False
    static: bool = False
    data: str = ""
    rename: dict[str, str] = field(default_factory=dict)
    only_own_classes: bool = False
    seen: list[str] = field(default_factory=list, repr=False)
    tested: list[str] = field(default_factory=list, repr=False)
    wood: Wood | None = None
    line: Policy | None = None
    int8: dict[str, tuple[_Range, _Range]] = field(default_factory=dict, repr=False)
    checksum: str | None = field(default=None, compare=False)
    format: int = FORMAT

    @cached_property
    def own(self) -> frozenset[str]:
        """The short hashes of every image of the data set."""
        return frozenset([*self.seen, *self.tested])

    @cached_property
    def _seen(self) -> frozenset[str]:
        return frozenset(self.seen)

    def has_seen(self, digest: str) -> bool:
        """Whether the weights were trained or validated on the image with this hash."""
        return digest[:SEEN_DIGITS] in self._seen

    def dumps(self) -> str:
        return json.dumps(asdict(self) | {"format": FORMAT})

    @classmethod
    def loads(cls, text: str | None, source: Path) -> Self:
        try:
            values = json.loads(text or "")
            check_format(values["format"], FORMAT, source)
            return TypeAdapter(cls).validate_python(values)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise WoodlightError(f"{source}: was not written by woodlight") from None


def find_weights(given: StrPath | None) -> Path:
    return existing(SHIPPED if given is None or str(given) == "shipped" else given)


def weights_files(given: StrPath | None) -> list[Path]:
    """The file of these weights, and the side file of an OpenVINO model."""
    path = path / "model.xml" if (path := find_weights(given)).is_dir() else path
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else [path]


def save_weights(path: Path, tensors: dict[str, np.ndarray], card: Card) -> None:
    packed = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    card = replace(card, checksum=_tensors_checksum(packed))
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(packed, {CARD_KEY: card.dumps()}))


def read_card(path: Path) -> Card:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return Card.loads((file.metadata() or {}).get(CARD_KEY), path)
    except (safetensors.SafetensorError, OSError):
        raise WoodlightError(f"{path}: is not a whole .safetensors file") from None


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    card, tensors = read_card(path), safetensors.numpy.load_file(path)
    verify(card, _tensors_checksum(tensors), path)
    # Format 1 has no checksum. Training leaves no layer at zero, and a failed copy does.
    if not card.checksum and any(
        tensor.ndim > 1 and tensor.size > 64 and not tensor.any() for tensor in tensors.values()
    ):
        raise WoodlightError(f"{path}: is damaged: a layer's weights are all zero")
    return tensors


def checksum(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _tensors_checksum(tensors: dict[str, np.ndarray]) -> str:
    return checksum(*(part for name in sorted(tensors) for part in (name.encode(), tensors[name].tobytes())))


def verify(card: Card, found: str, source: Path) -> None:
    if card.checksum not in (None, found):
        raise WoodlightError(f"{source}: is damaged: its weights do not match their checksum")
