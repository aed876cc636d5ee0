"""Parallel degrees, and the rank groups that Megatron-Core builds from them."""

import math
from dataclasses import dataclass

import numpy as np

from placer.arrays import Ints
from placer.errors import InputError, quoted

AXES = ("tp", "cp", "ep", "dp", "pp")
DEFAULT_ORDER = "-".join(AXES)
PIPELINE_INSIDE = "tp-cp-ep-pp-dp"
_DENSE_GROUPS = ("tp", "cp", "dp", "dp-cp", "pp", "tp-pp", "tp-cp", "tp-dp-cp")
_EXPERT_GROUPS = {"expert-tp": "tp", "ep": "ep", "expert-dp": "dp", "expert-tp-ep": "tp-ep"}
GROUP_NAMES = (*_DENSE_GROUPS, "embedding", "position-embedding", *_EXPERT_GROUPS)


def full_order(order: str) -> str:
    """Complete a rank order to five axes. Omitted `cp` and `ep` go where Megatron has them."""
    axes = order.lower().replace(",", "-").replace(" ", "").split("-")
    for axis, before in (("cp", "tp"), ("ep", "cp")):
        if axis not in axes and before in axes:
            axes.insert(axes.index(before) + 1, axis)
    if sorted(axes) != sorted(AXES):
        raise InputError(
            f"--order {quoted(order)} must name tp, dp and pp once each, fastest first, "
            f"as in {DEFAULT_ORDER} or tp-cp-ep-pp-dp."
        )
    return "-".join(axes)


@dataclass(frozen=True)
class Parallelism:
    """How a job is split. Experts reuse the same GPUs, so `ep` and `etp` add none."""

    tp: int = 1
    pp: int = 1
    dp: int = 1
    cp: int = 1
    ep: int = 1
    etp: int = 1
    vpp: int = 1
    order: str = DEFAULT_ORDER

    def __post_init__(self) -> None:
        stage = self.world // self.pp
        if stage % (self.etp * self.ep):
            raise InputError(
                f"etp {self.etp} x ep {self.ep} is {self.etp * self.ep}, which does not divide "
                f"the {stage:,} GPUs of a pipeline stage; change --ep or --etp."
            )
        if self.vpp > 1 and self.pp == 1:
            raise InputError(f"--vpp {self.vpp} interleaves pipeline stages; give --pp 2 or more.")

    @property
    def world(self) -> int:
        return self.tp * self.cp * self.dp * self.pp

    @property
    def expert_dp(self) -> int:
        return self.world // (self.etp * self.ep * self.pp)

    def _sizes(self, experts: bool) -> dict[str, int]:
        """Return each axis's size, fastest first."""
        sizes = {"tp": self.tp, "cp": self.cp, "ep": 1, "dp": self.dp, "pp": self.pp}
        if experts:
            sizes |= {"tp": self.etp, "cp": 1, "ep": self.ep, "dp": self.expert_dp}
        return {axis: sizes[axis] for axis in self.order.split("-")}

    def stride(self, axis: str) -> int:
        """Return the rank distance of one step along an axis. Prefix `ep-` for expert layers."""
        sizes = self._sizes(experts=axis.startswith("ep"))
        return math.prod(list(sizes.values())[: list(sizes).index(axis[-2:])])

    def coordinates(self) -> dict[str, Ints]:
        """Return every rank's index along each axis."""
        ranks = np.arange(self.world)
        return {
            axis: ranks // self.stride(axis) % getattr(self, axis)
            for axis in ("tp", "cp", "dp", "pp", "ep")
        }

    def groups(self, name: str) -> Ints:
        """Return the groups called `name`, one per row, in Megatron-Core's order."""
        if name == "embedding":
            return self.groups("pp")[:, sorted({0, self.pp - 1})]
        if name == "position-embedding":
            return self.groups("pp")[:, :1]
        sizes = self._sizes(experts=name in _EXPERT_GROUPS)
        inside = _EXPERT_GROUPS.get(name, name).split("-")
        slowest_first = list(reversed(sizes))
        grid = np.arange(self.world).reshape([sizes[axis] for axis in slowest_first])
        inside_last = sorted(range(len(sizes)), key=lambda at: slowest_first[at] in inside)
        return grid.transpose(inside_last).reshape(-1, math.prod(sizes[axis] for axis in inside))

    def all_groups(self) -> dict[str, list[list[int]]]:
        return {name: self.groups(name).tolist() for name in GROUP_NAMES}
