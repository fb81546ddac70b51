"""The default forecast, for a batch of series: seasons, and a blend of models of the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitling.engines import Hardware
from fitling.files.records import Record, built
from fitling.forecasts import pooled, smoothing
from fitling.forecasts.autoregression import echoes, lag_weights
from fitling.forecasts.known import KnownEffects
from fitling.forecasts.seasons import Effect, Seasons, decomposed
from fitling.forecasts.series import Forecast, Panel, Series, mean_of, row_length
from fitling.forecasts.smoothing import Smoothers
from fitling.forecasts.spikes import tamed
from fitling.forecasts.spread import Spread, between
from fitling.forecasts.timeline import Calendar
from fitling.graph.node import Array
from fitling.models.predictor import Predictor

NAMES = [*smoothing.NAMES, "lags about a slow level"]
_USUAL_SHARES = np.array([3, 2, 3, 0.3, 0.01, 0.1])
_SLOW = NAMES.index("a slow level")
_LATEST_STEPS, _MOST_ORIGINS, _MOST_LAGS = 2048, 256, 24
_LEADS = np.array([1, 2, 3, 5, 8, 12, 18, 28, 44, 70, 110, 170, 270, 430, 680])
"""The steps ahead at which past errors are measured. Between them, all is interpolated."""
_SHARPNESS, _MOST_SHARPNESS, _FEW_ERRORS = 0.25, 50, 3
_FAINTEST = 0.02
"""A value at which the seasons' factor is less than this says nothing of the level."""
_INTERMITTENT, _TOO_FEW = 0.4, 2
"""A share of zeros, and a count of values."""


@dataclass(frozen=True)
class Blend:
    """Each array has a row for each series. Inside, a series is in units of its own spread."""

    units: Array
    is_positive: Array
    is_whole: Array
    is_intermittent: Array
    spikes: Array
    """How many values were left out as such."""
    known: KnownEffects
    seasons: Seasons
    smoothers: Smoothers
    seen: Array
    recent: Array
    """The latest adjusted values, newest first."""
    lags: Array
    shares: Array
    """By series, lead and model."""
    pooling: Array
    """The share of the network that all the series have in common."""
    spread: Spread

    @classmethod
    def fit(
        cls, calendar: Calendar, hardware: Hardware, pools: bool, series: Sequence[Series]
    ) -> tuple[Blend, pooled.Lessons | None]:
        panel = Panel.of(series)
        clocks = calendar.clocks(panel.steps)
        units, kinds = _units_of(panel.values), _kinds_of(panel.values)
        panel = replace(panel, values=panel.values / units[:, None])
        known = KnownEffects.fit(panel, clocks)
        added, plausible, is_spike = _screened(panel, known, clocks)
        values = np.where(is_spike, np.nan, plausible)
        seasons, *both = decomposed(values - added, clocks)
        latest = np.s_[:, -_LATEST_STEPS:]
        fitted, unseen = (Effect(e.factor[latest], (e.term + added)[latest]) for e in both)
        values = values[latest]
        adjusted, weights = _adjusted(values, fitted)
        counts = np.isfinite(values).sum(axis=1)
        is_intermittent = kinds[0] & (mean_of(values == 0, weights) > _INTERMITTENT)

        smoothers = Smoothers.fit(adjusted, weights, hardware)
        states = smoothers.run(adjusted, weights, 0, hardware)
        length, has_begun = values.shape[1], (weights > 0).cumsum(axis=1) > 0
        slow = states[:, :, 0, _SLOW]
        lags = lag_weights(adjusted - slow, weights, min(length // 16, _MOST_LAGS))
        first = np.take_along_axis(adjusted, has_begun.argmax(axis=1)[:, None], 1)
        history = np.where(has_begun, _filled(adjusted, weights, states), first)
        recent = _windows(first.repeat(_MOST_LAGS, axis=1), history)[:, 1:]

        leads = _LEADS[: np.searchsorted(_LEADS, length / 2)]
        origins = np.unique(np.arange(_MOST_ORIGINS) * (length - 2) // (_MOST_ORIGINS - 1))
        past = _paths(smoothers, lags, states[:, origins], recent[:, origins], leads)
        is_compared = has_begun[:, None, origins] & (origins + leads[:, None] < length)
        targets = (origins + leads[:, None]).clip(max=length - 1)
        wanted, worth = adjusted[:, targets], weights[:, targets] * is_compared
        shares = _shares(past, wanted, worth, leads, counts)
        # Mostly zeros are best matched by zero, but what a user needs is their rate.
        shares[is_intermittent | (counts <= _TOO_FEW)] = np.arange(len(NAMES)) == _SLOW
        blended = np.einsum("slom,slm->slo", past, shares)
        forecasts = Effect(*(part[:, targets] for part in unseen)).on(blended)
        actual = np.where(is_compared, plausible[latest][:, targets], np.nan)
        spread = Spread.of(forecasts, actual, leads, counts, kinds[0])

        smoothers = replace(smoothers, level=states[:, -1, 0], slope=states[:, -1, 1])
        blend = cls(
            units,
            *kinds,
            is_intermittent=is_intermittent,
            spikes=is_spike.sum(axis=1),
            known=known,
            seasons=seasons,
            smoothers=smoothers,
            seen=weights.sum(axis=1),
            recent=recent[:, -1].copy(),
            lags=lags,
            shares=shares,
            pooling=np.zeros(len(series)),
            spread=spread,
        )
        if not pools:
            return blend, None
        wanted = np.where((worth > 0) & ~is_intermittent[:, None, None], wanted, np.nan)
        return blend, pooled.Lessons.of(recent[:, origins], wanted, blended)

    def forecast(
        self, known: Array, clocks: Mapping[float, Array], level: float, network: Predictor | None
    ) -> Forecast:
        """The arrays are by series and step ahead."""
        ahead, leads = np.arange(1, known.shape[1] + 1), _LEADS[: self.shares.shape[1]]
        adjusted = self._blended(ahead)
        if network:
            own = _LEADS[: pooled.LEADS]
            misses = pooled.forecasts(network, self.recent) - self._blended(own)
            misses *= own <= self.spread.counts[:, None] / 2  # It may have learnt no longer leads.
            adjusted += self.pooling[:, None] * misses @ between(own, ahead)
        floors, units = np.where(self.is_positive, 0, -np.inf)[:, None], self.units[:, None]
        effect = self._effect(known, clocks)
        centre, flat = (np.maximum(effect.on(own), floors) for own in (adjusted, adjusted[:, :1]))
        lower, upper = (units * end for end in self.spread.around(centre, flat, leads, level))
        lower, upper = (np.where(self.is_whole[:, None], np.rint(e), e) for e in (lower, upper))
        centre *= units
        found = centre, lower.clip(floors, centre), np.maximum(upper, centre)
        return Forecast(*np.where(self.known.is_closed(known), 0, found))

    def _blended(self, ahead: Array) -> Array:
        smoothers, leads = self.smoothers, _LEADS[: self.shares.shape[1]]
        state = np.stack([smoothers.level, smoothers.slope], axis=1)
        paths = _paths(smoothers, self.lags, state[:, None], self.recent[:, None], ahead)[:, :, 0]
        return np.einsum("shm,shm->sh", paths, between(leads, ahead).T @ self.shares)

    def _effect(self, known: Array, clocks: Mapping[float, Array]) -> Effect:
        factor, term = self.seasons.at(clocks, known.shape[:2])
        return Effect(factor, term + self.known.added(known))

    def after(
        self, longer: Sequence[Series], counts: Array, calendar: Calendar, hardware: Hardware
    ) -> Blend:
        """With its state moved on through so many of the last values, and nothing fitted again."""
        panel = Panel.of(longer)
        clocks, (is_positive, is_whole) = calendar.clocks(panel.steps), _kinds_of(panel.values)
        panel = replace(panel, values=panel.values / self.units[:, None])
        _, values, is_spike = _screened(panel, self.known, clocks)
        rows, length = np.arange(len(longer)), values.shape[1]
        to_the_front = (np.arange(row_length(int(counts.max()))) - counts[:, None]) % length
        is_new = np.arange(to_the_front.shape[1]) < counts[:, None]
        adjusted, weights = (
            np.take_along_axis(part, to_the_front, 1) * is_new
            for part in _adjusted(
                np.where(is_spike, np.nan, values), self._effect(panel.known, clocks)
            )
        )
        states = self.smoothers.run(adjusted, weights, self.seen, hardware)
        before = np.stack([self.smoothers.level, self.smoothers.slope], axis=1)
        state = np.where(counts[:, None, None] > 0, states[rows, counts - 1], before)
        return replace(
            self,
            smoothers=replace(self.smoothers, level=state[:, 0], slope=state[:, 1]),
            seen=self.seen + weights.sum(axis=1),
            recent=_windows(self.recent, _filled(adjusted, weights, states))[rows, counts],
            is_positive=is_positive,
            is_whole=is_whole,
            spikes=is_spike.sum(axis=1),
        )

    def remarks(self, calendar: Calendar) -> dict[str, int]:
        """For each, how many of the series it is true of."""
        sizes = defaultdict[float, Array](lambda: np.zeros(len(self.units)))
        for period, profile in zip(self.seasons.periods, self.seasons.profiles, strict=True):
            sizes[period] += profile.std(axis=1)
        least = _FAINTEST * self.recent.std(axis=1) + 1e-9
        found = {calendar.name(period): size > least for period, size in sizes.items()}
        found["Left out a lone spike or more"] = self.spikes > 0
        found["Zero whenever a known column says so"] = np.isfinite(self.known.closings).any(axis=1)
        found["Often zero, so the forecast is the rate"] = self.is_intermittent
        found["Too few values to learn from, so the forecast is their mean"] = (
            self.spread.counts <= _TOO_FEW
        )
        return {remark: int(is_true.sum()) for remark, is_true in found.items()}

    @classmethod
    def from_record(cls, record: Record) -> Blend:
        kinds = {
            "known": KnownEffects,
            "seasons": Seasons,
            "smoothers": Smoothers,
            "spread": Spread,
        }
        return built(cls, record, **{name: built(k, record[name]) for name, k in kinds.items()})


def _units_of(values: Array) -> Array:
    is_seen = np.isfinite(values)
    means = mean_of(values, is_seen)
    sizes = mean_of(abs(values - means[:, None]), is_seen) + 1e-9 * abs(means)
    return np.where(sizes > 0, sizes, 1)


def _kinds_of(values: Array) -> tuple[Array, Array]:
    """Which series were never negative, and which were always whole numbers."""
    least, fraction = (np.nanmin(own, axis=1, initial=0) for own in (values, -(values % 1)))
    return least == 0, fraction == 0


def _filled(adjusted: Array, weights: Array, states: Array) -> Array:
    return np.where(weights > 0, adjusted, states[:, :, 0, NAMES.index("a level")])


def _windows(recent: Array, later: Array) -> Array:
    """The recent values, newest first: as they are, and then after each of the later ones."""
    whole = np.hstack([recent[:, ::-1], later])
    return np.lib.stride_tricks.sliding_window_view(whole, _MOST_LAGS, 1)[..., ::-1]


def _screened(
    panel: Panel, known: KnownEffects, clocks: Mapping[float, Array]
) -> tuple[Array, Array, Array]:
    """What the known columns add, the open steps' values with spikes tamed, and the spikes."""
    added = known.added(panel.known)
    rest = np.where(known.is_closed(panel.known), np.nan, panel.values - added)
    is_spike = abs((plausible := tamed(rest, clocks)) - rest) > 0
    return added, plausible + added, is_spike


def _adjusted(values: Array, effect: Effect) -> tuple[Array, Array]:
    """With their weights: a quiet hour says little about the level, and a gap nothing."""
    weights = np.minimum(effect.factor, 1) * (np.isfinite(values) & (effect.factor > _FAINTEST))
    adjusted = (values - effect.term) / np.maximum(effect.factor, _FAINTEST)
    return np.where(weights > 0, adjusted, 0), weights


def _paths(smoothers: Smoothers, lags: Array, states: Array, recent: Array, leads: Array) -> Array:
    """By series, lead, origin and model, from the states and recent values at each origin."""
    levels, slopes = states[:, :, 0], states[:, :, 1]
    paths = np.empty((len(states), len(leads), states.shape[1], len(NAMES)))
    paths[..., :-1] = levels[:, None] + smoothers.reach(leads)[:, :, None] * slopes[:, None]
    departures = recent[..., : lags.shape[1]] - levels[..., _SLOW, None]
    paths[..., -1] = levels[:, None, :, _SLOW] + echoes(lags, leads) @ departures.swapaxes(1, 2)
    return paths


def _shares(paths: Array, actual: Array, weights: Array, leads: Array, counts: Array) -> Array:
    """By series, lead and model. A short series' errors move them little from the usual ones."""
    errors = np.einsum("slom,slo->slm", abs(paths - actual[..., None]), weights) + 1e-14
    excess = np.log(errors / errors.min(axis=2, keepdims=True))
    counted = weights.sum(axis=2, keepdims=True)
    for k in range(1, len(leads)):  # Where a lead has few errors, the one before it speaks too.
        excess[:, k] += (
            _FEW_ERRORS / (counted[:, k] + _FEW_ERRORS) * (excess[:, k - 1] - excess[:, k])
        )
    sharpness = np.minimum(_SHARPNESS * counts[:, None] / np.sqrt(leads), _MOST_SHARPNESS)
    merits = _USUAL_SHARES * np.exp(-sharpness[..., None] * excess)
    return merits / merits.sum(axis=2, keepdims=True)
