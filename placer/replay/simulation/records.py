"""What a replay records: each job's speed and outcome, and the cluster's timeline."""

from dataclasses import dataclass
from typing import Literal

from placer.arrays import Floats
from placer.fabric.placement import Placement
from placer.replay.histories.history import Submission


@dataclass(frozen=True)
class JobSpeed:
    """How fast a job runs, as shares of its full speed."""

    current: float  # beside the jobs that run now
    alone: float  # on the same GPUs, with the network to itself
    cross_spine_bytes: float  # for each second of work at full speed


FULL_SPEED = JobSpeed(1, 1, 0)


@dataclass(eq=False)
class JobOutcome:
    """What became of one job. Its time on GPUs is the sum of the last five fields."""

    job: Submission
    status: Literal["completed", "rejected"] = "rejected"
    reason: str = ""
    start: float | None = None  # the first
    end: float | None = None
    placement: Placement | None = None  # the last
    queue_seconds: float = 0  # all of its waits
    preemptions: int = 0  # evictions and reclaims too
    migrations: int = 0
    repairs: int = 0
    cross_spine_bytes: float = 0
    useful_seconds: float = 0  # its duration, once it completes
    placement_seconds: float = 0  # lost to its own placement
    contention_seconds: float = 0  # lost to other jobs' traffic
    checkpoint_seconds: float = 0  # saving and restoring
    redone_seconds: float = 0  # work that a failure destroyed


@dataclass(frozen=True, eq=False)
class Timeline:
    """The cluster's state over time. Each value holds from its time until the next."""

    time: Floats
    busy_gpus: Floats
    queued_jobs: Floats
    queued_gpus: Floats
    whole_host_gpus: Floats  # free GPUs on hosts that are wholly free
    whole_group_gpus: Floats  # free GPUs in leaf groups that are wholly free
    working_gpus: Floats  # those of hosts that have not failed
