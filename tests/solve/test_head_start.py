"""A fit of very many rows, whose first steps see only some, ends where SciPy's does."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import fitling as fl

X = np.linspace(-5, 5, 200_000)


def peaks(x, a, centre, width, b, place, sharpness):
    return a * np.exp(-(((x - centre) / width) ** 2)) + b * np.exp(
        -(((x - place) / sharpness) ** 2)
    )


@pytest.mark.parametrize(("width", "is_sampled"), [(0.5, True), (0.01, None), (0.0005, False)])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_optimum_is_scipys_however_narrow_a_peak_is(width, is_sampled, noise):
    truth = [3, -1, 1.2, 2, 2.5, width]
    y = np.random.default_rng(0).normal(peaks(X, *truth), noise)
    start = [2, -0.5, 1, 1.5, 2.5 + width / 2, 1.4 * width]

    fit = fl.fit(peaks, X, y, start)

    expected = curve_fit(peaks, X, y, start, ftol=1e-14, xtol=1e-14)[0]
    np.testing.assert_allclose(fit.theta, expected, rtol=1e-5)
    assert fit.converged
    assert is_sampled in (None, fit.history["loss"][0] < 1.1 * fit.loss + 1e-12)


def test_a_guess_from_a_sample_is_not_taken_for_a_miss(monkeypatch):
    monkeypatch.delattr("fitling.solve.guess.single.term_by_term")
    x = np.linspace(-5, 5, 10**6)
    y = np.random.default_rng(0).normal(3 * np.exp(-((x - 1) ** 2) / 2), 0.1)

    fit = fl.fit("a * exp(-(x - c)^2 / s)", x, y)

    assert fit.params == pytest.approx({"a": 3, "c": 1, "s": 2}, rel=1e-3)


@pytest.mark.slow
def test_a_tone_too_weak_for_a_sample_is_found():
    x = np.linspace(0, 10, 100_000)
    y = np.random.default_rng(1).normal(0.06 * np.sin(500 * x + 0.3))

    fit = fl.fit("a * sin(w * x + p) + c", x, y)

    assert abs(fit.params["w"]) == pytest.approx(500, abs=0.2)
