"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import bihrl

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def run_python_of(page):
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec"), names)
    return names


def test_the_readmes_example_finds_the_skills_that_it_simulated():
    idata = run_python_of(PROJECT / "README.md")["idata"]
    assert bihrl.diagnose(idata).converged
    assert {"go_x0y0", "go_x4y4"} <= set(bihrl.likeliest_sets(idata, "omega")["members"][0])


def test_the_python_page_runs_and_lists_every_public_name():
    page = PROJECT / "docs" / "python.md"
    assert run_python_of(page)["draw"].ndim == 2
    assert [name for name in bihrl.__all__ if f"`{name}" not in page.read_text(encoding="utf-8")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
