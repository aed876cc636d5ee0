"""An nccl-tests run on the planned GPUs, and the bus bandwidth to expect from it."""

import shlex

from placer.fabric.placement import Placement
from placer.launch import shell
from placer.launch.launchers.slurm import LAUNCH_SCRIPT
from placer.score.timing.collective import collective_timer

_BUFFER_BYTES = 8 * 2**30


def bus_bandwidth(placement: Placement) -> tuple[float, float] | None:
    """Predict the GB/s of an all-reduce over all ranks: as routed, and if evenly spread."""
    if not (timer := collective_timer(placement, "all_reduce")):
        return None
    even_seconds = timer.seconds(_BUFFER_BYTES, even=True)
    return timer.bandwidth(_BUFFER_BYTES), timer.bandwidth(_BUFFER_BYTES, even_seconds)


def prediction(placement: Placement) -> str:
    if not (predicted := bus_bandwidth(placement)):
        return "These ranks form no ring, so there is no bus bandwidth to predict."
    routed, even = (f"{value:,.0f}" for value in predicted)
    hashing = "" if routed == even else f" with ECMP collisions, and {even} GB/s without"
    if placement.fabric.network.routing == "pinned":
        hashing = " if the test's own flows are pinned as well as the job's"
    return (
        f"Predicted busbw at 8 GiB: {routed} GB/s{hashing}. A healthy cluster may measure a tenth "
        "less, or more if its switches reduce; placer calibrate reads the output."
    )


def preflight_script(predicted: str) -> str:
    return shell.script(
        "Runs nccl-tests on the planned GPUs: sh preflight.sh [PATH/all_reduce_perf [FLAGS]]",
        f"""{shell.FIND_FOLDER}\
program=${{1:-all_reduce_perf}}
[ $# -eq 0 ] || shift
echo {shlex.quote(predicted)}
exec sh "$here/{LAUNCH_SCRIPT}" "$program" -b 1G -e 8G -f 2 -g 1 "$@"
""",
    )
