"""Compiled differential equations, against SciPy at tight tolerances and exact solutions."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import curve_fit

import fitling as fl

T, TIGHT = np.linspace(0.5, 8, 16), {"rtol": 1e-11, "atol": 1e-13}
NOISE = np.random.default_rng(0).normal(0, 0.01, 16)


def predators(t, a, b, prey):
    def rates(y, t, a, b):
        return np.array([a - y[1], y[0] - b]) * y

    return odeint(rates, [prey, 1], t, args=(a, b), **TIGHT)[:, 0]


def stiff(t, slow, share):
    def rates(t, y):
        change = np.zeros(3)
        change[0] = -slow * y[0] + 1e4 * y[1] * y[2]
        change[2] = 3e7 * y[1] ** 2
        change[1] = -change[0] - change[2]
        return change

    solution = solve_ivp(rates, (0, 80), [1, 0, 0], "LSODA", dense_output=True, **TIGHT)
    return share * solution.sol(10 * t)[0]


def forced(t, k, gain):
    def rates(t, y):
        return gain * np.interp(t, [0, 1.3, 4], [0, 2, 0]) - k * y + (1 if t > 5.2 else 0)

    return solve_ivp(rates, (0, t[-1]), [0], t_eval=t, **TIGHT).y[0]


def two_doses(t, into, out):
    def rates(t, y):
        return [-into * y[0], into * y[0] - out * y[1]]

    first = solve_ivp(rates, (0, 4), [1, 0], dense_output=True, **TIGHT)
    second = solve_ivp(rates, (4, 8), first.y[:, -1] + [1, 0], t_eval=t[t > 4], **TIGHT)
    return np.concatenate([first.sol(t[t <= 4])[1], second.y[1]])


def backwards(t, k, last):
    return odeint(lambda t, y: -k * y * t, last, t[::-1], tfirst=True, **TIGHT)[::-1, 0]


CASES = {
    predators: [1.2, 0.9, 2],
    stiff: [0.04, 3],
    forced: [0.6, 1.5],
    two_doses: [2, 0.4],
    backwards: [0.05, 0.4],
}


@pytest.mark.parametrize("function", CASES)
def test_the_optimum_and_its_errors_are_scipys(function):
    y, start = function(T, *CASES[function]) + NOISE, 1.1 * np.array(CASES[function])
    theta, covariance = curve_fit(
        function, T, y, start, method="trf", jac="3-point", diff_step=1e-4, xtol=1e-12
    )

    fit = fl.fit(function, T, y, start)

    assert fit.converged and fit.engine == "native"
    np.testing.assert_allclose(fit.vector, theta, 1e-5)
    np.testing.assert_allclose(list(fit.stderr.values()), np.sqrt(np.diag(covariance)), 1e-3)
    assert fit.loss == approx(np.mean((fit.predict(T) - y) ** 2), rel=1e-4)


def test_exact_data_and_a_rough_solver_converge_from_no_start():
    def decay(t, first, k):
        return solve_ivp(lambda t, y: -k * y, (0, 8), [first], t_eval=t).y[0]

    fit = fl.fit(decay, T, 3 * np.exp(-0.7 * T))

    assert fit.converged and fit.params == approx({"first": 3, "k": 0.7}, rel=1e-6)


def test_a_switch_that_moves_with_theta_is_called_as_it_is():
    def delayed(t, lag):
        return odeint(lambda y, t: (t > lag) - y, 0, t, **TIGHT)[:, 0]

    fit = fl.fit(delayed, T, delayed(T, 2.2), [2.0])

    assert fit.engine == "python" and "switches" in fit.message
    assert fit.params["lag"] == approx(2.2, rel=1e-4)


def test_a_function_of_scipys_own_steps_is_called_as_it_is():
    def joined_up(t, k):
        solution = solve_ivp(lambda t, y: -k * y, (0, 8), [1])
        return np.interp(t, solution.t, solution.y[0])

    assert fl.fit(joined_up, T, np.exp(-0.05 * T), [0.06]).engine == "python"


@pytest.mark.slow
def test_a_blow_up_is_never_a_number():
    text = "dy/dt = k * y^2; y(0) = 1"

    assert fl.fit(text, T, 1 / (1 - 0.1 * T)).params["k"] == approx(0.1)
    with pytest.raises(fl.FitlingError, match="blows up"):
        fl.fit(text, T, 1 / (1 - 0.1 * T), [1], optimizer=fl.levenberg_marquardt())


@pytest.mark.slow
def test_equations_as_text_are_their_exact_solution(tmp_path):
    text = "dA/dt = -k * A; dB/dt = k * A; A(0) = A0; B(0) = 0"
    times = np.r_[T, T[::-1]]
    left = 2 * np.exp(-0.5 * times) + np.r_[NOISE, NOISE]
    table = pd.DataFrame({"t": times, "A": left, "B": 2 - left})
    exact = fl.fit("A0 * exp(-k * x)", times, left)

    one, both = (fl.fit(text, table, table[columns]) for columns in ("A", ["B", "A"]))
    many = fl.fit_many(text + "; seen = A", times, [left, 3 * left])
    both.save(tmp_path / "m.fitling")

    assert one.params == approx(exact.params) and one.interval("k") == approx(
        exact.interval("k"), 1e-5
    )
    assert many.params["A0"] == approx(exact.params["A0"] * np.array([1, 3]), rel=1e-5)
    assert fl.load(tmp_path / "m.fitling").predict([2.0, 9.0])[0] == approx(
        [1.264, 0.736], abs=0.01
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dN/dt = -k * N", "first value"),
        ("dN/dt = -k * N; N(0) = 1; N(0) = 2", "second"),
        ("dN/dt = -k * N; N(1) = 1", "before the first"),
        ("dN/dt = -a; a = b; b = a * k; N(0) = 1", "circle"),
        ("dN/dt = -k * N; N(0) = 1; import os", "Cannot read"),
    ],
)
def test_mistakes_in_equations_are_named(text, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(text, T, T)
