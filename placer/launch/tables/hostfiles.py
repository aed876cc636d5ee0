"""The host lists that launchers read."""

from placer.fabric.placement import Placement


def hosts_txt(placement: Placement) -> str:
    return "".join(f"{host}\n" for host in placement.hosts)


def slurm_hostfile(placement: Placement) -> str:
    """Also Open MPI's: only a line per rank is an order there."""
    return "".join(f"{host}\n" * len(gpus) for host, gpus in placement.slots)


def mpich_hostfile(placement: Placement) -> str:
    return "".join(f"{host}:{len(gpus)}\n" for host, gpus in placement.slots)


def deepspeed_hostfile(placement: Placement) -> str:
    return "".join(f"{host} slots={len(gpus)}\n" for host, gpus in placement.slots)
