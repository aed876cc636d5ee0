"""The screen that `plan` and `evaluate` print."""

import shlex
from pathlib import Path

from rich.console import Console

from placer.errors import counted
from placer.fabric.hostlist import compress
from placer.launch.files import launch_commands
from placer.planning.results import Evaluation, Plan, Repair
from placer.report.figures import UNSEEN, duration, gigabytes, shortened
from placer.report.plan_words import (
    certificate,
    hosts_heading,
    job_heading,
    own_name,
    replacements,
    risks,
    verdict,
)
from placer.report.screens.terminal import plain, print_list, print_table
from placer.report.screens.trouble import print_trouble
from placer.report.trouble_words import other_assumptions
from placer.score.records import Score
from placer.workload.matrix import KINDS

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
    _print_scores(console, {own_name(plan): plan.score, **plan.baselines})
    console.print()
    spares = [f"Spares: {shortened(compress(plan.spares))}"] if plan.spares else []
    for sentence in (*verdict(plan), *certificate(plan), *risks(plan.score), *spares):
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
        for sentence in (*verdict, *risks(evaluation.score)):
            console.print(plain(sentence))
        _print_details(console, evaluation.score)
    print_trouble(console, evaluation)
    print_list(console, "Assumed", other_assumptions(evaluation))
    print_list(console, "Broken rules", evaluation.violations)


def _print_repair(console: Console, repair: Repair) -> None:
    moved = repair.healthy_ranks_moved
    ranks = counted(moved, "healthy rank") if moved else "no healthy rank"
    print_list(console, f"Replaced, moving {ranks}", replacements(repair))


def _suggest_planning(console: Console, plan: Plan, folder: Path) -> None:
    is_slower = plan.score.seconds > plan.baselines["before"].seconds * (1 + UNSEEN)
    if is_slower and plan.repair and not plan.repair.replacements:
        command = f"placer plan --from {shlex.quote(str(folder / 'plan.json'))}"
        advice = f"The job is slower, but no host needs replacing; `{command}` may move any rank."
        console.print(plain(advice))


def _print_heading(console: Console, result: Evaluation) -> None:
    console.print(plain(job_heading(result), "bold"))
    console.print(plain(f"{hosts_heading(result)}\n"))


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
