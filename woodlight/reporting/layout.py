"""The part of a sweep's YAML that says what its tables show."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from woodlight.core.errors import unknown
from woodlight.core.schema import Number, Schema, plain_key

MAIN_COLUMNS = (
    *("map50", "delta", "verdict", "paper", "target", "tests"),
    *("map50_95", "found", "recall_at", "parameters", "gflops", "ms", "ap50"),
)
COLUMNS = (*MAIN_COLUMNS, "seeds", "alarms", "power", "map75", "sizes", "precision", "recall", "f1", "errors", "folds")


def _column(name: str) -> str:
    if plain_key(name) not in COLUMNS:
        raise ValueError(unknown("column", name, COLUMNS))
    return plain_key(name)


Several = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Columns = Annotated[list[Annotated[str, AfterValidator(_column)]], Several]


class RowSpec(Schema):
    published: Annotated[Number, Field(ge=0)] | None = None
    # What its paper claims: the gain over other variants, by default the difference of the published figures.
    beats: Annotated[list[str] | dict[str, Annotated[Number, Field(gt=0, le=1)]], Several] = []
    reaches: Annotated[Number, Field(gt=0, le=1)] | None = None
    ticks: list[str] = []


class TableSpec(Schema):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    title: str
    kind: Literal["accuracy", "counts", "classes"] = "accuracy"
    rows: list[str] = []
    columns: Columns = []
    published: dict[str, str] = {}


class Layout(Schema):
    title: str = ""
    variants: dict[str, RowSpec] = {}
    baseline: str | None = None
    time: bool = True
    target: Number | None = None
    columns: Columns = []
    tables: list[TableSpec] = []

    @classmethod
    def of(cls, sweep: Mapping[str, Any]) -> Self:
        """From a saved sweep, which also says how its variants are trained."""
        rows = {name: {key: v[key] for key in v.keys() & RowSpec.model_fields} for name, v in sweep["variants"].items()}
        return cls.parse({key: sweep[key] for key in sweep.keys() & cls.model_fields} | {"variants": rows})

    def claimed_gains(self, name: str) -> dict[str, float | None]:
        """By how much a variant is said to beat each other one; None where a published figure is lacking."""
        own = self.variants[name]
        if isinstance(own.beats, dict):
            return dict(own.beats)
        theirs = {other: self.variants[other].published for other in own.beats}
        return {
            o: None if own.published is None or p is None else round(own.published - p, 6) for o, p in theirs.items()
        }
