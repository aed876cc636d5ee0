"""`placer report`, and the `--report` flag of other commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import flags, output

if TYPE_CHECKING:
    from placer.report.pages.writing import Subject


def report(
    plans: Annotated[
        list[Path], typer.Argument(metavar="PLAN...", help="Each a plan.json, or its folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the page goes.")] = Path(
        "report.html"
    ),
    json: flags.Json = False,
) -> None:
    """Draw plans on one HTML page that opens offline.

    Examples:
      placer report placement --out report.html
    """
    _draw(plans, out)
    if json:
        output.print_json({"files": [str(out)]})
    else:
        output.wrote(out)


def check_report(path: Path | None) -> None:
    """Before the work, not after it."""
    if path is not None:
        from placer.report.pages.target import check_report_path

        check_report_path(path, "--report")


def also_report(subject: "Subject", path: Path | None, folder: Path = Path()) -> None:
    """Comes last, so that the result is out whatever befalls the page."""
    if path is not None:
        _draw(subject, path, folder)
        output.wrote(path, err=True)


def _draw(subject: "Subject", path: Path, folder: Path = Path()) -> None:
    with output.progress() as progress:
        from placer.report.pages.writing import write_report

        progress("Drawing the report")
        write_report(subject, path, folder=folder)
