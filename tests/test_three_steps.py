"""Guess, measure, improve: against The Little Learner's numbers, and against plain NumPy."""

import _thread
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
import scipy.stats

import fitling as fl

X, Y = [2, 1, 4, 3], [1.8, 1.2, 4.2, 3.3]
ENGINES = ["numpy", "native"]


def line(x, w, b):
    return w * x + b


def test_stepping_the_slope():
    objective = fl.l2_loss(line)(X, Y)

    losses = [objective([steps * 0.0099, 0]) for steps in (0, 1, 2, 3, 106, 107)]

    assert losses == pytest.approx(
        [33.21, 32.5892403, 31.9743612, 31.3653627, 0.1350108, 0.1375947]
    )
    assert objective.gradient([0, 0]) == pytest.approx([-63, -21])
    assert objective.gradient({"b": 0, "w": 0}) == pytest.approx({"w": -63, "b": -21})


@pytest.mark.parametrize("engine", [*ENGINES, "jax"])
@pytest.mark.parametrize(
    ("model", "x", "y", "theta", "rate", "expected"),
    [
        (line, X, Y, [0, 0], 0.01, [1.0499993623, 1.8747718e-6]),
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


def test_lbfgs_crosses_rosenbrocks_valley():
    fit = fl.minimize(lambda a, b: (1 - a) ** 2 + 100 * (b - a * a) ** 2, [-1.2, 1])

    assert fit.converged
    assert fit.theta == pytest.approx([1, 1], abs=1e-6)


P, T = np.array([0.5, 2.0, 3.0, 6.0]), np.array([0.0, 2.5, 1.0, 6.0])
LOGITS, SHARES = np.array([[1.0, -2, 0.5], [0, 3, 1]]), np.array([[0.3, 0.7, 0], [0.1, 0.1, 0.8]])
LOG_CHANCES = scipy.special.log_softmax(LOGITS, axis=1)


@pytest.mark.parametrize(
    ("loss", "outputs", "y", "expected"),
    [
        (fl.l2_loss, LOGITS, SHARES, np.sum((LOGITS - SHARES) ** 2)),
        (fl.mse_loss, LOGITS, SHARES, np.mean((LOGITS - SHARES) ** 2)),
        (fl.mae_loss, P, T, np.mean(abs(P - T))),
        (fl.huber_loss(0.8), P, T, np.mean(scipy.special.huber(0.8, P - T))),
        (fl.quantile_loss(0.9), P, T, np.mean(np.maximum(0.9 * (T - P), 0.1 * (P - T)))),
        (fl.poisson_loss, P, T, np.mean(scipy.special.kl_div(T, P))),
        (fl.cross_entropy_loss, LOGITS, [2, 1], -(LOG_CHANCES[0, 2] + LOG_CHANCES[1, 1]) / 2),
        (fl.cross_entropy_loss, LOGITS, SHARES, -np.sum(SHARES * LOG_CHANCES) / 2),
        (fl.cross_entropy_loss, [[1000, 0]], [1], 1000),
        (fl.cross_entropy_loss, [2, -1], [1, 1], -np.mean(scipy.special.log_expit([2, -1]))),
        (
            fl.kl_loss,
            LOGITS,
            SHARES,
            np.mean(scipy.stats.entropy(SHARES, np.exp(LOG_CHANCES), axis=1)),
        ),
        (fl.Loss(lambda logits, label: -logits[label]), LOGITS, [2, 1], -1.75),
    ],
)
def test_losses(loss, outputs, y, expected):
    assert loss(lambda x, gain: gain * x)(outputs, y)([1.0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "loss", [fl.mse_loss, fl.Loss(lambda prediction, y: (prediction - y) ** 2)]
)
def test_a_column_against_a_flat_target_does_not_broadcast(loss):
    fit = fl.fit(line, np.arange(1, 5).reshape(4, 1), [3, 5, 7, 9], loss=loss)

    assert fit.theta == pytest.approx([2, 1])
    assert fit.predict([[5], [6]]).tolist() == pytest.approx([11, 13])
    with pytest.raises(fl.FitlingError, match="shape"):
        fl.fit(line, np.ones((4, 3)), [3, 5, 7, 9], loss=loss)


@pytest.mark.parametrize(
    "series", [lambda v: pd.Series(v, dtype="int16"), lambda v: pl.Series(v, dtype=pl.Int16)]
)
def test_small_integers_do_not_overflow(series):
    x = [100, 200, 300, 400]

    assert fl.fit(lambda x, a: a * x**2, series(x), 3 * np.square(x)).theta == pytest.approx([3])


def test_masked_rows_are_left_out():
    assert fl.fit(
        line, range(5), np.ma.masked_equal([1, 3, 999, 7, 9], 999)
    ).theta == pytest.approx([2, 1])


def test_a_tables_columns_are_matched_by_name():
    table = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [0.0, 1, 0, 2]})
    fit = fl.fit(lambda x, w: x @ w, table, 2 * table.a - table.b, [fl.unknown(2)])

    assert fit.predict(pl.DataFrame({"b": [1.0], "other": [9], "a": [4.0]})) == pytest.approx([7])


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
        line, X, Y, [0, 0], optimizer=fl.sgd(0.001), epochs=100_000, validation=([1], [0.5])
    )

    assert len(fit.history["epoch"]) < 200
    assert fit.predict(1) == pytest.approx(0.5, abs=0.02)


def test_weights_multiply_each_examples_loss():
    weights = np.array([0, 1, 2, 3.5])
    expected = np.polyfit(X, Y, 1, w=np.sqrt(weights))

    for settings in [{}, {"optimizer": fl.lbfgs()}, {"optimizer": fl.sgd(0.02), "updates": 4000}]:
        fit = fl.fit(line, X, Y, weights=weights, **settings)
        assert fit.theta == pytest.approx(expected, rel=1e-5)
        assert fit.loss == pytest.approx(np.mean(weights * (fit.predict(X) - Y) ** 2))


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


@pytest.mark.parametrize("engine", ENGINES)
def test_ctrl_c_keeps_the_theta_reached(engine):
    settings = {"optimizer": fl.sgd(0.01), "batch_size": 1, "engine": engine}
    x = np.linspace(0, 1, 5000)
    fl.fit(line, x, 2 * x + 1, [0, 0], updates=1, **settings)
    threading.Timer(0.7, _thread.interrupt_main).start()

    fit = fl.fit(line, x, 2 * x + 1, [0, 0], epochs=10**6, **settings)

    assert "Interrupted" in fit.message
    assert not fit.converged
    assert fit.loss < 0.1


def test_a_fit_that_learns_nothing_says_so():
    assert (
        "no better than the constant guess"
        in fl.fit(lambda x, w: w * x, [1, -1, 2, -2], [5, 6, 5, 6]).message
    )
    assert "constant guess" not in fl.fit(line, X, Y).message


def test_the_progress_bar_goes_to_standard_error(capsys):
    fl.fit(line, X, Y, optimizer=fl.sgd(0.01), updates=50, progress=True)

    printed = capsys.readouterr()
    assert (printed.out, "50 updates" in printed.err) == ("", True)


def test_lagged():
    x, y = fl.lagged([1, 2, 3, 4, 5], 3)

    assert (x.tolist(), y.tolist()) == ([[1, 2, 3], [2, 3, 4]], [4, 5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": [1, 2]}, "x has 4 rows, but y has 2"),
        ({"x": [], "y": []}, "empty"),
        ({"y": [1, np.nan, 3, 4]}, "nan in row 1"),
        ({"x": list("abcd")}, "real numbers"),
        ({"theta": [0, 0], "optimizer": fl.sgd(1), "updates": 2000}, "diverged"),
        ({"theta": [0, 0], "optimizer": fl.sgd(1), "updates": 30}, "diverged"),
        ({"theta": {"bb": 1}}, "Did you mean 'b'"),
        ({"theta": [1]}, "1 entries"),
        ({"theta": [5, 0], "bounds": {"w": (0, 1)}}, "outside its bounds"),
        ({"x": [1], "y": [2]}, "fewer data points"),
        ({"sigma": [1, 0, 1, 1]}, "sigma is 0.0 in row 1"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"loss": fl.huber_loss}, "not a loss"),
        ({"loss": fl.cross_entropy_loss}, "labels are 0 or 1"),
        ({"optimizer": fl.adam}, "not an optimizer"),
        ({"epochs": 0}, "whole number"),
        ({"engine": "nativ"}, "Did you mean 'native'"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(line, **{"x": X, "y": Y, **arguments})


def test_search_returns_every_trial():
    def attempt(rate, updates):
        return fl.fit(line, X, Y, [0, 0], optimizer=fl.sgd(rate), updates=updates)

    trials = fl.search(attempt, {"rate": [0.001, 0.05, 5], "updates": [20, 200]})
    drawn = fl.search(lambda p: (p - 3) ** 2, {"p": lambda rng: rng.uniform(0, 5)}, trials=50)

    assert [bool(trial.error) for trial in trials] == [False] * 4 + [True] * 2
    assert trials.best.settings == {"rate": 0.05, "updates": 200}
    assert len(drawn) == 50
    assert drawn.best.settings["p"] == pytest.approx(3, abs=0.2)
