"""The examples run, and do what the manual says they do."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.slow
def test_more_flexible_functions_fit_better(example):
    series = pd.read_csv(EXAMPLES / "data/sunspots.csv")["sunspots"].to_numpy()
    lags = np.column_stack(
        [np.lib.stride_tricks.sliding_window_view(series[:-1], 7), np.ones(len(series) - 7)]
    )

    found = {
        name: np.array(pair) for name, pair in example("line_to_network").losses(series).items()
    }

    assert found["weighted_lags"][0] == pytest.approx(
        np.linalg.lstsq(lags, series[7:])[1][0] / len(lags)
    )
    assert (found["line"] < 0.6 * found["constant guess"]).all()
    for name in ("weighted_lags", "piecewise_linear", "sum_of_sigmoids"):
        assert (found[name] < found["line"]).all()
    for name in ("matrix_form", "with_relu", "deep"):
        assert (found[name] < found["weighted_lags"]).all()


def test_every_optimizer_finds_the_plane(example):
    for fit in example("plane").planes().values():
        assert fit.vector == pytest.approx([3.9796, 1.9765, 6.1696], abs=0.1)


def test_iris(example):
    assert sum(example("iris").held_out_accuracy(seed) >= 0.9 for seed in range(20)) >= 19


@pytest.mark.slow
def test_morse_beats_malts_logged_runs(example):
    found = example("morse").accuracies()

    assert found["convolutional"] > 0.9442
    assert found["residual"] > 0.9856


def test_signals_in_the_ucr_format(example):
    rng, time = np.random.default_rng(0), np.linspace(-1, 1, 40)
    classes = rng.integers(1, 3, 60)
    bumps = np.exp(-((time - rng.uniform(-0.5, 0.5, (60, 1))) ** 2) * 20 * classes[:, None] ** 2)
    rows = np.column_stack([classes, bumps])

    assert example("gunpoint").held_out_accuracy(rows[:30], rows[30:]) >= 0.97


@pytest.mark.slow
def test_digits(example):
    assert example("digits").trained()[1] > 0.94


@pytest.mark.slow
def test_characters_are_foreseen_better_than_by_their_frequencies(example):
    characters = example("characters")
    shares = np.bincount(characters.CODES) / len(characters.CODES)

    fit = characters.trained(updates=400)

    assert np.nanmin(fit.history["validation"]) < 0.7 * -(shares @ np.log(shares))
    assert len(characters.written(fit, 20)) == 20


@pytest.mark.slow
def test_an_equation_carries_a_curve_beyond_its_points(example):
    errors = example("oscillator").largest_errors()

    assert errors["with the equation"] < 0.03 < 0.3 < errors["the points alone"]
