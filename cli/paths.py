"""`placer paths`."""

import sys
from typing import Annotated

import typer


def paths(
    plan: Annotated[str, typer.Argument(metavar="PLAN", help="A plan.json, or its folder.")],
) -> None:
    """Print a plan's pinned paths as CSV, however many. placer does not apply them.

    Example: placer paths placement > paths.csv
    """
    from placer.launch.paths_table import PathsTable
    from placer.planning.plan_file import load_plan

    saved = load_plan(plan)
    sys.stdout.writelines(PathsTable(saved.workload, saved.placement).text())
