"""Which run holds each GPU, as arrays by host and GPU, so that no question scans the jobs."""

import numpy as np

from placer.arrays import Bools, Floats, Ints, sum_by
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.replay.simulation.records import JobRun

NOBODY = np.iinfo(np.int64).max
LEVEL = 2**32  # the worth of one level of priority


class Occupancy:
    """The state of each GPU.

    A run is identified by its worth, a number that is higher for a higher priority and then for
    an earlier start. The lowest is evicted first.
    """

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.working = fabric.free.copy()
        self.free = fabric.free.copy()  # working, and neither held nor promised
        self.promised = np.zeros_like(self.free)
        self.leaving = np.zeros_like(self.free)
        self.worth = np.full(self.free.shape, NOBODY)
        self.quota = np.zeros(self.free.shape, dtype=np.int64)
        self.works_from = np.zeros(self.free.shape)
        self._ends = np.zeros(self.free.shape)
        self._promised_ends = np.zeros(self.free.shape)
        self.runs: dict[int, JobRun] = {}
        self.busy_gpus = 0
        self.working_gpus = int(self.working.sum())
        self._outages = [0] * len(fabric.hosts)
        self._free_on_host = self.free.sum(axis=1)
        self._working_on_host = self.working.sum(axis=1)
        self._group = fabric.host_groups[0]
        self._groups = int(self._group.max()) + 1
        self._working_in_group = self._by_group(self._working_on_host)
        self._starts = 0

    def take(self, run: JobRun) -> None:
        self._starts += 1
        worth = (run.task.level + 1) * LEVEL - self._starts
        gpus = run.placement.host, run.placement.gpu
        self.runs[worth] = run
        self.worth[gpus], self.quota[gpus] = worth, run.task.quota
        self.works_from[gpus] = run.works_from
        self._ends[gpus] = run.works_from + run.task.work_left
        self.busy_gpus += run.placement.ranks
        self._refresh(run.placement.host)

    def give_back(self, run: JobRun) -> None:
        host, gpu = run.placement.host, run.placement.gpu
        del self.runs[int(self.worth[host[0], gpu[0]])]
        self.worth[host, gpu], self.leaving[host, gpu] = NOBODY, False
        self.busy_gpus -= run.placement.ranks
        self._refresh(host)

    def promise(self, placement: Placement, until: float | None) -> None:
        """Keep GPUs for a job that is expected to end then. None takes the promise back."""
        gpus = placement.host, placement.gpu
        self.promised[gpus], self._promised_ends[gpus] = until is not None, until or 0
        self._refresh(placement.host)

    def expected_ends(self) -> Floats:
        """Return when each held or promised GPU comes free, if all jobs run at full speed."""
        return np.where(self.promised, self._promised_ends, self._ends)

    def count_outage(self, host: int, change: int) -> None:
        """Start (+1) or end (-1) an outage. They may overlap: a host works when it has none."""
        self._outages[host] += change
        self.working[host] = self.fabric.free[host] & (self._outages[host] == 0)
        self._working_on_host[host] = self.working[host].sum()
        self._working_in_group = self._by_group(self._working_on_host)
        self.working_gpus = int(self._working_on_host.sum())
        self._refresh(np.array([host]))

    def runs_on(self, hosts: int | Bools) -> list[JobRun]:
        """List the runs on these hosts, highest worth first."""
        worths = np.unique(self.worth[hosts])[::-1].tolist()
        return [self.runs[worth] for worth in worths if worth != NOBODY]

    def whole_host_gpus(self) -> int:
        size = self.fabric.gpus_per_host
        return size * int(np.count_nonzero(self._free_on_host == size))

    def whole_groups(self) -> Bools:
        """Mark the leaf groups that have working GPUs, all of them free."""
        free = self._by_group(self._free_on_host)
        whole: Bools = (free == self._working_in_group) & (free > 0)
        return whole

    def whole_group_gpus(self) -> float:
        return float(self._working_in_group @ self.whole_groups())

    def _by_group(self, per_host: Ints) -> Floats:
        return sum_by(self._group, per_host.astype(np.float64), self._groups)

    def _refresh(self, hosts: Ints) -> None:
        free = self.working[hosts] & (self.worth[hosts] == NOBODY) & ~self.promised[hosts]
        self.free[hosts] = free
        self._free_on_host[hosts] = free.sum(axis=1)
