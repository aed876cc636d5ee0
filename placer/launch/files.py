"""Every file that a launch needs, and the commands that use them."""

import shlex
from collections.abc import Callable
from pathlib import Path

from placer.launch import binding, environment, preflight
from placer.launch.frameworks.registry import FRAMEWORKS, plan_flags, start_warnings
from placer.launch.frameworks.wrapper import framework_script
from placer.launch.guide import launch_guide
from placer.launch.identity import CHECK, sealed
from placer.launch.kubernetes.manifests import (
    KUBERNETES_FILE_NAMES,
    kubernetes_caveats,
    kubernetes_files,
)
from placer.launch.launchers import deepspeed, mpi, slurm, torchrun
from placer.launch.made_up import command_for_real_hosts
from placer.launch.probe import probe_script
from placer.launch.settings import Launchable
from placer.launch.tables import hostfiles
from placer.launch.tables.paths_table import PATHS, PathsTable
from placer.launch.tables.ranks_table import ranks_csv

_WRITERS: dict[str, Callable[[Launchable], str]] = {
    "ranks.csv": lambda job: ranks_csv(job.workload, job.placement),
    "hosts.txt": lambda job: hostfiles.hosts_txt(job.placement),
    "slurm.hostfile": lambda job: hostfiles.slurm_hostfile(job.placement),
    "mpich.hostfile": lambda job: hostfiles.mpich_hostfile(job.placement),
    "deepspeed.hostfile": lambda job: hostfiles.deepspeed_hostfile(job.placement),
    "nccl.env": lambda job: environment.nccl_env(job.placement),
    "bind.sh": lambda job: binding.bind_script(job.placement),
    "rank.sh": lambda _: environment.rank_script(),
    "probe.sh": lambda _: probe_script(),
    slurm.JOB: slurm.job_sbatch,
    slurm.REPLAN: slurm.replan_sbatch,
    "srun.sh": slurm.srun_script,
    "srun-torchrun.sh": slurm.srun_torchrun_script,
    "torchrun.sh": torchrun.torchrun_script,
    "openmpi.sh": mpi.openmpi_script,
    "mpich.sh": mpi.mpich_script,
    "deepspeed.sh": deepspeed.deepspeed_script,
}
_GUIDE, _PREFLIGHT = "LAUNCH.md", "preflight.sh"
FILE_NAMES = (
    *_WRITERS,
    CHECK,
    *(f"{name}.sh" for name in FRAMEWORKS),
    _PREFLIGHT,
    *KUBERNETES_FILE_NAMES,
    PATHS,
    _GUIDE,
)


def launch_files(job: Launchable) -> dict[str, str]:
    """Texts by file name. A script that cannot follow the plan says why, and refuses to run."""
    flags = plan_flags(job.workload.job, job.placement)
    predicted = preflight.prediction(job.placement)
    paths = PathsTable(job.workload, job.placement) if _is_pinned(job) else None
    files = {
        **{name: write(job) for name, write in _WRITERS.items()},
        **{f"{name}.sh": framework_script(name, found) for name, found in flags.items()},
        _PREFLIGHT: preflight.preflight_script(predicted),
        **kubernetes_files(job),
        **({PATHS: "".join(paths.text())} if paths and paths.is_saved else {}),
        _GUIDE: launch_guide(job, flags, predicted, paths),
    }
    return sealed(job, files)


def launch_warnings(job: Launchable) -> list[str]:
    """What may keep the launch from starting, or from running as scored."""
    return [
        *environment.relay_warnings(job.workload, job.placement),
        *(kubernetes_caveats(job) if job.is_for_kubernetes else ()),
        *start_warnings(job.workload.job, job.settings.command),
    ]


def _is_pinned(job: Launchable) -> bool:
    return job.placement.fabric.network.routing == "pinned"


def launch_command(job: Launchable, folder: Path) -> str:
    """The one that suits where the plan was made; `folder` as the user typed it.

    No launcher knows made-up hosts, so such a plan's command plans it on the real cluster.
    """
    if job.placement.fabric.has_made_up_hosts:
        return command_for_real_hosts(job, folder)
    if job.is_for_kubernetes:
        program, name = "kubectl create -f", KUBERNETES_FILE_NAMES[0]
    elif job.placement.fabric.is_allocated:
        program, name = "sh", "srun.sh"
    else:
        program, name = "sbatch", slurm.JOB
    return f"{program} {shlex.quote(str(folder / name))}"
