"""Every command with a cheap call of it, and what each of its options reads or writes."""

import shutil
import typing
from dataclasses import dataclass, field

import numpy as np
import typer.main
from helpers import write

import woodlight
from woodlight import cli
from woodlight.core.files import read_yaml
from woodlight.core.images import resize, write_image
from woodlight.core.weights import find_weights
from woodlight.data import synthetic

ONE_STEP = ["train.epochs=1", "train.epoch_steps=1", "train.batch=2", "train.pretrained=false", "data.width=64"]
DATA = ["wood/data.yaml", "wood/images/test/b002_00.jpg", "wood/labels/train/b000_00.txt"]
FILES = {
    "wood": DATA,
    "scans": ["scans/a.jpg"],
    "backs": ["backs/a.jpg"],
    "sweep.yaml": ["sweep.yaml", "model.yaml"],
}
"""The files behind an input, where they are not just itself."""


@dataclass
class Call:
    """`reads` and `writes` give a path for each option that takes one. `plain` holds the other arguments."""

    reads: dict[str, str] = field(default_factory=dict)
    writes: dict[str, str] = field(default_factory=dict)
    plain: dict[str, object] = field(default_factory=dict)


WEIGHTS, OPTICS = {"weights": "w.safetensors"}, {"weights": "w.safetensors", "scanner": "scanner.yaml"}
LABELS, SCALE = {"classes": "names.txt"}, {"mm_per_px": "0.9"}
CALLS = {
    "train": Call({"model": "model.yaml", "data": "wood", **WEIGHTS, **LABELS}, {"out": "out"}, {"changes": ONE_STEP}),
    "evaluate": Call(
        {"data": "wood", "rules": "rules.yaml", **OPTICS, **LABELS},
        {"predictions": "out.json"},
        {"overwrite": True, **SCALE},
    ),
    "predict": Call({"paths": "scans", **OPTICS}, {"out": "out.json", "draw": "drawn"}),
    "explain": Call({"image": "scans/a.jpg", **WEIGHTS}, {"out": "out.png"}),
    "export": Call({"int8": "scans", **WEIGHTS}, {"out": "out.xml"}, {"to": "openvino"}),
    "calibrate": Call({"scans": "scans", **WEIGHTS}, {"out": "out.yaml"}),
    "inspect": Call(
        {"boards": "scans", "back": "backs", "rules": "rules.yaml", **OPTICS},
        {"csv": "out.csv", "draw": "drawn"},
        SCALE,
    ),
    "serve": Call(
        {"watch": "scans", "back": "backs", "rules": "rules.yaml", **OPTICS},
        {"csv": "out.csv", "draw": "drawn"},
        {"port": 0, **SCALE},
    ),
    "sweep": Call(
        {"name": "sweep.yaml", "model": "model.yaml", "data": "wood", **LABELS},
        {"out": "out", "archive": "archive"},
        {"changes": ONE_STEP, "seeds": 1, "train": False},
    ),
    "report": Call({"": "mlruns/mlflow.db"}, {"out": "out.html"}),
    "merge": Call({"folders": "elsewhere"}),
    "models": Call(),
    "ui": Call(),
    "data check": Call({"path": "wood", **LABELS}, {"sheet": "out.jpg"}),
    "data convert": Call({"path": "wood", **LABELS}, {"out": "out"}, {"to": "coco"}),
    "data select": Call({"scans": "scans", "labelled": "backs", **OPTICS}, {"out": "out"}, {"count": 2}),
    "data review": Call({"path": "wood", **OPTICS, **LABELS}, {"out": "out.html"}, {"folds": 0, "epochs": 1}),
    "data example": Call({}, {"out": "out"}),
    "data fetch": Call({}, {"out": "out"}, {"name": "vsb"}),
}
NO_PATHS = {
    *("changes", "trust", "runtime", "split", "to", "mm_per_px", "direction", "images", "budget", "storage"),
    *("host", "token", "allow_host", "shifts", "data fetch name"),
    *("evaluate boxes", "evaluate ids"),  # Inputs, with which it has no output.
}
"""The options that take text which names no file."""


def _commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from (
            _commands(command, f"{prefix}{name} ") if hasattr(command, "commands") else [(prefix + name, command)]
        )


COMMANDS = dict(_commands(typer.main.get_command(cli.application())))
PARAMETERS = {name: {p.name: p for p in command.params} for name, command in COMMANDS.items()}


def kind(command, name):
    """bool, int or float, or str for all that takes text."""
    declared = typing.get_type_hints(COMMANDS[command].callback)[name]
    return next((k for k in (bool, int, float) if k in (declared, *typing.get_args(declared))), str)


def arguments(command, **changes):
    call, line, last = CALLS[command], command.split(), []
    for name, given in (call.reads | call.writes | call.plain | changes).items():
        if not name or given is None:
            continue
        parameter = PARAMETERS[command][name]
        for value in given if isinstance(given, list) else [given]:
            if parameter.param_type_name == "argument":
                last.append(str(value))
            elif isinstance(value, bool):
                line += (parameter.opts if value else parameter.secondary_opts)[:1]
            else:
                line.append(f"{parameter.opts[0]}={value}")
    return [*line, "--", *last]


def write_inputs(folder):
    """All that the calls read."""
    synthetic.write(folder / "wood", {"train": 1, "val": 1, "test": 1}, frames=2, seed=1)
    shutil.copy(find_weights(None), folder / "w.safetensors")
    for seed, face in enumerate(("scans", "backs")):
        enlarged = resize(synthetic.board(12, seed=seed)[0], 608, 2432)
        grain = np.random.default_rng(seed).normal(0, 4, (2432, 608, 1))  # or it would be too blurred to judge
        write_image(folder / face / "a.jpg", (enlarged + grain).clip(0, 255).astype(np.uint8))
    write(folder / "names.txt", "\n".join(read_yaml(folder / "wood/data.yaml")["names"]))
    write(folder / "model.yaml", {"extends": "woodlight", "data": {"width": 192}})
    write(folder / "sweep.yaml", {"time": False, "variants": {"Mine": {"model": "model.yaml"}}})
    write(
        folder / "rules.yaml", {"kerf_mm": 3, "classes": {"Live_Knot": {"up_to_mm": 20}}, "prices": {200: 1, 400: 2.5}}
    )
    woodlight.calibrate([folder / "scans", folder / "backs"], folder / "scanner.yaml", images="boards")
