"""The load that a history offers a cluster, and the same history at another load."""

import math
from dataclasses import replace

from placer.errors import InputError, counted
from placer.limits import MAX_HISTORY_LOAD, MIN_HISTORY_LOAD, check_gpus
from placer.replay.histories.history import History


def offered_load(history: History, gpus: int) -> float:
    """Return the GPU-seconds submitted, over the GPUs times the span of the submissions.

    Jobs larger than the cluster offer nothing. It is infinite if all jobs are submitted at once.
    """
    capacity = check_gpus(gpus) * (history.jobs[-1].submit - history.jobs[0].submit)
    work = math.fsum(job.gpus * job.duration for job in history.jobs if job.gpus <= gpus)
    return work / capacity if capacity else math.inf


def at_load(history: History, gpus: int, load: float) -> History:
    """Scale the gaps between submissions so that the history offers this load."""
    check_load(load)
    before = offered_load(history, gpus)
    if math.isinf(before):
        raise InputError(
            f"{history.name} submits its {counted(len(history.jobs), 'job')} at one moment, so "
            "there are no gaps to scale; leave out --load."
        )
    if not before:
        raise InputError(f"No job of {history.name} fits in {gpus:,} GPUs; give a larger fabric.")
    scale = before / load
    note = (
        f"The gaps between submissions are multiplied by {scale:.3g}, which takes the offered "
        f"load on {gpus:,} GPUs from {before:.1%} to {load:.1%}; durations are unchanged."
    )
    jobs = tuple(job._replace(submit=job.submit * scale) for job in history.jobs)
    return replace(history, jobs=jobs, assumptions=(*history.assumptions, note))


def check_load(load: float) -> None:
    if not MIN_HISTORY_LOAD <= load <= MAX_HISTORY_LOAD:
        raise InputError(
            f"--load is {load:g}; give a share of the cluster from {MIN_HISTORY_LOAD:g} to "
            f"{MAX_HISTORY_LOAD:g}, such as 0.9 for 90%."
        )
