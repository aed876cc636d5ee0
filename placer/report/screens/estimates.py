"""The screens of `placer estimate`."""

from collections.abc import Sequence

from rich.console import Console

from placer.errors import counted
from placer.fabric.graph import Fabric
from placer.report.figures import job_title, step_part
from placer.report.screens.terminal import plain, print_list, print_table
from placer.studies.estimating import Estimate, RunEstimate
from placer.units import duration, significant
from placer.workload.workload import Workload


def print_estimate(console: Console, workload: Workload, fabric: Fabric, found: Estimate) -> None:
    console.print(plain(job_title(workload, fabric.gpu), "bold"))
    headline = f"Predicted step {duration(found.step_seconds)}"
    if found.mfu is not None:
        headline += (
            f": {significant(found.tokens_per_second or 0)} tokens/s, "
            f"{significant(found.tokens_per_second_per_gpu or 0)} per GPU, MFU {found.mfu:.0%}"
        )
    console.print(plain(f"{headline}\n"))
    parts = dict(found.step_breakdown)
    if found.compute_breakdown:
        del parts["compute"]
        parts = found.compute_breakdown | parts
    rows = [
        [step_part(name), duration(seconds), f"{seconds / found.step_seconds:.1%}"]
        for name, seconds in parts.items()
        if seconds
    ]
    print_table(console, ["slowest stage", "time", "share"], rows)
    if found.memory_breakdown:
        console.print()
        rows = [[name, f"{size:,.1f}"] for name, size in found.memory_breakdown.items()]
        total = [f"in all, of {fabric.gpu.memory_gb:g}", f"{found.memory_gb:,.1f}"]
        print_table(console, ["fullest GPU", "GB"], [*rows, total])
    print_list(console, "Assumed", found.assumptions)


def print_runs(console: Console, runs: Sequence[RunEstimate]) -> None:
    rows = [
        [
            run.run_id,
            duration(run.step_seconds),
            significant(run.tokens_per_second_per_gpu or 0),
            f"{run.mfu:.1%}",
            f"{run.memory_gb:,.0f}" + "!" * (not run.fits),
        ]
        for run in runs
    ]
    titles = ["run", "predicted\nstep", "tokens/s\nper GPU", "MFU", "GB per\nGPU"]
    print_table(console, titles, rows)
    notes = [
        "No switch slows a run, and its hosts hold consecutive ranks.",
        "A blank setting is the fastest that fits in memory; --json lists them under `filled`.",
        *dict.fromkeys(note for run in runs for note in run.assumptions),
    ]
    if too_big := sum(not run.fits for run in runs):
        notes.append(f"Warning: {counted(too_big, 'run')}, marked !, would not fit in memory.")
    print_list(console, "Assumed", notes)
