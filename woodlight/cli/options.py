"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

Data = Annotated[Path | None, typer.Option(help="Labelled images: a folder or its YAML. Default: synthetic boards.")]
Classes = Annotated[str | None, typer.Option(help="Names for YOLO's class numbers: A,B,C, a .txt file, or 'kaggle'.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON on stdout.")]
Devices = Annotated[int | None, typer.Option(help="GPUs (or CPU processes) for one run.")]
Weights = Annotated[
    Path | None, typer.Option(help="A .safetensors file or an exported model. Default: the shipped weights.")
]
Trust = Annotated[str | None, typer.Option(metavar="MODULE:CLASS", help="Import your own class that the weights name.")]


def group(about: str) -> typer.Typer:
    return typer.Typer(
        help=about, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def settings(assignments: list[str] | None, classes: str | None = None) -> dict[str, Any]:
    from woodlight.core.schema import parse_assignments

    return parse_assignments(assignments or []) | ({"data.classes": classes} if classes else {})


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)
