"""Open MPI's and MPICH's launchers."""

from placer.launch import shell
from placer.launch.launchable import Launchable
from placer.launch.launchers.allocation import CHECK_ALLOCATION
from placer.launch.launchers.launcher import Launcher, RankVariables, Script
from placer.launch.shell import FORWARDED


def _openmpi_script(job: Launchable) -> str:
    return shell.launcher(
        job,
        "Starts the ranks with Open MPI: sh openmpi.sh [COMMAND...]",
        f"""\
{CHECK_ALLOCATION}\
# Over ssh, a rank gets only the variables that are named here.
forwarded=$(awk 'BEGIN {{ for (name in ENVIRON) if (name ~ /{FORWARDED}/) print "-x", name }}')
binding="--bind-to none"
case $PLACER_FLAGS${{OMPI_MCA_hwloc_base_binding_policy:+-bind-to}} in (*-bind-to*) binding= ;; esac
# Any mapping but seq may put this host first, or follow a Slurm allocation's order.
exec "${{PLACER_MPIRUN:-mpirun}}" -np {job.placement.ranks} --hostfile "$here/slurm.hostfile" \\
  --map-by seq $binding $forwarded -x MASTER_ADDR="$master" -x MASTER_PORT="$port" \\
  $PLACER_FLAGS sh "$here/rank.sh" openmpi "$@"
""",
    )


def _mpich_script(job: Launchable) -> str:
    return shell.launcher(
        job,
        "Starts the ranks with MPICH's Hydra: sh mpich.sh [COMMAND...]",
        f"""\
{CHECK_ALLOCATION}\
export MASTER_ADDR="$master" MASTER_PORT="$port"
# In a Slurm allocation Hydra would start through srun, and number the hosts in Slurm's order.
export HYDRA_LAUNCHER="${{HYDRA_LAUNCHER:-ssh}}"
if [ "$HYDRA_LAUNCHER" = slurm ]; then
  echo "HYDRA_LAUNCHER is slurm, which sorts the hosts; the plan needs ssh, or srun.sh." >&2
  exit 2
fi
exec "${{PLACER_MPIRUN:-mpiexec.hydra}}" -f "$here/mpich.hostfile" $PLACER_FLAGS \\
  -n {job.placement.ranks} sh "$here/rank.sh" mpich "$@"
""",
    )


def _mpich_hostfile(job: Launchable) -> str:
    return "".join(f"{host}:{len(gpus)}\n" for host, gpus in job.placement.slots)


OPEN_MPI = Launcher(
    name="openmpi",
    scripts=(Script("openmpi.sh", "Open MPI", _openmpi_script),),
    variables=RankVariables(
        "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"
    ),
)
MPICH = Launcher(
    name="mpich",
    scripts=(Script("mpich.sh", "MPICH", _mpich_script, shell.split_host),),
    hostfiles={"mpich.hostfile": _mpich_hostfile},  # torchrun.sh reads it too
    variables=RankVariables("PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"),
)
