"""Sums of many terms, with no start. The oracle is the loss at the θ that made the data."""

import numpy as np
import pytest

import fitling as fl

X = np.linspace(0, 100, 500)
HEIGHTS = np.array([1, 0.5, 0.8, 0.3, 0.9, 0.6])
CENTRES = np.array([12, 18, 40, 45, 70, 88.0])
WIDTHS = np.array([2, 1.5, 2.5, 1.2, 3, 1.0])
SIX = dict.fromkeys("hcw", fl.unknown(6))


def bell(x, height, centre, width):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def bells(x, h, c, w):
    return np.sum(bell(x[..., None], h, c, w), axis=-1)


def starred(x, base, *p):
    return base + sum(bell(x, *p[k : k + 3]) for k in range(0, len(p), 3))


def noisy(clean, noise=0.01):
    return np.random.default_rng(0).normal(clean, noise)


def solved(model, x, truth, theta, **options):
    y = noisy(clean := model(x, *truth))
    fit = fl.fit(model, x, y, theta, **options)
    assert fit.loss <= np.mean((y - clean) ** 2)
    assert fit.converged
    assert "misses" not in fit.message
    return fit


@pytest.mark.parametrize("engine", ["auto", "python"])
def test_peaks_in_starred_parameters_come_in_order_with_positive_widths(engine):
    truth = np.ravel([HEIGHTS, CENTRES, WIDTHS], "F")
    fit = solved(starred, X, [0.2, *truth], [fl.unknown()] * 19, engine=engine)
    assert fit.vector[1:] == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, h, c, w, level: level - bells(x, h, c, w),
        lambda x, h, c, w, level: level * (1 - bells(x, h / 2, c, w)),
        lambda x, h, c, w, level: level * np.exp(-bells(x, h, c, w)),
        lambda x, h, c, w, level: bells(x, h, c, w) + np.exp(-level * x / 50),
    ],
)
def test_a_sum_is_found_whatever_is_done_with_it(model):
    solved(model, X, [HEIGHTS, CENTRES, WIDTHS, 2.0], SIX)


def test_terms_may_share_a_width():
    fit = solved(bells, X, [HEIGHTS, CENTRES, 1.8], SIX | {"w": fl.unknown()})
    assert fit.params["w"] == pytest.approx(1.8, rel=0.01)


def test_given_values_stay_with_their_terms():
    fit = solved(bells, X, [HEIGHTS, CENTRES, WIDTHS], SIX | {"c": CENTRES[::-1] + 0.5})
    assert fit.params["h"] == pytest.approx(HEIGHTS[::-1], rel=0.05)


def test_decaying_tones():
    def tones(t, a, k, f, phase):
        return np.sum(a * np.exp(-k * t[..., None]) * np.sin(f * t[..., None] + phase), axis=-1)

    truth = np.array([[1, 0.4, 0.7, 0.5], [0.02, 0.01, 0.05, 0.03], [1, 1.3, 4, 9], [0, 2, -1, 3]])
    fit = solved(tones, X, truth, [fl.unknown(4)] * 4)
    assert abs(fit.params["f"]) == pytest.approx(truth[2], rel=0.01)


def test_spots_in_an_image():
    def spots(xy, h, u, v, w):
        return np.sum(bell(xy[0, :, None], h, u, w) * bell(xy[1, :, None], 1, v, w), axis=-1)

    xy = np.reshape(np.meshgrid(np.arange(40.0), np.arange(30.0)), (2, -1))
    truth = np.array([[1, 0.5, 0.7, 0.4], [5, 12, 30, 33], [20, 7, 14, 18], [1.5, 2, 1.2, 2]])
    solved(spots, xy, truth, [fl.unknown(4)] * 4)


def test_a_line_twenty_points_wide_among_200_000():
    x = np.arange(200_000.0)
    fit = solved(starred, x, [1, 0.1, 123_456, 5], [fl.unknown()] * 4)
    assert fit.vector[2] == pytest.approx(123_456, abs=1)


@pytest.mark.parametrize("start", [None, {"a": 1, "c": 5000, "w": 300}])
def test_a_narrow_line_that_the_model_lacks_is_located(start):
    x = np.arange(20_000.0)
    y = noisy(bell(x, 1, 5000, 300) + bell(x, 0.2, 15_005, 5))
    message = fl.fit("a * exp(-((x - c) / w)^2 / 2)", x, y, start).message
    low, _, high = message.split("times the noise at x = ")[1].split(",")[0].split()
    assert 14_980 < float(low) < 15_005 < float(high) < 15_030


def test_a_start_that_loses_a_term_is_mended():
    lost = np.where(CENTRES == 70, 500, CENTRES)
    solved(bells, X, [HEIGHTS, CENTRES, WIDTHS], [HEIGHTS, lost, WIDTHS])


def test_many_spectra_whose_peaks_drift_further_than_their_widths():
    centres = CENTRES[[0, 2, 4, 5]] + np.linspace(-6, 6, 150)[:, None] * [1, -1, 0.5, 1]
    y = noisy(clean := np.array([bells(X, HEIGHTS[:4], c, WIDTHS[:4]) for c in centres]))
    fits = fl.fit_many(bells, X, y, [fl.unknown(4)] * 3)
    assert (fits.loss <= np.mean((y - clean) ** 2, axis=1)).all()
    assert fits.converged.all()
    assert fits.params["c"] == pytest.approx(centres, abs=0.1)


def test_absorption_so_deep_that_its_gaps_look_like_peaks():
    def transmitted(x, h, c, w, level):
        return level * np.exp(-np.sum(h / (1 + ((x[..., None] - c) / w) ** 2), axis=-1))

    solved(transmitted, X, [5 * HEIGHTS, CENTRES, 1.5 * WIDTHS, 2.0], SIX)


def test_each_of_two_shapes_finds_its_own_peak():
    def mixed(x, a, b, c, d, e, f, g, h, i, level, tau):
        lorentzian = d / (1 + ((x - e) / f) ** 2)
        return bell(x, a, b, c) + lorentzian + bell(x, g, h, i) + level * np.exp(-x / tau)

    solved(mixed, X, [2, 20, 3, 0.7, 50, 2, 1.5, 75, 2, 1, 40], None)


def test_counts():
    y = np.random.default_rng(0).poisson(3 + bells(X, 200 * HEIGHTS, CENTRES, WIDTHS))
    fit = fl.fit(lambda x, h, c, w, b: b + bells(x, h, c, w), X, y, SIX, loss=fl.poisson_loss)
    assert fit.params["c"] == pytest.approx(CENTRES, abs=0.3)


def test_a_term_too_many_is_pointed_out():
    fit = fl.fit(bells, X, noisy(bells(X, HEIGHTS, CENTRES, WIDTHS)), [fl.unknown(7)] * 3)
    assert "may not need so many terms" in fit.message


def test_spikes_do_not_take_the_terms_of_a_robust_fit():
    y = noisy(bells(X, HEIGHTS, CENTRES, WIDTHS)) + 20 * (np.arange(len(X)) % 47 == 5)
    fit = fl.fit(bells, X, y, SIX, loss=fl.huber_loss(0.02))
    assert fit.params["c"] == pytest.approx(CENTRES, abs=0.1)
