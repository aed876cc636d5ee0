"""Alibaba's Lingjun data set: job.csv has the times, and worker.csv the GPUs and hosts."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from placer.errors import InputError
from placer.fabric.state.hostlist import check_host_name
from placer.files.csv_rows import Columns
from placer.files.text import PathLike
from placer.limits import MAX_GPUS
from placer.replay.histories.history import Hosts, Submission
from placer.replay.histories.readers import cells
from placer.replay.histories.readers.listing import Listing, unusable

_TIMES = ("gmt_job_submitted", "gmt_job_running", "gmt_job_finished")
JOB_COLUMNS: Columns = dict.fromkeys(("job_name", *_TIMES), ())
WORKER_COLUMNS: Columns = dict.fromkeys(("job_name", "worker_name", "host_ip", "res"), ())
_OPTIONAL: Columns = dict.fromkeys(("gmt_job_stopped", "priority", "tenant_id"), ())
_ROLE_AND_NUMBER = re.compile(r"-([a-z]+)-(\d{1,9})$")

Files = Sequence[tuple[bytes, PathLike]]


def read_lingjun(job_files: Files, worker_files: Files) -> Listing:
    listing = Listing("the Lingjun data set", has_rank_order=True)
    listing.assumptions.append(
        "Lingjun states no ranks: a job's master is taken as its first host, then its workers "
        "by number. Each tenant is a quota."
    )
    pods = _pods(worker_files, listing)
    listed: set[str] = set()
    for data, path in job_files:
        table = cells.job_table(data, path, JOB_COLUMNS, _OPTIONAL)
        names, quotas = cells.texts(table, "job_name"), cells.texts(table, "tenant_id")
        priorities = cells.converted(table, "priority", cells.priority)
        listing.note(table)
        stops = {"gmt_job_stopped"} & table.columns.keys()
        submit, start, end, *stopped = cells.moments(table, *_TIMES, *stops)
        end = np.where(np.isnan(end), stopped[0], end) if stopped else end
        gpus = np.array([sum(count for _, count in pods.get(name, ())) for name in names])
        if gpus.max() > MAX_GPUS:
            problem = f"its workers have {gpus.max():,} GPUs, past the limit of {MAX_GPUS:,}"
            raise table.refuse(int(gpus.argmax()), f"{problem}; remove the job.")
        no_workers = np.array([name not in pods for name in names])
        reasons = {"had no worker rows": no_workers} | unusable(submit, start, end, gpus)
        for at in listing.keep(reasons):
            job = (names[at], float(submit[at]), float(end[at] - start[at]), int(gpus[at]))
            listing.rows.append(
                Submission(*job, priorities[at], quotas[at], hosts=_hosts(pods[job[0]]))
            )
        listed.update(names)
    if unlisted := len(pods.keys() - listed):
        listing.skipped["had workers but no job row"] = unlisted
    return listing


def _pods(files: Files, listing: Listing) -> dict[str, Hosts]:
    """Read each job's pods in rank order, as a host (blank if unknown) and its GPUs."""
    jobs: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
    for data, path in files:
        table = cells.job_table(data, path, WORKER_COLUMNS, {})
        listing.assumptions += table.notes
        for job, worker, host, gpus in zip(
            cells.texts(table, "job_name"),
            cells.texts(table, "worker_name"),
            cells.converted(table, "host_ip", lambda cell: cell and check_host_name(cell)),
            cells.converted(table, "res", _gpus),
            strict=True,
        ):
            # A restarted pod is listed again; its last row that has a host counts.
            if host or worker not in jobs[job]:
                jobs[job][worker] = (host, gpus)
    return {
        job: tuple(pods[name] for name in sorted(pods, key=_rank)) for job, pods in jobs.items()
    }


def _rank(worker: str) -> tuple[bool, str, int]:
    found = _ROLE_AND_NUMBER.search(worker)
    return (found[1] != "master", found[1], int(found[2])) if found else (True, worker, 0)


def _gpus(resources: str) -> int:
    try:
        count = int(str(json.loads(resources or "{}").get("nvidia.com/gpu", 0)))
    except (ValueError, AttributeError, RecursionError):
        count = -1
    if not 0 <= count <= MAX_GPUS:
        raise InputError('give JSON such as {"nvidia.com/gpu": "8"}.')
    return count


def _hosts(pods: Hosts) -> Hosts:
    """Sum the pods' GPUs by host. The result is empty if one of the hosts is unknown."""
    hosts: dict[str, int] = defaultdict(int)
    for host, gpus in pods:
        if gpus:
            hosts[host] += gpus
    return () if "" in hosts else tuple(hosts.items())
