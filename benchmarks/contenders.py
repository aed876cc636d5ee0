"""Runs each contender on one problem, and scores what it places."""

import functools
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import placer
from benchmarks import scotch, slurm
from benchmarks.cases import GB
from benchmarks.measuring import measure
from benchmarks.problems import Problem
from benchmarks.results import Row
from benchmarks.scoring import find_scorer
from placer.arrays import relabel
from placer.fabric.state.hostlist import compress
from placer.solve import prepare
from placer.solve.baselines import koordinator, slurm_tree
from placer.solve.baselines.registry import PEERS, run_baselines
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest
from placer.solve.baselines.shortlist import best_setting
from placer.solve.baselines.simple import best_fit
from placer.solve.candidates import CandidateScorer
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import Rules

CONTENDERS = ("placer", *PEERS, "slurmctld", "scotch")
PLACER = (sys.executable, "-m", "placer")

Outcome = tuple[placer.Placement | None, Row]


class Contest:
    """One problem, loaded once for all the contenders."""

    def __init__(self, problem: Problem, folder: Path, reference: Path | None) -> None:
        self.problem, self.folder, self.reference = problem, folder, reference
        self.options = problem.prepare(folder, reference)
        options = dict(self.options)
        traffic, model, gpus = (options.pop(name, None) for name in ("traffic", "model", "gpus"))
        self.fabric = placer.load_fabric(options.pop("fabric"), **options)
        if traffic:
            self.workload = placer.load_traffic(traffic)
        else:
            self.workload = placer.load_workload(model, gpus, fabric=self.fabric)
        self.scorer = CandidateScorer(self.workload, Rules(), problem.objective, 0, None)
        self._scores: dict[bytes, Row] = {}

    @functools.cached_property
    def pools(self) -> list[HostPool]:
        return prepare(self.workload, self.fabric, Rules(), 0).pools

    def run(self, name: str) -> Row:
        programs = {"placer": self._placer, "slurmctld": self._slurmctld, "scotch": self._scotch}
        placement, figures = programs[name]() if name in programs else self._baseline(name)
        if job := self.workload.job:
            figures["job"] = str(job.parallelism)
        return figures | (self._score(placement) if placement else {"refused": True})

    def _placer(self) -> Outcome:
        out = self.folder / "plan"
        flags = self.options | {"objective": self.problem.objective, "out": out}
        words = [x for name, value in flags.items() for x in (f"--{name.replace('_', '-')}", value)]
        run = measure([*PLACER, "plan", *words, "--json"])
        ranks = pd.read_csv(out / "ranks.csv").sort_values("rank")
        host = ranks.host.map(self.fabric.host_index).to_numpy()
        solver = json.loads(run.out)["solver"]
        figures = {"seconds": run.seconds, "peak_mb": run.peak_mb, "solver": solver}
        return placer.Placement(self.fabric, host, ranks.gpu.to_numpy()), figures

    def _baseline(self, name: str) -> Outcome:
        """Timed inside this process: it says how fast our code is, not the scheduler."""
        pools, started = self.pools, time.perf_counter()
        [(_, best)] = run_baselines([name], pools, self.scorer)
        return best and best.placement, {"seconds": time.perf_counter() - started}

    def _slurmctld(self) -> Outcome:
        """Slurm chooses the hosts, and the ranks fill them in switch order."""
        request = SchedulerRequest(self.pools[0])
        places = request.tree.places
        free = np.array(self.fabric.hosts)[request.pool.hosts[places, 0]]
        got = slurm.allocate(_topology(self.fabric), self.fabric.hosts, free, request.needed)
        placements = request.in_each_order([places[np.isin(free, got.hosts)]])
        best = best_setting("slurmctld", placements, request.pool, self.scorer)
        figures = {"seconds": got.seconds, "peak_mb": got.peak_mb, "version": got.version}
        return best.placement, figures

    def _scotch(self) -> Outcome:
        """Scotch does not choose hosts, so it is tried on those of three schedulers."""
        pool, traffic = self.pools[0], self.pools[0].traffic
        tree, needed = SchedulerRequest(pool).tree, len(traffic.need)
        fitted = np.searchsorted(pool.hosts[:, 0], pd.unique(best_fit(pool).host))
        choices = fitted, koordinator.choose(tree, needed), slurm_tree.choose(tree, needed, True)
        found = []
        # Its answer also depends on how the switches are numbered: by name, or roomiest first.
        for places in map(np.array, dict.fromkeys(map(tuple, [*map(np.sort, choices), fitted]))):
            labels = self.fabric.host_groups[:, pool.hosts[places, 0]]
            target = FreePlaceTree.of(places, np.array([relabel(level) for level in labels]))
            found += scotch.mappings(target, traffic.a, traffic.b, traffic.kind_bytes.sum(axis=0))
        best = best_setting("scotch", (pool.in_places(x) for x, _ in found), pool, self.scorer)
        return best.placement, {
            "seconds": sum(run.seconds for _, run in found),
            "one_run": statistics.median(run.cpu_seconds for _, run in found),
            "peak_mb": max(run.peak_mb for _, run in found),
        }

    def _score(self, placement: placer.Placement) -> Row:
        key = placement.host.tobytes() + placement.gpu.tobytes()
        if key not in self._scores:
            evaluation = placer.evaluate(self.workload, placement)
            if evaluation.violations:
                raise ValueError(evaluation.violations[0])
            scorer, cost = "placer", evaluation.score.tier_bytes / GB
            if self.problem.is_generated:
                scorer, score = find_scorer(self.reference)
                cost = score(self.folder, self._write_ranks(placement))
            self._scores[key] = {
                "cost": cost,
                "scorer": scorer,
                "wire_seconds": evaluation.score.comm_seconds,
                "step_seconds": evaluation.score.step_seconds,
            }
        return self._scores[key]

    def _write_ranks(self, placement: placer.Placement) -> Path:
        path = self.folder / "ranks.csv"
        columns = {"host": np.array(self.fabric.hosts)[placement.host], "gpu": placement.gpu}
        pd.DataFrame(columns).to_csv(path, index_label="rank")
        return path


def _topology(fabric: placer.Fabric) -> str:
    """The fabric's switches as Slurm's topology.conf."""
    names, key, lines = np.array(fabric.hosts), "Nodes", []
    for tier, labels in enumerate(fabric.host_groups):
        for group in range(labels.max() + 1):
            below = compress(dict.fromkeys(names[labels == group].tolist()))
            lines.append(f"SwitchName=tier{tier}-{group} {key}={below}\n")
        names, key = np.array([f"tier{tier}-{group}" for group in labels]), "Switches"
    return "".join(lines)
