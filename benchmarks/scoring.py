"""Scores a generated problem from its files alone, with none of placer's code."""

import functools
import re
import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import GB, GPUS_PER_HOST

Scorer = Callable[[Path, Path], float]


def tier_gigabytes(folder: Path, ranks_csv: Path) -> float:
    """A byte counts once for leaving its leaf, and again for its pod. ValueError if not valid."""
    traffic = pd.read_csv(folder / "traffic.csv")
    ranks = pd.read_csv(ranks_csv).sort_values("rank")
    _check(ranks, 1 + traffic[["src", "dst"]].max(axis=None), folder / "free.txt")
    switches = re.findall(r"SwitchName=(\S+) \w+=(\S+)", (folder / "topology.conf").read_text())
    above = {child: name for name, children in switches for child in children.split(",")}
    leaf = ranks.host.map(above)
    labels = (pd.factorize(tier)[0] for tier in (leaf, leaf.map(above)))
    size = traffic.bytes.to_numpy()
    return sum(int(size[label[traffic.src] != label[traffic.dst]].sum()) for label in labels) / GB


def _check(ranks: pd.DataFrame, world: int, free: Path) -> None:
    if not np.array_equal(ranks["rank"], np.arange(world)):
        raise ValueError(f"the ranks are not 0 to {world - 1}, once each")
    if ranks.duplicated(["host", "gpu"]).any() or not ranks.gpu.isin(range(GPUS_PER_HOST)).all():
        raise ValueError("two ranks share a GPU, or a GPU does not exist")
    if not ranks.host.isin(free.read_text().split()).all():
        raise ValueError("a busy host is used")
    if ranks.groupby(ranks["rank"] // GPUS_PER_HOST).host.nunique().max() > 1:
        raise ValueError("a slot is split between hosts")


@functools.cache
def find_scorer(reference: Path | None) -> tuple[str, Scorer]:
    """The reference folder's referee if there is one, and otherwise ours; with its name."""
    if reference and (referee := reference / "bench/referee.py").is_file():
        return "referee", runpy.run_path(str(referee))["score"]
    return "own", tier_gigabytes


def best_known(reference: Path | None) -> dict[str, float]:
    """Each case's best known cost at seed 1, from the reference folder's table."""
    if not reference or not (readme := reference / "bench/README.md").is_file():
        return {}
    tables = (part for part in readme.read_text().split("\n\n") if part.startswith("|"))
    lines = next(table for table in tables if "Best known" in table).splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: float(row[header.index("Best known")].replace(",", "")) for row in rows}
