import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import fitling as fl

ROOT = Path(__file__).parents[1]
MANUAL = runpy.run_path(str(ROOT / "docs/run_pages.py"))


@pytest.mark.parametrize("page", MANUAL["PAGES"], ids=lambda page: page.name)
@pytest.mark.slow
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


@pytest.mark.parametrize("name", fl.__all__)
def test_every_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = getattr(fl, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"fl": fl, "np": np}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried > failed == 0
