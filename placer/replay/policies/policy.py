"""What all placement policies share: when a job fits, and how a failed host is replaced."""

import functools
from collections.abc import Hashable

import numpy as np

from placer.arrays import Bools, Floats, Ints
from placer.errors import DoesNotFitError, counted, quoted
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.replay.histories.history import Submission
from placer.replay.histories.templates import JobTemplates
from placer.solve import HostPool, PreparedJob
from placer.solve.baselines import koordinator, simple
from placer.solve.baselines.request import FreePlaceTree, host_domains


class PlacementPolicy:
    """Chooses GPUs. `free` is by host and GPU, and is never changed or kept.

    By default a job of one host takes the fullest that holds it, a larger job the best fit, and
    the nearest spare replaces a failed host.
    """

    def __init__(self, templates: JobTemplates, seed: int) -> None:
        self.templates, self.fabric, self.seed = templates, templates.fabric, seed
        self.group = self.fabric.host_groups[0]
        self._ones = np.ones(self.fabric.gpus_per_host, dtype=np.float32)
        self.offered = self.count(self.fabric.free)
        self._word = f"u{len(self._ones)}" if len(self._ones) in (1, 2, 4, 8) else ""
        usable = np.ascontiguousarray(self.fabric.free)
        self._offered_words = usable.view(self._word or "u1").ravel()

    def count(self, free: Bools) -> Floats:
        """Count the free GPUs of each host. A product is several times quicker than a sum."""
        counts: Floats = free @ self._ones  # type: ignore[assignment]
        return counts

    def idle(self, free: Bools) -> Bools:
        """Mark the hosts that run no job."""
        if self._word and free.flags.c_contiguous:
            # A host's flags read as one number; a reservation asks this a million times.
            taken: Ints = self._offered_words & ~free.view(self._word).ravel()
            return np.logical_not(taken)
        return np.greater_equal(self.count(free), self.offered)

    def shape(self, job: Submission) -> Hashable:
        """Return a key that is equal for jobs that fit in the same cases."""
        return job.gpus if self._is_small(job) else self.templates.key(job)

    def _is_small(self, job: Submission) -> bool:
        return job.gpus <= len(self._ones)

    def fits(self, job: Submission, free: Bools) -> bool:
        """Say quickly whether `place` would succeed. Freeing more GPUs never makes it false."""
        if self._is_small(job):
            return bool(self.count(free).max() >= job.gpus)
        prepared = self.templates.prepared(job)
        return prepared is not None and self.holds(prepared, self.idle(free))

    def place(self, job: Submission, free: Bools) -> Placement:
        if not self.fits(job, free):
            raise DoesNotFitError(
                f"Job {quoted(job.job_id)} needs {counted(job.gpus, 'GPU')}, which the "
                f"{int(free.sum()):,} free ones cannot give under the hard rules; free more hosts."
            )
        if self._is_small(job):
            counts = self.count(free)
            host = self.choose_host(np.flatnonzero(counts >= job.gpus), counts)
            return _on_host(self.fabric, host, free, job.gpus)
        prepared = self.templates.prepared(job)
        assert prepared, "it fits"
        found = prepared.problem.example if prepared.is_pinned else self.arrange(prepared, free)
        return Placement(self.fabric, found.host, found.gpu)

    def repair(self, job: Submission, old: Placement, failed: int, free: Bools) -> Placement | None:
        """Replace the failed host from `free`, which lacks the job's GPUs, or return None."""
        free = free.copy()
        free[failed] = False
        if self._is_small(job):
            return self.place(job, free) if self.fits(job, free) else None
        prepared = self.templates.prepared(job)
        if not prepared or not len(spares := prepared.spares(old, failed, self.idle(free))):
            return None
        return self.replace_host(prepared, old, failed, spares, free)

    def holds(self, prepared: PreparedJob, idle: Bools) -> bool:
        return prepared.fits(idle)

    def choose_host(self, able: Ints, counts: Floats) -> int:
        """Choose among the hosts that are able to hold a job of one host."""
        return int(able[counts[able].argmin()])

    def arrange(self, prepared: PreparedJob, free: Bools) -> Placement:
        """Place a job of several hosts, by default in the tightest host pool that holds it."""
        return self.in_pool(prepared, prepared.pools(self.idle(free), free)[0])

    def in_pool(self, prepared: PreparedJob, pool: HostPool) -> Placement:
        return simple.best_fit(pool)

    def replace_host(
        self, prepared: PreparedJob, old: Placement, failed: int, spares: Ints, free: Bools
    ) -> Placement | None:
        moved = (prepared.moved(old, failed, int(x)) for x in self.spare_order(spares, failed))
        return next(filter(prepared.keeps_rules, moved), None)

    def spare_order(self, spares: Ints, failed: int) -> Ints:
        labels = host_domains(self.fabric)
        distance = (labels[:, spares] != labels[:, [failed]]).sum(axis=0)
        return spares[np.argsort(distance, kind="stable")]


def _on_host(fabric: Fabric, host: int, free: Bools, gpus: int) -> Placement:
    """Choose GPUs whose own NIC works, under as few NICs and PCIe switches as possible."""
    nic = fabric.nearest_nic[host]
    usable = free[host] & fabric.nic_up[host, nic]
    if np.count_nonzero(usable) < gpus:
        usable = free[host]
    return Placement(fabric, np.full(gpus, host), _closest(usable.tobytes(), nic.tobytes(), gpus))


@functools.lru_cache(maxsize=4096)
def _closest(usable: bytes, nics: bytes, gpus: int) -> Ints:
    free = np.flatnonzero(np.frombuffer(usable, dtype=np.bool_))
    nic = np.frombuffer(nics, dtype=np.int64)[free]
    # NICs that share a PCIe switch or a socket differ only in their low bits.
    labels = nic >> np.arange(int(nic.max()).bit_length() + 1)[:, None]
    chosen = koordinator.choose(FreePlaceTree.of(free, labels), gpus)
    assert chosen is not None, "the host has enough free GPUs"
    chosen = np.sort(chosen)
    chosen.flags.writeable = False
    return chosen
