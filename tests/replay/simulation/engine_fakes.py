"""A placement policy and a network simple enough to follow by hand, and a record of their use."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placer.fabric.placement import Placement
from placer.replay.histories.history import Submission
from placer.replay.scheduling.cluster_policy import ClusterPolicy
from placer.replay.simulation.cluster import Cluster
from placer.replay.simulation.engine import Engine
from placer.replay.simulation.records import JobSpeed, Timeline
from tests.builders import tree


class FirstFit:
    """Small jobs take the first host with room, and others the first wholly free hosts."""

    def __init__(self, fabric):
        self.fabric = fabric

    def shape(self, job):
        return job.gpus

    def _hosts(self, job, free):
        return np.flatnonzero(free.sum(axis=1) >= min(job.gpus, free.shape[1]))

    def fits(self, job, free):
        return len(self._hosts(job, free)) * free.shape[1] >= job.gpus

    def place(self, job, free):
        hosts = self._hosts(job, free)[: math.ceil(job.gpus / free.shape[1])]
        row, gpu = np.nonzero(free[hosts])
        return Placement(self.fabric, hosts[row][: job.gpus], gpu[: job.gpus])

    def repair(self, job, old, failed, free):
        spares = np.flatnonzero(free.all(axis=1))
        if not len(spares):
            return None
        return Placement(self.fabric, np.where(old.host == failed, spares[0], old.host), old.gpu)


@dataclass
class Stay:
    job: Submission
    gpus: list
    start: float
    end: float = math.inf


class OneLink:
    """Jobs on several hosts run at `alone`, and if `is_shared` split that by weight."""

    def __init__(self, alone=1, is_shared=False):
        self.alone, self.is_shared = alone, is_shared
        self.weights, self.stays, self.open = {}, [], {}
        self.speeds = []  # time, job id, speed
        self.clock = lambda: 0

    def start(self, job, placement, weight):
        assert job.job_id not in self.open
        gpus = list(zip(placement.host.tolist(), placement.gpu.tolist(), strict=True))
        self.open[job.job_id] = Stay(job, gpus, self.clock())
        self.stays.append(self.open[job.job_id])
        if len({host for host, _ in gpus}) == 1:
            return self._report({job.job_id: JobSpeed(1, 1, 0)})
        self.weights[job.job_id] = weight
        return self._speeds()

    def stop(self, job):
        self.open.pop(job.job_id).end = self.clock()
        return self._speeds() if self.weights.pop(job.job_id, None) else {}

    def _speeds(self):
        total = sum(self.weights.values())
        shares = {name: w / total if self.is_shared else 1 for name, w in self.weights.items()}
        return self._report(
            {n: JobSpeed(self.alone * s, self.alone, 10) for n, s in shares.items()}
        )

    def _report(self, speeds):
        self.speeds += [(self.clock(), name, speed.current) for name, speed in speeds.items()]
        return speeds


class Replayed(NamedTuple):
    jobs: dict
    timeline: Timeline
    network: OneLink

    @property
    def spans(self):
        return {name: (outcome.start, outcome.end) for name, outcome in self.jobs.items()}


def job(name, submit, duration, gpus, **more):
    return Submission(name, submit, duration, gpus, **more)


def replay(jobs, leaves=(4,), per_host=1, network=None, seed=0, placing=FirstFit, **rules):
    """Unless the rules say otherwise, saving takes 10 s and restoring 20 s."""
    fabric, _ = tree(list(leaves), gpus=per_host)
    costs = {"save_seconds": 10, "restore_seconds": 20, "interval_seconds": 100}
    policy = ClusterPolicy.model_validate({"checkpoints": costs, **rules})
    network = network or OneLink()
    cluster = Cluster(fabric, placing(fabric), network, policy)
    network.clock = lambda: cluster.now
    outcomes, timeline = Engine(jobs, cluster, seed).run()
    return Replayed({outcome.job.job_id: outcome for outcome in outcomes}, timeline, network)
