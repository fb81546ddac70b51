"""The guess: fits with no start, or a poor one."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import GRID, X, Y, decay, peak

import fitling as fl


@pytest.mark.parametrize(
    ("model", "x", "theta"),
    [
        (lambda x, a, k: a * np.sin(k * x), np.linspace(0, 10, 41), [2, 3]),
        (peak, np.arange(490, 511, 2), [7, 501, 3]),
        (
            lambda x, top, half, n: top / (1 + (half / x) ** n),
            np.logspace(-11, -5, 20),
            [4e5, 3e-9, 1.3],
        ),
        (
            lambda x, a, t, k, c: a * np.exp(-x / t) * np.cos(k * x) + c,
            np.linspace(0, 1e9, 300),
            [1e-7, 4e8, 2e-7, 3e-7],
        ),
        (
            lambda x, a, m, s: a * scipy.special.erf((x - m) / s),
            np.linspace(-3, 9, 50),
            [2, 4, 1.5],
        ),
    ],
)
def test_no_start_is_needed(model, x, theta):
    assert fl.fit(model, x, model(x, *theta)).theta == pytest.approx(theta, rel=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_noisy_wave_is_not_taken_for_one_of_its_aliases(seed):
    x, formula = np.linspace(0, 4, 120), "a * exp(-k * x) * cos(2 * pi * f * x)"
    y = np.random.default_rng(seed).normal(
        3 * np.exp(-0.6 * x) * np.cos(3.4 * np.pi * x), 0.25, (20, 120)
    )

    assert fl.fit(formula, x, y[0]).params["f"] == pytest.approx(1.7, abs=0.05)
    assert fl.fit_many(formula, x, y).params["f"] == pytest.approx([1.7] * 20, abs=0.05)


def test_a_rival_optimum_is_named():
    x = np.linspace(0, 100, 60)

    fit = fl.fit(peak, x, peak(x, 5, 20, 3) + peak(x, 5.01, 80, 3))

    assert fit.params["centre"] == pytest.approx(80)
    assert "rival optimum, another curve, fits about as well: centre = 20" in fit.message


def test_a_stuck_start_is_left_behind_or_owned_up_to():
    x, far = np.arange(490, 511, 2), [1, 1, 1]

    rescued = fl.fit(peak, x, peak(x, 7, 501, 3), far)
    stuck = fl.fit(peak, x, peak(x, 7, 501, 3), far, optimizer=fl.levenberg_marquardt())
    on_a_cusp = fl.fit(
        lambda x, p: np.sqrt(p) ** 2 * x, [1, 2], [2, 4], [0], bounds={"p": (0, np.inf)}
    )

    assert rescued.theta == pytest.approx([7, 501, 3])
    assert not stuck.converged
    assert on_a_cusp.theta == pytest.approx([2])
    with pytest.raises(fl.FitlingError, match="not finite"):
        fl.fit(lambda x, a: np.log(a * x), [1, 2], [0, 1], [-1])


@pytest.mark.parametrize("options", [{"validation": np.float32(0.2)}, {"batch_size": 32}])
def test_a_formula_is_still_guessed_with_validation_or_batches(options):
    fit = fl.fit("a*sin(w*x)", GRID, 2 * np.sin(7 * GRID), **options)
    assert abs(fit.params["w"]) == pytest.approx(7)


def two_peaks(x, a, m, s, b, n, t):
    return peak(x, a, m, s) + peak(x, b, n, t)


def test_a_start_that_ends_in_a_poor_optimum_is_left_though_it_explains_most_of_y():
    x = np.linspace(0, 100, 200)
    y = np.random.default_rng(0).normal(two_peaks(x, 9, 30, 5, 1, 80, 3), 0.05)
    start = [5, 28, 5, 4, 33, 4]
    stayed = fl.fit(two_peaks, x, y, start, optimizer=fl.levenberg_marquardt())
    fit = fl.fit(two_peaks, x, y, start)
    assert stayed.loss > 0.03
    assert fit.converged
    assert fit.loss < 0.05**2 * 1.1


@pytest.mark.parametrize("shuffles", [False, True])
def test_a_model_that_misses_something_is_at_its_optimum_and_says_so(shuffles):
    rng = np.random.default_rng(0)
    x = rng.permutation(GRID) if shuffles else GRID
    y = rng.normal(decay(x, 3, 0.5, 1) + 0.1 * np.sin(3 * x), 0.01)
    fit = fl.fit(decay, x, y)
    assert fit.converged
    assert float(fit.message.split("residuals are ")[1].split()[0]) == pytest.approx(7, rel=0.2)
    assert "times the noise" not in fl.fit(decay, X, Y).message
    assert "times the noise" in fl.fit(decay, X, Y, sigma=0.01, absolute_sigma=True).message


def test_a_formula_with_dropout_is_guessed_too():
    fit = fl.fit(lambda x, a, k, c: fl.dropout(0.01)(a * np.exp(-k * x)) + c, X, Y)
    assert fit.theta == pytest.approx([3, 1.2, 0.5], rel=0.1)
