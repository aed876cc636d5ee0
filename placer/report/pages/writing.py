"""Fills the templates, and writes one file that needs no other."""

import base64
import functools
import hashlib
import os
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from placer import __version__
from placer.errors import InputError, counted
from placer.files.atomic import write_files
from placer.files.text import PathLike
from placer.planning.plan_file import load_plan
from placer.planning.results import Plan
from placer.replay.results import Replay
from placer.report.figures import gigabytes, printable
from placer.report.pages.comparison import comparison_page
from placer.report.pages.plan import overview, plan_section
from placer.report.pages.replay import replay_page
from placer.report.pages.target import OPENING, check_report_path
from placer.studies.comparison import Comparison

MOST_PLANS = 100

Subject = Plan | Comparison | Replay | PathLike | Iterable[PathLike] | Mapping[PathLike, Plan]


def write_report(subject: Subject, out: PathLike = "report.html") -> Path:
    """Write a comparison, a replay or plans as one HTML file, and return its path.

    Plans may be files or their folders. A `Plan`'s launch command takes it to be saved in
    `placement`; give `{folder: plan}` for another folder, or for several.
    """
    target = check_report_path(out, "--out")
    if isinstance(subject, Comparison):
        page = _render("comparison", comparison_page(subject))
    elif isinstance(subject, Replay):
        page = _render("replay", replay_page(subject))
    else:
        page = _render("plans", _plans_page(_plans(subject)))
    # A file name that is not UTF-8 reaches us with surrogates in it.
    write_files(target.parent, {target.name: page.encode(errors="replace")})
    return target


def _plans(subject: object) -> list[tuple[Path, Plan]]:
    """Each with the folder of its launch files."""
    if isinstance(subject, Plan):
        subject = {"placement": subject}
    if isinstance(subject, str | os.PathLike):
        subject = [subject]
    given: list[Any] = list(subject) if isinstance(subject, Iterable) else [subject]
    values = subject.values() if isinstance(subject, Mapping) else ()
    if not all(isinstance(x, str | os.PathLike) for x in given) or not all(
        isinstance(x, Plan) for x in values
    ):
        raise InputError("Give a Plan, a Comparison, a Replay, plans' files, or {folder: Plan}.")
    if not 0 < len(given) <= MOST_PLANS:
        raise InputError(f"A report holds 1 to {MOST_PLANS} plans, but got {len(given):,}.")
    if isinstance(subject, Mapping):
        return [(Path(folder), plan) for folder, plan in subject.items()]
    return [(Path(x) if os.path.isdir(x) else Path(x).parent, load_plan(x)) for x in given]


def _plans_page(plans: list[tuple[Path, Plan]]) -> dict[str, Any]:
    sections = [plan_section(plan, folder) for folder, plan in plans]
    if len(plans) == 1:
        return {"title": sections[0]["title"], "plans": sections}
    return {"title": counted(len(plans), "plan"), "plans": sections, "overview": overview(plans)}


def _render(template: str, values: dict[str, Any]) -> str:
    folder = resources.files(__package__) / "templates"
    style, script = ((folder / x).read_text("utf-8") for x in ("style.css", "script.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    common = {"opening": Markup(OPENING), "style": Markup(style), "script": Markup(script)}
    page = _environment().get_template(f"{template}.html")
    return page.render(common | values, script_digest=digest, version=__version__)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["gigabytes"] = gigabytes
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
