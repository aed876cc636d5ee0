"""Slurm's accounting records, as sacct prints them."""

import math
import re

import numpy as np

from placer.arrays import Floats
from placer.errors import InputError
from placer.files.tables import Table
from placer.files.text import PathLike, decode
from placer.limits import MAX_GPUS
from placer.replay.histories.history import Submission
from placer.replay.histories.readers import cells
from placer.replay.histories.readers.dates import UNKNOWN, moment
from placer.replay.histories.readers.listing import Listing, read_hosts, unusable
from placer.replay.histories.readers.sacct_records import EXPORT, find_layout, split_records

# Each needed field, with those that can stand in for it.
_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "Start": ("start",),
    "End": ("end",),
    "AllocTRES": ("alloctres", "allocgres", "reqtres"),
}
_EPOCH = re.compile(r"\d{1,4}|\d{6,11}")  # five digits are a spreadsheet's date
_GPU_COUNT = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^,=]+?)?[=:](\d{1,18})(?=,|\(|$)")


def read_sacct(data: bytes, path: PathLike) -> Listing:
    text = decode(data, path)
    layout = find_layout(text)
    if not layout or not layout.titles:
        raise InputError(f"{path} has no header to name its fields; export it with: {EXPORT}")
    for name, titles in _NEEDED.items():
        if not set(titles) & set(layout.titles):
            raise InputError(f"{path} has no {name} field; export it with: {EXPORT}")
    table = split_records(text, path, layout)
    ids = cells.converted(table, "jobid" if "jobid" in table.columns else "jobidraw", _job_id)
    submit, start, end = _times(table, "submit", "start", "end")
    hostlists = cells.texts(table, "nodelist")
    # A job cancelled while it waited has a Start, but no hosts.
    start = np.where([hosts.startswith("None") for hosts in hostlists], np.nan, start)
    duration = end - start
    if "elapsed" in table.columns:
        # Elapsed is right across a change of the clocks, and leaves out suspensions.
        elapsed = np.array(cells.converted(table, "elapsed", _elapsed))
        duration = np.where(np.isnan(duration) | np.isnan(elapsed), duration, elapsed)
    gpus = _gpu_counts(table)
    reasons = {"listed a step of a job": np.array(["." in job for job in ids])}
    reasons |= unusable(submit, start, start + duration, np.array(gpus))
    listing = Listing("sacct output")
    listing.note(table)
    priorities, quotas = cells.converted(table, "priority", cells.priority), _quotas(table)
    submits, durations, kept = submit.tolist(), duration.tolist(), listing.keep(reasons)
    for at, hosts in zip(kept, read_hosts(table, hostlists, gpus, kept), strict=True):
        job = (ids[at], submits[at], durations[at], gpus[at], priorities[at], quotas[at])
        listing.rows.append(Submission(*job, hosts=hosts))
    if any(len(row.hosts) > 1 for row in listing.rows):
        listing.assumptions.append(
            "sacct gives a job's GPUs in all; they are taken as spread evenly over its hosts."
        )
    return listing


def _job_id(cell: str) -> str:
    if not cell[:1].isdigit():
        raise InputError(f"export it again with: {EXPORT}")
    return cell


def _times(table: Table, *names: str) -> list[Floats]:
    """Read columns of timestamps, or of the seconds that SLURM_TIME_FORMAT=%s prints."""
    if not _EPOCH.fullmatch(table.columns["submit"][0].as_py()):
        return cells.moments(table, *names)
    return [np.array(cells.converted(table, name, _epoch_seconds)) for name in names]


def _epoch_seconds(cell: str) -> float:
    return float(cell) if _EPOCH.fullmatch(cell) else moment(cell)


def _elapsed(cell: str) -> float:
    if cell in (*UNKNOWN, "INVALID"):
        return math.nan
    return cells.clock_seconds(f"0:{cell}" if cell.count(":") == 1 else cell)


def _gpu_counts(table: Table) -> list[int]:
    """Read each job's allocated GPUs or, where those are not recorded, its requested ones."""
    allocated, older, asked = (cells.converted(table, name, _gpus) for name in _NEEDED["AllocTRES"])
    return [
        (request or 0) if tres is None and gres is None else tres or gres or 0
        for tres, gres, request in zip(allocated, older, asked, strict=True)
    ]


def _gpus(resources: str) -> int | None:
    """Count the GPUs in a TRES list. gres/gpu=8 is the total, which gres/gpu:a100=8 repeats."""
    if not resources:
        return None
    found = _GPU_COUNT.findall(resources)
    totals = [int(count) for model, count in found if not model]
    if (gpus := sum(totals or [int(count) for _, count in found])) > MAX_GPUS:
        raise InputError(f"a job may have at most {MAX_GPUS:,} GPUs.")
    return gpus


def _quotas(table: Table) -> list[str]:
    accounts, classes = cells.texts(table, "account"), cells.texts(table, "qos")
    return [account or qos for account, qos in zip(accounts, classes, strict=True)]
