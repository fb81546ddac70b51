"""Exponential smoothing. Theta, a damped trend and a slow level are settings of one recurrence."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.forecasts.series import slope_of
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.scanning import scan
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace

_GAINS = (0.02, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0)
_FAMILIES: dict[str, tuple[Sequence[float], ...]] = {
    "Theta": (_GAINS, [0], [1], [0.5]),
    "a steady drift": (_GAINS, [0], [1], [1]),
    "a damped trend": (_GAINS, (0.02, 0.1, 0.3), (0.8, 0.92, 0.98), [1]),
    "a level": (_GAINS, [0], [1], [0]),
    "a slow level": ((0.005, 0.015, 0.04), [0], [1], [0]),
}
"""For each, the values that are tried for the four `Settings`."""
NAMES = list(_FAMILIES)
_CANDIDATES = np.array([c for ranges in _FAMILIES.values() for c in itertools.product(*ranges)]).T
_IS_IN_FAMILY = np.eye(len(NAMES), dtype=bool).repeat(
    [math.prod(map(len, ranges)) for ranges in _FAMILIES.values()], axis=1
)


class Settings(NamedTuple):
    gain: Tensor
    """The share of an error that goes into the level."""
    steering: Tensor
    """The share of that which goes into the slope."""
    damping: Tensor
    first_slope: Tensor


def smoothed(steps: Tensor, level: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The summed error one step ahead, and the level and slope after each step.

    A gap has no weight, so the state moves on and learns nothing.
    """

    def step(state: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        (level, slope, loss), (value, weight, least_gain, has_begun, cost) = state, observed
        slope = slope * (1 - has_begun * (1 - settings.damping))
        error = value - level - slope
        move = weight * settings.gain * error
        level = level + slope + np.maximum(weight * settings.gain, least_gain) * error
        slope = slope + has_begun * settings.steering * move
        return (level, slope, loss + cost * abs(error)), np.stack([level, slope])

    (_, _, loss), states = scan(step, (level, settings.first_slope, 0 * level), steps)
    return loss, states


def _loss_of_each_candidate(steps: Tensor, slope: Tensor) -> Tensor:
    gain, steering, damping, drift = _CANDIDATES
    return smoothed(steps, 0 * slope * drift, Settings(gain, steering, damping, slope * drift))[0]


def _states(steps: Tensor, start: Tensor) -> Tensor:
    return smoothed(steps, start[0], Settings(*start[1:]))[1]


@functools.lru_cache(maxsize=32)
def _compiled(function: Tensor, hardware: Hardware, *shapes: tuple[int, ...]) -> Rowwise:
    rows = [placeholder(f"x{k}", s, FLOAT64, per_example=True) for k, s in enumerate(shapes)]
    return Rowwise(rows, [trace(function, rows, once=True)], {}, hardware, calls=1)


def _for_each_series(function: Tensor, hardware: Hardware, *arrays: Array) -> Array:
    rowwise = _compiled(function, hardware, *(array.shape[1:] for array in arrays))
    return rowwise(list(map(np.ascontiguousarray, arrays)))[0]


@dataclass(frozen=True)
class Smoothers:
    """Each entry has a row for each series, and a column for each family."""

    level: Array
    gain: Array
    steering: Array
    damping: Array
    slope: Array

    @classmethod
    def fit(cls, values: Array, weights: Array, hardware: Hardware) -> Smoothers:
        """At the series' start. Settings are means by likelihood: the best alone would overfit."""
        slope, steps = slope_of(values, weights), _steps(values, weights, 0)
        losses = _for_each_series(_loss_of_each_candidate, hardware, steps, slope)
        evidence = -(weights > 0).sum(axis=1, keepdims=True) * np.log(losses + 1e-12)
        evidence = np.where(_IS_IN_FAMILY, evidence[:, None], -np.inf)
        chances = np.exp(evidence - evidence.max(axis=2, keepdims=True))
        means = chances @ _CANDIDATES.T / chances.sum(axis=2, keepdims=True)
        gain, steering, damping, drift = np.moveaxis(means, 2, 0)
        return cls(0 * drift, gain, steering, damping, drift * slope[:, None])

    def run(self, values: Array, weights: Array, seen: Array | int, hardware: Hardware) -> Array:
        """By series, step, level or slope, and family. `seen` is the weight that came before."""
        start = np.stack(list(vars(self).values()), axis=1)
        return _for_each_series(_states, hardware, _steps(values, weights, seen), start)

    def reach(self, leads: Array) -> Array:
        """By series, lead and family: how many times its slope a forecast lies from its level."""
        damping, leads = np.minimum(self.damping[:, None], 1 - 1e-12), leads[:, None]
        return -damping * np.expm1(leads * np.log(damping)) / (1 - damping)


def _steps(values: Array, weights: Array, seen: Array | int) -> Array:
    totals = np.reshape(seen, (-1, 1)) + weights.cumsum(axis=1)
    # Until it has seen enough, a level is the mean so far.
    least_gain, has_begun = weights / np.maximum(totals, 1e-300), totals > weights * (1 + 1e-9)
    values = np.where(weights > 0, values, 0)
    return np.stack([values, weights, least_gain, has_begun, weights * has_begun], axis=2)
