"""Compare predicted step times with a table of measured runs, and fit the model's constants.

The table is one for `placer estimate --runs`, with two more columns: `target_step_time_s`, and
`source`, by which rows are left out of the fit together.

The default table, published_runs.csv, links each run to its publication. A blank setting is one
that the publication does not give. The times of korthikanti, megascale and dgxc are as published.
Those of bridge, torchtitan and foundry are worked out from tokens per second, and those of sc21 and
megatron-h100 from FLOP/s, by each source's way of counting. Five runs have no time, because their
sources do not say how they count.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from placer.calibration import Calibration
from placer.score.timing.step_time import estimate_seconds
from placer.studies.runs import PublishedRun, load_runs

PUBLISHED_RUNS = Path(__file__).with_name("published_runs.csv")
# For each fitted constant: what we would assume with no data, how unsure that is, and its range.
PRIORS = {
    "matmul_share": (0.9, 0.1, 0.5, 1),
    "attention_share": (0.6, 0.15, 0.3, 1),
    "memory_passes": (2, 1.5, 0, 20),
    "blocking_overlap": (0.5, 0.3, 0, 1),
    "background_overlap": (0.8, 0.2, 0, 1),
}
_PRIOR_WEIGHT = 0.02  # one deviation from a prior counts as much as this error on one run
_OUTLIER = 0.03  # larger errors count linearly


def errors(runs: Sequence[PublishedRun], targets: np.ndarray, constants: Calibration) -> np.ndarray:
    calibrated = (run.with_calibration(constants) for run in runs)
    return np.array([estimate_seconds(x.fastest(), x.fabric) for x in calibrated]) / targets - 1


def fit(runs: Sequence[PublishedRun], targets: np.ndarray) -> Calibration:
    """Starts from the priors, so that nothing learnt from other rows leaks in."""
    start, spread, low, high = np.array(list(PRIORS.values()), dtype=float).T

    def constants(values: np.ndarray) -> Calibration:
        return Calibration(**dict(zip(PRIORS, values, strict=True)))

    def residuals(values: np.ndarray, settled: Sequence[PublishedRun]) -> np.ndarray:
        misses = np.log1p(errors(settled, targets, constants(values)))
        return np.concatenate([misses, _PRIOR_WEIGHT * (values - start) / spread])

    values = start
    # The constants decide how blanks are filled, and the other way round.
    for _ in range(2):
        filled = (run.with_calibration(constants(values)) for run in runs)
        settled = [PublishedRun(x.run_id, x.fabric, (x.fastest(),), x.blanks) for x in filled]
        options = {"bounds": (low, high), "loss": "soft_l1", "f_scale": _OUTLIER, "x_scale": spread}
        values = least_squares(residuals, values, args=[settled], ftol=1e-5, **options).x
    return constants(values)


def measured_runs(path: Path) -> tuple[list[PublishedRun], pd.DataFrame]:
    table = pd.read_csv(path)
    has_target = table.target_step_time_s.notna()
    runs = [run for run, wanted in zip(load_runs(path), has_target, strict=True) if wanted]
    return runs, table[has_target].reset_index()


def left_out_errors(runs: Sequence[PublishedRun], table: pd.DataFrame) -> np.ndarray:
    """Each row's error under constants that were fitted without its source."""
    found, targets = np.zeros(len(runs)), table.target_step_time_s.to_numpy()
    for source in table.source.unique():
        rest, own = (np.flatnonzero((table.source == source) == side) for side in (False, True))
        constants = fit([runs[at] for at in rest], targets[rest])
        found[own] = errors([runs[at] for at in own], targets[own], constants)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.step_times", description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, default=PUBLISHED_RUNS, metavar="RUNS.csv")
    runs, table = measured_runs(parser.parse_args().table)
    targets = table.target_step_time_s.to_numpy()
    fitted = fit(runs, targets)
    print("| Constant | Shipped | Fitted now |\n|---|---:|---:|")
    for name in PRIORS:
        print(f"| `{name}` | {getattr(Calibration(), name):g} | {getattr(fitted, name):.3f} |")

    table["error"] = errors(runs, targets, Calibration())
    table["left_out"] = left_out_errors(runs, table)
    print("\n| Source | Runs | Median error | Mean error | Median, left out of the fit |")
    print("|---|---:|---:|---:|---:|")
    for source, rows in [*table.groupby("source"), ("all", table)]:
        error, left_out = rows.error.abs(), rows.left_out.abs().median()
        figures = f"{error.median():.1%} | {error.mean():.2%} | {left_out:.1%}"
        print(f"| {source} | {len(rows)} | {figures} |")
    print("\n| Run | Error |\n|---|---:|")
    for row in table.sort_values("error", key=abs, ascending=False).itertuples():
        print(f"| {row.run_id} | {row.error:+.1%} |")


if __name__ == "__main__":
    main()
