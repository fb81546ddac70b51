"""Blocks and dropout."""

import numpy as np
import pytest
from curves import ENGINES

import fitling as fl


def test_an_own_block_trains_beside_ours():
    gated = fl.Block(
        lambda x, V, U: np.tanh(x @ U) * fl.sigmoid(x @ V),
        lambda shape: {"U": (shape[0], 12), "V": (shape[0], 12)},
    )
    network, x = (
        fl.stack(gated, np.sin, fl.dense(1)),
        np.random.default_rng(0).normal(size=(300, 2)),
    )

    fit = fl.fit(network, x, x[:, 0] * x[:, 1], optimizer=fl.adam(0.02), epochs=150, batch_size=32)

    assert fit.loss < 0.05
    assert list(fit.params) == ["U1", "V1", "W2", "b2"]
    assert fit.vector.dtype == np.float32
    np.testing.assert_allclose(
        fit.predict(x[:5]), [network(row, *fit.theta)[0] for row in x[:5]], atol=1e-5
    )


def test_dropout_is_alike_on_all_engines_and_absent_from_predictions():
    network, x = fl.stack(fl.dense(200), fl.dropout(0.25), np.mean), np.ones((500, 1))
    theta = [np.ones((200, 1)), np.zeros(200)]

    fits = [
        fl.fit(
            network, x, np.ones(500), theta, optimizer=fl.sgd(0), epochs=2, batch_size=50, engine=e
        )
        for e in [*ENGINES, "jax"]
    ]

    np.testing.assert_allclose([fit.history["loss"] for fit in fits], [fits[0].history["loss"]] * 3)
    assert fits[0].history["loss"] == pytest.approx([0.25 / 0.75 / 200] * 2, rel=0.2)
    assert len(set(fits[0].history["loss"])) == 2
    assert fits[0].loss == 0


def test_dropout_works_in_a_plain_function():
    def model(x, w):
        return np.mean(fl.dropout(0.25)(w * x))

    x, start = np.ones((500, 200)), [1.0]
    fit = fl.fit(model, x, np.ones(500), start, optimizer=fl.sgd(0), epochs=1)
    assert fit.history["loss"] == pytest.approx([0.25 / 0.75 / 200], rel=0.2)
    with pytest.raises(fl.FitlingError, match="dropout"):
        fl.fit(model, x, np.ones(500), start, optimizer=fl.lbfgs())
