import re

import pytest

import placer
from tests.docs import reference
from tests.docs.pages import PAGES, ROOT, fenced


def links(page):
    return re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_blocks_have_a_language(page):
    for target, anchor in links(page):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
    assert {label for label, _ in fenced(page)} <= {
        "sh",
        "python",
        "text",
        "text output",
        "toml",
        "csv",
    }


def test_the_readme_leads_to_every_page():
    assert {target for target, _ in links("README.md")} >= set(PAGES[1:])


def test_the_command_reference_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == reference.reference(), reference.__doc__


def test_the_python_page_names_the_whole_api():
    page = (ROOT / "docs/reference/python.md").read_text("utf-8")
    assert [name for name in placer.__all__ if not re.search(rf"`{name}\b", page)] == []
