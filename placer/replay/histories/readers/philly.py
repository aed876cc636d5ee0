"""Philly's cluster_job_log: a JSON list of jobs, each with its attempts to run."""

import math

import msgspec
import numpy as np

from placer.errors import InputError, located, quoted
from placer.fabric.state.hostlist import check_host_name
from placer.files.text import PathLike, decode
from placer.limits import MAX_GPUS
from placer.replay.histories.history import Submission
from placer.replay.histories.readers.dates import moment
from placer.replay.histories.readers.listing import Listing, check_job_count, unusable


class _Machine(msgspec.Struct):
    ip: str
    gpus: list[str]


class _Attempt(msgspec.Struct):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Machine] = []


class _Job(msgspec.Struct):
    jobid: str
    submitted_time: str | None = None
    vc: str = ""
    attempts: list[_Attempt] = []


def is_philly(head: str) -> bool:
    return head.lstrip().startswith("[") and '"attempts"' in head


def read_philly(data: bytes, path: PathLike) -> Listing:
    try:
        jobs = msgspec.json.decode(decode(data, path), type=list[_Job])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid Philly job log: {error}; copy it again.") from None
    check_job_count(len(jobs), path)
    listing = Listing("a Philly job log")
    listing.assumptions.append(
        "A Philly job runs for the sum of its attempts, on the machines of the longest one."
    )
    rows, starts, ends = [], [], []
    for job in jobs:
        with located(f"{path}, job {quoted(job.jobid)}"):
            row, start, end = _row(job)
        rows.append(row)
        starts.append(start)
        ends.append(end)
    submits, gpus = np.array([row.submit for row in rows]), np.array([row.gpus for row in rows])
    kept = listing.keep(unusable(submits, np.array(starts), np.array(ends), gpus))
    listing.rows = [rows[at] for at in kept]
    return listing


def _row(job: _Job) -> tuple[Submission, float, float]:
    """Return the job, its first start, and its end had it run without a break."""
    runs = [
        (moment(attempt.start_time or ""), moment(attempt.end_time or ""), attempt.detail)
        for attempt in job.attempts
    ]
    runs = [run for run in runs if not math.isnan(run[0])]
    submit = moment(job.submitted_time or "")
    if not runs:
        return Submission(job.jobid, submit, 0, 0), math.nan, math.nan
    lengths = [end - start if end > start else 0.0 for start, end, _ in runs]
    machines = runs[lengths.index(max(lengths))][2]
    hosts = tuple((check_host_name(each.ip), len(each.gpus)) for each in machines if each.gpus)
    if (gpus := sum(count for _, count in hosts)) > MAX_GPUS:
        raise InputError(f"it has {gpus:,} GPUs, past the limit of {MAX_GPUS:,}; remove it.")
    start, is_running = runs[0][0], math.isnan(runs[-1][1])
    row = Submission(job.jobid, submit, sum(lengths), gpus, quota=job.vc, hosts=hosts)
    return row, start, math.nan if is_running else start + row.duration
