"""The screen that `plan` and `evaluate` print."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from placer.errors import counted
from placer.fabric.state.hostlist import compress
from placer.launch.files import launch_command
from placer.launch.made_up import MADE_UP, real_fabric
from placer.planning.plan import Plan
from placer.planning.results import Evaluation, Repair, Verdict
from placer.planning.saved.plan_file import NAME, replaced_by
from placer.planning.verdict.causes import WARNING
from placer.report.fault_text import other_assumptions
from placer.report.figures import gigabytes, shortened
from placer.report.plan_words import (
    certificate,
    early_end,
    hosts_heading,
    job_heading,
    own_name,
    replaced_plan,
    replacements,
    risks,
)
from placer.report.screens.faults import print_trouble
from placer.report.screens.terminal import plain, print_labelled, print_list, print_table
from placer.report.verdict_words import further_warnings, verdict_notes
from placer.score.records import Score
from placer.solve.baselines.comparison import broken_rule_note
from placer.units import duration
from placer.workload.traffic.matrix import KINDS

_BREAKS_RULE = " *"


def print_plan(
    console: Console, plan: Plan, paths: list[Path], details: bool, job_flags: Sequence[str] = ()
) -> None:
    """`job_flags` describe the job, for planning it again on a real cluster."""
    verdict, folder = plan.verdict, paths[0].parent
    assert verdict, "a new plan has one"
    _print_heading(console, plan)
    console.print(plain(verdict.sentence, "bold"))
    notes = list(verdict_notes(plan, verdict).items())
    notes += [("Warning", x.removeprefix(WARNING)) for x in further_warnings(plan, verdict)]
    notes += [("Search", sentence) for sentence in early_end(plan)]
    notes += [("Spares", shortened(compress(plan.spares)))] * bool(plan.spares)
    print_labelled(console, notes)
    if plan.repair:
        _print_repair(console, plan.repair)
    print_trouble(console, plan)
    print_list(console, "Rules relaxed by your flags", plan.violations)
    if details:
        _print_evidence(console, plan)
    hint = "" if details else "; --details shows the evidence"
    console.print(plain(f"\nWrote {len(paths)} files to {folder}/{hint}."), soft_wrap=True)
    if replaced := replaced_by(paths):
        console.print(plain(replaced_plan(replaced)))
    why, command = _next(plan, verdict, folder, job_flags)
    if why:
        console.print(plain(why))
    console.print(plain(f"Next: {command}", "bold"), soft_wrap=True)


def _next(plan: Plan, verdict: Verdict, folder: Path, job_flags: Sequence[str]) -> tuple[str, str]:
    """A sentence, if the step needs one, and the command."""
    job = plan.launchable(folder)
    afresh = f"placer plan --from {shlex.quote(str(folder / NAME))}"
    launch = launch_command(job, folder)
    if job.placement.fabric.has_made_up_hosts:
        # From the flags, what was left open is chosen again for the real hardware.
        again = shlex.join(["placer", "plan", *job_flags, "--fabric", real_fabric(job)])
        return MADE_UP, again if job_flags else launch
    if plan.repair and verdict.gain < -verdict.error:
        if not plan.repair.replacements:
            return "", afresh
        return f"A fresh plan may be faster, but moves any rank: {afresh}", launch
    if plan.repair and not verdict.use_plan:
        return "", "launch as before."
    return "", launch if verdict.use_plan else f"launch as you do now. (The plan's own: {launch})"


def _print_evidence(console: Console, plan: Plan) -> None:
    console.print()
    _print_scores(console, {own_name(plan): plan.score, **_marked_baselines(plan)})
    console.print()
    for sentence in (*certificate(plan), *risks(plan.score)):
        console.print(plain(sentence))
    _print_details(console, plan.score)
    print_list(
        console, "Assumed", [x for x in other_assumptions(plan) if not x.startswith(WARNING)]
    )


def print_evaluation(console: Console, evaluation: Evaluation, label: str, stops: bool) -> None:
    _print_heading(console, evaluation)
    if stops:
        sentence = "The job stops: some of its traffic has no route, so it has no step time."
        console.print(plain(sentence, "bold"))
        if evaluation.baselines:
            console.print()
            _print_scores(console, _marked_baselines(evaluation), stress_first=False)
    else:
        _print_scores(console, {label: evaluation.score, **_marked_baselines(evaluation)})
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


def _print_heading(console: Console, result: Evaluation) -> None:
    console.print(plain(job_heading(result), "bold"))
    console.print(plain(f"{hosts_heading(result)}\n"))


def _marked_baselines(result: Evaluation) -> dict[str, Score]:
    """A baseline that breaks a hard rule may look better than any valid placement could."""
    return {
        name + (_BREAKS_RULE if broken_rule_note(name) in result.assumptions else ""): score
        for name, score in result.baselines.items()
    }


def _print_scores(console: Console, scores: dict[str, Score], stress_first: bool = True) -> None:
    has_steps = any(score.step_seconds is not None for score in scores.values())
    titles = [
        "predicted\nper step",
        "tier\nGB",
        "cross-\nspine GB",
        "cross-\nrail GB",
        "ECMP slowdown\nmean    p99",
    ]
    rows = [_row(name, score, has_steps) for name, score in scores.items()]
    print_table(
        console,
        [*titles, "wire\ntime", *["step\ntime"] * has_steps],
        rows,
        stress_first=stress_first,
    )
    if any(name.endswith(_BREAKS_RULE) for name in scores):
        console.print(plain("* breaks a hard rule"))


def _row(name: str, score: Score, has_steps: bool) -> list[str]:
    sizes = score.tier_bytes, score.cross_spine_bytes, score.cross_rail_bytes
    step = "stops" if score.step_seconds is None else duration(score.step_seconds)
    slowdown = f"{score.ecmp.slowdown_mean:.2f} {score.ecmp.slowdown_p99:6.2f}"
    return [
        name,
        *map(gigabytes, sizes),
        slowdown,
        duration(score.comm_seconds),
        *[step] * has_steps,
    ]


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
