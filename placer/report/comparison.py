"""The screen that `compare` prints."""

import os
from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from placer.errors import counted, some
from placer.fabric.graph import Fabric
from placer.report.terminal import (
    degrees_in_words,
    duration,
    gigabytes,
    plain,
    print_list,
    print_table,
)
from placer.report.verdict import Contender, trade_offs, verdict, yardstick
from placer.score.records import Score
from placer.studies.comparison import Comparison, Outcome, bytes_per_tier, mean_hops, on_rail_share
from placer.studies.lineup import queue_pairs, real_ratios

_NONE = "-"


def print_comparison(console: Console, comparison: Comparison, details: bool) -> None:
    workload, labels = comparison.workload, _labels(comparison.outcomes)
    title = f"{workload.name} on {counted(workload.ranks, 'GPU')}: {degrees_in_words(workload)}"
    console.print(plain(title, "bold"))
    held = [each for each in comparison.outcomes if each.plan]
    variants = Counter(labels[each] for each in held)
    names: dict[Contender, str] = {}
    for each in held:
        if each.fabric and each.cost and each.plan:
            routing = f" ({_routing(each.fabric)})" * (variants[labels[each]] > 1)
            names[Contender(labels[each] + routing, each.fabric, each.cost, each.plan)] = labels[
                each
            ]
    if contenders := list(names):
        _print_times(console, names, details)
        _print_traffic(console, contenders)
        _print_hardware(console, names)
    print_list(console, "Not planned", _reasons(comparison, labels))
    relaxed = [f"{each.label}: {why}" for each in contenders for why in each.plan.violations]
    print_list(console, "Rules relaxed by your flags", relaxed)
    if len(contenders) > 1:
        print_list(console, "Verdict", verdict(contenders))
        title = f"Against {yardstick(contenders).label}, with cost and power per GPU"
        print_list(console, title, trade_offs(contenders))
    if contenders:
        print_list(console, "Assumed", _assumptions(comparison, names, details))


def _labels(outcomes: Sequence[Outcome]) -> dict[Outcome, str]:
    """Short names: no folders unless they tell files apart, and ratios as people write them."""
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
        labels[each] += f" #{at + 1}" * (repeats[labels[each]] > 1)
    return labels


def _routing(fabric: Fabric) -> str:
    qps = queue_pairs(fabric)
    return f"{fabric.network.routing} x{qps}" if qps else fabric.network.routing


def _by_time(baseline: tuple[str, Score]) -> tuple[float, int]:
    """Equal times differ in their last digits; fewer bytes then wins."""
    return float(f"{baseline[1].seconds:.10e}"), baseline[1].tier_bytes


def _print_times(console: Console, names: dict[Contender, str], details: bool) -> None:
    rows = []
    for each, name in names.items():
        baselines = sorted(each.plan.baselines.items(), key=_by_time)
        first = [name, _routing(each.fabric), duration(each.seconds)]
        first.append(_slowdown(each.plan.score))
        for at, (baseline, score) in enumerate(baselines if details else baselines[:1]):
            rows.append([*([""] * len(first) if at else first), duration(score.seconds), baseline])
    what = "wire" if next(iter(names)).plan.score.step_seconds is None else "step"
    titles = ["predicted", "routing,\nQPs", f"{what}\ntime", "ECMP\nslowdown"]
    console.print()
    print_table(
        console, [*titles, "baselines" if details else "best\nbaseline", ""], rows, words=(0, 1, 5)
    )


def _slowdown(score: Score) -> str:
    return f"{score.ecmp.slowdown_mean:.2f}" if score.ecmp.samples else _NONE


def _print_traffic(console: Console, contenders: Sequence[Contender]) -> None:
    sizes = [bytes_per_tier(each.plan.score) for each in contenders]
    tiers = list(dict.fromkeys(tier for size in sizes for tier in size))
    rows = []
    for each, size in zip(contenders, sizes, strict=True):
        share, hops = on_rail_share(each.plan.score, each.fabric), mean_hops(each.plan.score)
        rows.append(
            [
                each.label,
                *(gigabytes(size[tier]) if tier in size else _NONE for tier in tiers),
                _NONE if share is None else f"{share:.1%}",
                _NONE if hops is None else f"{hops:.2f}",
            ]
        )
    console.print()
    print_table(console, ["GB by top tier", *tiers, "on rail", "hops"], rows)


def _print_hardware(console: Console, names: dict[Contender, str]) -> None:
    rows = {
        name: [
            name,
            *(
                f"{x:,}"
                for x in (each.fabric.free.size, each.cost.switches, each.cost.transceivers)
            ),
            f"{each.cost.dollars / 1e6:,.2f}",
            *(f"{x:,.0f}" for x in (each.cost.watts / 1e3, each.dollars, each.watts)),
        ]
        for each, name in names.items()
    }
    titles = ["GPUs", "switches", "trans-\nceivers", "$M", "kW", "$ per\nGPU", "W per\nGPU"]
    console.print()
    print_table(console, ["whole network", *titles], rows.values())


def _reasons(comparison: Comparison, labels: dict[Outcome, str]) -> list[str]:
    outcomes, ranks = comparison.outcomes, comparison.workload.ranks
    names: dict[str, dict[str, None]] = {}
    small: dict[str, None] = {}
    for each in outcomes:
        if each.fabric and each.fabric.is_resizable and each.fabric.free.size < ranks:
            small[f"{labels[each]} ({each.fabric.free.size:,})"] = None
        elif each.reason:
            label = labels[each]
            if each.fabric and any(x.plan and labels[x] == label for x in outcomes):
                label += f" ({_routing(each.fabric)})"
            names.setdefault(each.reason, {})[label] = None
    too_small = f"The job needs {counted(ranks, 'GPU')}; raise --hosts for {', '.join(small)}."
    return [too_small] * bool(small) + [
        reason if reason.startswith(f"{', '.join(who)}: ") else f"{', '.join(who)}: {reason}"
        for reason, who in names.items()
    ]


def _assumptions(comparison: Comparison, names: dict[Contender, str], details: bool) -> list[str]:
    """Those that all share, then each fabric's own if they are few or asked for."""
    holders: dict[str, dict[str, None]] = {}
    for each, name in names.items():
        for note in each.plan.assumptions:
            holders.setdefault(note, {})[name] = None
    fabrics = len(set(names.values()))
    shared = [note for note, who in holders.items() if len(who) == fabrics]
    own = [f"{some(list(who))}: {note}" for note, who in holders.items() if len(who) < fabrics]
    if own and not details:
        own = [
            f"--details and --json list {counted(len(own), 'more assumption')} of single fabrics."
        ]
    return [*shared, *comparison.assumptions, *own]
