"""Words a replay's assumptions and warnings, beyond those of the history and the fabric."""

from collections.abc import Iterable, Sequence

from placer.errors import counted, quoted, some
from placer.replay.histories.history import Submission
from placer.replay.metrics import Metrics
from placer.replay.scheduling.cluster_policy import ClusterPolicy

_SHORT_WINDOW = 0.1  # of the makespan


def policy_notes(rules: ClusterPolicy, jobs: Sequence[Submission]) -> list[str]:
    saving, failures = rules.checkpoints, rules.failures
    can_fail = failures.mtbf_hours is not None or bool(failures.listed)
    movers = rules.preemption, rules.best_effort, rules.reclaim, rules.descheduling
    notes = []
    if rules.queue.backfill and rules.queue.reserve and rules.queue.knows_durations:
        notes.append(
            "Backfill knows each job's duration, as if time limits were exact; "
            "queue.knows_durations = false in a --cluster-policy has it know none."
        )
    if can_fail or any(each.enabled for each in movers):
        notes.append(
            f"Saving a checkpoint takes {saving.save_seconds:,g} s, and restoring one "
            f"{saving.restore_seconds:,g} s."
        )
    if can_fail:
        notes.append(
            f"A failure loses up to {saving.interval_seconds:,g} s of work, and its host for "
            f"{failures.repair_hours:,g} h unless it says otherwise. Times count from the first "
            "submission, after any --load."
        )
    return notes + _quota_notes(rules, jobs)


def _quota_notes(rules: ClusterPolicy, jobs: Sequence[Submission]) -> list[str]:
    listed, used = {quota.name for quota in rules.quotas}, {job.quota for job in jobs}
    notes = []
    if listed and rules.unlisted_quotas == "borrow" and (strangers := used - listed):
        count = sum(job.quota in strangers for job in jobs)
        notes.append(
            f"Warning: no maximum binds {counted(count, 'job')} of quotas that the cluster policy "
            f"does not list: {_names(strangers)}."
        )
    if idle := listed - used - {quota.parent for quota in rules.quotas}:
        notes.append(f"No job is in these quotas: {_names(idle)}.")
    return notes


def _names(names: Iterable[str]) -> str:
    return some([quoted(name) for name in sorted(names)])


def window_notes(jobs: Sequence[Submission], runs: Iterable[Metrics]) -> list[str]:
    span = jobs[-1].submit - jobs[0].submit
    if 0 < span < _SHORT_WINDOW * max(run.makespan_seconds for run in runs):
        return [
            f"Warning: utilisation and fragmentation cover only the {span:,.0f} s in which jobs "
            "arrive, a small part of the run."
        ]
    return []
