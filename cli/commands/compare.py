"""`placer compare`."""

import functools
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from placer.errors import DoesNotFitError

from .. import completion, flags, output
from ..saving import interrupted
from .report import also_report, check_report

if TYPE_CHECKING:
    from placer.studies.lineup import Entrant
    from placer.workload.workload import Workload


_several = functools.partial(flags.option, default="the fabric's", section="Compare")

Ratios = Annotated[list[str] | None, _several("Down:up ratios, leaves first.", "R,...")]
Routings = Annotated[
    list[str] | None,
    _several("Any of ecmp, adaptive and pinned.", "MODE,...", complete=completion.routings),
]
QueuePairs = Annotated[list[str] | None, _several("Queue pairs per connection.", "N,...")]


@dataclass(frozen=True)
class SweptFlags(flags.ClusterFlags):
    """The cluster flags, of which these three take several values."""

    oversubscription: Ratios = None  # type: ignore[assignment]
    routing: Routings = None  # type: ignore[assignment]
    qps: QueuePairs = None  # type: ignore[assignment]


@flags.with_flag_groups
def compare(
    *,
    job: flags.WorkloadFlags,
    cluster: SweptFlags,
    fabric: Annotated[
        list[str] | None,
        _several(
            "A preset or a file. Add :FLAG=VALUE for a setting of its own.",
            "FABRIC",
            default="every preset",
            complete=completion.fabrics,
        ),
    ] = None,
    prices: flags.Prices = None,
    search: flags.SearchFlags,
    out: Annotated[
        str | None, flags.option("Write the rows to a .csv or .parquet.", "FILE")
    ] = None,
    placing: flags.PlacementFlags,
    details: Annotated[
        bool, typer.Option("--details", help="Also show each baseline and every assumption.")
    ] = False,
    report: flags.Report = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    r"""Optimise one job on several fabrics, and set time beside cost.

    Examples:
      placer compare --model llama-70b --gpus 1024 --report fabrics.html \
        --fabric rail-only --fabric rail-optimized:oversubscription=3
    """
    check_report(report, force)
    with output.progress() as progress:
        from placer.files.saving import check
        from placer.planning.options import PlanOptions
        from placer.report.screens.comparison import print_comparison
        from placer.score.cost import load_prices
        from placer.studies.comparing import run_comparison
        from placer.studies.comparison import comparison_output

        if out is not None:
            check(comparison_output(out), force)
        price_list = load_prices(prices)
        workload, entrants = _load(job, fabric, cluster)
        options = PlanOptions.from_keywords(asdict(search) | asdict(placing))
        result = run_comparison(workload, entrants, price_list, options, progress)
    if json:
        output.print_json(result.to_list())
    else:
        print_comparison(output.screen(), result, details)
    if result.interrupted:
        # Part of a table must not replace a whole one.
        interrupted(*(f"{path} was not written" for path in (out, report) if path))
    if out is not None:
        result.save(out, force=force)
        output.wrote(out, err=True)
    also_report(result, report, force)
    if not any(outcome.plan for outcome in result.outcomes):
        raise DoesNotFitError("None of these fabrics can hold the job; each row says why.")


def _load(
    job: flags.WorkloadFlags, fabrics: list[str] | None, cluster: SweptFlags
) -> "tuple[Workload, list[Entrant]]":
    from placer.parallelize.load import count_gpus
    from placer.studies.comparing import common_workload
    from placer.studies.lineup import line_up

    from ..loading import flags_of, load, refuse_other_flags

    if job.sources != ["model"]:
        workload, _ = load(job, None, flags.ClusterFlags(), needs_model=True)
        return workload, line_up(fabrics, workload.ranks, asdict(cluster))
    refuse_other_flags(job)
    gpus = count_gpus(asdict(job))
    entrants = line_up(fabrics, gpus, asdict(cluster))
    return common_workload(str(job.model), entrants, gpus, flags_of(job, "model")), entrants
