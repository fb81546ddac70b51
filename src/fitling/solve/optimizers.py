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
    """

    init: Callable[[Tensor], OptimizerState]
    update: Callable[[Tensor, Tensor, OptimizerState, Tensor], tuple[Tensor, OptimizerState]]


@dataclass(frozen=True)
class LBFGS:
    """A quasi-Newton method on all the rows, for any smooth loss."""


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Damped least squares with exact Jacobians."""


AnyOptimizer = Optimizer | LBFGS | LevenbergMarquardt


def lbfgs() -> LBFGS:
    """A quasi-Newton method on all the rows, for any smooth loss. It stops by itself."""
    return LBFGS()


def levenberg_marquardt() -> LevenbergMarquardt:
    """Damped least squares with exact Jacobians. It stops by itself, and gives standard errors."""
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


def sgd(rate: float | Schedule, momentum: float = 0) -> Optimizer:
    """Step downhill, keeping the share `momentum` of the previous step."""
    schedule = _as_schedule(rate)
    _check_fractions(momentum=momentum)
    if not momentum:
        return Optimizer(lambda p: (), lambda p, g, state, step: (p - schedule(step) * g, state))

    def update(
        p: Tensor, gradient: Tensor, velocity: Tensor, step: Tensor
    ) -> tuple[Tensor, OptimizerState]:
        velocity = momentum * velocity - schedule(step) * gradient
        return p + velocity, velocity

    return Optimizer(np.zeros_like, update)


def rmsprop(rate: float | Schedule = 1e-3, decay: float = 0.9, eps: float = 1e-8) -> Optimizer:
    """Divide each step by the recent root-mean-square gradient."""
    schedule = _as_schedule(rate)
    _check_fractions(decay=decay)

    def update(
        p: Tensor, gradient: Tensor, square: Tensor, step: Tensor
    ) -> tuple[Tensor, OptimizerState]:
        square = _smooth(decay, square, gradient * gradient)
        return p - schedule(step) * gradient / (np.sqrt(square) + eps), square

    return Optimizer(np.zeros_like, update)


def adam(
    rate: float | Schedule = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0,
) -> Optimizer:
    """Adam (Kingma and Ba, 2015), with bias correction. Weight decay is decoupled, as in AdamW."""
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

    return Optimizer(lambda p: (np.zeros_like(p), np.zeros_like(p)), update)


def cosine_decay(rate: float, updates: int, warmup: int = 0) -> Schedule:
    """Rise to `rate` over `warmup` updates, and fall along half a cosine to 0 after `updates`."""
    if not 0 <= warmup < updates:
        raise FitlingError(f"warmup ({warmup}) must be from 0 up, and below updates ({updates}).")

    def schedule(step: Tensor) -> Tensor:
        angle = np.clip((step - (warmup + 0.5)) * (math.pi / (updates - warmup)), 0, math.pi)
        return rate * np.minimum(step * (1 / (warmup + 0.5)), 1) * (1 + np.cos(angle)) / 2

    return schedule


def exponential_decay(rate: float, half_life: float) -> Schedule:
    """Start at `rate`, and halve it every `half_life` updates."""
    if not half_life > 0:
        raise FitlingError(f"half_life must be positive, not {half_life}.")
    return lambda step: rate * np.exp((step - 1) * (-math.log(2) / half_life))
