"""Gradient descent, against The Little Learner's numbers and plain NumPy."""

import _thread
import threading

import numpy as np
import pytest
from curves import BOOK_X, BOOK_Y, ENGINES, X, Y, line

import fitling as fl


@pytest.mark.parametrize("engine", [*ENGINES, "jax"])
@pytest.mark.parametrize(
    ("model", "x", "y", "theta", "rate", "expected"),
    [
        (line, BOOK_X, BOOK_Y, [0, 0], 0.01, [1.0499993623, 1.8747718e-6]),
        (
            lambda x, a, b, c: a * x**2 + b * x + c,
            [-1, 0, 1, 2, 3],
            [2.55, 2.1, 4.35, 10.2, 18.25],
            [0, 0, 0],
            0.001,
            [1.4787394427, 0.9928606519, 2.0546423148],
        ),
        (
            lambda x, w, b: w @ x + b,
            [[1, 2.05], [1, 3], [2, 2], [2, 3.91], [3, 6.13], [4, 8.09]],
            [13.99, 15.99, 18, 22.4, 30.2, 37.94],
            [[0, 0], 0],
            0.001,
            [3.9775764461, 2.0496557321, 5.7867584644],
        ),
    ],
)
def test_plain_descent_reaches_the_books_values(model, x, y, theta, rate, expected, engine):
    fit = fl.minimize(fl.l2_loss(model)(x, y), theta, fl.sgd(rate), updates=1000, engine=engine)

    assert fit.vector == pytest.approx(expected, rel=1e-7)
    assert fit.engine == engine
    assert len(fit.history["loss"]) == fit.history["update"][-1] == 1000


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("optimizer", "updates", "expected"),
    [
        (fl.sgd(0.01), 400, 29.991647931623252),
        (fl.sgd(0.01, momentum=0.9), 70, 30.686162582787535),
        (fl.rmsprop(0.1, decay=0.999, eps=1e-7), 170, 29.990436450964964),
        (fl.lbfgs(), 50, 30),
    ],
)
def test_optimizers_on_a_parabola(optimizer, updates, expected, engine):
    fit = fl.minimize(lambda p: (30 - p) ** 2, [3.0], optimizer, updates=updates, engine=engine)

    assert fit.theta == pytest.approx([expected], rel=1e-10)


def test_adam_with_a_schedule_and_decay_follows_the_paper():
    p, mean, square, schedule = 3.0, 0, 0, fl.exponential_decay(0.5, half_life=20)
    for step in range(1, 61):
        rate, slope = 0.5 * 0.5 ** ((step - 1) / 20), 2 * (p - 30)
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        p -= rate * (
            0.01 * p + mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        )

    fit = fl.minimize(
        lambda p: (30 - p) ** 2,
        [3.0],
        fl.adam(schedule, weight_decay=0.01),
        updates=60,
        engine="native",
    )

    assert fit.theta == pytest.approx([p], rel=1e-12)


def test_an_own_optimizer_may_keep_a_dict_that_starts_as_numbers():
    def update(p, gradient, state, step):
        total = state["total"] + gradient**2
        return p - gradient / np.sqrt(total), {"total": total}

    expected, state = np.array([1.0, -2.0]), {"total": 0}
    for step in range(5):
        expected, state = update(expected, 2 * expected, state, step)

    fit = fl.minimize(
        lambda p: p @ p,
        [[1, -2]],
        fl.Optimizer(lambda p: {"total": 0}, update),
        updates=5,
        engine="native",
    )

    np.testing.assert_allclose(fit.vector, expected, atol=1e-15)


@pytest.mark.parametrize("engine", [*ENGINES, "jax"])
def test_a_short_last_batch_counts_by_its_rows(engine):
    fit = fl.fit(
        lambda x, w: w * x,
        np.ones(5),
        [1, 1, 1, 1, 4],
        [0],
        optimizer=fl.sgd(0),
        epochs=3,
        batch_size=4,
        engine=engine,
    )

    assert fit.history["loss"].tolist() == [4, 4, 4]
    assert fit.history["update"].tolist() == [2, 4, 6]


def test_the_best_epoch_on_validation_is_returned():
    # Each epoch adds 1 to the position, and validation reads its loss off a table.
    stepping = fl.Optimizer(lambda p: (), lambda p, gradient, state, step: (p + 1, state))
    losses = np.array([9.0, 5, 2, 3, 4])

    fit = fl.fit(
        lambda x, at: fl.lookup(losses, at) * x,
        [1],
        [0],
        [0],
        loss=fl.mae_loss,
        optimizer=stepping,
        epochs=4,
        validation=([1], [0]),
    )

    assert fit.history["validation"].tolist() == [5, 2, 3, 4]
    assert (fit.theta, fit.loss) == ([2], 2)


def test_training_stops_once_validation_gets_no_better():
    fit = fl.fit(
        line,
        BOOK_X,
        BOOK_Y,
        [0, 0],
        optimizer=fl.sgd(0.001),
        epochs=100_000,
        validation=([1], [0.5]),
    )

    assert len(fit.history["epoch"]) < 200
    assert fit.predict(1) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("engine", ENGINES)
def test_ctrl_c_keeps_the_theta_reached(engine, attentive):
    settings = {"optimizer": fl.sgd(0.01), "batch_size": 1, "engine": engine}
    x = np.linspace(0, 1, 5000)
    fl.fit(line, x, 2 * x + 1, [0, 0], updates=1, **settings)
    threading.Timer(0.7, _thread.interrupt_main).start()

    fit = fl.fit(line, x, 2 * x + 1, [0, 0], epochs=10**6, **settings)

    assert "Interrupted" in fit.message
    assert not fit.converged
    assert fit.loss < 0.1


def test_the_progress_bar_goes_to_standard_error(capsys):
    fl.fit(line, BOOK_X, BOOK_Y, optimizer=fl.sgd(0.01), updates=50, progress=True)

    printed = capsys.readouterr()
    assert (printed.out, "50 updates" in printed.err) == ("", True)


def test_a_descent_that_was_still_improving_has_not_converged():
    x = np.random.default_rng(0).normal(size=(150, 3))
    network, y = fl.stack(fl.dense(32, fl.relu), fl.dense(1)), x[:, 0] * x[:, 1]
    assert fl.fit(network, x, y, epochs=12).status == "not converged"
    assert fl.fit(network, x, y).status == "converged"


def test_a_checkpoint_belongs_to_its_validation_rows(tmp_path):
    options = {"optimizer": fl.sgd(0.01), "epochs": 3, "checkpoint": tmp_path / "state"}
    fl.fit(line, X, Y, [0, 0], validation=(X, Y), **options)
    for validation in ((X, -Y), None):
        with pytest.raises(fl.FitlingError, match="from another fit"):
            fl.fit(line, X, Y, [0, 0], validation=validation, **options)
