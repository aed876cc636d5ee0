from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.fabric.state.failures import take_out
from placer.replay.histories.templates import JobTemplates
from placer.replay.simulation.network import SharedNetwork
from placer.replay.simulation.records import JobSpeed
from placer.score.timing.link_use import link_use
from tests.replay.clusters import cluster, job, on_hosts, without

SHORT_STEPS = {"model": "llama-8b", "tp": 1, "pp": 1, "global_batch": 16, "seq_len": 1024}
A, B, C = (job(16, name, **SHORT_STEPS) for name in "abc")


def plan_on(workload, fabric, *hosts):
    others = set(range(len(fabric.hosts))) - set(hosts)
    return placer.plan(workload, replace(fabric, free=without(fabric, *others)), objective="bytes")


@pytest.mark.parametrize(
    ("routing", "fail", "error"),
    [("adaptive", None, 1e-9), ("ecmp", None, 0.02), ("adaptive", "leaf2", 1e-9)],
)
def test_two_jobs_run_as_evaluate_scores_them_with_a_background(routing, fail, error):
    fabric = cluster([3, 3, 1], uplinks=2, routing=routing)
    if fail:
        fabric = take_out(fabric, fail)
    shapes = JobTemplates(fabric)
    workload, network = shapes.workload(A), SharedNetwork(shapes, 0)
    ours, theirs = on_hosts(fabric, 0, 3), plan_on(workload, fabric, 1, 4)
    full = placer.evaluate(workload, on_hosts(fabric, 0, 1)).score.step_seconds
    alone = placer.evaluate(workload, ours, samples=500).score
    shared = placer.evaluate(workload, ours, background=theirs, samples=500).score
    assert full < alone.step_seconds * 0.9 < shared.step_seconds * 0.8

    network.start(A, ours, 1)
    speed = network.start(B, on_hosts(fabric, 1, 4), 1)["a"]
    assert speed.alone == pytest.approx(full / alone.step_seconds, rel=error)
    assert speed.current == pytest.approx(full / shared.step_seconds, rel=error)
    assert speed.cross_spine_bytes == pytest.approx(alone.cross_spine_bytes / full)
    assert network.stop(B) == {"a": JobSpeed(speed.alone, speed.alone, speed.cross_spine_bytes)}


def test_sharing_is_followed_once_for_placements_that_load_the_switches_alike():
    fabric, known = cluster([4, 4], uplinks=1), {}
    workload = JobTemplates(fabric).workload(job(32, model="llama-8b", tp=2, pp=1))
    assert link_use(workload, on_hosts(fabric, 0, 1, 4, 5), 0, known).stretch
    known = dict.fromkeys(known, 7.0)
    assert set(link_use(workload, on_hosts(fabric, 6, 7, 2, 3), 0, known).stretch.values()) == {7}
    # This ring crosses the spine twice as often.
    assert 7 not in link_use(workload, on_hosts(fabric, 0, 4, 1, 5), 0, known).stretch.values()


def test_a_weight_counts_as_that_many_neighbours():
    shapes = JobTemplates(fabric := cluster([3, 3], uplinks=2, routing="adaptive"))
    heavy, two = SharedNetwork(shapes, 0), SharedNetwork(shapes, 0)
    heavy.start(A, on_hosts(fabric, 0, 3), 3)
    weighted = heavy.start(B, on_hosts(fabric, 1, 4), 6)
    two.start(A, on_hosts(fabric, 0, 3), 1)
    beside_one = two.start(B, on_hosts(fabric, 1, 4), 1)["a"].current
    beside_two = two.start(C, on_hosts(fabric, 2, 5), 1)["a"].current
    assert weighted["a"].current == pytest.approx(beside_two)
    assert beside_two < beside_one < weighted["b"].current < weighted["b"].alone


def test_no_weight_takes_more_than_its_job_sends():
    shapes = JobTemplates(fabric := cluster([3, 3], uplinks=2, routing="adaptive"))

    def speed_beside(weight):
        network = SharedNetwork(shapes, 0)
        network.start(A, on_hosts(fabric, 0, 3), 1)
        return network.start(B, on_hosts(fabric, 1, 4), weight)["a"].current

    assert speed_beside(1e6) == pytest.approx(speed_beside(1e3))
    assert speed_beside(1e3) < speed_beside(1)


def test_only_jobs_that_share_a_link_are_touched():
    fabric = cluster([3, 1, 1, 1], uplinks=1)
    network = SharedNetwork(JobTemplates(fabric), 0)
    network.start(A, on_hosts(fabric, 0, 3), 1)
    assert network.start(B, on_hosts(fabric, 4, 5), 1).keys() == {"b"}
    assert network.start(C, on_hosts(fabric, 1, 2), 1) == {"c": JobSpeed(1, 1, 0)}
    assert network.stop(C) == network.stop(B) == {}
    assert network.start(job(8), on_hosts(fabric, 1), 1) == {"job": JobSpeed(1, 1, 0)}


def test_leaving_a_rack_costs_speed_although_no_cable_is_full():
    fabric = cluster([4], rack=2, nics=1)
    network = SharedNetwork(JobTemplates(fabric), 0)
    assert network.start(A, on_hosts(fabric, 0, 1), 1)["a"].alone == 1
    network.stop(A)
    assert network.start(A, on_hosts(fabric, 1, 2), 1)["a"].alone < 0.9


def test_pinned_paths_are_scored_as_plan_scores_them():
    shapes = JobTemplates(fabric := cluster([2, 2], uplinks=3, routing="pinned"))
    placements = on_hosts(fabric, 0, 1), on_hosts(fabric, 0, 2)
    full, split = (placer.evaluate(shapes.workload(A), x).score.step_seconds for x in placements)
    speed = SharedNetwork(shapes, 0).start(A, placements[1], 1)["a"]
    assert speed.alone == pytest.approx(full / split)


SHAPES = JobTemplates(cluster([3, 3, 2], uplinks=2))


@settings(max_examples=10)
@given(st.permutations(range(8)), st.lists(st.integers(0, 3), max_size=8))
def test_speeds_depend_on_who_runs_and_not_on_what_came_before(hosts, toggles):
    def start(network, at):
        placement = on_hosts(SHAPES.fabric, *hosts[2 * at : 2 * at + 2])
        return network.start(job(16, str(at), **SHORT_STEPS), placement, 1 + at)

    network, speeds = SharedNetwork(SHAPES, 0), {}
    for at in toggles:
        speeds |= (
            network.stop(job(16, str(at))) if speeds.pop(str(at), None) else start(network, at)
        )
    fresh, expected = SharedNetwork(SHAPES, 0), {}
    for name in sorted(speeds):
        expected |= start(fresh, int(name))
    current = {name: speed.current for name, speed in speeds.items()}
    assert current == pytest.approx({name: speed.current for name, speed in expected.items()})
    assert all(0 < speed.current <= speed.alone <= 1 for speed in speeds.values())
