"""Every plan keeps the hard rules, checked here from the rank groups alone."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

import placer
from tests.builders import GB, fabric, table


def plan_for(pool, model="llama-8b", objective="bytes", flags=None, **degrees):
    workload = placer.load_workload(model, fabric=pool, **degrees)
    return placer.plan(workload, pool, objective=objective, samples=2, **flags or {})


def roomy(*arguments, **options):
    return placer.load_fabric(*arguments, gpu_memory=10_000, **options)


def assert_rules_hold(plan):
    placement, pool, degrees = plan.placement, plan.placement.fabric, plan.workload.job.parallelism
    host, gpu = placement.host, placement.gpu
    assert len(set(zip(host, gpu, strict=True))) == degrees.world
    assert pool.free[host, gpu].all()
    assert len(placement.hosts) == len(set(placement.hosts))
    for group in (*degrees.groups("tp"), *degrees.groups("expert-tp")):
        assert len(set(pool.domain[host[group]])) == 1
    for group in (*degrees.groups("dp-cp"), *degrees.groups("expert-dp")):
        rails = {}
        for rank in group:
            rails.setdefault(pool.domain[host[rank]], set()).add(
                pool.gpu_rail[host[rank], gpu[rank]]
            )
        assert set.intersection(*rails.values())
    assert plan.violations == ()


@settings(max_examples=80)
@given(st.data())
def test_every_plan_keeps_the_hard_rules(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    degrees = {
        "tp": pick(1, 2, 4, 8),
        "pp": pick(1, 2, 3),
        "dp": pick(1, 2, 3, 4),
        "cp": pick(1, 1, 2),
    }
    degrees["order"] = pick("tp-dp-pp", "tp-dp-pp", "tp-pp-dp")
    gpus, rack = pick((8, 1), (8, 1), (4, 1), (4, 4))
    assume(degrees["tp"] <= gpus * rack)
    pool = roomy(
        pick("rail-optimized", "fat-tree", "rail-only"),
        hosts=pick(24, 40, 72),
        gpus_per_host=gpus,
        nics_per_host=pick(gpus, gpus, gpus // 2),
        hosts_per_domain=rack,
    )
    random = np.random.default_rng(data.draw(st.integers(0, 10**6)))
    free = (random.random((len(pool.hosts), 1)) < 0.8) & (
        random.random(pool.free.shape) < pick(1, 0.95)
    )
    pool = replace(pool, free=free, nic_up=random.random(pool.nic_up.shape) < pick(1, 0.97))
    try:
        plan = plan_for(
            pool, objective=pick("bytes", "time"), flags={"time_limit": 0.05}, **degrees
        )
    except placer.DoesNotFitError:
        event("refused")
        healthy = (pool.free.all(axis=1) & pool.nic_up.all(axis=1)).sum() - (rack > 1) * len(
            pool.hosts
        ) // rack
        ranks = degrees["tp"] * degrees["pp"] * degrees["dp"] * degrees["cp"]
        stage_straddles = ranks // degrees["pp"] % gpus or degrees["order"] == "tp-pp-dp"
        assert healthy * gpus < ranks or stage_straddles
    else:
        assert_rules_hold(plan)


def rail_fabric(special, gpus=4, hosts=4):
    """One leaf per rail; `special` describes host h1."""
    rails = [f"rail{rail}" for rail in range(gpus)]
    return fabric(
        host={"gpus": gpus, "gpu_memory": 10_000},
        switches=[{"name": name} for name in (*rails, "spine")],
        links=[{"lower": rail, "upper": "spine"} for rail in rails],
        hosts=[
            {"names": f"h{at}", "leaves": rails, **(special if at == 1 else {})}
            for at in range(hosts)
        ],
    )


def test_gpu_order_makes_up_for_swapped_cables():
    pool = rail_fabric({"leaves": ["rail0", "rail1", "rail3", "rail2"]})
    plan = plan_for(pool, tp=4, pp=1, dp=4)
    assert dict(plan.placement.slots) == {
        "h0": (0, 1, 2, 3),
        "h1": (0, 1, 3, 2),
        "h2": (0, 1, 2, 3),
        "h3": (0, 1, 2, 3),
    }
    assert (plan.score.cross_rail_bytes, plan.score.tier_bytes) == (0, 0)


def test_a_host_with_a_nic_down_is_left_out_while_there_are_others():
    plan = plan_for(rail_fabric({"down_nics": [2]}), tp=2, pp=1, dp=6)
    assert sorted(plan.placement.hosts) == ["h0", "h2", "h3"]
    assert any("without a needed rail: h1" in note for note in plan.assumptions)


def test_rings_go_round_a_dead_nic_when_its_host_is_needed():
    plan = plan_for(rail_fabric({"down_nics": [2]}), tp=2, pp=1, dp=8)
    assert_rules_hold(plan)
    assert plan.score.cross_rail_bytes == 0


def test_a_rail_that_cannot_be_kept_is_refused_or_relaxed_and_reported():
    pool = rail_fabric({"down_nics": [2]})
    with pytest.raises(placer.DoesNotFitError, match=r"changes rails.*--allow-cross-rail"):
        plan_for(pool, tp=4, pp=1, dp=4)
    plan = plan_for(pool, flags={"allow_cross_rail": True}, tp=4, pp=1, dp=4)
    # Into and out of the one GPU whose NIC is down.
    assert plan.violations[0].startswith("DP traffic changes rails on 2 connections")


def test_tp_wider_than_a_host_is_refused_or_relaxed_and_reported():
    pool = roomy(gpus_per_host=4)
    with pytest.raises(placer.DoesNotFitError, match=r"8 consecutive ranks.*4 GPUs"):
        plan_for(pool, tp=8, pp=1, dp=2)
    plan = plan_for(pool, flags={"allow_tp_across_hosts": True}, tp=8, pp=1, dp=2)
    assert plan.violations[0].startswith("TP traffic leaves its NVLink domain")


def test_a_stage_that_straddles_hosts_gets_a_gpu_order_that_keeps_its_rails():
    # Stage 1 is ranks 6 to 11: in plain order GPUs 6 and 7 of one host, and 0 to 3 of the next.
    assert_rules_hold(plan_for(roomy(), tp=2, pp=2, dp=3))


def test_a_short_last_slot_takes_a_partly_free_host():
    pool = roomy(available=["gpu[0000-0001]", "gpu0005 gpus=0-3"])
    plan = plan_for(pool, tp=4, pp=1, dp=5)
    assert_rules_hold(plan)
    assert plan.placement.slots[-1] == ("gpu0005", (0, 1, 2, 3))


def test_a_short_last_slot_wants_rails_that_a_partly_free_host_has():
    # Ranks 6, 7 and 8 form a ring. Rank 8 is alone on the second host, which lacks rails 4 to 7.
    assert_rules_hold(plan_for(roomy(available=["gpu0000", "gpu0001 gpus=0-3"]), tp=1, pp=3, dp=3))


def test_hosts_with_the_same_gpus_free_keep_their_rails():
    pool = roomy(available=["gpu[0000-0002] gpus=0-3", "gpu[0003-0006] gpus=4-7"])
    plan = plan_for(pool, tp=4, pp=1, dp=4)
    assert sorted(plan.placement.slots) == [(f"gpu000{n}", (4, 5, 6, 7)) for n in (3, 4, 5, 6)]


def test_hosts_with_unequal_numbers_of_free_gpus_are_all_used_if_need_be():
    pool = roomy(
        available=["gpu0000", "gpu0001 gpus=0-5", "gpu[0002-0003] gpus=0-3", "gpu0004 gpus=0,1"]
    )
    plan = plan_for(pool, tp=2, pp=1, dp=12)
    assert_rules_hold(plan)
    assert sorted(len(gpus) for _, gpus in plan.placement.slots) == [2, 4, 4, 6, 8]


def test_a_tp_size_that_does_not_divide_the_host_leaves_gpus_idle_and_grows_the_preset():
    workload = placer.load_workload("gpt3-175b", tp=6, pp=16, dp=8, seq_len=1536)
    plan = placer.plan(workload, samples=2, objective="bytes", time_limit=0.05)
    assert_rules_hold(plan)
    assert [len(gpus) for _, gpus in plan.placement.slots] == [6] * 128


def nvl72(free_trays):
    names = [
        f"gpu{18 * rack + tray:04}" for rack, free in enumerate(free_trays) for tray in range(free)
    ]
    return roomy(
        gpu="gb200",
        gpus_per_host=4,
        hosts_per_domain=18,
        hosts=18 * len(free_trays),
        available=names,
    )


@pytest.mark.parametrize("objective", ["bytes", "time"])
def test_tp_and_then_ep_stay_in_partly_free_racks(objective):
    # EP groups of 32 GPUs take 8 trays: two fit the first rack, and one the third and the fourth.
    pool = nvl72([17, 7, 9, 15, 5])
    plan = plan_for(pool, "qwen3-235b-a22b", objective, tp=4, pp=2, dp=16, ep=32, etp=1)
    assert_rules_hold(plan)
    for group in plan.workload.job.parallelism.groups("ep"):
        assert len(set(plan.placement.domain[group])) == 1


def test_tp_stays_in_racks_when_ep_cannot():
    assert_rules_hold(plan_for(nvl72([7, 7, 5]), "mixtral-8x7b", tp=8, pp=1, dp=8, ep=8, etp=4))


def test_odd_trays_cannot_hold_tp_groups():
    with pytest.raises(placer.DoesNotFitError, match="one NVLink domain"):
        plan_for(nvl72([3, 3]), tp=8, pp=1, dp=3, flags={"ranks_per_host": 4})


def test_a_tables_ranks_are_put_on_the_rails_of_their_peers():
    # Each rank talks to the next host's next rank, so every other host needs its order turned.
    rows = [(rank, 4 + (rank + 1) % 4, GB) for rank in range(4)]
    plan = placer.plan(table(rows), rail_fabric({}), objective="bytes", samples=2)
    assert (plan.score.cross_rail_bytes, plan.score.tier_bytes) == (0, 0)


def test_too_few_hosts_says_what_was_needed_what_was_free_and_why():
    pool = roomy(hosts=10, available="gpu[0000-0005]", exclude="gpu000[1-2]")
    with pytest.raises(placer.DoesNotFitError) as refusal:
        plan_for(pool, tp=8, pp=1, dp=5)
    for words in (
        "40 GPUs (5 hosts",
        "32 GPUs free on 4 hosts",
        "4 not in --available",
        "2 excluded",
    ):
        assert words in str(refusal.value)


def islands(*sizes):
    return fabric(
        host={"gpus": 1, "gpu_memory": 10_000},
        switches=[{"name": f"leaf{at}"} for at in range(len(sizes))],
        hosts=[
            {"names": f"i{at}-[1-{size}]", "leaves": [f"leaf{at}"]} for at, size in enumerate(sizes)
        ],
    )


def test_a_job_stays_on_the_tightest_island_that_holds_it():
    assert {host[:2] for host in plan_for(islands(3, 9, 5), tp=1, pp=1, dp=4).placement.hosts} == {
        "i2"
    }
    with pytest.raises(placer.DoesNotFitError, match=r"2 islands.*largest with 3 GPUs"):
        plan_for(islands(3, 3), tp=1, pp=1, dp=4)


@pytest.mark.parametrize(
    "lame", ["gpu[0000,0002] nics=0", "gpu[0000-0001] nics=0", "gpu[0001-0002] nics=7"]
)
def test_hosts_that_lack_the_same_rail_share_a_stage_whatever_their_names(lame):
    assert_rules_hold(plan_for(roomy(hosts=4, exclude=lame), tp=8, pp=2, dp=2))


def test_a_flag_relaxes_nothing_while_the_rule_can_be_kept():
    pool = roomy(hosts=4, exclude="gpu[0000,0002] nics=0")
    assert_rules_hold(plan_for(pool, flags={"allow_cross_rail": True}, tp=8, pp=2, dp=2))


@pytest.mark.parametrize(
    ("model", "gpus", "per_host"),
    [("qwen3-235b-a22b", 624, 6), ("llama-70b", 1000, 8), ("mixtral-8x7b", 120, 8)],
)
def test_degrees_that_placer_chooses_can_be_placed(model, gpus, per_host):
    pool = placer.load_fabric(gpus=2 * gpus, gpus_per_host=per_host)
    assert_rules_hold(plan_for(pool, model, flags={"time_limit": 0.01}, gpus=gpus))
