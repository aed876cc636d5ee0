"""`placer paths`."""

import sys

from .. import flags


def paths(plan: flags.PlanFile, json: flags.Json = False) -> None:
    """Print the path of every flow of a plan with pinned routing, as CSV.

    placer does not apply them.

    Examples:
      placer plan --model llama-8b --gpus 64 --fabric fat-tree --routing pinned
      placer paths placement > paths.csv
    """
    from placer.launch.tables.paths_table import PathsTable
    from placer.planning.plan import load_plan

    saved = load_plan(plan)
    table = PathsTable(saved.workload, saved.placement)
    sys.stdout.writelines(table.json_text() if json else table.text())
