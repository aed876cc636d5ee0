"""What the manual takes a reader to have: site files, a Slurm cluster, and a few programs."""

import yaml

from tests.fabric import samples
from tests.fabric.importers.test_host_map import IBSTAT, MATRIX
from tests.launch import rig
from tests.measuring.nccl_tests_output import ring
from tests.replay.histories.history_samples import SACCT

SLURM_HOSTS = [f"gpu{number:03}" for number in range(1, 11)]
_SLURM_TOPOLOGY = """\
SwitchName=a Nodes=gpu[001-005]
SwitchName=b Nodes=gpu[006-010]
SwitchName=spine Switches=a,b
"""
_SLURM_NODES = """\
NodeName=gpu[001-010] NodeAddr=127.0.0.1 Port=[17001-17010] CPUs=8 Gres=gpu:8
PartitionName=train Nodes=ALL Default=YES
"""
_LEVELS = ("example.com/hall", "example.com/rack")


def nodes(count):
    """Racks of eight nodes, with a cloud's labels and a site's own."""
    places = {f"n{at}": (f"hall{at // 32}", f"rack{at // 8}") for at in range(count)}
    return [
        samples.node(name, dict(zip((*samples.GKE, *_LEVELS), place * 2, strict=True)))
        for name, place in places.items()
    ]


def _infiniband():
    """Two racks of 32 hosts on eight rails."""
    leaves = [(rack, rail) for rack in "ab" for rail in range(8)]
    hosts = [(f"{r}{n} mlx5_{x}", f"sw-{r}{x}", "4xNDR") for r, x in leaves for n in range(32)]
    up = [(f"sw-{r}{x}", f"sw-spine{s % 8}", "4xNDR") for r, x in leaves for s in range(32)]
    return samples.ib_records(hosts + up)


def files():
    racks = [samples.hypernode(f"rack{at}", 1, f"n{2 * at}", f"n{2 * at + 1}") for at in range(2)]
    levels = {"kind": "Topology", "spec": {"levels": [{"nodeLabel": key} for key in _LEVELS]}}
    leaves = "SwitchName=a Nodes=n[01-18]\nSwitchName=b Nodes=n[19-36]\n"
    return {
        "ib.txt": _infiniband(),
        "topology.conf": f"{leaves}SwitchName=spine Switches=a,b\n",
        "nodes.json": samples.as_list(nodes(4)),
        "kueue-topology.yaml": yaml.safe_dump(levels),
        "leaves.yaml": yaml.safe_dump_all(racks),
        "spines.yaml": yaml.safe_dump(samples.hypernode("spine", 2, "rack0", "rack1")),
        "sacct.txt": SACCT,
        "one-host.log": ring(1, 8),
        "one-per-host.log": ring(8, 1),
        "train.py": "import os; os.environ['RANK']\n",
        "pretrain_gpt.py": "import sys; assert '--tensor-model-parallel-size=2' in sys.argv\n",
    }


def _printing(text):
    return f"cat <<'END'\n{text}END\n"


def stand_ins(kubectl):
    """Shell scripts for what needs GPUs, an accounting database or a kubelet."""
    logs = 'awk -F, \'NR > 1 {print "[placer rank=" $1, "host=" $2, "gpu=" $3 "]"}\' run7/ranks.csv'
    return {
        "nvidia-smi": _printing(MATRIX),
        "ibstat": _printing(IBSTAT),
        "sacct": _printing(SACCT),
        "all_reduce_perf": 'test -n "$RANK"\n',
        "all_gather_perf": '[ "$SLURM_PROCID" = 0 ] || exit 0\nif [ "$SLURM_NNODES" = 1 ]; then\n'
        f"{_printing(ring(1, 8))}else\n{_printing(ring(8, 1))}fi\n",
        "kubectl": f'[ "$1" != logs ] || exec {logs}\nexec "{kubectl}" "$@"\n',
    }


def start_slurm(sandbox):
    rig.start_slurm(sandbox, SLURM_HOSTS, 8, _SLURM_TOPOLOGY, _SLURM_NODES, renames=False)
