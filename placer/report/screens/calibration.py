"""The screen of `placer calibrate`."""

from rich.console import Console

from placer.measuring.results import CalibrationResult, CollectiveCheck, StepCheck
from placer.report.screens.terminal import plain, print_list, print_table
from placer.units import duration

_SENDRECV = "sendrecv is not fitted. If it is far below its prediction, pipeline sends may be too."


def print_calibration(console: Console, found: CalibrationResult, out: str) -> None:
    console.print(plain(f"Calibrated by {found.calibration.note}", "bold"))
    if found.collectives:
        console.print()
        rows = [
            [x.test, f"{x.ranks:,}", f"{x.hosts:,}", f"{x.bytes / 2**20:,.0f}", *_figures(x)]
            for x in found.collectives
        ]
        titles = ["busbw, GB/s", "ranks", "hosts", "MiB", "measured", "before", "", "after", ""]
        print_table(console, titles, rows)
    if step := found.step:
        console.print()
        titles = ["step", "measured", "before", "", "after", ""]
        print_table(console, titles, [[step.workload, *_figures(step)]])
    console.print()
    rows = [
        [name, f"{x.before:.4g}", f"{x.after:.4g}", x.reason]
        for name, x in found.constants.items()
        if x.fitted
    ]
    print_table(console, ["fitted", "before", "after", "from"], rows, words=(0, 3))
    alone: dict[str, list[str]] = {}
    for name, constant in found.constants.items():
        if not constant.fitted:
            alone.setdefault(constant.reason, []).append(f"{name} {constant.before:g}")
    print_list(console, "Left alone", [f"{', '.join(x)}: {why}." for why, x in alone.items()])
    print_list(console, "Warnings", found.warnings)
    sends = any(check.test == "sendrecv" for check in found.collectives)
    print_list(console, "Assumed", [*found.assumptions, *[_SENDRECV] * sends])
    console.print(plain(f"\nWrote {out}; give it to --calibration, with the same cluster flags."))


def _figures(check: CollectiveCheck | StepCheck) -> list[str]:
    def shown(value: float) -> str:
        return duration(value) if isinstance(check, StepCheck) else f"{value:,.1f}"

    cells = [shown(check.measured)]
    for predicted in (check.before, check.after):
        cells += [shown(predicted), f"{predicted / check.measured - 1:+z.0%}"]
    return cells
