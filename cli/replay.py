"""`placer replay`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from . import completion, flags, output
from .report import also_report, check_report


@flags.with_flag_groups
def replay(
    history: Annotated[
        list[str],
        typer.Argument(
            metavar="JOBS...",
            help="sacct output, a public trace, a CSV or Parquet table of jobs, or `synthetic`.",
            show_default=False,
        ),
    ],
    cluster: flags.ClusterFlags,
    fabric: flags.FabricName = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="placer, binpack, spread, name-order, best-fit, random, our re-implementations "
            "slurm-tree, slurm-block, kueue, koordinator and arnold, or all.",
            show_default="placer, slurm-tree, binpack, spread",
            autocompletion=completion.policies,
        ),
    ] = None,
    cluster_policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Quotas, preemption, descheduling and host failures."),
    ] = None,
    shapes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The model and degrees of jobs of each size."),
    ] = None,
    load: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Scale the arrivals to offer this load.",
            show_default="as recorded; 0.9 if synthetic",
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Synthetic jobs.", show_default="2,000")
    ] = None,
    seed: flags.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each job's outcome, and the timeline.")
    ] = None,
    report: flags.Report = None,
    json: flags.Json = False,
) -> None:
    """Replay a job history under several placement policies.

    Examples:
      placer replay synthetic --jobs 50 --report replay.html
    """
    check_report(report)
    with output.progress() as progress:
        from placer.replay.replaying import replay_history
        from placer.replay.results import check_folder
        from placer.report.screens.replay import print_replay

        from .plan_inputs import refuse_file

        if out:
            refuse_file(out)
            check_folder(out)
        result = replay_history(
            history,
            fabric,
            policies=policy or (),
            cluster_policy=cluster_policy,
            shapes=shapes,
            load=load,
            jobs=jobs,
            seed=seed,
            progress=progress,
            **asdict(cluster),
        )
        paths = result.save(out) if out else []
    if json:
        output.print_json(result.to_dict() | {"files": [str(path) for path in paths]})
    else:
        print_replay(output.console(), result, paths)
    also_report(result, report)
