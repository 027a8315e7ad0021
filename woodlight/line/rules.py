"""The cutting rules of a line, from YAML. docs/line.md says what each one does."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from woodlight.core.classes import class_key
from woodlight.core.errors import WoodlightError, unknown
from woodlight.core.files import StrPath, existing, read_yaml
from woodlight.core.schema import NonNegative, Number, Positive, Schema, Share

Length = Annotated[Number, Field(ge=1, le=100_000)]


class ClassRule(Schema):
    tolerated: bool = False
    up_to_mm: NonNegative = 0
    conf: Share | None = None


class Back(Schema):
    direction: Literal["same", "reversed"] = "same"
    offset_mm: Number = 0


class Rules(Schema):
    margin_mm: NonNegative = 5
    kerf_mm: NonNegative = 4
    shortest_mm: Length = 100
    longest_mm: Length = 900
    classes: dict[str, ClassRule] = {}
    prices: dict[Length, Positive] = {}
    back: Back = Back()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.shortest_mm > self.longest_mm:
            raise ValueError("shortest_mm is above longest_mm")
        return self

    @classmethod
    def load(cls, source: "StrPath | Mapping[str, Any] | None") -> Self:
        if source is None or isinstance(source, Mapping):
            return cls.parse(source, "rules")
        return cls.parse(read_yaml(existing(source)), source)

    def per_class(self, classes: Sequence[str]) -> list[ClassRule]:
        """A rule for each of the model's classes. A class that the rules leave out is never tolerated."""
        rules = {class_key(name): rule for name, rule in self.classes.items()}
        for name in self.classes:
            if class_key(name) not in map(class_key, classes):
                raise WoodlightError(f"rules: {unknown('class', name, classes)}")
        return [rules.get(class_key(name), ClassRule()) for name in classes]


def parse_scale(scale: str | float | Sequence[float]) -> tuple[float, float]:
    """Millimetres per pixel across and along, from one number or two, with decimal points or commas."""
    parts: Any = np.atleast_1d(scale).tolist()  # type: ignore[arg-type]
    if isinstance(scale, str):
        parts = [part.strip(",") for part in re.split(r"[;\sx×]+", scale.strip())]
        if len(parts) == 1:
            parts = parts[0].split(",")
            # No scale is 0 or has a leading 0, so "0,06" is one number and "0,06,0,15" two.
            if "." not in scale and (len(parts) == 4 or (len(parts) == 2 and parts[0] == "0")):
                parts = [".".join(parts[i : i + 2]) for i in range(0, len(parts), 2)]
            elif "." not in scale and len(parts) == 2:
                raise WoodlightError(f"the scale '{scale}' could be one number or two; write them with decimal points")
    try:
        values = [float(str(part).replace(",", ".")) for part in parts]
    except ValueError:
        values = []
    if len(values) not in (1, 2) or not all(0 < value <= 20 for value in values):
        raise WoodlightError(
            f"the scale must be ACROSS or ACROSS,ALONG, above 0 and up to 20 mm per pixel, not '{scale}'"
        )
    return values[0], values[-1]
