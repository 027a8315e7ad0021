"""`woodlight data ...`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import woodlight
from woodlight.cli.line import Direction, MmPerPx, Runtime, ScannerFile
from woodlight.cli.options import Classes, Json, Set, Trust, Weights, group, print_json, settings
from woodlight.core.errors import WoodlightError, unknown

app = group("Check, convert and fetch labelled images; select frames to label, and review labels.")
_SHOWN_PER_KIND = 20


@app.command()
def check(
    path: Path,
    sheet: Annotated[Path | None, Option(help="Where the picture sheet goes. Default: the cache folder.")] = None,
    classes: Classes = None,
    changes: Set = None,
    as_json: Json = False,
) -> None:
    """Count the classes, draw a sheet, and list each problem. Fails only for what would make a result wrong."""
    from collections import Counter

    from woodlight.core.cache import cache_folder
    from woodlight.core.files import digest

    result = woodlight.check_data(path, settings(changes, classes))
    problems = sorted(result.dataset.problems, key=lambda problem: not problem.fatal)
    if result.dataset.samples:
        sheet = sheet or cache_folder("sheets") / f"{digest(str(path.resolve()))}.jpg"
        result.write_sheet(sheet)
        typer.echo(f"A sheet of pictures with their boxes: {sheet}", err=True)
    if as_json:
        print_json(result.summary())
    else:
        print(result.table())
        print(result.totals())
        shown: Counter[str] = Counter()
        for problem in problems:
            shown[problem.kind] += 1
            if shown[problem.kind] <= _SHOWN_PER_KIND:
                print(f"{'error' if problem.fatal else 'note'}: {problem}")
        print("Problems:", ", ".join(f"{kind} ({count})" for kind, count in shown.items()) or "none")
        if max(shown.values(), default=0) > _SHOWN_PER_KIND:
            print(f"The first {_SHOWN_PER_KIND} of each kind are shown; --json lists all.")
    if not result.sound:
        raise WoodlightError(str(problems[0]))


@app.command()
def convert(
    path: Path,
    to: Annotated[str, Option(help="coco or yolo.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    split: Annotated[bool, Option("--split", help="Write the splits that training uses, for another tool.")] = False,
    classes: Classes = None,
    changes: Set = None,
) -> None:
    """Write a clean copy in another format."""
    print(woodlight.convert_data(path, to, out, settings(changes, classes), split=split))


@app.command()
def select(
    scans: Annotated[list[Path], Argument(help="Unlabelled frames or whole boards, and folders of them.")],
    count: Annotated[int, Option(help="How many frames to choose.")] = 100,
    out: Annotated[Path, Option(help="A new or empty folder for the frames.")] = Path("selected"),
    weights: Weights = None,
    labelled: Annotated[list[Path] | None, Option(help="A folder or zip of frames that are labelled already.")] = None,
    mm_per_px: MmPerPx = None,
    direction: Direction = None,
    scanner: ScannerFile = None,
    changes: Set = None,
    runtime: Runtime = "auto",
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """Choose the frames that are most worth labelling: uncertain, unlike each other, and spread over boards."""
    options = {"mm_per_px": mm_per_px, "direction": direction, "scanner": scanner, "runtime": runtime, "trust": trust}
    result = woodlight.select_frames(
        scans, count, out, weights, labelled=labelled or [], settings=settings(changes), **options
    )
    if as_json:
        print_json(result.frames)
    else:
        print(f"{len(result.frames):,} frames are in {result.folder}")
    for error in result.errors:
        typer.echo(f"error: {error}", err=True)
    if result.errors:
        raise typer.Exit(1)


@app.command()
def review(
    path: Path,
    weights: Weights = None,
    out: Annotated[Path | None, Option(help="Where the HTML page goes. Default: the cache folder.")] = None,
    folds: Annotated[
        int | None,
        Option(help="Cross-validate in this many folds; 0 never trains. Default: 3, for images the weights have seen."),
    ] = None,
    epochs: Annotated[int | None, Option(help="Epochs for each fold. Default: 200 steps.")] = None,
    mm_per_px: MmPerPx = None,
    direction: Direction = None,
    scanner: ScannerFile = None,
    classes: Classes = None,
    changes: Set = None,
    runtime: Runtime = "auto",
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    """List likely label errors, worst first: missing, spurious, misplaced, wrong class. No label is changed."""
    options = {"mm_per_px": mm_per_px, "direction": direction, "scanner": scanner, "runtime": runtime, "trust": trust}
    result = woodlight.review_labels(
        path, weights, out, folds=folds, epochs=epochs, settings=settings(changes, classes), **options
    )
    records = result.records()
    typer.echo(f"A page with each label beside the model's box: {result.page}", err=True)
    if as_json:
        print_json(records)
        return
    for found in records[:_SHOWN_PER_KIND]:
        place = "x {:.0f}, y {:.0f}".format(*found["bbox"])
        name = found["category"] or found["model"]["category"]
        print(f"{found['score']:.2f}  {found['kind']:<12} {found['file_name']}: {name} at {place}")
    print(f"{len(records):,} possible errors in {len(result.dataset.samples):,} images; --json lists all.")


@app.command()
def fetch(name: Annotated[str, Argument(help="vsb")], out: Path = Path("data/vsb")) -> None:
    """Download a public data set. Run again, it resumes."""
    if name.lower() != "vsb":
        raise unknown("data set", name, ["vsb"])
    print(woodlight.fetch_vsb(out))


@app.command()
def example(out: Annotated[Path, Option(help="A new or empty folder.")] = Path("example")) -> None:
    """Write synthetic scans and labelled frames to try the commands on."""
    print(woodlight.write_example(out))
