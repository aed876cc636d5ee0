import itertools
import json

import pytest

from placer import InputError, load_workload
from placer.workload.parallelism import GROUP_NAMES, Parallelism, full_order
from placer.workload.settings import TrainingOptions
from tests.workload.jobs import EXPERTS, job, model


@pytest.fixture
def megatron(shared):
    return json.loads((shared / "data/rank-groups/megatron.json").read_text())


def degrees_of(config):
    return {key: config[key] for key in ("tp", "pp", "dp", "cp", "ep", "order")} | {
        "etp": config["expert_tp"]
    }


def test_groups_equal_megatron_cores(megatron):
    assert len(megatron["configs"]) == 10
    for config in megatron["configs"]:
        degrees = Parallelism(**degrees_of(config))
        assert {name: degrees.groups(name).tolist() for name in GROUP_NAMES} == config["groups"]
        assert degrees.expert_dp == config["expert_dp"]


def test_what_megatron_core_rejects_is_rejected(megatron):
    (config,) = megatron["rejected"]
    with pytest.raises(InputError, match="different pipeline groups"):
        job(model(experts=EXPERTS), **degrees_of(config))


@pytest.mark.parametrize("axes", list(itertools.permutations(["tp", "cp", "dp", "pp"]))[::3])
def test_a_group_is_the_ranks_that_differ_on_one_axis(axes):
    sizes = {"tp": 2, "cp": 3, "dp": 5, "pp": 4}
    degrees = Parallelism(**sizes, order=full_order("-".join(axes)))
    slowest_first = axes[::-1]
    places = list(itertools.product(*(range(sizes[axis]) for axis in slowest_first)))
    for at, axis in enumerate(slowest_first):
        groups = {}
        for rank, place in enumerate(places):
            groups.setdefault(place[:at] + place[at + 1 :], []).append(rank)
        assert degrees.groups(axis).tolist() == list(groups.values())
        assert degrees.coordinates()[axis].tolist() == [place[at] for place in places]


def test_a_dense_model_may_put_dp_last_with_context_parallelism():
    workload = load_workload("llama-8b", tp=2, cp=2, pp=2, dp=2, order="tp-cp-pp-dp")
    assert workload.groups()["pp"][0] == [0, 4]
    assert workload.groups()["dp"][0] == [0, 8]


@pytest.mark.parametrize(
    ("settings", "sequences"),
    [
        ({"gpus": 3072, "seq_len": 8192}, 3072 * 4096 // 8192),
        # A million tokens are 123 sequences, and 8 replicas round that up.
        ({"gpus": 8, "seq_len": 8192}, 128),
        ({"gpus": 96, "seq_len": 8192, "tp": 8, "pp": 1, "micro_batch": 2}, 6 * 12 * 2),
        ({"gpus": 8, "global_batch": 24}, 24),
    ],
)
def test_default_global_batch(settings, sequences):
    assert TrainingOptions(**settings).sequences(model()) == sequences


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tp": 3}, "tp 3 does not divide the 4 heads"),
        ({"cp": 3}, "6 pieces, which does not divide 32"),
        ({"dp": 2, "ep": 2}, "has no experts"),
        ({"pp": 9}, "has 8 layers"),
        ({"vpp": 2}, "give --pp 2 or more"),
        ({"pp": 2, "vpp": 2}, "at least pp = 2 micro batches"),
        ({"pp": 2, "stage_layers": (4, 3)}, "add up to 7"),
        ({"dp": 4, "shard_group": 3}, "does not divide the 4"),
        ({"dp": 4, "shard_group": 2, "zero": 0}, "needs something to shard"),
        ({"order": "tp-dp"}, "must name tp, dp and pp"),
        ({"shape": model(experts=EXPERTS), "dp": 3, "ep": 3}, "does not divide the 4 experts"),
        ({"shape": model(experts=EXPERTS), "dp": 2, "ep": 4}, "does not divide the 2 GPUs"),
    ],
)
def test_impossible_jobs_are_refused_with_their_numbers(settings, words):
    with pytest.raises(InputError, match=words):
        job(**settings)
