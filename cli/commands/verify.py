"""`placer verify`."""

import itertools
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from placer.errors import InputError, counted

from .. import exits, flags, output

if TYPE_CHECKING:
    from placer.planning.verifying import Verification


def verify(
    plan: flags.PlanFile,
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LOG...]", help="What the ranks printed; - is standard input."),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Name the ranks that are not where a plan put them.

    Exits with 4 if there are any. Under a launcher, with no LOG, each rank checks itself.

    Examples:
      # In a Slurm allocation
      placer plan --model llama-8b --gpus 16 --fabric slurm --out run
      sh run/srun.sh sh run/probe.sh | placer verify run -
    """
    from placer.launch.probe import launcher_variables
    from placer.planning import verifying as library

    # Launchers give their ranks pipes, so a file on standard input is a log.
    if not logs and (os.path.isfile("/dev/stdin") or not launcher_variables(os.environ)):
        if os.isatty(0):
            raise InputError("Give the logs of a launch, or run `placer verify` under a launcher.")
        logs = [library.STANDARD_INPUT]
    result = library.verify(plan, logs or None)
    if not logs:
        _print_own(result, json)
    elif json:
        output.print_json(result.to_dict())
    else:
        print("\n".join(map(_printable, _summary(result))))
    if not result.ok:
        raise typer.Exit(exits.FAULTS_FOUND)


def _print_own(result: "Verification", json: bool) -> None:
    report = str(result.reports[0])
    if json:
        output.print_json({"report": report} | result.to_dict())
    else:
        verdict = " ".join(fault.message for fault in result.faults) or "as planned"
        # One write, so that the ranks' lines do not interleave.
        sys.stdout.write(f"{report} {verdict}\n")


def _summary(result: "Verification") -> list[str]:
    ranks = len(result.planned)
    if not result.reports:
        return [
            f"None of the {counted(ranks, 'rank')} reported; launch probe.sh or `placer verify`, "
            "and give what that printed, such as [placer rank=0 host=n1 gpu=0]."
        ]
    lines = []
    runs = itertools.groupby(
        enumerate(result.faults),
        lambda item: (item[1].rank - item[0], item[1].kind, _host(result, item[1].rank)),
    )
    for (_, kind, host), run in runs:
        faults = [fault for _, fault in run]
        if kind == "missing" and len(faults) > 1:
            span = f"{faults[0].rank} to {faults[-1].rank}"
            lines.append(f"Ranks {span} did not report; they belong on {host}.")
        else:
            lines += [fault.message for fault in faults]
    if unchecked := result.unchecked_gpus:
        lines.append(f"Only the host was checked for {counted(unchecked, 'rank')} with GPU UUIDs.")
    wrong = len({fault.rank for fault in result.faults if fault.rank < ranks})
    return [*lines, f"As planned: {ranks - wrong:,} of {counted(ranks, 'rank')}."]


def _host(result: "Verification", rank: int) -> str | None:
    return result.planned[rank].host if rank < len(result.planned) else None


def _printable(line: str) -> str:
    return line if line.isprintable() else repr(line)[1:-1]
