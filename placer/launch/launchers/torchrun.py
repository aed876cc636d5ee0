"""PyTorch's launcher, which the user runs on every host."""

from placer.launch import shell
from placer.launch.launchable import Launchable
from placer.launch.launchers.launcher import Launcher, Script

# Prints a host's line number from 0 and its ranks. An exact name wins; else one name must match
# with or without a domain.
_FIND_SLOT = """\
  { name = tolower($1); short = name; sub(/[.].*/, "", short) }
  name == tolower(host) { exact = NR - 1 " " $2 }
  short == tolower(host) || (name == short && index(tolower(host), name ".") == 1) {
    near = NR - 1 " " $2; nears++
  }
  END { print exact ? exact : nears == 1 ? near : "" }"""

_KEEP_DOLLARS = """\
# torchrun reads the program's arguments as templates, in which $$ stands for $.
program=$1
shift
for word; do
  shift
  case $word in (*'$'*) word=$(printf %s. "$word" | sed 's/[$]/&&/g') && word=${word%.} ;; esac
  set -- "$@" "$word"
done
"""


def _script(job: Launchable) -> str:
    return shell.script(
        "Run this on every host of the plan: sh torchrun.sh [COMMAND...]",
        f"""{shell.preamble(job)}\
host={shell.HOST_NAME}
slot=$(awk -F: -v host="$host" '
{_FIND_SLOT}' "$here/mpich.hostfile")
if [ -z "$slot" ]; then
  echo "$host is not a host of this plan; if the plan has another name for it, set PLACER_HOST." >&2
  exit 2
fi
export PLACER_DIR="$here"
. "$here/nccl.env"
{_KEEP_DOLLARS}\
# The c10d rendezvous would ignore --node-rank and sort the hosts.
exec sh "$here/bind.sh" torchrun --rdzv-backend=static --nnodes={len(job.placement.slots)} \\
  --node-rank="${{slot% *}}" --nproc-per-node="${{slot#* }}" \\
  --master-addr="$master" --master-port="$port" $PLACER_TORCHRUN_FLAGS --no-python \\
  "$program" "$@"
""",
    )


TORCHRUN = Launcher(
    name="torchrun",
    scripts=(Script("torchrun.sh", "torchrun, run on every host", _script, shell.split_host),),
)
