"""The screen that `traffic` prints."""

from collections.abc import Iterable

import numpy as np
from rich.console import Console

from placer.report.figures import gigabytes, job_title
from placer.report.screens.terminal import plain, print_list, print_table
from placer.workload.traffic.matrix import KINDS, Traffic
from placer.workload.workload import Workload


def print_traffic(
    console: Console,
    workload: Workload,
    matrix: Traffic,
    assumptions: Iterable[str],
    out: str | None,
    predicted: Traffic | None = None,
) -> None:
    console.print(plain(f"{job_title(workload)}\n", "bold"))
    rows, sent = [], np.zeros((len(KINDS), matrix.ranks))
    np.add.at(sent, (matrix.kind, matrix.src), matrix.bytes)  # copies no column of a large table
    for kind, count, mine in zip(KINDS, np.bincount(matrix.kind), sent, strict=False):
        if count:
            rows.append([kind, f"{count:,}", gigabytes(mine.sum()), gigabytes(mine.max())])
    print_table(console, ["per step", "connections", "GB in all", "most GB from one GPU"], rows)
    if predicted:
        console.print()
        _print_against(console, matrix.bytes_by_kind(), predicted.bytes_by_kind())
    print_list(console, "Assumed", assumptions)
    if out:
        console.print(plain(f"\nWrote {out}"))


def _print_against(console: Console, measured: dict[str, int], predicted: dict[str, int]) -> None:
    rows = [
        [
            kind,
            gigabytes(measured[kind]),
            gigabytes(predicted[kind]),
            f"{measured[kind] / predicted[kind]:.3f}" if predicted[kind] else "-",
        ]
        for kind in KINDS
        if measured[kind] or predicted[kind]
    ]
    print_table(console, ["per step", "GB measured", "GB predicted", "ratio"], rows)
