"""Ranks a replay's policies, and says whether placer is better or worse than the best other."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from placer.errors import counted, some
from placer.files.documents import Schema
from placer.replay.metrics import completion_seconds, gpu_queue_seconds, running_gpu_hours
from placer.replay.simulation.records import JobOutcome
from placer.solve import MODEL_ERROR
from placer.units import significant, whole_percent

OURS = "placer"
_UNRANKED = "random"


class PolicyMeans(Schema):
    """One policy's means, over the jobs that every ranked policy completed."""

    place: int  # shared by policies within the model's error of the first that has it
    policy: str
    completion_seconds: float
    queue_seconds: float
    gpu_queue_seconds: float
    running_gpu_hours: float


class ReplayVerdict(Schema):
    decision: str
    reasons: tuple[str, ...] = ()
    ranking: tuple[PolicyMeans, ...] = ()

    def __str__(self) -> str:
        places = "; ".join(
            f"{x.place}. {x.policy} {_minutes(x.completion_seconds)} ({_minutes(x.queue_seconds)})"
            for x in self.ranking
        )
        sentences = [self.decision, *self.reasons]
        if places:
            sentences.append(f"By mean completion (and wait), in minutes: {places}.")
        return " ".join(sentences)


def verdict(runs: Mapping[str, Sequence[JobOutcome]]) -> ReplayVerdict:
    """Compare placer with the best other policy, on the jobs that every policy completed."""
    runs = {name: run for name, run in runs.items() if name != _UNRANKED}
    lacking = f"There is no verdict: it needs {OURS} and another policy than {_UNRANKED}."
    if len(runs) < 2:
        return ReplayVerdict(decision=lacking)
    is_done = [[each.status == "completed" for each in run] for run in runs.values()]
    common = [at for at, row in enumerate(zip(*is_done, strict=True)) if all(row)]
    if not common:
        return ReplayVerdict(decision="There is no verdict: no job completed under every policy.")
    same = {name: [run[at] for at in common] for name, run in runs.items()}
    ranking = _ranking(same)
    decision, *reasons = _decide(ranking) if OURS in runs else [lacking]
    if any(each.checkpoint_seconds or each.redone_seconds for x in same.values() for each in x):
        reasons.append("GPU-hours leave out checkpoints and work that failures destroyed.")
    if any(sum(done) > len(common) for done in is_done):
        reasons.append(
            f"The policies rejected different jobs, so this covers the "
            f"{counted(len(common), 'job')} that all of them completed."
        )
    return ReplayVerdict(decision=decision, reasons=tuple(reasons), ranking=ranking)


def _ranking(runs: Mapping[str, Sequence[JobOutcome]]) -> tuple[PolicyMeans, ...]:
    means = {name: fmean(map(completion_seconds, run)) for name, run in runs.items()}
    ranking: list[PolicyMeans] = []
    place = 1
    for at, name in enumerate(sorted(means, key=means.__getitem__)):
        if at and _excess(means[name], ranking[place - 1].completion_seconds) > MODEL_ERROR:
            place = at + 1
        ranking.append(
            PolicyMeans(
                place=place,
                policy=name,
                completion_seconds=means[name],
                queue_seconds=fmean(each.queue_seconds for each in runs[name]),
                gpu_queue_seconds=gpu_queue_seconds(runs[name]) or 0,
                running_gpu_hours=running_gpu_hours(runs[name]),
            )
        )
    return tuple(ranking)


def _decide(ranking: Sequence[PolicyMeans]) -> list[str]:
    """Return the decision's sentence, followed by its reasons."""
    ours = next(each for each in ranking if each.policy == OURS)
    others = [each for each in ranking if each is not ours]
    quickest, leanest = others[0], min(others, key=lambda each: each.running_gpu_hours)
    time = _excess(ours.completion_seconds, quickest.completion_seconds)
    held = _excess(ours.running_gpu_hours, leanest.running_gpu_hours)
    longer = f"{whole_percent(abs(time))} {'longer' if time > 0 else 'less time'}"
    more = f"{whole_percent(abs(held))} {'more' if held > 0 else 'fewer'}"
    changes = {
        f"jobs take {longer} on average than under {quickest.policy}": time,
        f"jobs hold {more} GPU-hours than under {leanest.policy}": held,
    }
    gains = " and ".join(words for words, change in changes.items() if change < -MODEL_ERROR)
    losses = " and ".join(words for words, change in changes.items() if change > MODEL_ERROR)
    if gains and losses:
        decision = f"Use placer only if the trade suits you: {gains}, but {losses}."
    elif losses:
        decision = f"Do not switch: placer is worse here, as {losses}."
    elif gains:
        decision = f"Use placer: {gains}."
    else:
        decision = (
            "Keep your scheduler: placer ties with the best other policy in completion time and "
            f"GPU-hours, within the model's error of {MODEL_ERROR:.0%}."
        )
    reasons = _about_waits(ours, quickest) if abs(time) > MODEL_ERROR else []
    if not gains and (beaten := [each.policy for each in others if _beats(ours, each)]):
        reasons.append(f"placer does beat {some(beaten, len(beaten))}.")
    return [decision, *reasons]


def _beats(ours: PolicyMeans, other: PolicyMeans) -> bool:
    time = _excess(ours.completion_seconds, other.completion_seconds)
    held = _excess(ours.running_gpu_hours, other.running_gpu_hours)
    return min(time, held) < -MODEL_ERROR and max(time, held) <= MODEL_ERROR


def _about_waits(ours: PolicyMeans, rival: PolicyMeans) -> list[str]:
    quick, slow = sorted((ours, rival), key=lambda each: each.completion_seconds)
    gap = slow.completion_seconds - quick.completion_seconds
    if 2 * (slow.queue_seconds - quick.queue_seconds) <= gap:
        return ["Most of the gap in time is in the jobs' speed, not in their waits."]
    sentences = ["Most of the gap in time is waiting, which varies much with the seed and load."]
    if quick.gpu_queue_seconds > slow.gpu_queue_seconds:
        sentences.append(
            f"Under {quick.policy} small jobs start sooner at the cost of large ones: counted by "
            "GPU, its mean wait is the longer."
        )
    return sentences


def _excess(value: float, other: float) -> float:
    return value / other - 1 if other else 0


def _minutes(seconds: float) -> str:
    return significant(seconds / 60)
