"""The screen that `plan` and `evaluate` print."""

import shlex
from pathlib import Path

from rich.console import Console

from placer.errors import counted
from placer.fabric.hostlist import compress
from placer.launch.files import launch_commands
from placer.planning.results import Evaluation, Plan, Repair
from placer.report.terminal import (
    degrees_in_words,
    duration,
    gigabytes,
    plain,
    print_list,
    print_table,
    shortened,
)
from placer.report.trouble import other_assumptions, print_trouble
from placer.score.records import Score
from placer.workload.matrix import KINDS

_BELIEVABLE_GAIN = 0.15
_UNSEEN = 5e-5  # smaller changes would print as 0.00%
_MOST_CHANGES = 8
_MAIN_FILES = (
    "plan.json",
    "ranks.csv",
    "hosts.txt",
    "slurm.hostfile",
    "deepspeed.hostfile",
    "nccl.env",
)


def print_plan(console: Console, plan: Plan, paths: list[Path], details: bool) -> None:
    _print_heading(console, plan)
    _print_scores(console, {"repaired" if plan.repair else "placer": plan.score, **plan.baselines})
    console.print()
    spares = [f"Spares: {shortened(compress(plan.spares))}"] if plan.spares else []
    for sentence in (_verdict(plan), *_certificate(plan), *_risks(plan.score), *spares):
        console.print(plain(sentence))
    if plan.repair:
        _print_repair(console, plan.repair)
        _suggest_planning(console, plan, paths[0].parent)
    if details:
        _print_details(console, plan.score)
    print_trouble(console, plan)
    print_list(console, "Rules relaxed by your flags", plan.violations)
    print_list(console, "Assumed", other_assumptions(plan))
    folder = paths[0].parent
    console.print(plain(f"\nWrote {len(paths)} files to {folder}/", "bold"), soft_wrap=True)
    console.print(plain(f"{' '.join(_MAIN_FILES)} ..."))
    console.print(plain("\nLaunch", "bold"))
    for command in launch_commands(plan.launchable(folder), folder):
        console.print(plain(command), soft_wrap=True)


def print_evaluation(console: Console, evaluation: Evaluation, label: str, stops: bool) -> None:
    _print_heading(console, evaluation)
    if stops:
        sentence = "The job stops: some of its traffic has no route, so it has no step time."
        console.print(plain(sentence, "bold"))
        if evaluation.baselines:
            console.print()
            _print_scores(console, evaluation.baselines, stress_first=False)
    else:
        _print_scores(console, {label: evaluation.score, **evaluation.baselines})
        console.print()
        verdict = [] if evaluation.violations else ["Every hard rule holds."]
        for sentence in (*verdict, *_risks(evaluation.score)):
            console.print(plain(sentence))
        _print_details(console, evaluation.score)
    print_trouble(console, evaluation)
    print_list(console, "Assumed", other_assumptions(evaluation))
    print_list(console, "Broken rules", evaluation.violations)


def _print_repair(console: Console, repair: Repair) -> None:
    changes = [
        f"ranks {x.first_rank}-{x.first_rank + x.ranks - 1}: "
        f"{x.old} ({'failed' if x.failed else 'healthy'}) > {x.new}"
        for x in repair.replacements
    ]
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES - 1 :] = [
            f"and {len(changes) - _MOST_CHANGES + 1:,} more, in plan.json"
        ]
    moved = repair.healthy_ranks_moved
    print_list(
        console,
        f"Replaced, moving {counted(moved, 'healthy rank') if moved else 'no healthy rank'}",
        changes,
    )


def _suggest_planning(console: Console, plan: Plan, folder: Path) -> None:
    is_slower = plan.score.seconds > plan.baselines["before"].seconds * (1 + _UNSEEN)
    if is_slower and plan.repair and not plan.repair.replacements:
        command = f"placer plan --from {shlex.quote(str(folder / 'plan.json'))}"
        advice = f"The job is slower, but no host needs replacing; `{command}` may move any rank."
        console.print(plain(advice))


def _print_heading(console: Console, result: Evaluation) -> None:
    placement, fabric = result.placement, result.placement.fabric
    gpus = counted(placement.ranks, f"{fabric.gpu.name.upper()} GPU")
    is_free = fabric.free.sum(axis=1) > 0
    used, free = is_free[list(set(placement.host.tolist()))], int(is_free.sum())
    others = f", and {(~used).sum():,} more, not free" * (not used.all())
    console.print(
        plain(f"{result.workload.name} on {gpus}: {degrees_in_words(result.workload)}", "bold")
    )
    uses = f"uses {used.sum():,} of {counted(free, 'free host')}{others}"
    console.print(plain(f"{fabric.name}: {uses}\n"))


def _print_scores(console: Console, scores: dict[str, Score], stress_first: bool = True) -> None:
    has_steps = next(iter(scores.values())).step_seconds is not None
    titles = [
        "predicted\nper step",
        "tier\nGB",
        "cross-\nspine GB",
        "cross-\nrail GB",
        "ECMP slowdown\nmean    p99",
    ]
    rows = [_row(name, score) for name, score in scores.items()]
    print_table(
        console,
        [*titles, "wire\ntime", *["step\ntime"] * has_steps],
        rows,
        stress_first=stress_first,
    )


def _row(name: str, score: Score) -> list[str]:
    sizes = score.tier_bytes, score.cross_spine_bytes, score.cross_rail_bytes
    times = [time for time in (score.comm_seconds, score.step_seconds) if time is not None]
    slowdown = f"{score.ecmp.slowdown_mean:.2f} {score.ecmp.slowdown_p99:6.2f}"
    return [name, *map(gigabytes, sizes), slowdown, *map(duration, times)]


def _verdict(plan: Plan) -> str:
    score, by_time = plan.score, plan.choices.objective == "time"
    name, best = min(
        plan.baselines.items(), key=lambda item: (item[1].seconds * by_time, item[1].tier_bytes)
    )
    against = f"the best baseline ({name})"
    if plan.repair:
        against, best = "the plan before", plan.baselines["before"]
    changes = f"tier bytes {_change(score.tier_bytes, best.tier_bytes)}"
    what = "wire" if score.step_seconds is None else "step"
    times = f"{what} time {_change(score.seconds, best.seconds)}"
    verdict = f"Against {against}: " + ", ".join([times, changes][:: 1 if by_time else -1])
    if what == "step" and score.seconds < (1 - _BELIEVABLE_GAIN) * best.seconds:
        return f"{verdict}. Published gains from placement reach about 11%, so distrust this one."
    return f"{verdict}."


def _change(ours: float, theirs: float) -> str:
    if not theirs:
        return "up from none" if ours else "equal"
    change = ours / theirs - 1
    return "equal" if abs(change) < _UNSEEN else f"{change:+.{1 if abs(change) >= 0.001 else 2}%}"


def _certificate(plan: Plan) -> list[str]:
    solver = plan.solver
    slots, width = plan.placement.slots, plan.placement.fabric.gpus_per_host
    has_idle_gpus = any(len(gpus) < width for _, gpus in slots[:-1])
    proof = "proved optimal" + " for these ranks per host" * has_idle_gpus
    if solver.status != "optimal" and not solver.bound and solver.ended_by != "effort":
        proof = "stopped before it had a lower bound"
    elif solver.status != "optimal":
        gap = f"{solver.gap:.1%}" if solver.gap >= 0.001 else "under 0.1%"
        proof = f"lower bound {gigabytes(solver.bound)}, gap {gap}"
    sentences = [
        f"Fewest tier GB found: {gigabytes(solver.objective)} ({proof}), in {solver.seconds:.1f} s."
    ]
    if other := plan.fewest_bytes:
        phase = max(other.phases, key=lambda p: other.phases[p].seconds - _seconds(plan.score, p))
        slower = duration(other.seconds - plan.score.seconds)
        sentences.append(
            f"The plan sends more because that layout is predicted {slower} slower: its {phase} "
            f"phase takes {duration(_seconds(other, phase))}, not "
            f"{duration(_seconds(plan.score, phase))}."
        )
    if solver.ended_by != "effort":
        cause = "was interrupted" if solver.ended_by == "interrupt" else "reached --time-limit"
        sentences.append(f"The search {cause}; this is the best placement it had found.")
    return sentences


def _seconds(score: Score, phase: str) -> float:
    return score.phases[phase].seconds if phase in score.phases else 0


def _risks(score: Score) -> list[str]:
    ecmp, sentences = score.ecmp, []
    if ecmp.samples:
        sentences.append(
            f"ECMP collides in {ecmp.collision_probability:.0%} of {ecmp.samples:,} sampled "
            f"hashings; mean slowdown {ecmp.slowdown_mean:.3f} +/- {ecmp.slowdown_mean_error:.3f}."
        )
    if score.overloaded_cables:
        cables = counted(score.overloaded_cables, "cable")
        sentences.append(f"Even with no collisions, {cables} would be slower than the NICs.")
    return sentences


def _print_details(console: Console, score: Score) -> None:
    tiers = score.bytes_by_tier
    kinds = [kind for kind in KINDS if any(sizes[kind] for sizes in tiers.values())]
    if kinds:
        console.print()
        rows = [
            [tier, *(gigabytes(sizes[kind]) for kind in kinds)] for tier, sizes in tiers.items()
        ]
        print_table(console, ["GB by top tier", *kinds], rows)
    if score.busiest_links:
        console.print()
        rows = [
            [
                f"{x.src} > {x.dst}",
                x.phase,
                f"{x.cables:,}",
                gigabytes(x.bytes),
                duration(x.seconds),
            ]
            for x in score.busiest_links
        ]
        print_table(console, ["busiest links", "phase", "cables", "GB", "time"], rows, words=(0, 1))
    if score.step_breakdown:
        parts = [f"{name} {duration(time)}" for name, time in score.step_breakdown.items() if time]
        console.print(plain(f"\nStep, less what overlap hides: {', '.join(parts)}."))
