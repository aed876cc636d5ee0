"""`placer repair`."""

from pathlib import Path
from typing import Annotated

from .. import flags, output
from ..saving import save_unless_worse
from .report import also_report, check_report


def repair(
    plan: flags.PlanFile,
    failed: Annotated[
        list[str] | None, flags.option("Hosts to replace: a hostlist or a file.", "HOSTS")
    ] = None,
    fail: flags.Fail = None,
    out: flags.PlanFolder = Path("repaired"),
    available: Annotated[
        list[str] | None,
        flags.option("Hosts that are free now, besides the plan's spares.", "HOSTS", "none"),
    ] = None,
    exclude: Annotated[list[str] | None, flags.option("Hosts to avoid.", "HOSTS")] = None,
    partition: Annotated[
        str | None, flags.option("The Slurm partition of --available.", "NAME")
    ] = None,
    max_moves: Annotated[int, flags.option("Healthy ranks that may change host.", "RANKS")] = 0,
    details: flags.Details = False,
    report: flags.Report = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Replace failed hosts with the best spares, and write new launch files.

    Examples:
      placer plan --model llama-70b --gpus 256 --spares 2 --out first
      placer repair first --failed gpu0007,gpu0020 --out repaired
    """
    check_report(report, force)
    with output.progress():
        from placer.planning import repairing
        from placer.planning.saved.plan_file import check_folder
        from placer.report.screens.plan import print_plan

        check_folder(out, force, plan)
        result = repairing.repair(
            plan,
            failed or (),
            fail=fail,
            available=available,
            exclude=exclude,
            partition=partition,
            max_moves=max_moves,
        )
        paths = save_unless_worse(result, out, force, plan)
    if json:
        output.print_json(result.to_dict() | output.plan_files(paths))
    else:
        print_plan(output.screen(), result, paths, details)
    also_report(result, report, force, out)
