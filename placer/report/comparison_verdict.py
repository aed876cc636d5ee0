"""Says in words what a comparison found."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from placer.errors import some
from placer.fabric.graph import Fabric
from placer.planning.plan import Plan
from placer.report.figures import UNSEEN
from placer.score.cost import Cost
from placer.solve import MODEL_ERROR, is_tie
from placer.studies.comparison import nic_gbps_per_gpu
from placer.units import duration, whole_percent


@dataclass(frozen=True, eq=False)
class Contender:
    """A fabric that holds the job, under one routing."""

    label: str
    fabric: Fabric
    cost: Cost
    plan: Plan

    @property
    def seconds(self) -> float:
        return self.plan.score.seconds

    @property
    def dollars(self) -> float:
        """The whole fabric's cost per GPU."""
        return self.cost.dollars / self.fabric.free.size

    @property
    def watts(self) -> float:
        return self.cost.watts / self.fabric.free.size

    @property
    def gpu(self) -> str:
        return self.fabric.gpu.name.upper()


def ties(one: Contender, other: Contender) -> bool:
    return is_tie(one.plan.score, other.plan.score)


def yardstick(contenders: Sequence[Contender]) -> Contender:
    """Return the fastest with the commonest GPU: a faster GPU says nothing of a network."""
    gpu = Counter(each.gpu for each in contenders).most_common(1)[0][0]
    return _fastest([each for each in contenders if each.gpu == gpu])


def _fastest(contenders: Sequence[Contender]) -> Contender:
    least = min(each.seconds for each in contenders)
    return next(each for each in contenders if each.seconds <= least * (1 + 1e-9))


def verdict(contenders: Sequence[Contender]) -> list[str]:
    """Name the fastest fabric, and the cheapest that is nearly as fast."""
    if len(contenders) < 2:
        return [f"{each.label}: {duration(each.seconds)}." for each in contenders]
    best, overall = yardstick(contenders), _fastest(contenders)
    peers = [each for each in contenders if each.gpu == best.gpu]
    among = f" with {best.gpu}s" if len(peers) < len(contenders) else ""
    sentences = []
    if overall.seconds < best.seconds and not ties(overall, best):
        sentences.append(
            f"Fastest of all: {overall.label}, {duration(overall.seconds)}, with {overall.gpu}s."
        )
    tied = [each.label for each in peers if each is not best and ties(each, best)]
    tie = f"; tied with {some(tied)}" if tied else ""
    sentences.append(f"Fastest{among}: {best.label}, {duration(best.seconds)}{tie}.")
    near = [each for each in peers if ties(each, best)]
    cheapest = min(near, key=lambda each: (round(each.dollars, 2), each is not best, each.seconds))
    which = f"{cheapest.label} itself" if cheapest is best else cheapest.label
    sentences.append(
        f"Cheapest within the model's error ({MODEL_ERROR:.0%}): {which}, at "
        f"${cheapest.dollars:,.0f} per GPU"
        + ("." if cheapest is best else f" against ${best.dollars:,.0f}.")
    )
    return sentences


def caveats(contenders: Sequence[Contender]) -> list[str]:
    """Say what, besides their design, makes the fabrics differ."""
    best, sentences = yardstick(contenders), []
    if any(_host_differences(each, best) for each in contenders):
        sentences.append(
            "GPUs or NIC speeds differ where [marked] below, so there the network's design is "
            "not the only cause."
        )
    sizes = [each.fabric.free.size for each in contenders]
    if max(sizes) >= 2 * min(sizes):
        sentences.append(
            f"The fabrics hold {min(sizes):,} to {max(sizes):,} GPUs, and a larger one may pay "
            "for a tier that this job does not need; --hosts sizes presets alike."
        )
    return sentences


def trade_offs(contenders: Sequence[Contender]) -> list[str]:
    """Say what each alternative loses and saves against the yardstick, the fastest first."""
    best = yardstick(contenders)
    found: dict[str, list[str]] = {}
    for each in sorted(contenders, key=lambda each: each.seconds):
        if each is not best:
            words = f"{_host_differences(each, best)}: {_time(each, best)}; {_money(each, best)}."
            found.setdefault(words, []).append(each.label)
    return [", ".join(labels) + words for words, labels in found.items()]


def _host_differences(each: Contender, best: Contender) -> str:
    speed, domain = nic_gbps_per_gpu(each.fabric), each.fabric.domain_gpus
    differences = [each.gpu] if each.gpu != best.gpu else []
    if domain != best.fabric.domain_gpus:
        differences.append(f"NVLink of {domain}")
    if speed != nic_gbps_per_gpu(best.fabric):
        differences.append(f"{speed:g}G per GPU")
    return f" [{', '.join(differences)}]" if differences else ""


def _time(each: Contender, best: Contender) -> str:
    if ties(each, best):
        return "a tie"
    if not best.seconds:
        return f"{duration(each.seconds)} slower"
    ratio = each.seconds / best.seconds
    if ratio >= 2:
        return f"takes {ratio:,.1f} times as long"
    return f"takes {whole_percent(abs(ratio - 1))} {'longer' if ratio > 1 else 'less time'}"


def _money(each: Contender, best: Contender) -> str:
    cost, power = _change(each.dollars, best.dollars), _change(each.watts, best.watts)
    return "same cost and power" if cost == power == "equal" else f"cost {cost}, power {power}"


def _change(ours: float, theirs: float) -> str:
    if math.isclose(ours, theirs, rel_tol=UNSEEN):
        return "equal"
    if not theirs:
        return "up from none"
    return ("-" if ours < theirs else "+") + _percent(ours / theirs - 1)


def _percent(share: float) -> str:
    size = abs(share)
    # Nothing may round to 0% or to a saving of 100%.
    return f"{size:.{2 if size < 0.01 else 1 if size < 0.1 or -1 < share < -0.99 else 0}%}"
