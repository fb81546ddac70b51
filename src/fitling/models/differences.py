"""Slopes by finite differences, with a step that suits each parameter's own effect."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fitling.graph.node import Array

_STEP = np.finfo(float).eps ** 0.5
_LEAST_CHANGE, _MOST_CHANGE = 1e-2 * _STEP, 1e3 * _STEP
"""Beside the values. Less is lost in their rounding, and more in the curve's bend."""
_LARGEST_STEP, _SMALLEST_STEP = 1e-3, 1e-13
"""Beside the parameter."""


def differences(
    function: Callable[[Array], Array],
    theta: Array,
    value: Array,
    lower: Array,
    upper: Array,
    wanted: Array | bool = True,
    out: Array | None = None,
) -> Array:
    """A row for each number in θ. It is not filled if there is no room between the bounds."""
    slopes, size = np.zeros((len(theta), *value.shape)) if out is None else out, _length(value)
    for k in np.flatnonzero(wanted & (lower < upper)).tolist():
        own = abs(number := float(theta[k]))
        step: float = _STEP * (own or 1.0)
        for _ in range(4):
            moved = theta.copy()
            moved[k] = _beside(number, step, lower[k], upper[k])
            length = _length(np.subtract(function(moved), value, out=slopes[k, ...]))
            if not length < np.inf and (other := number - step) >= lower[k]:
                moved[k] = other  # The function may end here, though no bound says so.
                length = _length(np.subtract(function(moved), value, out=slopes[k, ...]))
            slopes[k] /= moved[k] - number
            if not length < np.inf or not size or _LEAST_CHANGE < length / size < _MOST_CHANGE:
                break
            # A parameter that has next to no effect may be passing through zero.
            largest = (
                _LARGEST_STEP * own if length > 1e-14 * size else max(own, 1.0) * _LARGEST_STEP
            )
            better: float = step * _STEP * size / max(length, 1e-16 * size)
            better = max(min(better, max(largest, step)), _SMALLEST_STEP * own)
            if 0.1 < better / step < 10:
                break
            step = better
    return slopes


def _beside(number: float, step: float, lower: float, upper: float) -> float:
    if number + step <= upper:
        return number + step
    return max(number - step, lower) if number - lower > upper - number else upper


def _length(values: Array) -> float:
    return float(np.vdot(values, values)) ** 0.5
