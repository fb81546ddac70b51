"""Losses, each written for one example in plain NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.models.activations import log_softmax

if TYPE_CHECKING:
    from fitling.losses.objective import Objective


def _mean(y: Array, weights: Array | None) -> Array:
    return np.average(y, axis=0, weights=weights)


@dataclass(frozen=True)
class Loss:
    """`Loss(lambda prediction, y: ...)` scores one example. A fit lowers the mean over examples.

    Calling a loss on a model, and the result on data, gives an objective: `loss(model)(x, y)`.
    """

    function: Callable[[Any, Any], Any]
    name: str = field(default="loss", kw_only=True)
    is_sum: bool = field(default=False, kw_only=True)
    """Whether to add up the examples, and each one's outputs, rather than to average them."""
    targets: Literal["numbers", "counts", "classes", "any"] = field(default="any", kw_only=True)
    best_constant: Callable[[Array, Array | None], Array] = field(default=_mean, kw_only=True)
    stiffness: Callable[[Any, Any], Any] | None = field(default=None, kw_only=True)
    """The weight at which a squared error has this loss's slope. Least squares then lowers it."""
    is_smooth: bool = field(default=True, kw_only=True)

    def __call__(self, model: Any) -> Callable[..., Objective]:
        from fitling.losses.objective import Objective

        return lambda x, y, weights=None: Objective(self, model, x, y, weights)


def _squared_error(prediction: Any, y: Any) -> Any:
    return (prediction - y) ** 2


def _unit_stiffness(prediction: Any, y: Any) -> float:
    return 1.0


l2_loss = Loss(
    _squared_error, name="sum of squares", is_sum=True, targets="numbers", stiffness=_unit_stiffness
)
mse_loss = Loss(
    _squared_error, name="mean squared error", targets="numbers", stiffness=_unit_stiffness
)


def is_squared(loss: Loss) -> bool:
    return loss.function is _squared_error


def _quantile(q: float) -> Callable[[Array, Array | None], Array]:
    return lambda y, weights: np.quantile(y, q, axis=0, weights=weights, method="inverted_cdf")


mae_loss = Loss(
    lambda prediction, y: abs(prediction - y),
    name="mean absolute error",
    targets="numbers",
    best_constant=_quantile(0.5),
    stiffness=lambda prediction, y: 0.5 / abs(prediction - y),
    is_smooth=False,
)


def huber_loss(delta: float = 1.0) -> Loss:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers count less."""
    if not isinstance(delta, int | float | np.number) or not 0 < delta < math.inf:
        raise FitlingError(f"Write huber_loss(delta) with a positive number, not {delta!r:.40}.")

    def huber(prediction: Any, y: Any) -> Any:
        near = np.minimum(abs(prediction - y), delta)
        return near * (abs(prediction - y) - near / 2)

    return Loss(
        huber,
        name="Huber loss",
        targets="numbers",
        stiffness=lambda prediction, y: 0.5 * delta / np.maximum(abs(prediction - y), delta),
    )


def quantile_loss(q: float) -> Loss:
    """The pinball loss, which is least where a share q of the targets lie below the prediction."""
    if not isinstance(q, int | float | np.number) or not 0 < q < 1:
        raise FitlingError(f"Write quantile_loss(q) with q between 0 and 1, not {q!r:.40}.")

    def slope(prediction: Any, y: Any) -> Any:
        return np.where(prediction < y, q, 1 - q)

    return Loss(
        lambda prediction, y: slope(prediction, y) * abs(prediction - y),
        name="quantile loss",
        targets="numbers",
        best_constant=_quantile(q),
        stiffness=lambda prediction, y: 0.5 * slope(prediction, y) / abs(prediction - y),
        is_smooth=False,
    )


def _times_log(a: Any, b: Any) -> Any:
    """a * log(b), which is 0 where a is."""
    return a * np.log(np.where(a == 0, 1, b))


def _poisson(mean: Any, count: Any) -> Any:
    half_deviance = mean - count - _times_log(count, mean / np.where(count == 0, 1, count))
    return np.where(mean < 0, np.inf, half_deviance)


poisson_loss = Loss(
    _poisson,
    name="Poisson loss",
    targets="counts",
    stiffness=lambda mean, count: 0.5 / np.maximum(mean, 1e-100),
)


def _as_distributions(logits: Any, y: Any) -> tuple[Any, Any]:
    """Log-probabilities and target probabilities, with the classes along the last axis."""
    if np.size(logits) == 1:
        logit, yes = np.reshape(logits, ()), np.reshape(y, ())
        return -np.logaddexp(0, np.stack([logit, -logit])), np.stack([1 - yes, yes])
    if np.shape(y) != np.shape(logits):
        y = np.expand_dims(y, -1) == np.arange(np.shape(logits)[-1])
    return log_softmax(logits), y


def _cross_entropy(logits: Any, y: Any) -> Any:
    log_probabilities, wanted = _as_distributions(logits, y)
    if wanted.dtype == bool:
        return -np.sum(np.where(wanted, log_probabilities, 0), axis=-1)
    return -np.sum(np.where(wanted == 0, 0, wanted * log_probabilities), axis=-1)


def _kl_divergence(logits: Any, y: Any) -> Any:
    wanted = _as_distributions(logits, y)[1] * 1.0
    return _cross_entropy(logits, y) + np.sum(_times_log(wanted, wanted), axis=-1)


cross_entropy_loss = Loss(_cross_entropy, name="cross-entropy", targets="classes")
kl_loss = Loss(_kl_divergence, name="KL divergence", targets="classes")
