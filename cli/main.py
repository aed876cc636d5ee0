"""The `placer` command. Commands import the library only when they run, so that help is quick."""

import gc
import sys
from typing import Annotated

import typer

from placer import __version__
from placer.errors import DoesNotFitError, PlacerError

from . import (
    calibrate,
    compare,
    estimate,
    evaluate,
    fabric,
    fabric_cabling,
    fabric_size,
    models,
    paths,
    plan,
    repair,
    replay,
    report,
    search,
    traffic,
    verify,
)

BAD_INPUT = 2
DOES_NOT_FIT = 3

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(plan.plan)
app.command()(evaluate.evaluate)
app.command()(compare.compare)
app.command()(estimate.estimate)
app.command()(search.search)
app.command()(calibrate.calibrate)
app.command()(repair.repair)
app.command()(replay.replay)
app.command()(report.report)
app.command()(verify.verify)
app.command()(traffic.traffic)
app.command()(paths.paths)
app.command()(models.models)

fabric_app = typer.Typer(no_args_is_help=True, help="Show, import, check, size and cable fabrics.")
fabric_app.command("list")(fabric.list_presets)
fabric_app.command()(fabric.show)
fabric_app.command("import")(fabric.import_fabric)
fabric_app.command()(fabric.check)
fabric_app.command()(fabric_cabling.cabling)
fabric_app.command()(fabric_size.size)
app.add_typer(fabric_app, name="fabric")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"placer {__version__}")
        raise typer.Exit


@app.callback()
def _placer(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Place the ranks of a training job on GPUs, and predict what the network will do to it.

    Start with: placer plan --model llama-70b --gpus 3072
    """


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="placer")
    except PlacerError as error:
        message = "".join(c if c.isprintable() else "?" for c in str(error))
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(DOES_NOT_FIT if isinstance(error, DoesNotFitError) else BAD_INPUT)
    finally:
        if arguments is None:
            # The process is ending, and a last collection of the libraries' objects is slow.
            gc.freeze()
