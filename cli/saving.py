"""What the commands that write files share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from . import exits

if TYPE_CHECKING:
    from placer.planning.plan import Plan

# Outputs, and the inputs that a command is there to update: a plan, and a calibration.
_MAY_BE_REPLACED = ("out", "report", "earlier", "plan", "calibration")


def named_inputs(parameters: Mapping[str, Any]) -> list[str]:
    """List the input files that the flags name. A folder stands for the plan in it."""
    values = (
        each
        for name, value in parameters.items()
        if name not in _MAY_BE_REPLACED
        for each in (value if isinstance(value, list | tuple) else [value])
    )
    paths = (str(value) for value in values if isinstance(value, str | Path))
    return [x for path in paths for x in (path, f"{path}/plan.json") if os.path.isfile(x)]


def save_unless_worse(
    plan: "Plan", out: Path, force: bool, earlier: Path | None = None
) -> list[Path]:
    """Save a plan. If its search was interrupted and `out` holds one as good, exit instead."""
    from placer.planning.saved.plan_file import plan_path

    if plan.solver.ended_by == "interrupt":
        from placer.planning.interrupted import are_no_worse

        if are_no_worse({out: plan}, plan.placement.fabric):
            interrupted(f"{out} keeps its earlier plan, which is at least as good")
    return plan.save(out, force=force, edits_from=earlier and plan_path(earlier).parent)


def interrupted(*consequences: str) -> NoReturn:
    from placer.report.figures import printable

    typer.echo(printable("; ".join(["Interrupted", *consequences]) + "."), err=True)
    raise typer.Exit(exits.INTERRUPTED)
