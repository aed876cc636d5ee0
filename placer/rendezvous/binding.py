"""Binds a rank to the CPUs and the memory next to its GPU, for `placer run --bind`."""

import atexit
import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

BIND = "PLACER_BIND"

# Runs its arguments, bound if that works. Memory is only preferred, so that a full NUMA node kills
# no rank. Without numactl the kernel's own rule, first touch, has nearly that effect.
NEAR_GPU = r"""placer_device=$(
  set -f
  rank=${LOCAL_RANK:-${OMPI_COMM_WORLD_LOCAL_RANK:-${SLURM_LOCALID:-0}}}
  IFS=', '
  set -- $CUDA_VISIBLE_DEVICES
  [ $# -le "$rank" ] || shift "$rank"
  bus=$(nvidia-smi --id="${1:-$rank}" --query-gpu=pci.bus_id --format=csv,noheader) &&
    printf /sys/bus/pci/devices/%s "${bus#0000}" | tr A-F a-f
) 2>/dev/null || placer_device=/nonexistent
{
  read -r placer_node <"$placer_device/numa_node"
  read -r placer_cpus <"$placer_device/local_cpulist"
  numactl --cpunodebind="$placer_node" --preferred="$placer_node" true && placer_tool=numactl ||
    { taskset -c "$placer_cpus" true && placer_tool=taskset; } || placer_tool=
} >/dev/null 2>&1
case $placer_tool in
  (numactl) exec numactl --cpunodebind="$placer_node" --preferred="$placer_node" "$@" ;;
  (taskset) exec taskset -c "$placer_cpus" "$@" ;;
esac
echo "placer: a rank on $(uname -n) stays unbound: it cannot use the CPUs next to its GPU." >&2
exec "$@"
"""


def bind_workers() -> None:
    """Make torchrun start its workers through `NEAR_GPU`, if `placer run` asked for that."""
    if not os.environ.pop(BIND, ""):
        return
    python = shlex.quote(os.environ.get("PYTHON_EXEC", sys.executable))
    # With no room for the script, the workers run unbound.
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile("w", prefix="placer-", delete=False) as script:
            atexit.register(Path(script.name).unlink, missing_ok=True)
            script.write(f'#!/bin/sh\nset -- {python} "$@"\n{NEAR_GPU}')
        os.chmod(script.name, 0o700)
        # The folder may be mounted with noexec.
        if os.access(script.name, os.X_OK):
            os.environ["PYTHON_EXEC"] = script.name
