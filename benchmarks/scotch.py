"""Maps a job onto given hosts with the real scotch_gmap, from Debian's scotch."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import Measured, measure
from placer.arrays import occurrence
from placer.solve.baselines.request import FreePlaceTree

# What a step inside a leaf costs is 1. Each pair is the cost of leaving a leaf, and the factor
# for each tier above. Scotch takes no cost of 0, so the first pairs come closest to tier bytes.
_WEIGHTINGS = ((100, 1), (10, 1), (10, 10), (1, 1))
# Scotch's 32-bit sums of weight times distance overflow without a word.
_MOST_COST = 6e8


def is_available() -> bool:
    return bool(shutil.which("scotch_gmap"))


def mappings(
    tree: FreePlaceTree, a: np.ndarray, b: np.ndarray, weight: np.ndarray
) -> Iterator[tuple[np.ndarray, Measured]]:
    """Each vertex's place, under each weighting. The tree has exactly one place per vertex."""
    size = len(tree.places)
    with tempfile.TemporaryDirectory() as name:
        graph, target, answer = (Path(name) / file for file in ("job.grf", "tree.tgt", "out.map"))
        for leaf_cost, factor in _WEIGHTINGS:
            costs = [1, *(leaf_cost * factor**tier for tier in range(tree.levels - 1))]
            scale = _MOST_COST / sum(costs) / (2 * weight.sum())
            graph.write_text(_graph(size, a, b, np.maximum(1, np.rint(weight * scale))))
            target.write_text(_target(tree, costs))
            run = measure(
                ["scotch_gmap", graph, target, answer, "-Cd", "-cbq", "-b0"],
                {"SCOTCH_PTHREAD_NUMBER": "1"},
            )
            vertex, spot = np.loadtxt(answer, dtype=np.int64, skiprows=1, ndmin=2).T
            yield tree.places[_one_to_one(spot[np.argsort(vertex)])], run


def _graph(size: int, a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> str:
    arcs: list[list[str]] = [[] for _ in range(size)]
    for one, other, value in zip(a.tolist(), b.tolist(), weight.tolist(), strict=True):
        arcs[one].append(f"{value:.0f} {other}")
        arcs[other].append(f"{value:.0f} {one}")
    lines = [" ".join([str(len(each)), *each]) for each in arcs]
    return "\n".join(["0", f"{size} {2 * len(a)}", "0 010", *lines, ""])


def _target(tree: FreePlaceTree, costs: list[int]) -> str:
    """The places as a part of the smallest regular tree that has room for them."""
    positions = [occurrence(tree.domain[0])]
    for parent, domain in zip(tree.parent, tree.domain, strict=False):
        positions.append(occurrence(parent)[domain])
    terminal, levels = np.zeros_like(tree.places), []
    for position, cost in zip(positions[::-1], costs[::-1], strict=True):
        if (fan_out := position.max() + 1) > 1:
            terminal = terminal * fan_out + position
            levels.append(f"{fan_out} {cost}")
    chosen = " ".join(map(str, terminal))
    return f"sub {len(terminal)} {chosen} tleaf {len(levels)} {' '.join(levels)}\n"


def _one_to_one(spot: np.ndarray) -> np.ndarray:
    """Scotch may give two vertices one place; the extra ones take the empty places in order."""
    extra = np.flatnonzero(occurrence(spot))
    spot[extra[np.argsort(spot[extra])]] = np.setdiff1d(np.arange(len(spot)), spot)
    return spot
