"""A job history, in the same words and units whatever it was read from."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

Hosts = tuple[tuple[str, int], ...]

NO_SETTINGS: Mapping[str, Any] = {}


class Submission(NamedTuple):
    """One job as it was asked for. Times are seconds from the history's first submission."""

    job_id: str
    submit: float
    duration: float  # at full speed: with no switch in its way, and never interrupted
    gpus: int
    priority: int = 0  # higher goes first
    quota: str = ""
    is_best_effort: bool = False
    # `model` and any other arguments of `load_workload` that the history gives.
    settings: Mapping[str, Any] = NO_SETTINGS
    # Where it really ran: each host with its number of GPUs, in rank order if the history has it.
    hosts: Hosts = ()


@dataclass(frozen=True, eq=False)
class History:
    name: str
    jobs: tuple[Submission, ...]  # by submission time, with distinct ids
    rows: int  # the jobs that the file lists, skipped ones included
    skipped: Mapping[str, int]  # by reason, as in "used no GPU"
    assumptions: tuple[str, ...] = ()
    has_rank_order: bool = False
    is_synthetic: bool = False

    def with_quotas_spelt_as(self, listed: Collection[str]) -> "History":
        """Give each quota one spelling, whatever its letter case: the listed one, or its first."""
        names = dict.fromkeys([*listed, *(job.quota for job in self.jobs)])
        first: dict[str, str] = {}
        for name in names:
            first.setdefault(_folded(name), name)
        spelling = {name: name if name in listed else first[_folded(name)] for name in names}
        jobs = tuple(
            job if spelling[job.quota] == job.quota else job._replace(quota=spelling[job.quota])
            for job in self.jobs
        )
        return replace(self, jobs=jobs)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
