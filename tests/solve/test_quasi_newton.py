"""L-BFGS, and its test for a minimum."""

import numpy as np
import pytest

import fitling as fl


def test_lbfgs_crosses_rosenbrocks_valley():
    fit = fl.minimize(lambda a, b: (1 - a) ** 2 + 100 * (b - a * a) ** 2, [-1.2, 1])

    assert fit.converged
    assert fit.theta == pytest.approx([1, 1], abs=1e-6)


def test_a_start_at_the_minimum_has_converged_and_one_at_the_maximum_is_left():
    assert fl.minimize(lambda a: (a - 1) ** 2 + 5, [1.0]).converged
    assert fl.minimize(lambda a: np.cos(a), [0.0]).loss == pytest.approx(-1)
    assert fl.minimize(lambda a, b: a * a + (b * b - 1) ** 2, [1.0, 0.0]).loss < 1e-12
    assert fl.minimize(lambda a: 1 + np.maximum(a, 0) ** 0 * np.tanh(a), [50.0]).status == "stuck"


def test_a_parameter_of_another_scale_is_not_overlooked():
    fit = fl.minimize(lambda a, b: (a - 2) ** 2 + (b / 1e12 - 3) ** 2 + 1, [0.0, 0.0])
    np.testing.assert_allclose(fit.theta, [2, 3e12], rtol=1e-4)


def test_neither_a_corner_nor_a_constant_ends_the_search_early():
    cornered = fl.minimize(lambda a, b: abs(1 - a) + 10 * abs(b - a * a), [-1.2, 1.0])
    raised = fl.minimize(lambda a, b: 1e10 + (1 - a) ** 2 + 100 * (b - a * a) ** 2, [-1.2, 1.0])
    assert cornered.theta == pytest.approx([1, 1], abs=1e-4) or not cornered.converged
    assert raised.theta == pytest.approx([1, 1], abs=0.01)
