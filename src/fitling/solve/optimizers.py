"""Update rules and schedules. They are plain NumPy, traced into the loop as a user's own are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.traced import Tensor
from fitling.pickling import Immutable

OptimizerState = Any
"""An array or a number, or a tuple, list or dict of those."""
Schedule = Callable[[Tensor], Tensor | float]
"""A rate as a function of the step, which counts from 1."""


@dataclass(frozen=True)
class Optimizer(Immutable):
    """`init(p) -> state` and `update(p, gradient, state, step) -> (p, state)`, for one parameter.

    The state is an array or a number, or a tuple, list or dict of those. `step` counts from 1.
    With `clip`, a gradient whose norm over all of θ is larger is first scaled down to that.

    Examples
    --------
    >>> signs = fl.Optimizer(lambda p: (), lambda p, g, state, step: (p - np.sign(g), state))
    >>> fl.minimize(lambda p: p * p, [5.0], signs, updates=3).theta
    [2.0]
    """

    init: Callable[[Tensor], OptimizerState]
    update: Callable[[Tensor, Tensor, OptimizerState, Tensor], tuple[Tensor, OptimizerState]]
    clip: float | None = None

    def __post_init__(self) -> None:
        is_a_norm = isinstance(self.clip, int | float | np.number) and 0 < self.clip < math.inf
        if not (is_a_norm or self.clip is None):
            raise FitlingError(
                f"clip is the gradient's largest norm, such as 1, not {self.clip!r}."
            )


@dataclass(frozen=True)
class LBFGS:
    """A quasi-Newton method on all the rows, for any smooth loss."""


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Damped least squares with exact Jacobians."""


AnyOptimizer = Optimizer | LBFGS | LevenbergMarquardt


def lbfgs() -> LBFGS:
    """A quasi-Newton method on all the rows, for any smooth loss. It stops by itself.

    Examples
    --------
    >>> round(fl.minimize(lambda p: np.cosh(p - 2), [0.0], fl.lbfgs()).theta[0], 4)
    2.0
    """
    return LBFGS()


def levenberg_marquardt() -> LevenbergMarquardt:
    """Damped least squares, with standard errors. Named, it keeps to the optimum near the start.

    Examples
    --------
    >>> fl.fit("x^k", [2, 3], [4, 9], [1], optimizer=fl.levenberg_marquardt()).vector.round(6)
    array([2.])
    """
    return LevenbergMarquardt()


def _as_schedule(rate: float | Schedule) -> Schedule:
    if callable(rate):
        return rate
    if not isinstance(rate, int | float | np.number) or not 0 <= rate < math.inf:
        raise FitlingError(f"A rate is a positive number or a function of the step, not {rate!r}.")
    return lambda step: rate


def _check_fractions(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < 1:
            raise FitlingError(f"{name} lies from 0 up to but not including 1, not at {value}.")


def _smooth(decay: float, average: Tensor, value: Tensor) -> Tensor:
    return decay * average + (1 - decay) * value


def sgd(rate: float | Schedule, momentum: float = 0, clip: float | None = None) -> Optimizer:
    """Step downhill, keeping the share `momentum` of the previous step.

    Examples
    --------
    >>> fl.minimize(lambda p: p * p, [8.0], fl.sgd(0.25), updates=3).theta
    [1.0]
    """
    schedule = _as_schedule(rate)
    _check_fractions(momentum=momentum)
    if not momentum:
        return Optimizer(
            lambda p: (), lambda p, g, state, step: (p - schedule(step) * g, state), clip
        )

    def update(
        p: Tensor, gradient: Tensor, velocity: Tensor, step: Tensor
    ) -> tuple[Tensor, OptimizerState]:
        velocity = momentum * velocity - schedule(step) * gradient
        return p + velocity, velocity

    return Optimizer(np.zeros_like, update, clip)


def rmsprop(
    rate: float | Schedule = 1e-3, decay: float = 0.9, eps: float = 1e-8, clip: float | None = None
) -> Optimizer:
    """Divide each step by the recent root-mean-square gradient.

    Examples
    --------
    >>> fl.minimize(lambda p: p * p, [8.0], fl.rmsprop(0.5, decay=0), updates=3).vector.round(6)
    array([6.5])
    """
    schedule = _as_schedule(rate)
    _check_fractions(decay=decay)

    def update(
        p: Tensor, gradient: Tensor, square: Tensor, step: Tensor
    ) -> tuple[Tensor, OptimizerState]:
        square = _smooth(decay, square, gradient * gradient)
        return p - schedule(step) * gradient / (np.sqrt(square) + eps), square

    return Optimizer(np.zeros_like, update, clip)


def adam(
    rate: float | Schedule = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0,
    clip: float | None = None,
) -> Optimizer:
    """Adam (Kingma and Ba, 2015), with bias correction. Weight decay is decoupled, as in AdamW.

    Examples
    --------
    >>> fl.minimize(lambda p: p * p, [8.0], fl.adam(0.5), updates=1).vector.round(6)
    array([7.5])
    """
    schedule = _as_schedule(rate)
    _check_fractions(beta1=beta1, beta2=beta2)

    def filled(decay: float, step: Tensor) -> Tensor:
        """1 - decay ** step: how much of an average that began at zero is real."""
        return -np.expm1(step * math.log(decay)) if decay else 1.0

    def update(
        p: Tensor, gradient: Tensor, state: OptimizerState, step: Tensor
    ) -> tuple[Tensor, OptimizerState]:
        mean, square = _smooth(beta1, state[0], gradient), _smooth(beta2, state[1], gradient**2)
        # Both corrections are folded into two numbers, so each element takes one division.
        root = np.sqrt(filled(beta2, step))
        size = schedule(step) * root / filled(beta1, step)
        kept = p * (1 - schedule(step) * weight_decay) if weight_decay else p
        return kept - size * mean / (np.sqrt(square) + eps * root), (mean, square)

    return Optimizer(lambda p: (np.zeros_like(p), np.zeros_like(p)), update, clip)


def cosine_decay(rate: float, updates: int, warmup: int = 0) -> Schedule:
    """Rise to `rate` over `warmup` updates, and fall along half a cosine to 0 after `updates`.

    Examples
    --------
    >>> fl.cosine_decay(0.1, updates=1000)(np.array([1, 500, 1000])).round(3)
    array([0.1 , 0.05, 0.  ])
    """
    if not 0 <= warmup < updates:
        raise FitlingError(f"warmup ({warmup}) must be from 0 up, and below updates ({updates}).")

    def schedule(step: Tensor) -> Tensor:
        angle = np.clip((step - (warmup + 0.5)) * (math.pi / (updates - warmup)), 0, math.pi)
        return rate * np.minimum(step * (1 / (warmup + 0.5)), 1) * (1 + np.cos(angle)) / 2

    return schedule


def exponential_decay(rate: float, half_life: float) -> Schedule:
    """Start at `rate`, and halve it every `half_life` updates.

    Examples
    --------
    >>> fl.exponential_decay(0.8, half_life=10)(np.array([1, 11, 21]))
    array([0.8, 0.4, 0.2])
    """
    if not half_life > 0:
        raise FitlingError(f"half_life must be positive, not {half_life}.")
    return lambda step: rate * np.exp((step - 1) * (-math.log(2) / half_life))
