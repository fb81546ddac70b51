"""Joint fits and errors in x, against SciPy's least squares on the problem written out."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import least_squares

import fitling as fl

RNG, T = np.random.default_rng(0), np.linspace(0.2, 5, 25)
X_SIGMA, SIGMA = np.linspace(0.05, 0.15, 25), np.full(25, 0.05)


def peak(x, a, m, w):
    return a * np.exp(-(((x - m) / w) ** 2))


X, Y = RNG.normal(T, X_SIGMA), RNG.normal(peak(T, 3, 2.5, 1), SIGMA)


def solved(residuals, start, size):
    found = least_squares(residuals, start, jac="3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14)
    variances = np.diagonal(np.linalg.inv(found.jac.T @ found.jac))
    return found.x[:size], np.sqrt(variances[:size]), 2 * found.cost


@pytest.mark.parametrize("engine", ["auto", "native", "python"])
def test_errors_in_x_give_the_fit_with_every_true_x_as_a_parameter(engine):
    def residuals(p):
        return np.r_[(peak(p[3:], *p[:3]) - Y) / SIGMA, (p[3:] - X) / X_SIGMA]

    theta, errors, chi2 = solved(residuals, [3, 2.5, 1, *X], 3)

    fit = fl.fit(
        peak, X, Y, [2, 2, 2], sigma=SIGMA, x_sigma=X_SIGMA, absolute_sigma=True, engine=engine
    )

    assert fit.converged and fit.chi2 == approx(chi2, rel=1e-6) and fit.dof == 22
    np.testing.assert_allclose(fit.vector, theta, 1e-5)
    np.testing.assert_allclose(list(fit.stderr.values()), errors, 1e-3)
    np.testing.assert_allclose(fit.predict(T), peak(T, *fit.theta))
    held = solved(lambda p: residuals(np.r_[fit.interval("a")[1], p]), [2.5, 1, *X], 2)
    assert held[2] - chi2 == approx(3.8415, rel=1e-3)


def test_errors_in_two_inputs_and_in_many_fits():
    x = RNG.normal(size=(30, 2))
    y = RNG.normal(x @ [1, -2], 0.3)

    plane = fl.fit("a * x[0] + b * x[1]", x, y, x_sigma=1)
    fits = fl.fit_many(peak, X, [Y, 2 * Y], sigma=SIGMA, x_sigma=X_SIGMA)

    normal = np.linalg.svd(np.column_stack([x, y]))[2][-1]
    np.testing.assert_allclose(plane.vector, -normal[:2] / normal[2], 1e-6)
    one = fl.fit(peak, X, 2 * Y, sigma=SIGMA, x_sigma=X_SIGMA)
    assert (fits[1].params["a"], *fits[1].interval("m")) == approx(
        (one.params["a"], *one.interval("m")), 1e-4
    )
    assert fits.predict(T)[1] == approx(one.predict(T), rel=1e-3)


@pytest.mark.parametrize("engine", ["auto", "python"])
def test_a_joint_fit_is_that_of_all_the_residuals(engine, tmp_path):
    def running_total(x, b, w, c):
        return b * np.cumsum(np.exp(-x / w)) + c

    totals = np.random.default_rng(1).normal(running_total(T[:9], 2, 1, 0), 0.2)

    def residuals(p):
        return np.r_[
            (peak(T, *p[:3]) - Y) / SIGMA, (running_total(T[:9], p[3], p[2], 0) - totals) / 0.2
        ]

    theta, errors, chi2 = solved(residuals, [3, 2.5, 1, 2], 4)

    parts = [(peak, T, Y, SIGMA), (running_total, T[:9], totals, 0.2)]
    fit = fl.fit_jointly(
        parts, fixed={"c": 0}, bounds={"w": (0, 9)}, absolute_sigma=True, engine=engine
    )

    np.testing.assert_allclose(fit.vector, [*theta, 0], 1e-5)
    np.testing.assert_allclose(list(fit.stderr.values()), [*errors, 0], 1e-4)
    assert (fit.chi2, fit.dof) == approx((chi2, 30)) and fit.converged
    assert fit.parts[1].predict(T[:9]) == approx(running_total(T[:9], theta[3], theta[2], 0), 1e-5)
    assert fit.parts[1].stderr["w"] == approx(fit.stderr["w"])
    assert fit.interval("w") == approx(fit.interval("w", method="linear"), rel=0.01)
    fit.save(tmp_path / "m.fitling")
    assert fl.load(tmp_path / "m.fitling").aic == fit.aic
    with pytest.raises(fl.FitlingError, match="parts"):
        fit.predict(T)


def test_a_joint_fit_of_parts_that_cannot_stand_alone_or_are_complex():
    parts = [("a * x + b", [1.0], [5.0]), ("a * exp(1j * k * x)", T, 2 * np.exp(0.8j * T))]

    assert fl.fit_jointly(parts).params == approx({"a": 2, "b": 3, "k": 0.8})
