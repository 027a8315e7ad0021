"""Commands that use trained weights."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import woodlight
from woodlight.cli.options import Classes, Json, Set, Trust, Weights, print_json, settings
from woodlight.core.errors import WoodlightError

if TYPE_CHECKING:
    from woodlight.line.inspector import Inspection

Conf = Annotated[float | None, Option(min=0, max=1, help="The lowest score kept. Default: the weights' own.")]
Runtime = Annotated[str, Option(help="auto, int8, openvino, onnx or torch. Only torch uses a GPU.")]
MmPerPx = Annotated[str | None, Option(metavar="ACROSS[,ALONG]", help="The images' scale; cuts need it.")]
Rules = Annotated[Path | None, Option(help="A YAML file of cutting rules.")]
Direction = Annotated[str | None, Option(help="vertical or horizontal: how the wood runs. Default: detected.")]
Images = Annotated[str | None, Option(help="frames or boards: what a folder or a TIFF holds. Default: detected.")]
ScannerFile = Annotated[Path | None, Option(help="The file that 'woodlight calibrate' wrote.")]
Across = Annotated[int | None, Option(min=32, max=4096, help="Pixels to scale the scan's width to. Default: detected.")]


def evaluate(
    data: Annotated[Path | None, Option(help="Labelled images. Default: the synthetic boards.")] = None,
    weights: Weights = None,
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    predictions: Annotated[Path | None, Option(help="Write the boxes that were scored to this file.")] = None,
    boxes: Annotated[Path | None, Option(help="Score another tool's boxes: JSON, CSV or a label folder.")] = None,
    ids: Annotated[Path | None, Option(help="The COCO file or data.yaml that the numbers in --boxes refer to.")] = None,
    conf: Annotated[float | None, Option(min=0, max=1, help="The threshold of F1 and of defects found.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --predictions file if it exists.")] = False,
    mm_per_px: MmPerPx = None,
    rules: Rules = None,
    direction: Direction = None,
    scanner: ScannerFile = None,
    runtime: Runtime = "auto",
    classes: Classes = None,
    changes: Set = None,
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """Score weights or --boxes on labelled images. With a scale, also score the pieces that the line would cut."""
    optics = {"mm_per_px": mm_per_px, "direction": direction, "scanner": scanner}
    options = {"overwrite": overwrite, "rules": rules, "runtime": runtime, "trust": trust, **optics}
    others = {"boxes": boxes, "ids": ids, "conf": conf, "settings": settings(changes, classes)}
    result = woodlight.evaluate(data, weights, split, predictions, **options, **others)
    if as_json:
        print_json(result)
        return
    print(f"{result['data']}: {result['images']:,} images")
    figures = {
        "mAP50": result["map50"],
        "mAP50-95": result["map50_95"],
        "AP75": result["map75"],
        **{f"AP {size}": ap for size, ap in result["ap_by_size"].items()},
        **{f"AP50 {k}": v for k, v in result["ap50"].items()},
        **{f"F1 {k}": v for k, v in result["f1"].items()},
        **{f"Lost to {kind}": lost for kind, lost in result["map50_lost"].items()},
    }
    figures |= {
        "Defects found": result["defects_found"],
        **{f"Recall at {rate} false/image": v for rate, v in result["recall_at_false_boxes"].items()},
    }
    for name, value in figures.items():
        print(f"{name:<28}{'n/a' if value is None else f'{value:.4f}'}")
    if line := result.get("line"):
        print(f"\n{line['boards']:,} boards, of which the labels' own plan yields {line['labels_yield']:.1%}")
        print(f"{'Setting':<16}{'Pieces':>8}{'With a defect':>16}{'Yield':>9}{'Clear length won':>19}")
        for row in (line, *line["curve"]):
            bad, won = (
                "n/a" if row[k] is None else f"{row[k]:.1%}" for k in ("pieces_with_defect", "clear_length_won")
            )
            setting = next((f"{key} {row[key]}" for key in ("caution_mm", "conf") if key in row), "As given")
            print(f"{setting:<16}{row['pieces']:>8,}{bad:>16}{row['yield']:>9.1%}{won:>19}")


def predict(
    paths: Annotated[list[Path], Argument(help="Images and folders.")],
    weights: Weights = None,
    conf: Conf = None,
    out: Annotated[
        Path | None, Option(help="A .json or .csv file, or with --to a new folder. Default: JSON on stdout.")
    ] = None,
    to: Annotated[str | None, Option(help="coco or yolo: write the images with their boxes as labels.")] = None,
    draw: Annotated[Path | None, Option(help="A folder for pictures with the boxes drawn.")] = None,
    mm_per_px: MmPerPx = None,
    direction: Direction = None,
    scanner: ScannerFile = None,
    runtime: Runtime = "auto",
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """Detect defects in images."""
    optics = {"mm_per_px": mm_per_px, "direction": direction, "scanner": scanner}
    result = woodlight.predict(paths, weights, conf, out, draw, to=to, runtime=runtime, trust=trust, **optics)
    if as_json or not out:
        print_json(result.detections)
    for error in result.errors:
        typer.echo(f"error: {error}", err=True)
    if result.errors:
        raise typer.Exit(1)


def explain(
    image: Path,
    weights: Weights = None,
    out: Annotated[Path | None, Option(help="Default: results/IMAGE-grad-cam.png.")] = None,
    trust: Trust = None,
) -> None:
    """Draw a Grad-CAM map per class."""
    print(woodlight.explain(image, weights, out, trust=trust))


def export(
    to: Annotated[str, Option(help="onnx or openvino.")],
    out: Annotated[Path, Option(help="A file for ONNX; a folder or .xml file for OpenVINO.")],
    weights: Weights = None,
    int8: Annotated[Path | None, Option(help="Quantise for OpenVINO, calibrated on this folder's images.")] = None,
    trust: Trust = None,
) -> None:
    """Write a model for another runtime, with its classes, scale and threshold inside."""
    print(woodlight.export(to, out, weights, int8=int8, trust=trust))


def calibrate(
    scans: Annotated[list[Path], Argument(help="A few ordinary boards of one scanner, with no labels.")],
    out: Annotated[Path, Option(help="The file for --scanner.")] = Path("scanner.yaml"),
    weights: Weights = None,
    mm_per_px: MmPerPx = None,
    direction: Direction = None,
    images: Images = None,
    runtime: Runtime = "auto",
    trust: Trust = None,
) -> None:
    """Learn a scanner's direction, belt, light and clear wood."""
    options = {"mm_per_px": mm_per_px, "direction": direction, "images": images, "runtime": runtime, "trust": trust}
    print(woodlight.calibrate(scans, out, weights, **options))


def inspect(
    boards: Annotated[list[Path], Argument(help="Scans, folders of scans, or folders of consecutive frames.")],
    weights: Weights = None,
    mm_per_px: MmPerPx = None,
    rules: Rules = None,
    conf: Conf = None,
    back: Annotated[
        list[Path] | None, Option(help="The other face: one per board, or a folder of the same names.")
    ] = None,
    across: Across = None,
    direction: Direction = None,
    images: Images = None,
    scanner: ScannerFile = None,
    runtime: Runtime = "auto",
    csv: Annotated[Path | None, Option(help="Add each board's pieces to this file.")] = None,
    draw: Annotated[Path | None, Option(help="A folder for pictures with defects and cuts.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep inspecting the files that arrive in the folder.")] = False,
    pictures_mb: Annotated[
        float, Option(min=0, help="When watching or serving, delete the oldest pictures beyond this size.")
    ] = 2000,
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """Find the defects on whole boards, and say where to cut."""
    from woodlight.line import feed, output
    from woodlight.line.board import files_of, name_of

    def show(result: "Inspection") -> None:
        print_json(result.record()) if as_json else print(output.describe(result), flush=True)

    if watch and (len(boards) > 1 or not boards[0].is_dir()):
        raise WoodlightError("--watch takes one folder")
    optics = {"mm_per_px": mm_per_px, "across": across, "direction": direction, "images": images, "scanner": scanner}
    inspector = woodlight.Inspector(weights, rules=rules, conf=conf, runtime=runtime, trust=trust, **optics)
    if watch:
        from woodlight.service.station import Station

        with Station(inspector, boards[0], back, csv, draw, pictures_mb, [show]) as station:
            station.run()
        return
    listed = feed.listed(boards, back, inspector.optics.sideways, inspector.images)
    inputs = itertools.chain(inspector.inputs, files_of([*boards, *(back or [])]))
    output.check_line_outputs(csv, draw, (name_of(front) for front, _ in listed), inputs)
    if saw := csv and output.SawFile(csv, bool(inspector.rules.grades)):
        saw.begin()
    failed = False
    for result in inspector.inspect_all(listed):
        show(result)
        if saw:
            saw.add(result.record())
        if draw and not result.error:
            output.write_picture(result, draw)
        failed |= bool(result.error)
    if failed:
        raise typer.Exit(1)
