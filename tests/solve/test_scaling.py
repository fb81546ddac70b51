"""Scaling must never change the meaning of the user's model, data or θ."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import GRID

import fitling as fl


@pytest.mark.parametrize(("offset", "slope"), [(0, 1e-4), (3e5, 1e5), (1.7e9, 1)])
@pytest.mark.parametrize("is_block", [True, False])
def test_networks_need_no_scaling(offset, slope, is_block):
    x = np.linspace(0, 1, 100)
    y = offset + slope * x
    if is_block:
        fit = fl.fit(fl.stack(fl.dense(16, fl.relu), fl.dense(1)), x, y)
    else:
        shapes = dict.fromkeys(["c", "w", "shifts"], fl.unknown(16))
        fit = fl.fit(lambda x, b, c, w, shifts: b + c @ np.tanh(w * x + shifts), x, y, shapes)

    assert np.mean((fit.predict(x) - y) ** 2) < 1e-3 * y.var()
    assert fit.loss == pytest.approx(np.mean((fit.predict(x) - y) ** 2), rel=1e-2)


def test_a_final_softmax_is_not_rescaled():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.eye(2)[(x[:, 0] > 0).astype(int)]
    network = fl.stack(fl.dense(2), fl.Block(fl.softmax, lambda shape: {}))
    shares = fl.fit(network, x, y).predict(x)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert shares.min() >= 0


def test_a_first_logarithm_sees_x_as_it_is():
    network = fl.stack(fl.Block(np.log, lambda shape: {}), fl.dense(1))
    fit = fl.fit(network, GRID[:, None], 3 * np.log(GRID) + 1)
    np.testing.assert_allclose(fit.predict(GRID).ravel(), 3 * np.log(GRID) + 1, atol=0.05)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_hand_written_network_learns_from_columns_of_any_scale(is_transposed):
    z = np.random.default_rng(0).normal(size=(1000, 3))
    x, y = z * [1e-3, 1, 1e4] + [5, 2000, 0], abs(z[:, 0]) + z[:, 1] * z[:, 2]

    def network(x, W, b, c, offset):
        return np.maximum((x @ W if is_transposed else W @ x) + b, 0) @ c + offset

    shape = (3, 24) if is_transposed else (24, 3)
    fit = fl.fit(network, x, y, [fl.unknown(*shape), fl.unknown(24), fl.unknown(24), None])
    loss = np.mean((np.array([network(row, *fit.theta) for row in x]) - y) ** 2)
    assert loss == pytest.approx(fit.loss) and loss < 0.05 * y.var()


def raw_table(offset=500):
    z = np.random.default_rng(0).normal(size=(600, 2))
    return z * [100, 0.002] + [offset, 0.01], 900 + 40 * np.sin(z[:, 0]) + 16 * z[:, 1]


MLP = fl.stack(fl.dense(16, fl.relu), fl.dense(1))
SKIPPING = fl.stack(fl.residual(fl.stack(fl.dense(8, fl.relu), fl.dense(2))), MLP)


@pytest.mark.parametrize(("network", "offset"), [(MLP, 500), (MLP, 1.7e9), (SKIPPING, 500)])
def test_theta_means_what_the_block_says_and_training_goes_on_from_it(network, offset):
    x, y = raw_table(offset)
    fit = fl.fit(network, x, y)
    by_hand = [network(row, *fit.theta)[0] for row in x]
    assert fit.loss < 0.02 * y.var()
    np.testing.assert_allclose(fit.predict(x), by_hand, rtol=1e-5)
    assert fit.loss == pytest.approx(np.mean((by_hand - y) ** 2), rel=1e-2)
    assert fl.fit(network, x, y, fit.theta, epochs=3).loss <= fit.loss * 1.001


def test_outputs_of_different_scales_are_each_within_reach():
    x, y = raw_table()
    both = np.column_stack([y, 1e-4 * (y - 900)])
    errors = fl.fit(fl.stack(fl.dense(16, fl.relu), fl.dense(2)), x, both).predict(x) - both
    assert (errors.std(axis=0) < 0.2 * both.std(axis=0)).all()


def test_a_recurrence_learns_from_raw_signals():
    def last_state(x, W, U, b):
        return fl.scan(lambda h, item: (np.tanh(W @ h + U @ item + b), None), np.zeros(6), x)[0]

    z = np.random.default_rng(0).normal(size=(400, 5, 1))
    cell = fl.Block(last_state, lambda shape: {"W": (6, 6), "U": (6, 1), "b": (6,)})
    assert fl.fit(fl.stack(cell, fl.dense(1)), 1000 + 50 * z, z[:, -1, 0] - z[:, -2, 0]).loss < 0.05


def test_a_network_of_counts_predicts_none_below_zero():
    rng = np.random.default_rng(0)
    mean = np.exp(1.5 * (x := rng.normal(size=1000)) - 1)
    fit = fl.fit(MLP, x, counts := rng.poisson(mean), loss=fl.poisson_loss)
    assert fit.predict(x).min() > 0
    assert fit.loss < 1.1 * np.mean(scipy.special.kl_div(counts, mean))


def test_embeddings_learn_what_generalizes():
    rng = np.random.default_rng(3)
    users, items = rng.normal(size=(2, 200, 2))
    x = rng.integers(200, size=(9000, 2))
    y = rng.normal(3 + 0.4 * np.sum(users[x[:, 0]] * items[x[:, 1]], axis=1), 0.4)
    shapes = dict.fromkeys("uv", fl.unknown(200, 16))
    fit = fl.fit(lambda x, u, v, c: u[x[0]] @ v[x[1]] + c, x[:8000], y[:8000], shapes)
    assert np.std(fit.predict(x[8000:]) - y[8000:]) < 0.75 * y.std()
