"""Lone values that are far from all their neighbours, in time and in every season."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from fitling.graph.node import Array

_FAR, _USUAL, _FEWEST_VALUES = 5, 0.9, 10


def tamed(values: Array, periods: Iterable[float]) -> Array:
    """With each spike brought in to as far as a value may plausibly lie."""
    length = values.shape[1]
    cycles = [round(k * period) for period in periods for k in (1, 2) if k * period < length]
    # A date's distance from the same one in another month or year varies by a few days.
    lags = {1, 2, *(n + k for n in cycles for k in (range(-3, 1) if n > 30 else [0]))}
    reach = max(lags)
    padded = np.pad(values, [(0, 0), (reach, reach)], constant_values=np.nan)
    low, high = np.full((2, *values.shape), np.nan)
    for lag in sorted(lags):
        for start in (reach - lag, reach + lag):
            other = padded[:, start : start + length]
            low, high = np.fmin(low, other), np.fmax(high, other)
        if lag == 2:
            nearby = high - low
    changes = np.sort(abs(np.diff(values)), axis=1)
    counts = np.isfinite(changes).sum(axis=1, keepdims=True)
    usual = np.take_along_axis(changes, (_USUAL * counts).astype(int).clip(max=length - 2), 1)
    # Where most values are zero, those that are not are what there is to forecast.
    is_judged = (counts >= _FEWEST_VALUES) & (2 * (values == 0).sum(axis=1, keepdims=True) < counts)
    margin = np.where(is_judged, _FAR * np.maximum(usual, nearby / 2), np.nan)
    return np.where(np.isnan(values), np.nan, np.fmin(np.fmax(values, low - margin), high + margin))
