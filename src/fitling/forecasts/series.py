"""One series, and many of like length as the rows of a matrix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array

_SHORTEST_ROW, _CELLS_IN_A_BATCH = 32, 2**16


class Forecast(NamedTuple):
    forecast: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Series:
    """Values at consecutive steps, with NaN in the gaps. Known columns may run on past the last."""

    first_step: int
    values: Array
    known: Array

    @property
    def next_step(self) -> int:
        return self.first_step + len(self.values)

    @property
    def filled(self) -> Array:
        """Each gap holds the last value before it, so that nothing later leaks back."""
        return carried_forward(self.values)

    def until(self, count: int) -> Series:
        """The series as it stood after this many steps, with its known columns whole."""
        return Series(self.first_step, self.values[:count], self.known)

    def known_until(self, count: int) -> Array:
        """The known columns at the first steps, with their gaps filled."""
        known = self.known[np.minimum(np.arange(count), len(self.known) - 1)]
        return np.reshape([carried_forward(column) for column in known.T], (-1, count)).T


def carried_forward(values: Array) -> Array:
    is_known = ~np.isnan(values)
    latest = np.where(is_known, np.arange(len(values)), np.argmax(is_known))
    return values[np.maximum.accumulate(latest)]


def row_length(count: int) -> int:
    """Few lengths make for few graphs. Very long series have rows of their own."""
    return max(1 << (count - 1).bit_length(), _SHORTEST_ROW) if count < _CELLS_IN_A_BATCH else count


def batches(series: Sequence[Series]) -> list[list[int]]:
    """The positions of those that share a length of row, in batches that fit the cache."""
    alike = defaultdict[int, list[int]](list)
    for position, one in enumerate(series):
        alike[row_length(len(one.values))].append(position)
    sizes = {length: max(_CELLS_IN_A_BATCH // length, 1) for length in alike}
    return [
        positions[k : k + sizes[length]]
        for length, positions in alike.items()
        for k in range(0, len(positions), sizes[length])
    ]


@dataclass(frozen=True)
class Panel:
    """Series that all end in the last column. Before its start, a series is one long gap."""

    values: Array
    known: Array
    steps: Array

    @classmethod
    def of(cls, series: Sequence[Series]) -> Panel:
        length = row_length(max(len(one.values) for one in series))
        values = np.full((len(series), length), np.nan)
        known = np.zeros((*values.shape, series[0].known.shape[1]))
        for row, one in enumerate(series):
            count = len(one.values)
            values[row, length - count :] = one.values
            if known.size:
                known[row, length - count :] = np.nan_to_num(one.known_until(count))
        ends = np.array([one.next_step for one in series])
        return cls(values, known, ends[:, None] + np.arange(-length, 0))


def mean_of(values: Array, weights: Array, axis: int = 1) -> Array:
    """Weighted, and blind to whatever has no weight. With no weight at all it is 0."""
    total = np.where(weights > 0, values * weights, 0).sum(axis)
    return total / np.maximum(np.broadcast_to(weights, values.shape).sum(axis), 1e-300)


def slope_of(values: Array, weights: Array) -> Array:
    """Of each row's least-squares line."""
    steps = np.broadcast_to(np.arange(values.shape[1], dtype=float), values.shape)
    steps = steps - mean_of(steps, weights)[:, None]
    deviations = values - mean_of(values, weights)[:, None]
    return mean_of(steps * deviations, weights) / np.maximum(mean_of(steps**2, weights), 1e-9)
