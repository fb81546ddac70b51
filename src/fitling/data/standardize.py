"""The centre and the standard deviation of columns, at any magnitude."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import as_numbers
from fitling.graph.node import Array
from fitling.graph.traced import Tensor


@dataclass(frozen=True)
class Standardizer:
    centre: Array
    deviation: Array
    """It is 0 for a constant column."""

    @classmethod
    def of(cls, values: Array, axes: tuple[int, ...] = (0,)) -> Standardizer:
        values = np.asarray(values, float)
        low, high = values.min(axes, keepdims=True), values.max(axes, keepdims=True)
        size = np.maximum(abs(low), abs(high))
        # One number, stored once as float32 and once as float64, is no variation to magnify.
        has_two_values = ((values == low) | (values == high)).all(axes, keepdims=True)
        is_constant = high - low <= size * np.where(has_two_values, 2**-23, 2**-50)
        unit = np.where(size > 0, size, 1)
        deviation = np.where(is_constant, 0, (values / unit).std(axes, keepdims=True) * unit)
        return cls(values.mean(axes), deviation.squeeze(axes))

    @property
    def factor(self) -> Array:
        """One over the deviation, or 0 for a constant column."""
        varies = self.deviation > 0
        return np.where(varies, 1 / np.where(varies, self.deviation, 1), 0)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.centre) * self.factor


def needs_float64(given: ArrayLike, name: str) -> bool:
    """Whether float32 would blur these rows' changes, or overflow on their squares."""
    values = given if isinstance(given, np.ndarray) else as_numbers(given, name)
    if not values.ndim or not values.size:
        return False
    some = as_numbers(values[:: -(-len(values) // 1000)], name)
    columns = Standardizer.of(np.where(np.isfinite(some), some, np.nan_to_num(some[:1])))
    centre, deviation = abs(columns.centre), columns.deviation
    is_extreme = (deviation < 1e-10) | (deviation > 1e10) | (centre > 500 * deviation)
    return bool((is_extreme & (deviation > 0)).any() or (centre > 1e10).any())
