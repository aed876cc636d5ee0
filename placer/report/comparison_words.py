"""Names the rows of a comparison, and gathers its reasons and assumptions."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence

from placer.errors import counted, some
from placer.fabric.graph import Fabric
from placer.report.comparison_verdict import Contender, yardstick
from placer.score.records import Score, rounded_seconds
from placer.studies.comparison import Comparison, FabricOutcome
from placer.studies.lineup import queue_pairs, real_ratios


def contenders_of(comparison: Comparison) -> dict[Contender, str]:
    """Map each fabric and routing that holds the job to the fabric's name."""
    labels = _labels(comparison.outcomes)
    variants = Counter(labels[each] for each in comparison.outcomes if each.plan)
    names = {}
    for each, name in labels.items():
        if each.fabric and each.cost and each.plan:
            routing = f" ({routing_name(each.fabric)})" if variants[name] > 1 else ""
            names[Contender(name + routing, each.fabric, each.cost, each.plan)] = name
    return names


def relaxed_rules(contenders: Iterable[Contender]) -> list[str]:
    return [f"{each.label}: {why}" for each in contenders for why in each.plan.violations]


def trade_offs_title(contenders: Sequence[Contender]) -> str:
    return f"Against {yardstick(contenders).label}, with cost and power per GPU"


def baselines_by_time(each: Contender) -> list[tuple[str, Score]]:
    """Sort the baselines: the one that the user would get first, and the others by time."""
    rival = each.plan.rival
    return sorted(
        each.plan.baselines.items(),
        key=lambda x: (x[0] != rival, rounded_seconds(x[1]), x[1].tier_bytes),
    )


def dropped_out(comparison: Comparison) -> list[str]:
    """Name the fabrics that have no plan under any routing, if there are any."""
    labels = _labels(comparison.outcomes)
    planned = {labels[each] for each in comparison.outcomes if each.plan}
    names = [name for name in dict.fromkeys(labels.values()) if name not in planned]
    return [f"Not planned, so not ranked: {', '.join(names)}."] if names else []


def _labels(outcomes: Sequence[FabricOutcome]) -> dict[FabricOutcome, str]:
    """Give each fabric a short name, with its folder only if that tells files apart."""
    sources = {os.fspath(each.entrant.source) for each in outcomes}
    uses = Counter(map(os.path.basename, sources))
    labels = {}
    for each in outcomes:
        source = os.fspath(each.entrant.source)
        words = [source if uses[os.path.basename(source)] > 1 else os.path.basename(source)]
        for key, value in each.entrant.settings.items():
            ratios = ",".join(f"{x.removesuffix(':1')}:1" for x in real_ratios(value, each.fabric))
            is_ratio = key == "oversubscription"
            words.append((ratios or "(no uplinks)") if is_ratio else f"{key}={value}")
        labels[each] = " ".join(words)
    # Fabrics that came loaded may share a name.
    loaded = [each for each in outcomes if each.entrant.flags is None]
    repeats = Counter(labels[each] for each in loaded)
    for at, each in enumerate(loaded):
        if repeats[labels[each]] > 1:
            labels[each] += f" #{at + 1}"
    return labels


def routing_name(fabric: Fabric) -> str:
    qps = queue_pairs(fabric)
    return f"{fabric.network.routing} x{qps}" if qps else fabric.network.routing


def slowdown(score: Score) -> str:
    return f"{score.ecmp.slowdown_mean:.2f}" if score.ecmp.samples else "-"


def reasons(comparison: Comparison) -> list[str]:
    """Say why each fabric without a plan has none."""
    labels = _labels(comparison.outcomes)
    outcomes, ranks = comparison.outcomes, comparison.workload.ranks
    names: dict[str, dict[str, None]] = {}
    small: dict[str, None] = {}
    for each in outcomes:
        if each.fabric and each.fabric.is_resizable and each.fabric.free.size < ranks:
            small[f"{labels[each]} ({each.fabric.free.size:,})"] = None
        elif each.reason:
            label = labels[each]
            if each.fabric and any(x.plan and labels[x] == label for x in outcomes):
                label += f" ({routing_name(each.fabric)})"
            names.setdefault(each.reason, {})[label] = None
    too_small = f"The job needs {counted(ranks, 'GPU')}; raise --hosts for {', '.join(small)}."
    return ([too_small] if small else []) + [
        reason if reason.startswith(f"{', '.join(who)}: ") else f"{', '.join(who)}: {reason}"
        for reason, who in names.items()
    ]


def assumptions(comparison: Comparison, names: dict[Contender, str]) -> tuple[list[str], list[str]]:
    """Return the assumptions that all fabrics share, and those that only some have."""
    holders: dict[str, set[Contender]] = {}
    for each in names:
        for note in each.plan.assumptions:
            holders.setdefault(note, set()).add(each)

    def who(have: set[Contender]) -> str:
        """Name the contenders, leaving out the routing if the note holds under all."""
        in_part = {name for each, name in names.items() if each not in have}
        labels = (x.label if name in in_part else name for x, name in names.items() if x in have)
        return some(list(dict.fromkeys(labels)))

    shared = [note for note, have in holders.items() if len(have) == len(names)]
    own = [f"{who(have)}: {note}" for note, have in holders.items() if len(have) < len(names)]
    return [*shared, *comparison.assumptions], own
