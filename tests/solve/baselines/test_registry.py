from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import placer
from benchmarks.cases import Job
from placer.solve import prepare
from placer.solve.baselines import shortlist
from placer.solve.baselines.registry import PEERS, baseline_names, run_baselines
from placer.solve.candidates import CandidateScorer
from placer.solve.problem.slots import Rules
from tests.solve.baselines.drawing import best, fabric, workload


def check_every_baseline(job, cluster, tp):
    """The hard rules, checked here as well as by the judge."""
    try:
        pools = prepare(job, cluster, Rules(), 0).pools
    except placer.DoesNotFitError:
        assume(False)
    scorer = CandidateScorer(job, Rules(), "bytes", 0, 2)
    for name, found in run_baselines(baseline_names("all"), pools, scorer):
        if found is None:
            assert name == "arnold"
            assert not job.job
            continue
        host, gpu = found.placement.host, found.placement.gpu
        assert len(set(zip(host, gpu, strict=True))) == job.ranks, name
        assert cluster.free[host, gpu].all(), name
        assert np.count_nonzero(np.diff(host)) + 1 == len(set(host)), name
        assert not np.ptp(cluster.domain[host].reshape(-1, tp), axis=1).any(), name
        assert found.is_valid, name


def fragmented(cluster, seed, busy, partly):
    """Some hosts are busy, and some have lost their second half."""
    draw, free = np.random.default_rng(seed), cluster.free.copy()
    free[draw.random(len(free)) < busy] = False
    free[draw.random(len(free)) < partly, cluster.gpus_per_host // 2 :] = False
    return replace(cluster, free=free)


@settings(max_examples=40)
@given(
    tp=st.sampled_from([1, 2, 4, 8]),
    pp=st.integers(1, 4),
    dp=st.integers(1, 5),
    ports=st.sampled_from([4, 8, 64]),
    seed=st.integers(0, 99),
    partly=st.sampled_from([0, 0.3, 0.9]),
)
def test_hard_rules_hold_on_any_number_of_tiers(tp, pp, dp, ports, seed, partly, tmp_path_factory):
    path = tmp_path_factory.mktemp("fabric") / "clos.toml"
    path.write_text(f'format = "placer-fabric"\nversion = 1\n[clos]\nports = {ports}\nhosts = 24\n')
    cluster = fragmented(placer.load_fabric(path), seed, 0.3, partly)
    check_every_baseline(placer.load_workload("llama-8b", tp=tp, pp=pp, dp=dp), cluster, tp)


@settings(max_examples=20)
@given(
    tp=st.sampled_from([4, 8, 16]),
    ep=st.sampled_from([1, 2, 4]),
    pp=st.integers(1, 2),
    seed=st.integers(0, 99),
    partly=st.sampled_from([0, 0.1]),
)
def test_hard_rules_hold_in_nvlink_racks(tp, ep, pp, seed, partly):
    racks = placer.load_fabric(gpus=576, gpus_per_host=4, hosts_per_domain=18)
    job = placer.load_workload("mixtral-8x7b", tp=tp, ep=ep, pp=pp, dp=4)
    check_every_baseline(job, fragmented(racks, seed, 0.3, partly), tp)


@settings(max_examples=20)
@given(ranks=st.integers(1, 70), seed=st.integers(0, 99), partly=st.sampled_from([0, 0.2]))
def test_hard_rules_hold_for_random_traffic(ranks, seed, partly, tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    ends = np.random.default_rng(seed).integers(ranks, size=(2 * ranks, 2))
    ends[:, 1] = ends[:, 1] // 8 * 8 + ends[:, 0] % 8  # on one rail
    ends = ends[ends[:, 1] < ranks]
    assume((ends[:, 0] != ends[:, 1]).any())
    lines = [f"{a},{b},{at + 1}\n" for at, (a, b) in enumerate(ends) if a != b]
    (folder / "traffic.csv").write_text("".join(["src,dst,bytes\n", *lines]))
    cluster = fragmented(fabric(".... ... | .. ..... | .", folder), seed, 0.2, partly)
    check_every_baseline(placer.load_traffic(folder / "traffic.csv", ranks), cluster, 1)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("ranks_judged", [0, 10**6])
@pytest.mark.parametrize(
    ("dp_gb", "pp_gb", "cut_gb"),
    [
        # Stage by stage, a leaf each: 4 pipelines cross both ways, on 8 rails.
        (10, 1, 4 * 2 * 1 * 8),
        # Pipeline first: 2 rings cross twice each.
        (1, 10, 2 * 2 * 1 * 8),
    ],
)
def test_each_peer_gets_the_better_rank_order(
    name, ranks_judged, dp_gb, pp_gb, cut_gb, tmp_path, monkeypatch
):
    monkeypatch.setattr(shortlist, "_RANKS_JUDGED", ranks_judged)
    monkeypatch.setattr(shortlist, "_FEWEST", 1)
    job = workload(Job(2, 4, dp_gb, pp_gb), tmp_path)
    assert best(name, job, fabric(".... ....", tmp_path)).tier_bytes == cut_gb * 10**9


def test_plan_and_evaluate_show_every_baseline(placer_cli):
    job = "--model llama-8b --gpus 64 --tp 8 --pp 2 --baseline all --json"
    plan = placer_cli("plan", job).json
    again = placer_cli("evaluate", job, "--ranks placement/ranks.csv").json
    assert set(PEERS) <= set(plan["baselines"])
    assert again["baselines"] == plan["baselines"]
