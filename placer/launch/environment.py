"""What each rank runs with: NCCL's settings, its GPUs, and the variables that PyTorch reads."""

import itertools
import shlex
from collections import defaultdict

import numpy as np

from placer.fabric.hardware import QPS_VARIABLE
from placer.fabric.placement import Placement
from placer.launch import shell
from placer.launch.probe import HOST_IN_SHELL, VARIABLES

_MOST_HCAS = 32  # NCCL reads no more entries


def nccl_variables(placement: Placement) -> dict[str, str]:
    host = placement.fabric.description.host
    # One queue pair is NCCL's default, and saying so would undo a setting made at launch.
    qps = placement.fabric.network.qps
    variables = {QPS_VARIABLE: str(qps)} if qps > 1 else {}
    variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if 0 < len(nics := dict.fromkeys(host.nic_names)) <= _MOST_HCAS:
        # Without the "=", mlx5_1 also matches mlx5_10.
        variables["NCCL_IB_HCA"] = "=" + ",".join(nics)
    if host.socket_ifname:
        variables["NCCL_SOCKET_IFNAME"] = host.socket_ifname
    return variables


def nccl_env(placement: Placement) -> str:
    return (
        "# The settings that the plan's score assumes. Every rank sources this file.\n"
        + "".join(
            f"export {name}={shlex.quote(value)}\n"
            for name, value in nccl_variables(placement).items()
        )
    )


def unusual_gpu_orders(placement: Placement) -> dict[tuple[int, ...], list[str]]:
    """The hosts on which local rank i does not run on GPU i, by their GPU order."""
    on_host: dict[str, tuple[int, ...]] = defaultdict(tuple)
    for host, gpus in placement.slots:
        on_host[host] += gpus
    hosts = defaultdict(list)
    for host, gpus in on_host.items():
        if gpus != tuple(range(len(gpus))):
            hosts[gpus].append(host)
    return hosts


def _working_nics(placement: Placement) -> dict[str, list[str]]:
    """The hosts with a NIC down, by the NCCL_IB_HCA that keeps NCCL off it."""
    fabric, hosts = placement.fabric, defaultdict(list)
    for host in np.unique(placement.host) if "NCCL_IB_HCA" in nccl_variables(placement) else ():
        if not fabric.nic_up[host].all():
            names = itertools.compress(fabric.description.host.nic_names, fabric.nic_up[host])
            hosts["=" + ",".join(dict.fromkeys(names))].append(fabric.hosts[host])
    return hosts


def bind_script(placement: Placement) -> str:
    """A wrapper that runs inside each task, because Slurm overwrites an inherited GPU list."""
    orders = {",".join(map(str, gpus)): x for gpus, x in unusual_gpu_orders(placement).items()}
    lookups = _by_host("CUDA_VISIBLE_DEVICES", orders) + _by_host(
        "NCCL_IB_HCA", _working_nics(placement)
    )
    find_host = f'host=$(printf %s "{HOST_IN_SHELL}" | tr A-Z a-z)\n' * bool(lookups)
    return shell.script(
        "Runs a command with this host's GPUs in the planned order: sh bind.sh COMMAND...",
        f'export CUDA_DEVICE_ORDER=PCI_BUS_ID\n{find_host}{lookups}exec "$@"\n',
    )


def _by_host(variable: str, hosts_by_value: dict[str, list[str]]) -> str:
    cases = "".join(
        f"  ({'|'.join(dict.fromkeys(f.lower() for h in hosts for f in (h, _other_form(h))))})\n"
        f"    export {variable}={shlex.quote(value)} ;;\n"
        for value, hosts in hosts_by_value.items()
    )
    return f"case $host in\n{cases}esac\n" * bool(cases)


def _other_form(host: str) -> str:
    """A pattern for the short name of a full one, or for the full name of a short one."""
    short = host.split(".")[0]
    return host if short.isdecimal() else short if "." in host else f"{host}.*"


def rank_script() -> str:
    # The launcher is named, not guessed: an outer one leaves its variables behind.
    cases = "".join(
        f"  ({launcher}) export "
        + " ".join(f'{ours}="${its}"' for ours, its in zip(VARIABLES["torch"], names, strict=True))
        + " ;;\n"
        for launcher, names in VARIABLES.items()
        if launcher != "torch"
    )
    return shell.script(
        "The launch scripts run this as each rank: sh rank.sh LAUNCHER COMMAND...",
        f"""{shell.FIND_FOLDER}\
launcher=$1
shift
case $launcher in
{cases}\
  (deepspeed) eval "set -- $(echo "$1" | base64 -d)" ;;
esac
export PLACER_DIR="$here"
. "$here/nccl.env"
exec sh "$here/bind.sh" "$@"
""",
    )
