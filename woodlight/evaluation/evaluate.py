"""`evaluate`: weights scored on labelled images."""

from collections.abc import Mapping
from typing import Any

from woodlight.core.classes import class_key
from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath
from woodlight.core.geometry import Scale
from woodlight.core.outputs import check_outputs
from woodlight.core.settings import data_settings
from woodlight.core.weights import weights_files
from woodlight.evaluation.figures import all_figures
from woodlight.evaluation.outside import evaluate_boxes
from woodlight.evaluation.scored import Scored
from woodlight.evaluation.selection import data_to_score, for_weights
from woodlight.evaluation.yields import curve, labelled_boards, yields
from woodlight.inference.optics import Optics
from woodlight.inference.predict import detections_file, file_names, write_detections
from woodlight.inference.runtimes import open_scanner
from woodlight.line import unknown
from woodlight.line.inspector import Inspector
from woodlight.line.rules import Rules


def evaluate(
    data: StrPath | None = None,
    weights: StrPath | None = None,
    split: str = "test",
    predictions: StrPath | None = None,
    *,
    boxes: StrPath | None = None,
    conf: float | None = None,
    ids: StrPath | None = None,
    overwrite: bool = False,
    mm_per_px: Scale | None = None,
    rules: StrPath | Mapping[str, Any] | None = None,
    direction: str | None = None,
    scanner: StrPath | None = None,
    runtime: str = "auto",
    settings: Mapping[str, Any] | None = None,
    trust: str | None = None,
) -> dict[str, Any]:
    """mAP, figures per class, size and kind of error, and recall of any class. Classes match by name.

    With a scale, `line` scores the pieces that would be cut under `rules`, on boards joined from the frames.
    `boxes` scores another tool's detections in place of weights; `ids` is the COCO file or class list that their
    numbers refer to. `conf` is the threshold of the figures that need one.
    """
    if boxes:
        if any(option is not None for option in (weights, predictions, mm_per_px, rules, direction, scanner)):
            raise WoodlightError("--boxes runs no model, so it takes no weights, scanner, rules or --predictions")
        return evaluate_boxes(data, boxes, split, conf, ids, settings)
    if ids:
        raise WoodlightError("--ids goes with --boxes")
    chosen, out = data_settings(data, settings), detections_file(predictions)
    optics, cutting_rules = Optics.of(mm_per_px, direction, scanner), Rules.load(rules)
    if rules is not None and not optics.mm_per_px:
        raise WoodlightError("--rules needs a scale: give --mm-per-px")
    model = open_scanner(weights, runtime, trust, exact=True)
    dataset = data_to_score(chosen, model.card.classes)
    named = [*weights_files(weights), scanner, None if isinstance(rules, Mapping) else rules]
    check_outputs([out], [*named, *dataset.files, *(sample.path for sample in dataset.samples)])
    if out and out.exists() and not overwrite:
        raise WoodlightError(f"{out}: exists; --predictions writes a file, so add --overwrite to replace it")
    model = model.renamed(_as_in_data(model.card.classes, dataset.classes, chosen.rename))
    model.optics, model.refuses_shapes, card = optics, False, model.card
    samples, classes = for_weights(dataset, split, card)
    cutting_rules.limits([*card.classes, unknown.NAME])
    scored = Scored.of(model, samples, classes)
    scores = all_figures(scored, card.threshold if conf is None else conf)
    if out:
        names = file_names([sample.path for sample in samples])
        write_detections(
            out, [{"file_name": n, **r} for n, f in zip(names, scored.found, strict=True) for r in f.records(classes)]
        )
    line = {}
    if optics.mm_per_px:
        inspector = Inspector(model, mm_per_px=mm_per_px, rules=rules, direction=direction, scanner=scanner)
        boards = labelled_boards(inspector, samples, bool(card.wood and card.wood.sideways))
        figures = yields(boards, inspector.planner, classes).record()
        line["line"] = {"boards": len(boards), **figures, "curve": curve(boards, inspector, classes)}
    return {**scores, "data": dataset.name, "images": len(samples), **line}


def _as_in_data(classes: list[str], wanted: list[str], rename: Mapping[str, str]) -> list[str]:
    """`data.rename` also applies to those of the weights' classes that the data lacks."""
    present, new = {class_key(name): name for name in wanted}, {class_key(k): class_key(v) for k, v in rename.items()}
    spelled = present | {class_key(name): name for name in classes}
    keys = (key if key in present or new.get(key) not in present else new[key] for key in map(class_key, classes))
    return [spelled[key] for key in keys]
