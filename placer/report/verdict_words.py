"""The lines under a plan's verdict, for the screen and the page alike."""

from placer.parallelize.load import CHOSEN
from placer.planning.plan import Plan
from placer.planning.results import Advice, TriedGuess, Verdict
from placer.planning.verdict.causes import warnings_in
from placer.planning.verdict.decision import rival_in_words
from placer.report.figures import byte_size
from placer.score.records import Score
from placer.units import whole_percent


def verdict_notes(plan: Plan, verdict: Verdict) -> dict[str, str]:
    """Return the notes under a verdict by label, the most pressing first."""
    notes = {
        "Risk": verdict.risk,
        "Guessed": " ".join(_guesses(plan, verdict)),
        "Network": _network(plan, verdict),
        "Advice": " ".join(map(_advice, plan.what_if.advice)),
    }
    return {label: text for label, text in notes.items() if text}


def further_warnings(plan: Plan, verdict: Verdict) -> list[str]:
    """Return the plan's warnings, except the one that the verdict gives as its risk."""
    return [note for note in warnings_in(plan.assumptions) if not note.endswith(verdict.risk[1:])]


def _guesses(plan: Plan, verdict: Verdict) -> list[str]:
    """Describe the guesses: first those that were not tried or that change the answer."""
    guesses = plan.what_if.guesses
    sentences = [f"{x.assumed} ({x.flag})." for x in guesses if x.gain is None]
    sentences += [_changed_answer(each, verdict) for each in guesses if each.changes_answer]
    if harmless := [x.assumed for x in guesses if x.gain is not None and not x.changes_answer]:
        sentences.append(f"{', '.join(harmless)} (other values agree).")
    if not plan.repair:
        chosen = (note.partition(":")[0] for note in plan.assumptions if note.startswith(CHOSEN))
        is_open = any(each.changes_answer for each in guesses)
        caveat = "; under another guess it may choose otherwise" if is_open else ""
        sentences += [f"placer chose {note.removeprefix(CHOSEN)}{caveat}." for note in chosen]
    return sentences


def _changed_answer(guess: TriedGuess, verdict: Verdict) -> str:
    effect = f"the plan gains {whole_percent(guess.gain or 0)}" if guess.use_plan else "no gain"
    if guess.use_plan and verdict.use_plan:
        effect += f", not {whole_percent(verdict.gain)}"
    return f"{guess.assumed}; with {guess.flag} {guess.other}, {effect}."


def _network(plan: Plan, verdict: Verdict) -> str:
    """Describe the plan's cross-spine traffic and ECMP risk, with the rival's in brackets."""
    score, rival = plan.score, plan.baselines[verdict.against]
    if not (score.cross_spine_bytes or rival.cross_spine_bytes):
        return "No traffic crosses a spine, so there is no ECMP risk."
    ours, theirs = (
        byte_size(x.cross_spine_bytes) if x.cross_spine_bytes else "0 GB" for x in (score, rival)
    )
    sent = f"{ours} a step cross-spine ({theirs} {rival_in_words(verdict.against)})"
    routing = plan.placement.fabric.network.routing
    if routing != "ecmp":
        return f"{sent}; routing is {routing}, so no ECMP risk."
    return f"{sent}; ECMP slows transfers by {_slowdown(score)} ({_slowdown(rival)})."


def _slowdown(score: Score) -> str:
    return f"{max(score.ecmp.slowdown_mean - 1, 0):.0%}"


def _advice(advice: Advice) -> str:
    if advice.is_counted:
        saved = whole_percent(advice.gain)
        return f"Have your framework overlap traffic; the times count its {saved} gain."
    return f"{advice.setting} saves {whole_percent(advice.gain)}."
