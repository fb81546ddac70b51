"""Standard errors and bands, against how often they cover the truth."""

import numpy as np
import pytest
import scipy.stats
from curves import X, Y, decay, line

import fitling as fl


@pytest.mark.parametrize("loss", [fl.mse_loss, fl.poisson_loss, fl.huber_loss(3.0)])
@pytest.mark.slow
def test_intervals_and_bands_cover_as_they_claim(loss):
    rng, truth, x = np.random.default_rng(3), [90, 1.2, 20], X[::2]
    curve, at = decay(x, *truth), decay(1.0, *truth)
    draw = rng.poisson if loss is fl.poisson_loss else lambda mean, size: rng.normal(mean, 2, size)
    fits = fl.fit_many(decay, x, draw(curve, (2000, len(x))), truth, loss=loss)
    new_points, reach = draw(at, 2000), 1.96 if loss is fl.poisson_loss else 2.11

    bands = np.array([[fit.band(1.0), fit.band(1.0, prediction=True)] for fit in fits])

    assert 0.93 < np.mean(abs(fits.params["k"] - 1.2) < reach * fits.stderr["k"]) < 0.97
    assert 0.93 < np.mean((bands[:, 0, 0] < at) & (at < bands[:, 0, 1])) < 0.97
    assert 0.93 < np.mean((bands[:, 1, 0] < new_points) & (new_points < bands[:, 1, 1])) < 0.97


@pytest.mark.parametrize(
    "loss", [fl.huber_loss(0.1), fl.huber_loss(1.5), fl.mae_loss, fl.quantile_loss(0.8)]
)
@pytest.mark.parametrize("noise", ["normal", "wild", "uneven"])
def test_robust_intervals_cover_as_they_claim(loss, noise):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 100)
    errors = rng.standard_t(2 if noise == "wild" else 1000, (1000, 100))
    errors *= 0.3 + 3 * abs(x - 0.5) if noise == "uneven" else 1
    fits = fl.fit_many(line, x, 2 * x + 1 + errors, [2, 1], loss=loss)
    assert 0.91 < np.mean(abs(fits.params["w"] - 2) < 1.984 * fits.stderr["w"]) < 0.985
    alone = fl.fit(line, x, 2 * x + 1 + errors[0], loss=loss)
    assert alone.stderr == pytest.approx(fits[0].stderr, rel=0.05)


def test_a_shared_parameters_robust_error_matches_hubers_formula():
    noise, delta = scipy.stats.t(3), 0.3
    y = 2 * X + noise.rvs((100, 40), random_state=1)
    fits = fl.fit_many(line, X, y, shared="w", loss=fl.huber_loss(delta))
    slope = np.sqrt(noise.expect(lambda r: min(r * r, delta**2)))
    expected = slope / (2 * noise.cdf(delta) - 1) / np.sqrt(y.size * X.var())
    assert fits.stderr["w"][0] == pytest.approx(expected, rel=0.1)


def test_bands_of_few_counts_stay_positive_and_cover():
    rng, x = np.random.default_rng(2), np.linspace(0, 6, 40)
    counts = rng.poisson(20 * np.exp(-x), (300, 40))
    fits = fl.fit_many("a * exp(-k * x)", x, counts, [20, 1], loss=fl.poisson_loss)
    curves, points = (np.array([fit.band(x, prediction=p) for fit in fits]) for p in (False, True))
    truth, new = 20 * np.exp(-x), rng.poisson(20 * np.exp(-x), (300, 40))
    assert curves.min() > 0 == points.min()
    assert 0.93 < np.mean((curves[:, 0] < truth) & (truth < curves[:, 1])) < 0.97
    assert np.mean((points[:, 0] <= new) & (new <= points[:, 1])) > 0.95


def test_a_quantile_has_no_band_for_a_new_point():
    with pytest.raises(fl.FitlingError, match="fit two"):
        fl.fit(decay, X, Y, loss=fl.quantile_loss(0.9)).band(X, prediction=True)
