"""`curve_fit`, against SciPy's."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import SIGMA, TIGHT, X, Y, decay, line, peak

import fitling as fl

CORRELATED = 0.01 * 0.5 ** abs(np.subtract.outer(range(40), range(40)))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (decay, {}),
        (decay, {"p0": [1, 1, 1], "sigma": SIGMA, "absolute_sigma": True, "maxfev": 5000}),
        (decay, {"sigma": CORRELATED}),
        (decay, {"bounds": ([0, 0, 0], [10, 1, 1])}),
        (decay, {"p0": [1, 1, 1], "bounds": (0, 9), "loss": "soft_l1"}),
        (decay, {"ydata": np.where(X == 0, np.nan, Y), "nan_policy": "omit"}),
        (lambda x, *p: p[0] * x[0] + p[1] * x[1], {"xdata": np.stack([X, X**2]), "p0": [1, 1]}),
        (lambda x, a, b: a * x[:, 0] + b * x[:, 1], {"xdata": np.column_stack([X, X**2])}),
        (lambda x, a, b: a * (x[0] - x.mean()) + b, {"xdata": np.stack([X, X**2])}),
        (lambda x, a, b: a * (x - x.mean()) + b, {}),
        (lambda x, a, b: a * (x - x[3]) + b / len(x), {}),
        (lambda x, a, b: a * x / x.size + b, {}),
        (lambda x, a, b: a * np.cumsum(x) + b * Y[::-1], {}),
        (lambda x, a, b: a * x.values + b, {"xdata": pd.Series(X)}),
        (lambda _, a, b: a * X + b, {"xdata": None}),
        (lambda x, a, b: line(x, a, b) - Y, {"ydata": 0}),
        (lambda x, a, b: a * np.sort(x * np.sign(b)) + b, {"p0": [1, 1], "sigma": -SIGMA}),
        (lambda table, a, b: a * table["t"] + b, {"xdata": {"t": X}}),
    ],
)
def test_curve_fit_gives_scipys_answer(function, arguments):
    arguments = {"xdata": X, "ydata": Y, **arguments}
    expected = scipy.optimize.curve_fit(function, **arguments)

    found = fl.curve_fit(function, **arguments)

    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("function", [peak, lambda x, a, m, s: peak(np.asarray(x), a, m, s)])
def test_curve_fit_needs_no_start(function):
    x = np.arange(490, 511, 2)

    assert abs(fl.curve_fit(function, x, peak(x, 7, 501, 3))[0]) == pytest.approx([7, 501, 3])


def test_curve_fit_in_a_loop_sees_every_change():
    rng = np.random.default_rng(6)
    for offset in [0.5] * 20 + [0.7, 0.7, 0.5, 0.5001]:
        y, function = rng.normal(Y, 0.02), lambda x, a, k, c=offset: decay(x, a, k, c)
        found, expected = (
            fl.curve_fit(function, X, y, [1, 1]),
            scipy.optimize.curve_fit(function, X, y, [1, 1], **TIGHT),
        )

        np.testing.assert_allclose(found[0], expected[0], rtol=1e-7)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)


def test_curve_fit_raises_and_reports_as_scipy_does():
    theta, _, details, _, flag = fl.curve_fit(decay, X, Y, full_output=True)

    np.testing.assert_allclose(details["fvec"], decay(X, *theta) - Y)
    assert flag == 1
    with pytest.raises(TypeError):
        fl.curve_fit(decay, [1, 2], [1, 2])
    with pytest.raises(ValueError, match="infs or NaNs"):
        fl.curve_fit(line, [1, 2, 3], [1, np.nan, 2])
    with pytest.raises(ValueError, match="row 0"):
        fl.curve_fit(line, [0, 1, 2], [0, 3, 6], sigma=np.sqrt([0, 3, 6]))
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        fl.curve_fit(decay, X, Y, [1, 9, 1], maxfev=2)
    with pytest.warns(scipy.optimize.OptimizeWarning):
        fl.curve_fit(lambda x, a, b: a * x, X, Y)


def test_curve_fit_keeps_the_optimum_near_p0_however_often_it_is_called():
    x = np.linspace(0, 10, 200)
    y = peak(x, 1, 2, 0.2) + peak(x, 3, 7, 0.2)
    centres = [fl.curve_fit(peak, x, y, [1, 2.1, 0.2])[0][1] for _ in range(16)]
    assert centres == pytest.approx([2] * 16, abs=1e-3)


def test_curve_fit_sees_a_slip_that_hides_at_the_answer():
    def aliased(x, a, k, c):
        values = same = a * np.exp(-k * x)
        values += c
        return same

    assert fl.curve_fit(aliased, X, Y)[0] == pytest.approx(fl.fit(decay, X, Y).vector, rel=1e-4)
