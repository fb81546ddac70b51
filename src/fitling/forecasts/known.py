"""What the known columns do to a series: each adds an amount, and a flag may close it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.forecasts.seasons import trend_of
from fitling.forecasts.series import Panel, mean_of
from fitling.graph.node import Array
from fitling.solve.ridge import Ridge

_LEAST_CYCLES, _STEPS_IN_A_TREND, _LEAST_CLOSINGS = 3, 12, 3


@dataclass(frozen=True)
class KnownEffects:
    """Each array is by series and column."""

    slopes: Array
    centres: Array
    ranges: Array
    """How far from its centre a column is followed."""
    closings: Array
    """A flag's value at which the series was always zero, or NaN."""

    @classmethod
    def fit(cls, panel: Panel, clocks: Mapping[float, Array]) -> KnownEffects:
        known, closings = panel.known, _closings(panel)
        is_open = np.isfinite(panel.values) & ~_is_closed(known, closings)
        centres, slopes = mean_of(known, is_open[..., None]), np.zeros(closings.shape)
        for row in np.flatnonzero(is_open.sum(axis=1) > 3) if slopes.size else ():
            columns = np.where(is_open[row], [panel.values[row], *known[row].T], np.nan)
            slopes[row] = _slopes(columns, {period: own[row] for period, own in clocks.items()})
        ranges = 3 * (abs(known - centres[:, None]) * is_open[..., None]).max(axis=1)
        return cls(slopes, centres, ranges, closings)

    def added(self, known: Array) -> Array:
        """By series and step."""
        changes = np.clip(
            known - self.centres[:, None], -self.ranges[:, None], self.ranges[:, None]
        )
        return np.einsum("stk,sk->st", changes, self.slopes)

    def is_closed(self, known: Array) -> Array:
        return _is_closed(known, self.closings)


def _is_closed(known: Array, closings: Array) -> Array:
    return np.asarray((known == closings[:, None]).any(axis=2))


def _closings(panel: Panel) -> Array:
    is_seen, is_zero = np.isfinite(panel.values)[..., None], (panel.values == 0)[..., None]
    found = np.full((len(is_seen), panel.known.shape[2]), np.nan)
    for flag in (0, 1):
        own, others = is_seen & (panel.known == flag), is_seen & (panel.known != flag)
        is_always = (own.sum(axis=1) >= _LEAST_CLOSINGS) & ~(own & ~is_zero).any(axis=1)
        is_no_chance = mean_of(is_zero & others, others * 1.0) ** own.sum(axis=1) < 0.001
        found[is_always & is_no_chance & others.any(axis=1)] = flag
    return found


def _slopes(columns: Array, clocks: Mapping[float, Array]) -> Array:
    """Of the first row on the others. A trend or a season that they merely share is taken out."""
    is_seen = np.isfinite(columns[0])
    periods = [period for period in clocks if _LEAST_CYCLES * period <= is_seen.sum()]
    width = next((period for period in periods if period >= 4), _STEPS_IN_A_TREND)
    changes = (columns - trend_of(columns, min(3 * width, len(is_seen) - 1)))[:, is_seen]
    for period in periods:
        places = (clocks[period][is_seen] % period).astype(int)
        means = [np.bincount(places, one) for one in changes] / np.bincount(places).clip(1)
        changes -= means[:, places]
    factors = Standardizer.of(columns[1:, is_seen].T).factor
    return Ridge.fit(changes[1:].T, changes[0], factors).weights
