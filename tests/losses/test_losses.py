"""Losses, against The Little Learner's numbers and SciPy."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import BOOK_X, BOOK_Y, X, line

import fitling as fl


def test_stepping_the_slope():
    objective = fl.l2_loss(line)(BOOK_X, BOOK_Y)

    losses = [objective([steps * 0.0099, 0]) for steps in (0, 1, 2, 3, 106, 107)]

    assert losses == pytest.approx(
        [33.21, 32.5892403, 31.9743612, 31.3653627, 0.1350108, 0.1375947]
    )
    assert objective.gradient([0, 0]) == pytest.approx([-63, -21])
    assert objective.gradient({"b": 0, "w": 0}) == pytest.approx({"w": -63, "b": -21})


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


def test_weights_multiply_each_examples_loss():
    weights = np.array([0, 1, 2, 3.5])
    expected = np.polyfit(BOOK_X, BOOK_Y, 1, w=np.sqrt(weights))

    for settings in [{}, {"optimizer": fl.lbfgs()}, {"optimizer": fl.sgd(0.02), "updates": 4000}]:
        fit = fl.fit(line, BOOK_X, BOOK_Y, weights=weights, **settings)
        assert fit.theta == pytest.approx(expected, rel=1e-5)
        assert fit.loss == pytest.approx(np.mean(weights * (fit.predict(BOOK_X) - BOOK_Y) ** 2))


@pytest.mark.parametrize("loss", [fl.cross_entropy_loss, fl.kl_loss])
@pytest.mark.parametrize(
    "model",
    [
        fl.dense(1, fl.sigmoid),
        fl.dense(2, fl.softmax),
        "1 / (1 + exp(-a * x))",
        lambda x, a: np.exp(a * x) / (1 + np.exp(a * x)),
        lambda x, a: 0.02 + 0.96 * scipy.special.expit(a * x),
        lambda x, a: scipy.special.ndtr(a * x),
    ],
)
def test_probabilities_are_not_taken_for_logits(model, loss):
    with pytest.raises(fl.FitlingError, match="takes logits"):
        fl.fit(model, X, X > 2, loss=loss)
