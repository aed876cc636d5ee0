"""Traces of real PyTorch runs: one made here, and the samples that come with placer."""

import gzip
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer
from placer.errors import InputError
from placer.tracing.load import resolve_sample
from placer.workload.traffic.matrix import KINDS
from tests.docs.pages import blocks

# As in traces/tiny_moe.py, which only imports with PyTorch.
HIDDEN, INNER, TOKENS, MICRO_BATCHES, FLOAT, STEPS = 512, 2048, 1024, 2, 4, 2
MOE = Path(resolve_sample("sample:moe"))
# One process imports PyTorch for all the scripts. Each forks ranks of its own.
RECORD_ALL = """
import contextlib, json, os, runpy, sys
from placer.traces import record, tiny_moe

tiny_moe.TOKENS = 16
for folder, words in json.loads(sys.argv[1]).items():
    os.mkdir(folder)
    sys.argv = list(map(str, words))
    with contextlib.chdir(folder):
        if words[0] == "record":
            record.main()
        else:
            runpy.run_path(words[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def recorded(needs, tmp_path_factory):
    """The folder in which each of the scripts has run, in a subfolder of its own."""
    needs(importlib.util.find_spec("torch"), "PyTorch")
    folder, here = tmp_path_factory.mktemp("recorded"), Path(__file__).parent
    scripts = {
        "docs": [here / "gloo_run.py", blocks("docs/tasks/traces.md", "python")[0]],
        "ranks-2": [here / "gloo_profiles.py", 2],
        "ranks-4": [here / "gloo_profiles.py", 4],
        "moe": ["record", "moe", "small", "--tp=1", "--pp=2", "--dp=2", "--ep=2"],
    }
    command = [sys.executable, "-c", RECORD_ALL, json.dumps(scripts, default=str)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


def matrix(workload, kind=None):
    traffic = workload.traffic()
    found = np.zeros((workload.ranks, workload.ranks))
    chosen = True if kind is None else traffic.kind == KINDS.index(kind)
    np.add.at(found, (traffic.src, traffic.dst), traffic.bytes * chosen)
    return found


def test_a_gloo_run_recorded_as_the_docs_say_gives_the_arithmetic(recorded):
    expected = np.zeros((4, 4))

    def ring(members, each_sends):
        expected[members, np.roll(members, -1)] += each_sends

    ring([0, 1, 2, 3], 2 * 1000 * 4 * 3 / 4)  # all-reduce: 2 S (n - 1) / n
    for pair in [0, 1], [2, 3]:
        ring(pair, 2 * 600 * 4 * 1 / 2)
        ring(pair, 700 * 2)  # all-gather: n - 1 shares
    for pair in [0, 2], [1, 3]:
        ring(pair, 2 * (2 * 600 * 4 * 1 / 2))
    ring([0, 1, 3], 2 * 500 * 8)
    rows_to_others = [[0, 2, 3, 4], [50, 0, 0, 8], [9, 100, 0, 12], [13, 14, 150, 0]]
    expected += np.array(rows_to_others) * 16 * 4
    ring([0, 1, 2, 3], 900 * 8 * 3 / 4)  # a broadcast's three copies, spread round the ring
    expected[0, 3] += 310 * 4
    expected[2, 0] += 320 * 4
    expected[2, 3] += 330 * 4

    found = matrix(placer.load_trace(recorded / "docs/trace"))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("ranks", [2, 4])
def test_all_reduces_on_one_group_are_read_or_accounted_for(recorded, ranks):
    folder = recorded / f"ranks-{ranks}"
    ring = np.roll(np.eye(ranks), 1, axis=1) * 2 * 1000 * FLOAT * (ranks - 1) / ranks
    for path in "plain", "plain/rank1.json", "async", "ddp", "tensorboard":
        np.testing.assert_allclose(matrix(placer.load_trace(folder / path)), ring, err_msg=path)
    for path, words in {
        "no-shapes": f"skipped {3 * ranks} because their sizes were not recorded",
        "event-list": f"skipped {3 * ranks} because their sizes were not recorded",
        "next-cycle": "Give its schedule repeat=1",
        "thread": "on the thread that makes the calls",
    }.items():
        assert words in " ".join(placer.load_trace(folder / path).assumptions), path


def moe_bytes(tp, pp, dp, ep, tokens=TOKENS):
    """A step's bytes in the whole job, for the kinds that do not depend on the router."""
    ranks, batch = tp * pp * dp, tokens * HIDDEN * FLOAT
    router, mlp = HIDDEN * ep * FLOAT, 2 * HIDDEN * INNER * FLOAT

    def all_reduce(size, members):
        return 2 * size * (members - 1) / members

    # Forward and backward each all-gather a batch and all-reduce one.
    per_pass = batch * (tp - 1) / tp + all_reduce(batch, tp)
    return {
        "tp": ranks * (MICRO_BATCHES * 2 * per_pass + all_reduce(router, tp)),
        "pp": dp * (pp - 1) * MICRO_BATCHES * 2 * batch,
        "dp": ranks * (all_reduce(router + mlp / tp, dp) + all_reduce(mlp, tp * dp / ep)),
        "cp": 0,
        "other": 0,
    }


def degrees_and_bytes(workload):
    degrees, totals = workload.degrees(), workload.traffic().bytes_by_kind()
    del totals["ep"]
    return tuple(degrees[axis] for axis in ("tp", "pp", "dp", "ep")), totals


def expert_bytes(rank):
    """What a rank of the sample sends to each member of its EP group, read from the raw file."""
    trace = json.loads(gzip.decompress((MOE / f"profile-rank{rank}.json.gz").read_bytes()))
    calls = [x["args"] for x in trace["traceEvents"] if x["name"] == "c10d::alltoall_base_"]
    rows = [splits for call in calls if (splits := json.loads(call["Concrete Inputs"][4]))]
    return np.sum(rows, axis=0) * HIDDEN * FLOAT / STEPS + MICRO_BATCHES * 8  # and the counts


def test_the_moe_sample_gives_its_degrees_and_bytes():
    assert degrees_and_bytes(placer.load_trace("sample:moe")) == (
        (2, 2, 4, 4),
        moe_bytes(2, 2, 4, 4),
    )


def test_the_moe_sample_keeps_its_skewed_routing():
    expected = np.zeros((16, 16))
    for rank in range(16):
        expected[rank, rank // 4 * 4 :][:4] = expert_bytes(rank)
    # Each token goes to its expert and back, and so does its gradient.
    assert expected.sum() == 16 * MICRO_BATCHES * (4 * (TOKENS // 2) * HIDDEN * FLOAT + 4 * 8)
    np.fill_diagonal(expected, 0)
    found = matrix(placer.load_trace("sample:moe"), "ep")
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert found[:, 0::4].sum() > 1.5 * found[:, 3::4].sum()


@pytest.mark.parametrize("ranks", [(0, 8), (5, 13), (3, 10)])
def test_one_rank_per_stage_of_the_moe_sample_is_enough(ranks):
    workload = placer.load_trace([MOE / f"*-rank{rank}.json.gz" for rank in ranks])
    assert degrees_and_bytes(workload) == ((2, 2, 4, 4), moe_bytes(2, 2, 4, 4))
    for rank in ranks:
        expected = expert_bytes(rank)
        expected[rank % 4] = 0
        np.testing.assert_allclose(matrix(workload, "ep")[rank, rank // 4 * 4 :][:4], expected)


def test_the_moe_sample_scales_and_plans_from_any_folder(placer_cli):
    scaled = placer.load_trace("sample:moe", 1024)
    assert degrees_and_bytes(scaled) == ((2, 2, 256, 4), moe_bytes(2, 2, 256, 4))
    assert placer_cli("plan --trace sample:moe --gpus 1024").code == 0
    assert len(set(Path("placement/hosts.txt").read_text().split())) == 1024 // 8


def test_the_ddp_sample_is_one_ring_of_its_parameters():
    gradients = (2 * HIDDEN * INNER + INNER + HIDDEN) * FLOAT
    ring = np.roll(np.eye(4), 1, axis=1)
    found = matrix(placer.load_trace("sample:ddp"), "dp")
    np.testing.assert_allclose(found, ring * 2 * gradients * 3 / 4)


def test_sample_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_sample("Sample:MoE") == str(MOE)
    with pytest.raises(InputError, match="'sample:meo'; did you mean sample:moe"):
        placer.load_trace("sample:meo")
    with pytest.raises(InputError, match="There is no trace"):
        resolve_sample("sample:../models")
    Path("sample:moe").touch()
    assert resolve_sample("sample:moe") == "sample:moe"


def assert_scrubbed(files):
    assert files
    for path in files:
        assert not re.search(rb'(?i)/\w+/|host|"user"', gzip.decompress(path.read_bytes())), path


def test_the_samples_are_small_and_name_no_machine():
    files = list(MOE.parent.glob("*/*.json.gz"))
    assert_scrubbed(files)
    assert sum(path.stat().st_size for path in files) < 300_000


def test_the_script_still_records(recorded):
    assert_scrubbed(list((recorded / "moe/small").iterdir()))
    found = degrees_and_bytes(placer.load_trace(recorded / "moe/small"))
    assert found == ((1, 2, 2, 2), moe_bytes(1, 2, 2, 2, tokens=16))
