"""Prints placer's times against SimGrid's: python -m benchmarks.simulation [WORD ...]

Words choose the cases that have one of them in their names. It exits with 1 if a row misses.
"""

import itertools
import sys

import numpy as np

from benchmarks.simulation.agreement import TOLERANCE, Agreement, compare, replay_all
from benchmarks.simulation.cases import CASES, placements
from benchmarks.simulation.replay import simgrid_python

PLACEMENTS = 30
ROUTINGS = ("ecmp", "adaptive", "pinned")
_HEADER = (
    *("Job and fabric", "Routing", "Phases", "Median gap", "Worst gap", "Past 5%"),
    *("Distinct times", "Slowest / fastest", "Tau", "Holds"),
)


def _figures(found: Agreement) -> list[str]:
    gaps, totals = np.abs(found.gaps), found.theirs.sum(axis=1)
    return [
        str(len(gaps)),
        f"{np.median(gaps):.1%}",
        f"{gaps.max():.1%}",
        str(np.count_nonzero(gaps > TOLERANCE)),
        str(found.ranks[1].max() + 1),
        f"{totals.max() / totals.min():.2f}",
        f"{found.tau:.3f}",
        "yes" if found.holds else "NO",
    ]


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main(words: list[str]) -> int:
    if not simgrid_python():
        sys.exit("SimGrid is not installed; run `apt-get install python3-simgrid`.")
    cases = [case for case in CASES if not words or any(word in case.name for word in words)]
    if not cases:
        sys.exit(f"No case has such a name; they are: {' / '.join(x.name for x in CASES)}.")
    _print_row(*_HEADER)
    _print_row("---", "---", *["---:"] * (len(_HEADER) - 2))
    rows = []
    for case, routing in itertools.product(cases, ROUTINGS):
        workload = case.workload()
        chosen = placements(workload, case.fabric(routing), PLACEMENTS)
        found = compare(replay_all(workload, chosen))
        _print_row(case.name, routing, *_figures(found))
        rows.append(found)
    gaps = np.concatenate([row.gaps for row in rows])
    print(
        f"\nSimGrid {rows[0].version}. Of {len(gaps):,} phases, {np.sum(abs(gaps) <= 1e-3):,} are "
        f"within 0.1% and {np.sum(abs(gaps) <= TOLERANCE):,} within {TOLERANCE:.0%}. Gaps run from "
        f"{gaps.min():+.3%} to {gaps.max():+.3%}."
    )
    return int(not all(row.holds for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
