"""What the known columns add to a series, learnt from the changes that the calendar leaves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.forecasts.seasons import trend_of
from fitling.forecasts.series import Panel
from fitling.graph.node import Array
from fitling.solve.ridge import Ridge

_LEAST_CYCLES, _STEPS_IN_A_TREND = 3, 12


def known_effects(panel: Panel, clock: Array, periods: Sequence[float]) -> Array:
    """For each series and column. A trend or a season that both merely share is taken out first."""
    found = np.zeros((len(panel.values), panel.known.shape[2]))
    for row, values in enumerate(panel.values if found.size else ()):
        is_seen = np.isfinite(values)
        own = [period for period in periods if _LEAST_CYCLES * period <= is_seen.sum()]
        columns = np.where(is_seen, [values, *panel.known[row].T], np.nan)
        width = next((period for period in own if period >= 4), _STEPS_IN_A_TREND)
        changes = (columns - trend_of(columns, min(3 * width, len(values) - 1)))[:, is_seen]
        for period in own:
            places = (clock[row, is_seen] % period).astype(int)
            means = [np.bincount(places, one) for one in changes] / np.bincount(places).clip(1)
            changes -= means[:, places]
        factors = Standardizer.of(columns[1:, is_seen].T).factor
        if is_seen.sum() > 3:
            found[row] = Ridge.fit(changes[1:].T, changes[0], factors).weights
    return found
