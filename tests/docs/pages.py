"""The manual's pages and their fenced blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_MANUAL = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))
PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", *_MANUAL]


def fenced(page):
    """Each block's label, such as "sh" or "text output", and its text."""
    text = (ROOT / page).read_text("utf-8")
    return re.findall(r"^```([^\n]*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for label, text in fenced(page) if label.split()[:1] == [language]]
