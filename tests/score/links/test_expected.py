"""Computed ECMP, against balls thrown into bins and against sampling."""

import numpy as np
import pytest

import placer
from placer.fabric.placement import in_gpu_order
from placer.score.scorer import COMPUTED, score


def two_leaves(tmp_path, hosts, uplinks):
    (tmp_path / "tree.conf").write_text(
        f"SwitchName=a Nodes=a[1-{hosts}]\nSwitchName=b Nodes=b[1-{hosts}]\n"
        "SwitchName=top Switches=a,b\n"
    )
    rows = "".join(f"{rank},{hosts + rank},1000000000\n" for rank in range(hosts))
    (tmp_path / "t.csv").write_text(f"src,dst,bytes\n{rows}")
    flags = {"gpus_per_host": 1, "channels": 1, "oversubscription": hosts / uplinks}
    fabric = placer.load_fabric(tmp_path / "tree.conf", **flags)
    return placer.load_traffic(tmp_path / "t.csv"), in_gpu_order(fabric, np.arange(2 * hosts))


@pytest.mark.parametrize(("flows", "cables"), [(8, 1), (16, 16), (64, 16), (256, 4), (500, 100)])
def test_it_is_near_the_fullest_bin(tmp_path, flows, cables):
    phase = score(*two_leaves(tmp_path, flows, cables), samples=COMPUTED).phases["other"]
    thrown = np.random.default_rng(0).multinomial(flows, [1 / cables] * cables, 4000)
    # It takes the cables up and the cables down for independent, so it errs high.
    fullest = thrown.max(axis=1).mean()
    assert fullest * 0.999 <= phase.seconds / phase.host_seconds <= fullest * 1.15


@pytest.mark.parametrize("seed", range(4))
def test_a_scattered_job_takes_about_as_long_as_by_sampling(seed):
    preset = ("fat-tree", "rail-optimized")[seed % 2]
    fabric = placer.load_fabric(preset, hosts=128, oversubscription=1 + seed, qps=1 + seed // 2)
    workload = placer.load_workload("llama-8b", 256, fabric=fabric, tp=4, pp=2)
    hosts = np.random.default_rng(seed).permutation(128)[:32]
    placement = in_gpu_order(fabric, np.repeat(hosts, 8))
    computed, sampled = (score(workload, placement, samples=x) for x in (COMPUTED, 300))
    assert computed.comm_seconds == pytest.approx(sampled.comm_seconds, rel=0.03)
    assert computed.tier_bytes == sampled.tier_bytes
