"""The screen that `plan --jobs` prints."""

from pathlib import Path

from placer.errors import counted
from placer.planning.queue.joint_results import JointPlan
from placer.planning.saved.plan_file import replaced_by
from placer.report.figures import UNSEEN, degrees_in_words, gigabytes, shortened
from placer.report.plan_words import joint_heading, replaced_plan, waiting
from placer.report.screens.terminal import Screen
from placer.solve import step_change
from placer.units import duration


def print_joint_plan(screen: Screen, joint: JointPlan, written: dict[str, list[Path]]) -> None:
    plans, fabric = joint.plans, joint.fabric
    gpus = sum(plan.placement.ranks for plan in plans.values())
    screen.heading(joint_heading(joint))
    screen.line(f"{fabric.name}: uses {gpus:,} of {int(fabric.free.sum()):,} free GPUs")
    rows = [
        [
            shortened(name, 24),
            f"{plan.placement.ranks:,}",
            f"{len(plan.placement.slots):,}",
            gigabytes(plan.score.tier_bytes),
            duration(plan.score.seconds) + ("*" if plan.score.step_seconds is None else ""),
            duration(joint.one_by_one[name].seconds) if name in joint.one_by_one else "waits",
        ]
        for name, plan in plans.items()
    ]
    titles = [
        "predicted\nper step",
        "GPUs",
        "hosts",
        "tier\nGB",
        "step\ntime",
        "if placed\none by one",
    ]
    screen.table(titles, rows)
    if any(plan.score.step_seconds is None for plan in plans.values()):
        screen.line("* wire time: the job gives no compute time")
    if len(plans) > 1:
        screen.line(f"\n{_verdict(joint)}")
    if joint.interrupted:
        screen.line("The search was interrupted; these are the best plans it had found.")
    jobs = (
        f"{name} ({degrees_in_words(plan.workload)}): {plan.verdict.sentence}"
        for name, plan in plans.items()
        if plan.verdict
    )
    screen.bullets("Jobs", jobs)
    screen.bullets("Waiting, lowest priority first", waiting(joint))
    relaxed = (f"{name}: {rule}" for name, plan in plans.items() for rule in plan.violations)
    screen.bullets("Rules relaxed by your flags", relaxed)
    screen.bullets("Assumed (each plan.json has the rest)", joint.assumptions)
    screen.heading(f"\nWrote {counted(len(plans), 'plan')}")
    for paths in written.values():
        screen.line(f"{paths[0].parent}/", wrap=False)
        if replaced := replaced_by(paths):
            screen.line(replaced_plan(replaced))


def _verdict(joint: JointPlan) -> str:
    plans, before = joint.plans, joint.one_by_one
    if more := len(plans.keys() - before.keys()):
        return f"Placed one by one, {more} of these jobs would wait."
    time = step_change(
        [(p.placement.ranks, before[k].seconds, p.score.seconds) for k, p in plans.items()]
    )
    ours = sum(plan.score.tier_bytes for plan in plans.values())
    theirs = sum(before[name].tier_bytes for name in plans)
    if abs(time) < UNSEEN and ours == theirs:
        return "Placing them one by one does as well."
    sent = f"tier GB {gigabytes(theirs)} to {gigabytes(ours)}"
    return f"Against placing them one by one: step time {time:+.1%} (mean by GPUs), {sent}."
