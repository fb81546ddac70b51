"""fl.derivative, against derivatives worked by hand."""

import math

import numpy as np
import pytest

import fitling as fl


def test_slopes_of_numbers_arrays_and_vectors():
    t, w, v = np.linspace(0.1, 1, 3), np.array([1.0, 2.0, -1.0]), np.array([3.0, -1.0, 2.0])
    slope = fl.derivative

    assert slope(lambda x: math.exp(2 * x) if x > 0 else 0)(0.5) == pytest.approx(2 * math.e)
    np.testing.assert_allclose(slope(slope(np.sin))(t), -np.sin(t))
    np.testing.assert_allclose(
        slope(lambda x, w: np.sin(np.outer(x, w)) @ v)(t, w), np.cos(np.outer(t, w)) @ (w * v)
    )
    np.testing.assert_allclose(slope(lambda x: np.outer(w, v) @ x)(t), np.outer(w, v))
    np.testing.assert_allclose(slope(lambda x: x[::-1] * x)(t).sum(axis=0), 2 * t[::-1])
    np.testing.assert_allclose(slope(slope(lambda x: (w @ x) ** 2))(t), 2 * np.outer(w, w))


def test_a_closure_that_holds_x_is_a_constant():
    x = np.linspace(1, 2, 9)

    fit = fl.fit(lambda x, a: fl.derivative(lambda z: a * z * x)(x), x, 3 * x, engine="native")

    assert fit.params["a"] == pytest.approx(3)


def test_the_derivative_of_a_function_is_a_model():
    def logistic(t, height, rate):
        return height / (1 + np.exp(-rate * t))

    t = np.linspace(-4, 4, 40)

    fit = fl.fit(fl.derivative(logistic), t, 5 * 1.5 / 4 / np.cosh(1.5 * t / 2) ** 2, [1, 1])

    assert fit.params == pytest.approx({"height": 5, "rate": 1.5})


def test_an_equation_is_learnt_from_one_point_and_a_penalty():
    def u(t, w, b, v):
        return np.tanh(np.multiply.outer(t, w) + b) @ v

    def physics(*theta):
        return np.mean((fl.derivative(u)(t, *theta) + u(t, *theta)) ** 2)

    t, start = np.linspace(0, 2, 30), list(np.random.default_rng(0).normal(size=(3, 6)))

    fit = fl.fit(u, [0.0], [1.0], start, penalty=physics, optimizer=fl.lbfgs(), updates=500)

    np.testing.assert_allclose(fit.predict(t), np.exp(-t), atol=5e-3)


@pytest.mark.slow
def test_a_block_is_fitted_to_its_slopes_and_saved(tmp_path):
    network, t = fl.stack(fl.dense(12, np.tanh), fl.dense(1)), np.linspace(-2, 2, 60)

    fit = fl.fit(fl.derivative(network), t, np.cos(t), optimizer=fl.adam(0.02), updates=1500)
    fit.save(tmp_path / "m.fitling")

    values = np.ravel([network(one, *fit.theta) for one in t])
    np.testing.assert_allclose(values - values.mean(), np.sin(t), atol=0.03)
    np.testing.assert_allclose(fl.load(tmp_path / "m.fitling").predict(t), np.cos(t), atol=0.06)


@pytest.mark.slow
def test_boundary_values_near_zero_do_not_set_the_solutions_size():
    network, ends = fl.stack(fl.dense(8, np.tanh), fl.dense(1)), np.array([0.0, 1.0])
    bend = fl.derivative(fl.derivative(network))

    def physics(*theta):
        def gap(_, t):
            return 0.0, bend(t, *theta) + np.pi**2 * np.sin(np.pi * t)

        return np.mean(fl.scan(gap, 0.0, np.linspace(0, 1, 20))[1] ** 2)

    fit = fl.fit(
        network, ends, np.sin(np.pi * ends), penalty=physics, optimizer=fl.lbfgs(), updates=300
    )

    assert fit.predict(0.5) == pytest.approx(1, abs=0.02)
