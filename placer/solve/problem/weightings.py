"""The costs that the search minimises. The time objective tries several and scores each."""

from collections.abc import Mapping

import numpy as np

from placer.fabric.graph import Fabric
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.link_strain import effective_gbps
from placer.solve.problem.partition import PartitionProblem

# Leaving an NVLink domain costs no tier bytes, so it only breaks ties.
_TIE_BREAK = 1e-7
_RACK_WEIGHT = 1e-3
_PROHIBITIVE = 1e6
# Compute hides little of PP and EP traffic.
_EXPOSED = 5


def tier_bytes(pool: HostPool, break_ties: bool = True) -> PartitionProblem:
    """Return the problem whose cost is the bytes that cross each tier above the leaves."""
    return pool.problem(
        [_TIE_BREAK if break_ties else 0.0, *[1] * (pool.fabric.switches.tiers - 1)]
    )


def for_speed(pool: HostPool, kind_weights: Mapping[str, float]) -> PartitionProblem:
    """Return a problem in which leaving an NVLink domain counts too, and scarce tiers more."""
    return pool.problem([1.0, *_oversubscription(pool.fabric)], kind_weights)


def for_repair(pool: HostPool, for_time: bool = False) -> PartitionProblem:
    """Return the problem for a repair. Units are single slots, so weights keep TP in one rack."""
    if for_time:
        tp = _PROHIBITIVE if pool.has_racks else 1
        return for_speed(pool, {"tp": tp, "pp": _EXPOSED, "ep": _EXPOSED})
    tiers = [_RACK_WEIGHT, *[1] * (pool.fabric.switches.tiers - 1)]
    return pool.problem(tiers, {"tp": _PROHIBITIVE} if pool.has_racks else {})


def are_alike(one: PartitionProblem, other: PartitionProblem) -> bool:
    """Return whether two problems' costs differ only by a factor."""
    totals = one.weights.sum(), other.weights.sum()
    return np.allclose(one.weights * totals[1], other.weights * totals[0], rtol=1e-6, atol=0)


def _oversubscription(fabric: Fabric) -> list[float]:
    """Return, for each tier above the leaves, NIC bandwidth over the bandwidth that reaches it."""
    reaching = fabric.sum_by_tier_reached(effective_gbps(fabric))
    nics = fabric.nic_leaf.size * fabric.description.host.nic_gbps
    return [round(min(max(nics / max(gbps, 1e-9), 1), 100), 3) for gbps in reaching[1:].tolist()]
