"""Losses, each written for one example in plain NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.losses.criterion import Criterion, squared_error
from fitling.losses.objective import Objective
from fitling.models.activations import log_softmax
from fitling.models.model import ModelLike


class Loss(Criterion):
    """A measure of one example's error. A fit lowers its mean over the examples.

    Calling a loss on a model, and the result on data, gives an objective: `loss(model)(x, y)`.

    Parameters
    ----------
    function : function
        `function(prediction, y)`, in plain NumPy, for one example.

    Examples
    --------
    >>> quartic = fl.Loss(lambda prediction, y: (prediction - y) ** 4)
    >>> quartic(lambda x, w: w * x)([1, 2], [1, 2])([2.0])
    8.5
    """

    def __call__(self, model: ModelLike) -> Callable[..., Objective]:
        return lambda x, y, weights=None: Objective(self, model, x, y, weights)


def _unit_weight(prediction: Tensor, y: Tensor) -> Tensor:
    return np.ones(())


l2_loss = Loss(
    squared_error, name="sum of squares", is_sum=True, targets="numbers", reweighting=_unit_weight
)
mse_loss = Loss(
    squared_error, name="mean squared error", targets="numbers", reweighting=_unit_weight
)


def _quantile(q: float) -> Callable[[Array, Array | None], Array]:
    return lambda y, weights: np.quantile(y, q, axis=0, weights=weights, method="inverted_cdf")


mae_loss = Loss(
    lambda prediction, y: abs(prediction - y),
    name="mean absolute error",
    targets="numbers",
    best_constant=_quantile(0.5),
    reweighting=lambda prediction, y: 0.5 / abs(prediction - y),
    is_smooth=False,
)


def huber_loss(delta: float = 1.0) -> Loss:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers count less.

    Examples
    --------
    >>> fit = fl.fit("a * x", [1, 1, 1, 1], [2, 2, 2, 90], loss=fl.huber_loss(0.3))
    >>> round(fit.params["a"], 6)
    2.1
    """
    if not isinstance(delta, int | float | np.number) or not 0 < delta < math.inf:
        raise FitlingError(f"Write huber_loss(delta) with a positive number, not {delta!r:.40}.")

    def huber(prediction: Tensor, y: Tensor) -> Tensor:
        near = np.minimum(abs(prediction - y), delta)
        return near * (abs(prediction - y) - near / 2)

    return Loss(
        huber,
        name="Huber loss",
        targets="numbers",
        reweighting=lambda prediction, y: 0.5 * delta / np.maximum(abs(prediction - y), delta),
        rescaled=lambda unit: huber_loss(delta / unit),
    )


def quantile_loss(q: float) -> Loss:
    """The pinball loss, which is least where a share q of the targets lie below the prediction.

    Examples
    --------
    >>> round(fl.fit("a * x", np.ones(9), range(9), loss=fl.quantile_loss(0.8)).params["a"], 3)
    7.0
    """
    if not isinstance(q, int | float | np.number) or not 0 < q < 1:
        raise FitlingError(f"Write quantile_loss(q) with q between 0 and 1, not {q!r:.40}.")

    def slope(prediction: Tensor, y: Tensor) -> Tensor:
        return np.where(prediction < y, q, 1 - q)

    return Loss(
        lambda prediction, y: slope(prediction, y) * abs(prediction - y),
        name="quantile loss",
        targets="numbers",
        best_constant=_quantile(q),
        reweighting=lambda prediction, y: 0.5 * slope(prediction, y) / abs(prediction - y),
        is_smooth=False,
        is_centred=q == 0.5,
    )


def _times_log(a: Tensor, b: Tensor) -> Tensor:
    """a * log(b), which is 0 where a is."""
    return a * np.log(np.where(a == 0, 1, b))


_LEAST_MEAN = 1e-9


def _poisson(mean: Tensor, count: Tensor) -> Tensor:
    half_deviance = mean - count - _times_log(count, mean / np.where(count == 0, 1, count))
    # Where nothing was counted the best mean may be 0, so a step must be able to rest against it.
    wall = np.where(count == 0, 0.5 * mean * mean / _LEAST_MEAN, np.inf)
    return np.where(mean < 0, wall, half_deviance)


poisson_loss = Loss(
    _poisson,
    name="Poisson loss",
    targets="counts",
    reweighting=lambda mean, count: 0.5 / np.maximum(mean, _LEAST_MEAN),
)


binomial_loss = Loss(
    lambda chance, share: _poisson(chance, share) + _poisson(1 - chance, 1 - share),
    name="binomial loss",
    targets="shares",
    reweighting=lambda chance, share: 0.5 / np.maximum(chance * (1 - chance), _LEAST_MEAN),
)


def relaxed_poisson_loss(floor: float) -> Loss:
    """Poisson's above the floor, and a slope back up to it below, where a network may stray."""

    def relaxed(mean: Tensor, count: Tensor) -> Tensor:
        kept = np.maximum(mean, floor)
        return _poisson(kept, count) + (kept - mean) * (count + 0.1 * (kept - mean)) / floor

    return replace(poisson_loss, function=relaxed)


def _as_distributions(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Log-probabilities and target probabilities, with the classes along the last axis."""
    if np.size(logits) == 1:
        logit, yes = np.reshape(logits, ()), np.reshape(y, ())
        return -np.logaddexp(0, np.stack([logit, -logit])), np.stack([1 - yes, yes])
    if np.shape(y) != np.shape(logits):
        y = np.expand_dims(y, -1) == np.arange(np.shape(logits)[-1])
    return log_softmax(logits), y


def _cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    log_probabilities, wanted = _as_distributions(logits, y)
    if wanted.dtype == bool:
        return -np.sum(np.where(wanted, log_probabilities, 0), axis=-1)
    return -np.sum(np.where(wanted == 0, 0, wanted * log_probabilities), axis=-1)


def _kl_divergence(logits: Tensor, y: Tensor) -> Tensor:
    wanted = _as_distributions(logits, y)[1] * 1.0
    return _cross_entropy(logits, y) + np.sum(_times_log(wanted, wanted), axis=-1)


binary_cross_entropy_loss = Loss(
    lambda logits, y: np.logaddexp(0, logits) - y * logits,
    name="cross-entropy of each label",
    targets="classes",
    scores_each_label=True,
)
cross_entropy_loss = Loss(
    _cross_entropy,
    name="cross-entropy",
    targets="classes",
    for_several_labels=binary_cross_entropy_loss,
)
kl_loss = Loss(_kl_divergence, name="KL divergence", targets="classes")


def describe(loss: Loss, summary: str, example: str) -> None:
    """Gives a ready-made loss a docstring, for `help`."""
    vars(loss)["__doc__"] = f"{summary}\n\nExamples\n--------\n>>> {example}\n"


_ON_POINTS = "('a * x')([1, 2], [2, 6])([2.0])"
_ON_LOGITS = "(lambda x, a: a * x)([[0.0, 0.0]], [[0.5, 0.5]])([1.0])"
describe(l2_loss, "The sum of the squared errors.", f"fl.l2_loss{_ON_POINTS}\n4.0")
describe(mse_loss, "The mean of the squared errors.", f"fl.mse_loss{_ON_POINTS}\n2.0")
describe(mae_loss, "The mean of the absolute errors.", f"fl.mae_loss{_ON_POINTS}\n1.0")
describe(
    poisson_loss,
    "Half the mean deviance of counts. The model gives the mean count.",
    f"round(fl.poisson_loss{_ON_POINTS}, 4)\n0.2164",
)
describe(
    binomial_loss,
    "Half the mean deviance of shares of trials. The model gives the probability, and `weights` "
    "the numbers of trials.",
    "round(fl.binomial_loss('a * x')([1], [0.2], weights=[10])([0.5]), 4)\n1.9274",
)
describe(
    cross_entropy_loss,
    "Logits against labels from 0, or against probabilities. One output is the logit of class 1."
    "\n\nIf y is 0s and 1s, with several 1s in some row, it is `binary_cross_entropy_loss`.",
    f"round(fl.cross_entropy_loss{_ON_LOGITS}, 4)\n0.6931",
)
describe(
    binary_cross_entropy_loss,
    "For labels that can hold at once: each output is the logit of its own cell of y.",
    f"round(fl.binary_cross_entropy_loss{_ON_LOGITS}, 4)\n0.6931",
)
describe(
    kl_loss, "The cross-entropy less the targets' own entropy.", f"fl.kl_loss{_ON_LOGITS}\n0.0"
)
