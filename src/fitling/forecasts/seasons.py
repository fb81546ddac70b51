"""Seasons as profiles: an effect for each place in a cycle, of any length and any shape.

How far a profile looks back, how much it is smoothed and how far it is believed all follow from
how well each cycle is predicted by the others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitling.forecasts.series import mean_of, slope_of
from fitling.graph.node import Array, Shape

_MEMORIES = (1.0, 0.93, 0.8, 0.6)
"""What a cycle weighs, beside the one after it."""
_MOST_CYCLES, _LEAST_CYCLES = 128, 1.4
_LONG_SEASON, _WIDEST_BLUR = 30, 1 / 8
_DOUBT = 4.0
"""A season with this much evidence, as a t statistic squared, is half believed."""
_NOTHING = 0.002
_LEANING = 1.1
"""A season multiplies, unless that leaves this much more unexplained than adding does."""


class Effect(NamedTuple):
    """A value is its adjusted value times the factor, plus the term."""

    factor: Array
    term: Array

    def on(self, adjusted: Array) -> Array:
        return adjusted * self.factor + self.term

    def joined(self, sizes: Array, multiplies: Array) -> Effect:
        multiplies = multiplies[:, None]
        factor = self.factor * np.where((own := 1 + sizes * multiplies) > _NOTHING, own, 0)
        return Effect(factor, self.term + sizes * ~multiplies)

    @classmethod
    def none(cls, shape: Shape) -> Effect:
        return cls(np.ones(shape), np.zeros(shape))


@dataclass(frozen=True)
class Seasons:
    periods: list[float]
    profiles: list[Array]
    """For each period, a row for each series: its effects in the coming cycle."""
    multiplies: Array

    def at(self, clocks: Mapping[float, Array], shape: Shape) -> Effect:
        effect = Effect.none(shape)
        for period, profile in zip(self.periods, self.profiles, strict=True):
            sizes = np.take_along_axis(profile, (clocks[period] % period).astype(int), 1)
            effect = effect.joined(sizes, self.multiplies)
        return effect


class Decomposition(NamedTuple):
    seasons: Seasons
    fitted: Effect
    unseen: Effect
    """Each cycle's effects as the other cycles give them, which is as hard as forecasting it."""


def decomposed(values: Array, clocks: Mapping[float, Array]) -> Decomposition:
    """Each season's period has a clock, which counts steps as that season goes by them."""
    periods = [period for period in clocks if _LEAST_CYCLES * period <= values.shape[1]]
    # How a day's shape is drifting shows only once the week's is known, so it has a second turn.
    periods += periods[:1] * (len(periods) > 1)
    never = np.zeros(len(values), bool)
    adding, added = _profiled(values, clocks, periods, never)
    may_multiply = np.nanmin(values, axis=1, initial=0) >= 0
    if not (periods and may_multiply.any()):
        return adding
    multiplying, multiplied = _profiled(values, clocks, periods, may_multiply)
    multiplies = may_multiply & (multiplied < _LEANING * added)

    def chosen(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
        return [np.where(multiplies[:, None], a, b) for a, b in zip(first, second, strict=True)]

    profiles = chosen(multiplying.seasons.profiles, adding.seasons.profiles)
    effects = (Effect(*chosen(a, b)) for a, b in zip(multiplying[1:], adding[1:], strict=True))
    return Decomposition(Seasons(periods, profiles, multiplies), *effects)


def trend_of(values: Array, period: float) -> Array:
    """The mean over the cycle around each step. At the ends it follows the series' slope."""
    is_seen, (_, length), lag = np.isfinite(values), values.shape, round(period)
    rises = values[:, lag:] - values[:, :-lag]
    has_rises = np.isfinite(rises)
    slope = np.where(has_rises.any(1), mean_of(rises, has_rises) / lag, slope_of(values, is_seen))
    line, first = slope[:, None] * np.arange(length), is_seen.argmax(axis=1)[:, None]
    # Where values are missing, the mean of one cycle would hold some of the season.
    is_gappy = is_seen.sum(axis=1, keepdims=True) < 0.95 * (length - first)
    width = np.where(is_gappy, 3 * lag, lag)
    parts = np.stack([np.where(is_seen, values - line, 0), is_seen])
    sums = np.pad(parts.cumsum(axis=2), [(0, 0), (0, 0), (1, 0)])
    totals = np.zeros(parts.shape)
    for reach in (width // 2, (width - 1) // 2):
        start = np.maximum(np.minimum(np.arange(length) - reach, length - width), first)[None]
        stop = np.minimum(start + width, length)
        totals += np.take_along_axis(sums, stop, 2) - np.take_along_axis(sums, start, 2)
    return line + totals[0] / np.maximum(totals[1], 1)


def _profiled(
    values: Array,
    clocks: Mapping[float, Array],
    periods: list[float],
    multiplies: Array,
) -> tuple[Decomposition, Array]:
    """With the mean square that is left unexplained."""
    is_seen, profiles = np.isfinite(values), list[Array]()
    fitted = unseen = Effect.none(values.shape)
    trend = np.zeros(values.shape)
    for k, period in enumerate(periods):
        trend = trend_of(values - fitted.term, period)
        if profiles:
            trend /= trend_of(np.where(is_seen, fitted.factor, np.nan), period).clip(0.05)
        expected = fitted.on(trend)
        units = np.where(multiplies[:, None], np.maximum(expected, 0), 1) * is_seen
        cycles = _Cycles(np.where(is_seen, values - expected, 0), units, clocks[period], period)
        own, others = cycles.profiles(_MEMORIES[:1] if period in periods[k + 1 :] else _MEMORIES)
        profiles.append(own[:, 0])
        fitted = fitted.joined(cycles.by_step(own), multiplies)
        unseen = unseen.joined(cycles.by_step(others), multiplies)
    left = mean_of((values - unseen.on(trend)) ** 2, is_seen)
    return Decomposition(Seasons(periods, profiles, multiplies), fitted, unseen), left


class _Cycles:
    """What a season has to explain, by series, cycle (the latest first) and place in the cycle."""

    def __init__(self, rests: Array, units: Array, clock: Array, period: float) -> None:
        ages = (clock[:, -1:] // period - clock // period).astype(int).clip(0)
        count = min(int(ages.max()) + 1, _MOST_CYCLES)
        self.shape = len(rests), count, math.ceil(period)
        where = (
            np.arange(len(rests))[:, None],
            ages.clip(max=count - 1),
            (clock % period).astype(int),
        )
        self.cells, self.period = np.ravel_multi_index(where, self.shape), period
        self.rests, self.units = (self._summed(part * (ages < count)) for part in (rests, units))
        self._in_order = rests, units

    def _summed(self, values: Array) -> Array:
        totals = np.bincount(self.cells.ravel(), values.ravel(), math.prod(self.shape))
        return totals.reshape(self.shape)

    def by_step(self, effects: Array) -> Array:
        return effects.ravel()[self.cells]

    def profiles(self, memories: Sequence[float]) -> tuple[Array, Array]:
        """The effects in each cycle: from all the cycles, and from the others alone."""
        own, others, best = np.zeros(self.shape), np.zeros(self.shape), np.zeros(len(self.rests))
        apart = abs(np.subtract.outer(*[np.arange(self.shape[1])] * 2))
        is_long = self.period > _LONG_SEASON
        blurs = [
            3**k for k in range(12) if not k or (is_long and 3**k < self.period * _WIDEST_BLUR)
        ]
        for blur, memory in itertools.product(blurs, memories):
            parts = _blurred(self.rests, blur), _blurred(self.units, blur)
            weights = memory**apart * (apart > 0)
            rests, units = (weights @ part for part in parts)
            effects = _ratio(rests, units)
            expected = effects * self.units
            match, size = (np.einsum("scp,scp->s", expected, a) for a in (self.rests, expected))
            share = _ratio(match, size).clip(0, 1)
            gain = share * (2 * match - share * size)
            is_better, best = gain > best * 1.001, np.maximum(gain, best)
            share = share[is_better, None, None]
            others[is_better] = share * effects[is_better]
            pooled = (rests + parts[0])[is_better], (units + parts[1])[is_better]
            own[is_better] = share * _ratio(*pooled)
        belief = self._belief(best, others)[:, None, None]
        return belief * own, belief * others

    def _belief(self, gain: Array, effects: Array) -> Array:
        """Two slow curves can match by chance, so errors that run on count as fewer."""
        rests, units = self._in_order
        expected = self.by_step(effects) * units
        errors = rests - expected
        runs = [_ratio((a[:, 1:] * a[:, :-1]).sum(1), (a * a).sum(1)) for a in (errors, expected)]
        running = (runs[0] * runs[1]).clip(0, 0.999)
        count = np.count_nonzero(effects * self.units, axis=(1, 2)) * (1 - running) / (1 + running)
        left = np.maximum((self.rests**2).sum(axis=(1, 2)) - gain, 0)
        return _ratio((count * gain) ** 2, (count * gain) ** 2 + (_DOUBT * left) ** 2)


def _blurred(cells: Array, width: int) -> Array:
    """Sums over neighbouring places, around the cycle."""
    if width == 1:
        return cells
    sums = np.pad(cells, [(0, 0), (0, 0), (width // 2 + 1, width // 2)], "wrap").cumsum(axis=2)
    return sums[..., width:] - sums[..., :-width]


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 1e-12)
