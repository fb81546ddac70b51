"""Least squares, against SciPy and linear algebra."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import SIGMA, TIGHT, X, Y, decay, line

import fitling as fl


@pytest.mark.parametrize("engine", ["numpy", "native", "jax"])
@pytest.mark.parametrize("noise", [{}, {"sigma": SIGMA}, {"sigma": SIGMA, "absolute_sigma": True}])
def test_theta_and_covariance_match_scipy(noise, engine):
    theta, covariance = scipy.optimize.curve_fit(decay, X, Y, **noise, **TIGHT)

    fit = fl.fit(decay, X, Y, [1, 1, 1], engine=engine, **noise)

    assert fit.converged
    np.testing.assert_allclose(fit.vector, theta, rtol=1e-7)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("start", [None, [np.zeros(4), 0]])
def test_absolute_error_matches_linear_programming(seed, start):
    rng = np.random.default_rng(seed)
    x = rng.poisson(3, (60, 4))
    y = np.maximum(x @ [1, -1, 2, 0] + np.round(rng.standard_t(2, 60)), 0)
    constraints = np.column_stack([x, np.ones(60), np.eye(60), -np.eye(60)])
    limits = [(None, None)] * 5 + [(0, None)] * 120
    least = scipy.optimize.linprog([0] * 5 + [1] * 120, A_eq=constraints, b_eq=y, bounds=limits).fun

    fit = fl.fit(lambda x, w, b: w @ x + b, x, y, start or {"w": fl.unknown(4)}, loss=fl.mae_loss)

    assert fit.loss == pytest.approx(least / 60, rel=1e-5)


def test_a_line_far_from_the_origin():
    k = np.arange(6)

    fit = fl.fit(line, 1.7e9 + k, 20 + 0.5 * k + 0.01 * np.array([1, -1, 0, 0, -1, 1]))

    assert fit.converged
    assert fit.params["w"] == pytest.approx(0.5, abs=1e-6)
    assert fit.stderr["w"] == pytest.approx(0.00239, rel=1e-3)


def test_tiny_values_within_bounds():
    x, positive = np.arange(5), dict.fromkeys("ak", (0, np.inf))

    fit = fl.fit("a * exp(-k * x)", x, 3e-9 * np.exp(-x / 2), [1e-9, 1], bounds=positive)

    assert fit.theta == pytest.approx([3e-9, 0.5], rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("model", "undetermined"), [(lambda x, a, b: a * x, "b"), (lambda x, a, b: a * b * x, "a, b")]
)
@pytest.mark.parametrize("theta", [None, [1, 1]])
def test_undetermined_parameters_are_named(model, undetermined, theta):
    fit = fl.fit(model, [1, 2, 3, 4, 5], [2.1, 3.9, 6, 8.1, 9.9], theta)

    assert fit.predict(1) == pytest.approx(1.996364)
    assert f"Undetermined: {undetermined}." in fit.message
    assert ", ".join(name for name, error in fit.stderr.items() if error == np.inf) == undetermined
    assert np.isfinite(fit.band([2.0])).all()


def test_bounds_and_fixed_values():
    expected, _ = scipy.optimize.curve_fit(lambda x, a: decay(x, a, 1, 0.4), X, Y)

    fit = fl.fit(decay, X, Y, bounds={"k": (None, 1)}, fixed={"c": 0.4})

    assert fit.theta == pytest.approx([*expected, 1, 0.4])
    assert fit.converged
    assert "At the upper bound: k." in fit.message
    assert fit.stderr["c"] == 0


@pytest.mark.parametrize(
    "loss",
    [
        fl.mae_loss,
        fl.huber_loss(1.0),
        fl.quantile_loss(0.8),
        fl.poisson_loss,
        fl.Loss(lambda p, y: np.log1p((p - y) ** 2)),
    ],
)
def test_other_losses_reach_their_own_optimum(loss):
    counts = np.random.default_rng(1).poisson(decay(X, 30, 1.2, 0.3))
    objective = loss(decay)(X, counts)

    fit = fl.fit(decay, X, counts, loss=loss)

    polished = scipy.optimize.minimize(objective, fit.theta, method="Nelder-Mead")
    assert fit.converged
    assert fit.loss == pytest.approx(objective(fit.theta))
    assert fit.loss <= min(polished.fun * (1 + 1e-5), objective([30, 1.2, 0.3]))


def test_several_outputs_and_many_parameters():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(80, 30)), rng.normal(size=(80, 2))

    fit = fl.fit(lambda x, W: x @ W, x, y, [fl.unknown(30, 2)])

    np.testing.assert_allclose(fit.params["W"], np.linalg.lstsq(x, y)[0], atol=1e-10)


def lorentzians(x, height, centre, width, base):
    return base + np.sum(height / (1 + ((x - centre) / width) ** 2))


def test_sixty_parameters_in_arrays_match_scipy():
    rng, x = np.random.default_rng(0), np.linspace(0, 200, 900)
    truth = [rng.uniform(30, 90, 20), np.linspace(8, 192, 20), rng.uniform(0.7, 1.3, 20), 5.0]
    y = rng.normal([lorentzians(v, *truth) for v in x])

    def flat(x, *p):
        height, centre, width = np.reshape(p[:-1], (3, 20))
        return p[-1] + np.sum(height / (1 + ((x[:, None] - centre) / width) ** 2), axis=1)

    theta, covariance = scipy.optimize.curve_fit(flat, x, y, np.hstack(truth), **TIGHT)
    start = {"height": fl.unknown(20), "centre": truth[1] + 0.2, "width": np.ones(20)}
    fit = fl.fit(lorentzians, x, y, start)
    fits = fl.fit_many(lorentzians, x, [y, y + 1], start)
    for found in (fit, fits[0]):
        assert found.converged
        np.testing.assert_allclose(found.vector, theta, rtol=1e-5)
        np.testing.assert_allclose(np.diag(found.covariance), np.diag(covariance), rtol=1e-3)


def test_any_number_of_outputs():
    rng, times, doses = np.random.default_rng(1), np.linspace(0, 3, 300), np.arange(1.0, 6)
    y = rng.normal(2 * doses[:, None] * np.exp(-0.7 * times), 0.1)
    theta, covariance = scipy.optimize.curve_fit(
        lambda _, a, k: np.ravel(a * doses[:, None] * np.exp(-k * times)), None, y.ravel(), **TIGHT
    )
    fit = fl.fit(lambda dose, a, k: a * dose * np.exp(-k * times), doses, y)
    np.testing.assert_allclose(fit.vector, theta, rtol=1e-7)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-5)


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1, 1e-200), (1, 1e200), (1e-170, 1), (1e160, 1e-90)]
)
def test_units_do_not_matter_even_where_squares_overflow(x_unit, y_unit):
    plain, units = fl.fit(decay, X, Y), np.array([y_unit, 1 / x_unit, y_unit])
    for fit in (
        fl.fit(decay, X * x_unit, Y * y_unit),
        fl.fit_many(decay, X * x_unit, [Y * y_unit])[0],
    ):
        assert fit.converged
        np.testing.assert_allclose(fit.vector / units, plain.vector, rtol=1e-5)
        np.testing.assert_allclose(
            [*fit.stderr.values()] / units, [*plain.stderr.values()], rtol=1e-4
        )


@pytest.mark.parametrize("unit", [1e-200, 1e100, 1e200])
def test_hubers_delta_may_be_in_any_unit(unit):
    plain, fit = (fl.fit(decay, X, Y * u, loss=fl.huber_loss(0.02 * u)) for u in (1, unit))
    units = np.array([unit, 1, unit])
    np.testing.assert_allclose(fit.vector / units, plain.vector, rtol=1e-5)
    np.testing.assert_allclose([*fit.stderr.values()] / units, [*plain.stderr.values()], rtol=1e-4)


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize("step", [1, 60, 3600, 86400])
def test_a_polynomial_in_epoch_seconds_is_right_or_says_that_rounding_won(degree, step):
    k = np.arange(50.0)
    y = (k - 20) ** degree + np.random.default_rng(0).normal(size=50)
    least = np.mean((np.polyval(np.polyfit(k, y, degree), k) - y) ** 2)
    fit = fl.fit(" + ".join(f"c{n} * x^{n}" for n in range(degree + 1)), 1.7e9 + step * k, y)
    assert fit.loss < 1.2 * least if fit.converged else "subtract a constant" in fit.message


@pytest.mark.parametrize("start", [None, [5, -0.3]])
def test_a_mean_count_may_come_to_rest_at_zero(start):
    x, counts = np.arange(12.0), [9, 6, 4, 2, 1, 1, 0, 0, 0, 0, 0, 0]
    fit = fl.fit("a + b * x", x, counts, start, loss=fl.poisson_loss)
    # The line that ends at 0, and whose sum is that of the counts.
    assert fit.predict(x) == pytest.approx(23 * (11 - x) / 66, abs=1e-4)
