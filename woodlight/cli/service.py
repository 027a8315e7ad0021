"""The line service. It takes the options of `inspect`, which are declared there."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import woodlight
from woodlight.cli import line
from woodlight.cli.options import print_json
from woodlight.cli.signals import until_stopped


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    watch: Annotated[Path | None, Option(metavar="FOLDER", help="Also inspect the files that arrive here.")] = None,
    back: Annotated[Path | None, Option(metavar="FOLDER", help="The watched boards' backs, by the same names.")] = None,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="WOODLIGHT_TOKEN", help="What clients must send; better set in the environment.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name by which clients call this machine; repeatable.")
    ] = None,
    body_mb: Annotated[float, Option(help="The largest body that may be posted.")] = 500,
    queue: Annotated[int, Option(help="How many posted boards may await their result.")] = 8,
    shifts: Annotated[str, Option(help="The local times at which shifts start.")] = "06:00,14:00,22:00",
    **options: Any,
) -> None:
    """Inspect posted and watched boards, keep their results, and show them to the operator."""
    show = (lambda result: print_json(result.record())) if options.pop("as_json") else None
    access = {"host": host, "token": token, "allow_host": allow_host}
    with until_stopped():  # Boards under way are answered.
        woodlight.serve(
            port, watch, back=back, body_mb=body_mb, queue=queue, shifts=shifts, on_board=show, **access, **options
        )


def _with_options_of_inspect() -> inspect.Signature:
    own = dict(inspect.signature(serve).parameters)
    shared = {name: option for name, option in inspect.signature(line.inspect).parameters.items() if name not in own}
    return inspect.Signature([option for name, option in (own | shared).items() if name not in ("options", "boards")])


serve.__signature__ = _with_options_of_inspect()  # type: ignore[attr-defined]
serve.__annotations__ = {name: option.annotation for name, option in inspect.signature(serve).parameters.items()}
