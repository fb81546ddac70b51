"""Intervals, from the errors that a model made at earlier origins."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fitling.forecasts.series import mean_of
from fitling.graph.node import Array

_POWERS = np.array([1, 0.5, 0.25])
_SCORES = np.linspace(-2.4, 2.4, 17)
"""The normal scores at which the errors' shape is kept."""
_CHANCES = np.array([NormalDist().cdf(score) for score in _SCORES])
_USUAL_SHAPE = np.sinh(0.45 * _SCORES) / 0.45 / 1.11
"""With unit variance, and tails a little heavier than the normal's."""
_VALUES_FOR_A_SHAPE, _VALUES_FOR_A_GROWTH, _WINDOWS_FOR_A_SIZE = 100, 40, 2
_OVERFIT, _DRIFT = 4.0, 4.5
"""Past errors flatter a model: by this many values, and by a slope that may be wrong."""
_FICKLE = 12.0
"""With this many values, a trend is as uncertain as it is large."""


@dataclass(frozen=True)
class Spread:
    """Errors are measured in a power of the value, where they are alike whatever its size."""

    powers: Array
    shifts: Array
    sizes: Array
    """By series and lead."""
    growths: Array
    """The power of the lead as which the variance grows: 0 for mere noise, 1 for a random walk."""
    shapes: Array
    counts: Array
    """How many values each series had."""

    @classmethod
    def of(
        cls, forecasts: Array, actual: Array, leads: Array, counts: Array, is_positive: Array
    ) -> Spread:
        """The first two are by series, lead and origin. They may hold NaN."""
        is_seen = np.isfinite(actual - forecasts)
        shifts = 0.02 * mean_of(abs(actual[:, 0]), is_seen[:, 0]) + 1e-12
        powers = _likeliest_powers(forecasts[:, 0], actual[:, 0], shifts, is_positive)
        errors = _powered(actual, powers, shifts) - _powered(forecasts, powers, shifts)
        squares = mean_of(errors**2, is_seen, axis=2)
        # Errors over long leads overlap, so there they tell little, and the last lead guides.
        windows = (counts[:, None] - leads).clip(0) / leads * is_seen.any(axis=2)
        trust, sizes = windows / (windows + _WINDOWS_FOR_A_SIZE), squares.copy()
        growths = _growths(squares, trust, leads, counts)
        for k in range(1, len(leads)):
            grown = sizes[:, k - 1] * (leads[k] / leads[k - 1]) ** growths
            sizes[:, k] = np.maximum(grown + trust[:, k] * (squares[:, k] - grown), sizes[:, k - 1])
        standard = errors / np.sqrt(squares[..., None] + 1e-300)
        trust = (counts / (counts + _VALUES_FOR_A_SHAPE))[:, None]
        shapes = trust * _quantiles(standard.reshape(len(errors), -1)) + (1 - trust) * _USUAL_SHAPE
        return cls(powers, shifts, np.sqrt(sizes), growths, shapes, counts)

    def around(
        self, forecast: Array, flat: Array, leads: Array, level: float
    ) -> tuple[Array, Array]:
        """`flat` is the forecast without its trend, which may end however steady it has been."""
        score, counts = NormalDist().inv_cdf(0.5 + level / 2), self.counts[:, None]
        ahead, growths = np.arange(1, forecast.shape[1] + 1), self.growths[:, None]
        sizes = self.sizes @ between(leads, ahead) * (ahead / leads[-1]).clip(1) ** (growths / 2)
        doubt = 1 + _DRIFT * growths * np.minimum(ahead / counts, 1)
        doubt += _OVERFIT * (1 + score**2) / 2 / (counts - 2).clip(1)
        place = np.interp(score, _SCORES, range(len(_SCORES)))
        near = np.maximum(1 - abs(np.arange(len(_SCORES)) - place), 0) * max(score / _SCORES[-1], 1)
        centre, ends = _powered(forecast, self.powers, self.shifts), []
        trend = centre - _powered(flat, self.powers, self.shifts)
        sizes = np.sqrt(sizes**2 * doubt + _FICKLE / counts * trend**2)
        for sign, weights in ((-1, near[::-1]), (1, near)):
            reach = np.maximum(sign * self.shapes @ weights, 0)[:, None] * sizes
            reach = np.where(counts > 2, reach, np.inf)
            ends.append(_unpowered(centre + sign * reach, self.powers, self.shifts))
        return ends[0], ends[1]


def between(leads: Array, ahead: Array) -> Array:
    """A matrix that takes values at the leads to values at each step ahead."""
    return np.array([np.interp(ahead, leads, one) for one in np.eye(len(leads))])


def _growths(squares: Array, trust: Array, leads: Array, counts: Array) -> Array:
    """A short series cannot show that it will not wander."""
    logs, spans = np.log(squares + 1e-300), np.log(leads)
    own = mean_of((logs[:, 1:] - logs[:, :1]) / spans[1:], (trust * spans**2)[:, 1:]).clip(0, 1)
    return (counts * own + _VALUES_FOR_A_GROWTH) / (counts + _VALUES_FOR_A_GROWTH)


def _likeliest_powers(forecasts: Array, actual: Array, shifts: Array, may_bend: Array) -> Array:
    is_seen, costs = np.isfinite(actual - forecasts), []
    log_size = mean_of(np.log(forecasts.clip(0) + shifts[:, None]), is_seen)
    for power in _POWERS:
        powers = np.full(len(actual), power)
        errors = _powered(actual, powers, shifts) - _powered(forecasts, powers, shifts)
        size = mean_of(abs(errors), is_seen) / power
        costs.append(np.log(size + 1e-300) + (1 - power) * log_size)
    return np.where(may_bend, _POWERS[np.argmin(costs, axis=0)], 1.0)


def _powered(values: Array, powers: Array, shifts: Array) -> Array:
    found = values + shifts.reshape(-1, *[1] * (values.ndim - 1))
    for power in _POWERS[1:]:
        found[powers <= power] = np.sqrt(found[powers <= power].clip(0))
    return found


def _unpowered(values: Array, powers: Array, shifts: Array) -> Array:
    found = values.copy()
    for power in _POWERS[1:]:
        found[powers <= power] = found[powers <= power].clip(0) ** 2
    return found - shifts[:, None]


def _quantiles(rows: Array) -> Array:
    """NumPy's nanquantile takes the rows one at a time."""
    counts = np.isfinite(rows).sum(axis=1, keepdims=True)
    places = (_CHANCES * counts).astype(int).clip(max=rows.shape[1] - 1)
    return np.nan_to_num(np.take_along_axis(np.sort(rows, axis=1), places, 1))
