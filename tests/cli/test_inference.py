"""Intervals, derived quantities and comparisons on the command line, against the library's."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

import fitling as fl
from fitling.cli.commands import app

T = np.linspace(0.1, 4, 20)
Y = np.random.default_rng(0).normal(2 * np.exp(-T) + 0.3, 0.05)
KILLED = np.rint(20 * fl.sigmoid(2 * T - 4))


@pytest.fixture
def run(tmp_path):
    columns = {"t": T, "y": Y, "dt": 0.05, "dy": 0.05, "n": 20, "share": KILLED / 20}
    pd.DataFrame(columns | {"day": ["a", "b"] * 10}).to_csv(tmp_path / "d.csv", index=False)

    def command(*arguments):
        result = CliRunner().invoke(app, ["fit", str(tmp_path / "d.csv"), *map(str, arguments)])
        assert result.exit_code == 0, result.exception
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return command


@pytest.mark.slow
def test_several_formulas_are_compared_and_the_best_is_kept(run, tmp_path):
    texts = "a * exp(-k * t)", "a * exp(-k * t) + c"
    asked = ["--target", "y", "--formula", texts[0], "--formula", texts[1], "--bound", "c=0:"]
    asked += ["--derive", "log(2) / k", "--derive", "a + c", "--inverse", 1, "--inverse", 1.1]
    small, large = (fl.fit(text, {"t": T}, Y) for text in texts)

    found = run(*asked, "--json", "--out", tmp_path / "m.fitling")
    printed = run(*asked, "--report", tmp_path / "page.html")

    assert found["comparison"][1]["p_value"] == approx(fl.compare(small, large)["p_value"][1])
    assert found["intervals"]["k"] == approx(large.interval("k"), rel=1e-5)
    assert found["derived"]["a + c"]["stderr"] == approx(large.derive("a + c")[1])
    assert list(found["fits"][0]["derived"]) == ["log(2) / k"]
    assert found["inverse"]["x"] == approx(large.inverse([1, 1.1])[0])
    assert fl.load(tmp_path / "m.fitling").aic == approx(found["aic"]) == large.aic
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for text in (printed, page):
        assert "log(2) / k" in text and "lowest AIC" in text and "gives t = " in text
    assert "Loss in training" not in page and "as each parameter moves" in page


@pytest.mark.slow
def test_errors_in_x_shares_and_groups(run):
    decay = ["--target", "y", "--formula", "a * exp(-k * t) + c", "--json"]
    logistic = ["--target", "share", "--formula", "sigmoid(a + b * t)", "--json"]

    both = run(*decay, "--sigma", "dy", "--x-sigma", "dt")
    shares = run(*logistic, "--loss", "binomial", "--weights", "n")
    groups = run(*decay, "--by", "day", "--derive", "1 / k")

    text = "a * exp(-k * x) + c"
    assert both["chi2"] == approx(fl.fit(text, T, Y, sigma=0.05, x_sigma=0.05).chi2)
    expected = fl.fit("sigmoid(a + b * x)", T, KILLED / 20, loss=fl.binomial_loss, weights=20)
    assert shares["stderr"] == approx(expected.stderr, rel=1e-6)
    ends = np.array(groups["derived"]["1 / k"]["interval"])[:, 1]
    assert ends == approx(fl.fit(text, T[1::2], Y[1::2]).interval("1 / k"), rel=1e-4)


@pytest.mark.slow
def test_equations_as_text(run):
    text = "dN/dt = -k * N; N(0) = a; y = N + c"

    found = run("--target", "y", "--formula", text, "--start", "k=2", "--derive", "1 / k", "--json")

    exact = fl.fit("a * exp(-k * x) + c", T, Y)
    assert found["params"] == approx(exact.params, rel=1e-5) and found["engine"] == "native"
    assert found["derived"]["1 / k"]["interval"] == approx(exact.interval("1 / k"), rel=1e-4)
