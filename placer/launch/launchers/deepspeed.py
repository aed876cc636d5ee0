"""DeepSpeed's launcher."""

from placer.launch import shell
from placer.launch.launchable import Launchable
from placer.launch.launchers.allocation import CHECK_ALLOCATION
from placer.launch.launchers.launcher import Launcher, Script

_BODY = r"""# DeepSpeed hands paths and arguments to a remote shell unquoted.
case $here$(pwd -P) in (*[!A-Za-z0-9_./+=,:@-]*)
  echo "DeepSpeed cannot quote this folder or the working one; use paths of plain characters." >&2
  exit 2 ;;
esac
packed=$(
  for word; do printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"; done |
    base64 | tr -d '\n'
)
# DeepSpeed lists each host's GPUs in order, so rank.sh reorders them afterwards.
exec deepspeed --hostfile="$here/deepspeed.hostfile" --launcher=pdsh --force_multi \
  --master_addr="$master" --master_port="$port" --no_python --no_local_rank $PLACER_FLAGS \
  sh "$here/rank.sh" deepspeed "$packed"
"""
_RANK_SETUP = """\
eval "set -- $(echo "$1" | base64 -d)"
# DeepSpeed has just set this to its own slots.
unset CUDA_VISIBLE_DEVICES"""


def _obstacle(job: Launchable) -> str | None:
    """Say why DeepSpeed cannot follow the plan, if it cannot."""
    first = 0
    for host, gpus in job.placement.slots:
        if first % len(gpus):
            return (
                f"DeepSpeed takes a local rank to be the rank modulo its host's {len(gpus)} slots, "
                f"so rank {first} would not come first on {host}; use torchrun or srun."
            )
        first += len(gpus)
    return shell.split_host(job)


def _script(job: Launchable) -> str:
    purpose = "Starts the ranks with DeepSpeed and pdsh: sh deepspeed.sh [COMMAND...]"
    return shell.launcher(job, purpose, CHECK_ALLOCATION + _BODY)


def _hostfile(job: Launchable) -> str:
    return "".join(f"{host} slots={len(gpus)}\n" for host, gpus in job.placement.slots)


DEEPSPEED = Launcher(
    name="deepspeed",
    scripts=(Script("deepspeed.sh", "DeepSpeed", _script, _obstacle),),
    hostfiles={"deepspeed.hostfile": _hostfile},
    rank_setup=_RANK_SETUP,
)
