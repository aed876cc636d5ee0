"""Only what cannot fit is refused. benchmarks/fits.py runs the seeded comparison at length."""

import re
from collections import Counter
from pathlib import Path

import pytest

import placer
from placer.solve.exact import feasibility
from tests.builders import GB, table
from tests.solve.problem.fit_cases import make_case
from tests.solve.problem.fit_trials import AGREEMENTS, plan_trial, repair_trial
from tests.solve.problem.test_hard_rules import assert_rules_hold, plan_for, rail_fabric, roomy


def test_plans_and_refusals_agree_with_an_exact_check():
    found = Counter(plan_trial(make_case(seed)) for seed in range(120))
    assert found.keys() <= AGREEMENTS, found
    assert min(found["fits"], found["does not fit"]) >= 25


def test_repairs_and_their_refusals_agree_with_an_exact_check():
    found = Counter(filter(None, (repair_trial(make_case(seed), seed) for seed in range(60))))
    assert found.keys() <= AGREEMENTS, found
    assert min(found["fits"], found["does not fit"]) >= 10


@pytest.mark.parametrize("tp", [4, 8])
def test_a_tp_group_may_span_the_partly_free_trays_of_a_rack(placer_cli, tp):
    # 14 x 4 + 4 x 3 = 68 GPUs in one NVLink domain.
    Path("trays.txt").write_text("gpu[0000-0013]\ngpu[0014-0017] gpus=0-2\n")
    rack = "--gpu gb200 --gpus-per-host 4 --hosts-per-domain 18 --hosts 18 --available trays.txt"
    assert placer_cli(f"plan --model llama-8b --gpus 64 --tp {tp}", rack).code == 0
    assert_rules_hold(placer.load_plan("placement"))
    assert placer_cli("evaluate --ranks placement/plan.json").code == 0


def test_many_racks_hold_as_many_tp_groups_as_their_free_gpus_allow():
    # Each of 8 racks has 18 x 3 = 54 GPUs free, which is 6 groups of 8.
    pool = roomy(gpus_per_host=4, hosts_per_domain=18, hosts=144, exclude="gpu[0000-0143] gpus=1")
    assert_rules_hold(plan_for(pool, flags={"time_limit": 0.01}, tp=8, pp=2, dp=24))
    with pytest.raises(placer.DoesNotFitError, match=r"^The job needs 392 GPUs.*one NVLink domain"):
        plan_for(pool, tp=8, pp=1, dp=49)


@pytest.mark.parametrize(
    ("rails", "other", "fits"), [(1, "4-7", True), (2, "2,3", True), (2, "4-7", False)]
)
def test_nics_on_one_leaf_are_one_rail(rails, other, fits):
    def plan(gpus):
        pool = roomy(rails=rails, available=["gpu0000 gpus=0,1", f"gpu0001 gpus={gpus}"])
        return plan_for(pool, flags={"ranks_per_host": 2}, tp=2, pp=1, dp=2)

    if fits:
        assert plan(other).violations == ()
        assert plan(other).score.seconds == plan("0,1").score.seconds
    else:
        with pytest.raises(placer.DoesNotFitError, match=r"^No placement keeps.*changes rails"):
            plan(other)


def test_a_search_that_is_cut_short_does_not_say_that_the_job_cannot_fit(monkeypatch):
    pool = rail_fabric({"down_nics": [2]})
    job = placer.load_workload("llama-8b", fabric=pool, tp=4, pp=1, dp=4)
    with pytest.raises(placer.DoesNotFitError, match=r"^No job fits.*No placement keeps"):
        placer.plan_jobs({"a": job}, pool)
    monkeypatch.setattr(feasibility, "FULL_WORK", 1e-9)
    with pytest.raises(placer.DoesNotFitError, match=r"^No job was placed.*before it could rule"):
        placer.plan_jobs({"a": job}, pool)


def test_a_table_gets_the_only_hosts_on_which_its_dp_pairs_share_a_rail():
    # The pairs (0, 1) and (2, 3) each need two hosts with the same GPU free.
    pool = roomy(available=[f"gpu000{host} gpus={gpu}" for host, gpu in enumerate((0, 1, 2, 1, 0))])
    job = table([(0, 1, GB, "dp"), (2, 3, GB, "dp"), (1, 2, GB, "pp")])
    gpus = placer.plan(job, pool, samples=2).placement.gpu.tolist()
    assert gpus in ([0, 0, 1, 1], [1, 1, 0, 0])


def test_the_exact_search_and_its_models_are_logged_only_when_asked(caplog):
    pool = rail_fabric({"down_nics": [2]})
    job = placer.load_workload("llama-8b", fabric=pool, tp=4, pp=1, dp=4)
    with pytest.raises(placer.DoesNotFitError):
        placer.plan(job, pool)
    assert not caplog.records
    with caplog.at_level("DEBUG", "placer.solve"), pytest.raises(placer.DoesNotFitError):
        placer.plan(job, pool)
    assert "falling back to the exact fit search" in caplog.text
    assert re.search(r"exact fit: [1-9]\d* variables, [1-9]\d* constraints, INFEAS", caplog.text)
