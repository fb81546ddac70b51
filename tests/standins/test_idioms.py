"""Functions compile as they are written. Real calls and their differences are the oracle."""

import numpy as np
import pytest
from idioms import POINTWISE, WHOLE, Decay, X
from scipy.optimize import approx_fprime

import fitling as fl

NATIVE = ("three_pieces", "warburg", "tail", "voigt", "dawson", "lower branch", "tiny root")
NATIVE += ("interp1d", "reconvolved", "diffused", "resonator", "kepler_at_once")


@pytest.mark.parametrize("name", POINTWISE | WHOLE)
def test_it_compiles_with_the_right_values_and_slopes(name):
    function, truth = (POINTWISE | WHOLE)[name]
    y, engine = np.array(function(X, *truth)), "native" if name in NATIVE else "numpy"

    fit = fl.fit(
        function, X, y, 1.02 * np.array(truth), engine=engine, sigma=1, absolute_sigma=True
    )

    assert fit.theta == pytest.approx(truth, rel=1e-6)
    assert (fit.model.whole is None) == (name in POINTWISE)
    slopes = approx_fprime(
        truth, lambda theta: np.array(function(X, *theta), complex).view(float), 1e-6
    )
    assert np.linalg.inv(fit.covariance) == pytest.approx(slopes.T @ slopes, rel=2e-3, abs=1e-5)


def test_nothing_traced_is_left_in_the_users_objects():
    seen, cache, decay, buffer = [], {}, Decay(4), np.zeros(len(X))

    def model(x, a, k):
        seen.append(a)
        if cache.get("k") != k:
            cache.update(k=k, buffer=buffer)
        buffer[:] = decay.curve(x, a, k)
        return buffer

    fit = fl.fit(model, X, decay.curve(X, 1, 0.7), [2, 1], engine="numpy")

    assert fit.theta == pytest.approx([1, 0.7])
    assert all(isinstance(value, float) for value in (*seen, cache["k"], decay.latest))
