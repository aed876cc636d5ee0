"""Random histories under random policies, judged from what the network saw start and stop."""

import collections
import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.fabric.load import load_fabric
from placer.replay.histories.templates import JobTemplates
from placer.replay.policies.registry import placement_policy
from placer.replay.scheduling.cluster_policy import ClusterPolicy, Failures
from placer.replay.scheduling.preemption import needed_victims
from placer.replay.simulation.cluster import Cluster
from placer.replay.simulation.engine import Engine
from placer.replay.simulation.host_failures import outages
from placer.replay.simulation.network import SharedNetwork
from tests.builders import tree
from tests.replay.simulation.engine_fakes import OneLink, job, replay

LEAVES, PER_HOST, GPUS = (2, 2, 2), 2, 12
UNDER = {"p": "ab", "a": "a", "b": "b", "c": "c"}


def random_case(seed):
    draw = random.Random(seed)

    def coin():
        return draw.random() < 0.5

    def quota(name, least, **more):
        most = draw.choice([None, draw.randint(max(least, 1), GPUS)])
        lends = draw.random() < 0.8
        return {"name": name, "min": least, "max": most, "lends": lends, **more}

    jobs = [
        job(
            f"j{at}",
            draw.randrange(0, 900, 10),
            draw.choice([0, 10, 50, 200, 700]),
            draw.choice([1, 1, 1, 1, 2, 2, 3, 4, 6, 12, 13]),
            priority=draw.randint(-1, 1),
            quota=draw.choice("abcz"),
            is_best_effort=draw.random() < 0.2,
        )
        for at in range(draw.randint(1, 30))
    ]
    quotas = [quota("p", 6), quota("c", draw.randint(0, 5), weight=draw.randint(1, 20))]
    quotas += [quota(name, draw.randint(0, 3), parent="p") for name in "ab"]
    rules = {
        "queue": {"backfill": coin(), "reserve": coin()},
        "checkpoints": {
            "save_seconds": draw.choice([0, 10, 60]),
            "restore_seconds": draw.choice([0, 20]),
            "interval_seconds": 50,
        },
        "preemption": {"enabled": coin()},
        "best_effort": {"enabled": coin(), "bandwidth_weight": 0.5},
        "quotas": quotas if draw.random() < 0.7 else [],
        "reclaim": {"enabled": coin(), "grace_seconds": draw.choice([1, 30])},
        "bandwidth": [{"priority": 1, "weight": 4}],
        "descheduling": {
            "enabled": coin(),
            "when": draw.choice(["blocked", "always"]),
            "groups": draw.randint(1, 2),
            "every_seconds": draw.choice([1, 100]),
        },
        "failures": {"mtbf_hours": draw.choice([None, 1]), "repair_hours": 0.05},
    }
    rules["queue"]["knows_durations"] = coin()
    return jobs, rules


def run_case(jobs, rules, seed):
    return replay(jobs, LEAVES, PER_HOST, OneLink(0.8, True), seed, **rules)


def check_bookings(run, rules, seed):
    stays, line = run.network.stays, run.timeline
    for stay in stays:
        assert len(set(stay.gpus)) == stay.job.gpus
        assert stay.job.submit <= stay.start <= stay.end <= line.time[-1]
    drawn = outages(Failures(**rules["failures"]), tree(list(LEAVES))[0], seed)
    down = list(itertools.takewhile(lambda outage: outage.start <= line.time[-1], drawn))
    assert {stay.start for stay in stays} | {stay.end for stay in stays} <= set(line.time)
    for time, busy, working in zip(line.time, line.busy_gpus, line.working_gpus, strict=True):
        now = [stay for stay in stays if stay.start <= time < stay.end]
        held = [gpu for stay in now for gpu in stay.gpus]
        failed = {outage.host for outage in down if outage.start <= time < outage.end}
        assert len(held) == len(set(held)) == busy
        assert not failed & {host for host, _ in held}
        assert working == GPUS - PER_HOST * len(failed)
        for quota in rules["quotas"]:
            used = sum(stay.job.gpus for stay in now if stay.job.quota in UNDER[quota["name"]])
            assert used <= (quota["max"] or GPUS)


def check_work(run):
    speeds = collections.defaultdict(list)
    for time, name, speed in run.network.speeds:
        speeds[name].append((time, speed))
    for name, outcome in run.jobs.items():
        stays = [stay for stay in run.network.stays if stay.job is outcome.job]
        if outcome.status == "rejected":
            assert outcome.reason.startswith(f"needs {outcome.job.gpus} GPUs")
            assert not stays
            continue
        held = sum(stay.end - stay.start for stay in stays)
        work = outcome.job.duration + outcome.redone_seconds
        lost = outcome.placement_seconds + outcome.contention_seconds + outcome.checkpoint_seconds
        assert outcome.useful_seconds == outcome.job.duration
        assert held == pytest.approx(work + lost, abs=1e-6)
        assert held + outcome.queue_seconds == pytest.approx(outcome.end - outcome.job.submit)
        assert (outcome.start, outcome.end) == (stays[0].start, stays[-1].end)
        # The speeds that it was given add up to its work, but for time spent on checkpoints.
        offered = sum(
            speed * max(0, min(until, stay.end) - max(since, stay.start))
            for (since, speed), (until, _) in itertools.pairwise([*speeds[name], (np.inf, 0)])
            for stay in stays
        )
        assert work - 1e-6 <= offered <= work + outcome.checkpoint_seconds + 1e-6
    line = run.timeline
    waited = sum(outcome.queue_seconds * outcome.job.gpus for outcome in run.jobs.values())
    assert line.queued_gpus[:-1] @ np.diff(line.time) == pytest.approx(waited)


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_bookings_are_sound_and_work_is_conserved(seed):
    jobs, rules = random_case(seed)
    run = run_case(jobs, rules, seed)
    check_bookings(run, rules, seed)
    check_work(run)


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_no_later_job_delays_the_first_that_waits(seed):
    jobs = [job(x.job_id, x.submit, x.duration + 1, x.gpus) for x in random_case(seed)[0]]
    jobs.sort(key=lambda each: each.submit)
    whole = replay(jobs, LEAVES, PER_HOST).jobs
    if waiting := [at for at, each in enumerate(jobs) if whole[each.job_id].queue_seconds]:
        name = jobs[waiting[0]].job_id
        alone = replay(jobs[: waiting[0] + 1], LEAVES, PER_HOST).jobs
        assert whole[name].start == alone[name].start


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_seed_repeats_its_result(seed):
    case = random_case(seed)
    assert run_case(*case, seed).network.stays == run_case(*case, seed).network.stays


@pytest.mark.parametrize("name", ["placer", "spread"])
def test_real_placement_and_network_keep_the_books(name):
    fabric = load_fabric("rail-optimized", hosts=6)
    shapes, held = JobTemplates(fabric), {}

    class Watched(SharedNetwork):
        def start(self, job, placement, weight):
            gpus = set(zip(placement.host.tolist(), placement.gpu.tolist(), strict=True))
            assert len(gpus) == job.gpus
            assert not any(gpus & other for other in held.values())
            held[job.job_id] = gpus
            return super().start(job, placement, weight)

        def stop(self, job):
            del held[job.job_id]
            return super().stop(job)

    jobs = [one._replace(gpus=one.gpus * 4) for one in random_case(0)[0]]
    policy = ClusterPolicy(
        preemption={"enabled": True}, failures={"mtbf_hours": 0.5, "repair_hours": 0.05}
    )
    placing = placement_policy(name, shapes, 0)
    outcomes, line = Engine(jobs, Cluster(fabric, placing, Watched(shapes, 0), policy), 0).run()
    assert [one.status == "completed" for one in outcomes] == [one.gpus <= 48 for one in jobs]
    assert any(one.preemptions for one in outcomes)
    assert any(one.repairs for one in outcomes)
    booked = sum(
        one.job.gpus * (one.end - one.job.submit - one.queue_seconds)
        for one in outcomes
        if one.status == "completed"
    )
    assert line.busy_gpus[:-1] @ np.diff(line.time) == pytest.approx(booked)


def test_failures_follow_the_mtbf_and_the_seed():
    def first(seed):
        drawn = outages(Failures(mtbf_hours=90, repair_hours=10), tree([50])[0], seed)
        return list(itertools.islice(drawn, 4000))

    # 50 hosts each fail once in 90 + 10 hours, so 4,000 failures take 8,000 hours.
    assert first(0)[-1].start / 3600 == pytest.approx(8000, rel=0.05)
    assert first(0) != first(1)


@given(st.lists(st.integers(0, 7), min_size=12, max_size=12), st.integers(1, 3))
def test_bisection_finds_the_victims_of_sparing_one_by_one(owners, hosts):
    worth = np.array(owners).reshape(4, 3)

    def suffices(evicted):
        return evicted.all(axis=1).sum() >= hosts

    victims = set(owners)
    for one in sorted(victims, reverse=True):
        if suffices(np.isin(worth, list(victims - {one}))):
            victims.remove(one)
    assert set(needed_victims(worth, worth >= 0, suffices)) == victims
