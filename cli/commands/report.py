"""`placer report`, and the `--report` flag of other commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import flags, output

if TYPE_CHECKING:
    from placer.report.pages.writing import Subject


def report(
    plans: Annotated[
        list[Path], typer.Argument(metavar="PLAN...", help="Each a plan.json, or its folder.")
    ],
    out: Annotated[Path, flags.option("Where the page goes.", "FILE")] = Path("report.html"),
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Draw plans on one HTML page that opens offline.

    Examples:
      placer report placement --out report.html
    """
    check_report(out, force, "--out")
    _draw(plans, out, force)
    if json:
        output.print_json({"files": [str(out)]})
    else:
        output.wrote(out)


def check_report(path: Path | None, force: bool, flag: str = "--report") -> None:
    """Refuse a page's path that cannot be written, before the work starts."""
    if path is not None:
        from placer.files.saving import check
        from placer.report.pages.target import report_output

        check(report_output(path, flag), force)


def also_report(subject: "Subject", path: Path | None, force: bool, folder: Path = Path()) -> None:
    """Write the page of --report, if given. Call it last, so that a failure loses no result."""
    if path is not None:
        _draw(subject, path, force, folder)
        output.wrote(path, err=True)


def _draw(subject: "Subject", path: Path, force: bool, folder: Path = Path()) -> None:
    with output.progress() as progress:
        from placer.report.pages.writing import write_report

        progress("Drawing the report")
        write_report(subject, path, folder=folder, force=force)
