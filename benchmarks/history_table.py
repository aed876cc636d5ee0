"""Saves a history as the plain job table that `load_history` reads."""

import itertools
import operator
from pathlib import Path
from typing import Any

from placer.fabric.state.hostlist import compress
from placer.files.frames import table_output, write_frame
from placer.files.text import PathLike
from placer.replay.histories.history import History, Hosts
from placer.replay.histories.readers.plain import SETTINGS


def write_history(history: History, path: PathLike) -> None:
    """Save the jobs as CSV or Parquet, by the extension. Unused columns are left out."""
    import pandas as pd

    jobs = history.jobs
    number = _exact if Path(path).suffix.lower() == ".csv" else float
    columns: dict[str, list[Any]] = {
        "job_id": [job.job_id for job in jobs],
        "submit": [number(job.submit) for job in jobs],
        "duration": [number(job.duration) for job in jobs],
        "gpus": [job.gpus for job in jobs],
    }
    optional: dict[str, list[Any]] = {
        "priority": [job.priority for job in jobs],
        "quota": [job.quota for job in jobs],
        "best_effort": [job.is_best_effort for job in jobs],
        "hosts": [_hostlist(job.hosts) for job in jobs],
        "rank_order": [history.has_rank_order] * len(jobs),
        "synthetic": [history.is_synthetic] * len(jobs),
    }
    given = {name for job in jobs for name in job.settings}
    for name in filter(given.__contains__, SETTINGS):
        optional[name] = [_setting(job.settings.get(name)) for job in jobs]
    columns |= {name: values for name, values in optional.items() if any(values)}
    write_frame(pd.DataFrame(columns), table_output("history", path))


def _exact(seconds: float) -> str:
    """Every digit, and never three decimals, which could be read as thousands."""
    text = repr(float(seconds)).removesuffix(".0")
    return text + "0" * (text[-4:-3] == ".")


def _hostlist(hosts: Hosts) -> str:
    runs = itertools.groupby(hosts, key=operator.itemgetter(1))
    return " ".join(f"{compress(name for name, _ in run)}:{gpus}" for gpus, run in runs)


def _setting(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
