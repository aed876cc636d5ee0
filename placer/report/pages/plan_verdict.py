"""The top of a plan's page: the decision, the notes under it, and the one command."""

import math
import shlex
from pathlib import Path
from typing import Any

from placer.errors import counted
from placer.launch.files import launch_command
from placer.launch.identity import CHECK, check_command
from placer.launch.made_up import MADE_UP
from placer.planning.plan import Plan
from placer.planning.results import Verdict
from placer.report.figures import UNSEEN, gigabytes
from placer.report.verdict_words import verdict_notes
from placer.score.links.paths import Paths
from placer.score.rules import broken_rules
from placer.score.scorer import score_paths
from placer.solve import gain, sampling_error
from placer.units import duration

_RESCORING_ERROR = 0.001


def opening(plan: Plan, verdict: Verdict, folder: Path, has_check: bool) -> dict[str, Any]:
    """Return the verdict, its notes, and a command that fails if the plan has been replaced."""
    job = plan.launchable(folder)
    # Any plan that replaces one without the check brings one.
    guard = (
        check_command(job, folder) if has_check else f"[ ! -e {shlex.quote(str(folder / CHECK))} ]"
    )
    caption = "Launch it" if verdict.use_plan else "To launch this plan all the same"
    caption = f"{caption} (LAUNCH.md has other launchers):"
    return {
        "verdict": verdict.sentence,
        "notes": verdict_notes(plan, verdict),
        "launch_caption": MADE_UP if job.placement.fabric.has_made_up_hosts else caption,
        "launch": f"{guard} && {launch_command(job, folder)}",
    }


def discrepancy(plan: Plan, paths: Paths) -> str | None:
    """Warn if the plan no longer scores as saved, since the charts are worked out afresh."""
    saved = plan.score
    now = score_paths(plan.workload, paths, plan.choices.seed, plan.choices.samples)
    is_as_fast = abs(gain(now, saved)) <= max(_RESCORING_ERROR, sampling_error(now, saved))
    is_same = is_as_fast and math.isclose(saved.tier_bytes, now.tier_bytes, rel_tol=UNSEEN)
    broken = len(broken_rules(paths))
    if is_same and broken <= len(plan.violations):
        return None
    return (
        f"Do not trust the verdict and the scores below: this plan now scores "
        f"{duration(now.seconds)} and {gigabytes(now.tier_bytes)} tier GB, and breaks "
        f"{counted(broken, 'hard rule')}. It was edited, or made by another version of placer; "
        "use `placer evaluate`, or plan again."
    )
