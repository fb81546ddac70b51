"""Models that predict a series' next value from its past, and how they are run forward in time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fitling.graph.node import Array

_MOST_WAVES = 3


@dataclass(frozen=True)
class Design:
    """What a lag model sees: earlier values, the place in each season, and known columns."""

    lags: Array
    """How many steps back, oldest first."""
    seasons: Sequence[float]
    has_trend: bool
    is_relative: bool
    """Whether values are taken relative to their recent level, as suits a series that wanders."""

    def calendar(self, steps: Array) -> Array:
        columns = [steps.astype(float)] * self.has_trend
        for season in self.seasons:
            # A short season gets every wave that it has, which amounts to a level for each step.
            waves = np.arange(1, int(season // 2 if season <= 24 else _MOST_WAVES) + 1)
            angles = 2 * np.pi * (np.outer(waves, steps) % season) / season
            columns += [*np.cos(angles), *np.sin(angles[2 * waves < season])]
        return np.reshape(columns, (-1, len(steps))).T

    def features(self, past: Array, extra: Array) -> tuple[Array, Array]:
        """Features for each row of lagged values, and the level to add to its prediction."""
        level = past.mean(axis=1) if self.is_relative else np.zeros(len(past))
        return np.hstack([past - level[:, None], extra]), level


Step = Callable[[Array], Array]


def windows(values: Array, positions: Array, lags: Array) -> Array:
    """The lagged values before each position, with NaN before the series began."""
    index = positions[:, None] - lags
    return np.where(index >= 0, values[np.maximum(index, 0)], np.nan)


def training_rows(design: Design, values: Array, extra: Array) -> tuple[Array, Array]:
    """Features and targets for the steps at which the value and all its lags were observed."""
    past = windows(values, np.arange(len(values)), design.lags)
    features, level = design.features(past, extra[: len(values)])
    is_whole = np.isfinite(features).all(axis=1) & np.isfinite(values)
    return features[is_whole], (values - level)[is_whole]


def run_forward(
    design: Design, step: Step, values: Array, extra: Array, origins: Array, horizon: int
) -> Array:
    """From each origin, the next values, each fed back as the newest lag. `values` has no gaps."""
    reach = int(design.lags[0])
    paths = np.empty((len(origins), reach + horizon))
    paths[:, :reach] = values[np.maximum(origins[:, None] - np.arange(reach, 0, -1), 0)]
    for ahead in range(horizon):
        known = extra[np.minimum(origins + ahead, len(extra) - 1)]
        features, level = design.features(paths[:, reach + ahead - design.lags], known)
        paths[:, reach + ahead] = level + np.reshape(step(features), -1)
    return paths[:, reach:]
