import re
import runpy
from pathlib import Path

import pytest

import fitling as fl

ROOT = Path(__file__).parents[1]
MANUAL = runpy.run_path(str(ROOT / "docs/run_pages.py"))


@pytest.mark.parametrize("page", MANUAL["PAGES"], ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page):
    MANUAL["run"](page)

    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_the_books_adam_reaches_the_books_value():
    fit = MANUAL["run"](ROOT / "docs/little-learner.md")["fit"]

    assert fit.theta == pytest.approx([29.99490716512669], rel=1e-12)


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")

    assert [name for name in fl.__all__ if not re.search(rf"`(fl\.)?{name}\b", reference)] == []
