"""Uneven expert routing, which no formula knows."""

import numpy as np
import pytest

import placer
from placer.workload.workload import Workload
from tests.builders import tree
from tests.tracing.generated import Profile, one_per_stage, record
from tests.tracing.inference.test_restoring import MOE
from tests.workload.jobs import edges, job


def exchange(tmp_path, tokens, ranks):
    """Every rank sends tokens[j] to rank j, and each then returns what it got."""
    for rank in ranks:
        profile = Profile(rank, len(tokens))
        group = profile.group(range(len(tokens)), "EXPERT_MODEL_PARALLEL_GROUP")
        for splits in (tokens, [tokens[rank]] * len(tokens)):
            profile.call("all_to_allv", group, sum(splits), splits=splits)
        profile.save(tmp_path)
    return edges(placer.load_trace(tmp_path).traffic(), "ep")


@pytest.mark.parametrize("ranks", [range(4), [0], [2], [1, 3]])
def test_splits_are_kept_and_missing_ranks_route_alike(ranks, tmp_path):
    tokens = [1000, 8000, 2000, 0]
    wanted = {(i, j): tokens[j] + tokens[i] for i in range(4) for j in range(4) if i != j}
    assert exchange(tmp_path, tokens, ranks) == pytest.approx(wanted)


def test_planning_from_the_trace_beats_planning_from_the_formula(tmp_path):
    # Two EP groups of four hosts, on leaves of 3, 3, 1 and 1: each group loses a host.
    run = job(MOE, 2, pp=2, dp=8, ep=8, etp=1)
    fabric, _ = tree([3, 3, 1, 1], gpus=2)
    formula = Workload("formula", run)
    costs = []
    for cold_host in range(4):
        popularity = np.where(np.arange(8) // 2 == cold_host, 1, 21)

        def route(rank, members, size, popularity=popularity):
            """Half the calls go to the experts, and half come back."""
            return size * (popularity + popularity[members.index(rank)]) // 256

        folder = record(run, tmp_path / str(cold_host), one_per_stage(run), route=route)
        trace = placer.load_trace(folder)
        plans = [placer.plan(each, fabric, objective="bytes") for each in (trace, formula)]
        costs.append([placer.evaluate(trace, x.placement).score.tier_bytes for x in plans])
        hosts = plans[0].placement.hosts
        assert {hosts[cold_host], hosts[4 + cold_host]} == {"h6", "h7"}
    # The formula cuts off the same host every time, so it can be right once at most.
    # A hot host's 12 pairs weigh 8 x 42 + 4 x 22, and a cold one's 12 x 22. A unit is 1/256 of
    # a call of 32 tokens x 2 experts x 512 bytes: each way, in 32 calls, for two groups.
    saving = (8 * 42 + 4 * 22 - 12 * 22) * 128 * 2 * 32 * 2
    assert sorted(theirs - ours for ours, theirs in costs) == [0, saving, saving, saving]
