"""Commands that train and compare."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import woodlight
from woodlight.cli.options import Classes, Data, Devices, Json, Set, print_json, settings
from woodlight.cli.signals import until_stopped


def train(
    model: Annotated[
        str | None,
        Argument(help="From 'woodlight models', or a YAML file. Default: woodlight, or that of --weights."),
    ] = None,
    data: Data = None,
    out: Annotated[Path | None, Option(help="Default: results/MODEL.")] = None,
    epochs: int | None = None,
    seed: int | None = None,
    devices: Devices = None,
    weights: Annotated[Path | None, Option(help="Fine-tune from this .safetensors file, or from 'shipped'.")] = None,
    classes: Classes = None,
    changes: Set = None,
    force: Annotated[bool, Option("--force", help="Discard an unfinished run, and start again.")] = False,
    as_json: Json = False,
) -> None:
    """Train one model. After an interruption, the same command resumes."""
    from woodlight.core.settings import given, run_settings

    chosen = settings(changes, classes)
    run_settings(model, chosen, given({"train.weights": weights}))  # A typing error shows before torch loads.
    result = woodlight.train(
        model, data, out, epochs=epochs, seed=seed, devices=devices, weights=weights, settings=chosen, force=force
    )
    if result and as_json:
        print_json({"weights": str(result.weights), "run_id": result.run_id, **result.summary})
    elif result:
        scores = "val mAP50 {val[map50]:.3f}, test mAP50 {test[map50]:.3f}".format_map
        start = f" (the starting weights: {scores(result.summary['start'])})" if result.summary.get("start") else ""
        print(f"{result.summary['data']}: {scores(result.summary)}{start}\n{result.weights}")


def sweep(
    name: Annotated[str, Argument(help="ablation, comparison, ssd, tune, or a YAML file.")],
    data: Data = None,
    out: Path = Path("results"),
    budget: Annotated[
        str | None, Option(help="quick, standard, full or paper. Default: full with a GPU, else quick.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs per variant.")] = None,
    workers: Annotated[int | None, Option(help="Runs at once. Default: one per GPU, or per core up to four.")] = None,
    devices: Devices = None,
    model: Annotated[str | None, Option(help="The model of a search, or of variants that name none.")] = None,
    storage: Annotated[
        str | None, Option(help="A PostgreSQL address; WOODLIGHT_STORAGE keeps it out of sight.")
    ] = None,
    classes: Classes = None,
    changes: Set = None,
    force: Annotated[bool, Option("--force", help="Train every run again, finished or not.")] = False,
    train: Annotated[bool, Option(help="--no-train writes the tables from the runs that are finished.")] = True,
    archive: Annotated[
        Path | None, Option(help="A folder of finished runs, one small file each, to continue from and add to.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare variants or search settings, and write the tables. Finished runs are not repeated."""
    result = woodlight.sweep(
        name,
        data,
        out,
        budget=budget,
        seeds=seeds,
        workers=workers,
        devices=devices,
        model=model,
        storage=storage,
        settings=settings(changes, classes),
        force=force,
        train=train,
        archive=archive,
    )
    if as_json:
        print_json({"study": result.study, "rows": result.tables[0].records, "failures": result.failures})
    else:
        print(*reversed(result.tables), sep="\n")
    if result.failures:
        raise typer.Exit(1)


def report(out: Path = Path("results/report.html")) -> None:
    """Write one HTML file from the saved runs."""
    print(woodlight.report(out))


def ui(port: int = 5000) -> None:
    """Open MLflow's UI on loopback."""
    with until_stopped():
        woodlight.ui(port)


def merge(folders: Annotated[list[Path], Argument(help="mlruns folders from elsewhere.")]) -> None:
    """Copy runs made elsewhere into this folder's, for sweeps and the report to use."""
    print(f"{woodlight.merge(*folders)} runs copied")


def models(
    classes: Annotated[int, Option(min=1, max=2000, help="The number of classes to count parameters at.")] = 7,
    as_json: Json = False,
) -> None:
    """List the bundled models."""
    listed = woodlight.list_models(classes)
    if as_json:
        print_json(listed)
    else:
        print(
            *(f"{model['name']:<22}{model['parameters']:>11,} parameters at {classes} classes" for model in listed),
            sep="\n",
        )
