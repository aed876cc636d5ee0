"""Slurm's topology/block, the one policy that makes a job wait for a tidy place."""

import functools
from dataclasses import dataclass

import numpy as np

from placer.arrays import Bools, Ints, occurrence
from placer.fabric.placement import Placement
from placer.replay.histories.templates import JobTemplates
from placer.replay.policies.policy import Policy
from placer.solve import PreparedJob
from placer.solve.baselines import slurm_block
from placer.solve.baselines.request import FreePlaceTree, host_domains


@dataclass(frozen=True, eq=False)
class _Blocks:
    """One island as one gang sees it."""

    hosts: Ints  # those that it can use
    block: Ints  # of each; runs are aligned to block 0
    width: int
    shape: slurm_block.Shape

    @functools.cached_property
    def _padded(self) -> int:
        return (int(self.block.max()) // self.shape.run + 1) * self.shape.run

    def room(self, idle: Bools) -> Ints:
        """Places by block, padded to whole runs."""
        hosts = np.bincount(self.block[idle[self.hosts]], minlength=self._padded)
        return hosts if self.width == 1 else hosts // self.width

    def holds(self, idle: Bools) -> bool:
        shape, room = self.shape, self.room(idle)
        if shape.run > 1:
            sub_runs = room.reshape(-1, shape.run // shape.sub_run, shape.sub_run).sum(axis=2)
            room = np.sort(sub_runs)[:, -shape.most_sub_runs :].sum(axis=1)
        return bool(room[room.argmax()] >= shape.segment)


class SlurmBlock(Policy):
    """A job waits until an aligned run of blocks holds it, unless none ever could."""

    def __init__(self, templates: JobTemplates, seed: int) -> None:
        super().__init__(templates, seed)
        cluster = FreePlaceTree.of(np.arange(len(self.group)), host_domains(self.fabric))
        self._block = cluster.domain[0][np.argsort(cluster.places)]
        self._block_hosts = int(np.bincount(cluster.free[0]).argmax())
        self._known: dict[PreparedJob, list[_Blocks]] = {}

    def _islands(self, gang: PreparedJob) -> list[_Blocks]:
        """Those whose blocks hold the gang when they are empty."""
        if gang not in self._known:
            size, found = max(1, self._block_hosts // gang.width), []
            for island in np.unique(gang.island[gang.can_use]) if not gang.is_pinned else ():
                inside = gang.island == island
                hosts = np.flatnonzero(inside & gang.can_use)
                block = self._block[hosts] - self._block[inside].min()
                runs = slurm_block.DEFAULT_RUNS
                shape = slurm_block.Shape.of(gang.units, size, int(block.max()) + 1, runs)
                found.append(_Blocks(hosts, block, gang.width, shape))
            self._known[gang] = [each for each in found if each.holds(gang.can_use)]
        return self._known[gang]

    def holds(self, gang: PreparedJob, idle: Bools) -> bool:
        islands = self._islands(gang)
        return any(each.holds(idle) for each in islands) if islands else gang.fits(idle)

    def arrange(self, gang: PreparedJob, free: Bools) -> Placement:
        idle = self.idle(free)
        if not (blocks := next((x for x in self._islands(gang) if x.holds(idle)), None)):
            return super().arrange(gang, free)
        shares = slurm_block.choose(blocks.room(idle), gang.units, blocks.shape)
        assert shares is not None, "the blocks hold the job"
        pool = next(x for x in gang.pools(idle, free) if x.hosts[0, 0] in blocks.hosts)
        block = blocks.block[np.searchsorted(blocks.hosts, pool.hosts[:, 0])]
        places = np.flatnonzero(occurrence(block) < shares[block])
        return pool.in_order(places[np.argsort(block[places], kind="stable")])
