"""A forecast from the lags or the model that a user names, with intervals from its past errors."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

import numpy as np

from fitling.api.fitting import fit
from fitling.data.standardize import Standardizer
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.forecasts.lag_models import Design, run_forward, training_rows
from fitling.forecasts.series import Forecast, Series
from fitling.forecasts.timeline import Calendar
from fitling.graph.node import Array
from fitling.models.activations import relu
from fitling.models.blocks import dense
from fitling.models.model import ModelLike
from fitling.models.networks import stack
from fitling.models.parameters import Theta
from fitling.models.predictor import Predictor
from fitling.solve.ridge import Ridge
from fitling.solve.runtime import Runtime

_LEAST_ROWS_FOR_A_NETWORK = 500
_MOST_ORIGINS = 500
_LONGEST_SHORT_SEASON = 60
_MEMBERS = ("members", "trial_members")
_HELD_BACK = 0.3
_SHARPNESS = 4
"""A model whose error is a fifth larger than another's gets half its share."""
_FURTHEST = 3
"""In ranges of the series so far, for each of its lengths ahead."""
_NETWORK_UPDATES, _NETWORK_BATCH = 1500, 32


class GrowsWithoutBound(FitlingError):
    pass


@dataclass(frozen=True)
class Choices:
    lags: int | None
    model: ModelLike | None
    calendar: Calendar
    runtime: Runtime
    theta: Theta = None

    @property
    def has_lags(self) -> bool:
        return not (self.lags is None and self.model is None)


@dataclass(frozen=True)
class Member:
    design: Design
    in_logs: bool
    step: Ridge | Predictor
    name: str
    engine: str = "numpy"

    def paths(self, series: Series, origins: Array, horizon: int) -> Array:
        values = np.log(series.filled) if self.in_logs else series.filled
        with np.errstate(all="ignore"):
            extra = _extra(series, self.design, horizon)
            paths = run_forward(self.design, self.step, values, extra, origins, horizon)
            return np.exp(paths) if self.in_logs else paths


def _extra(series: Series, design: Design, horizon: int = 0) -> Array:
    count = len(series.values) + horizon
    calendar = design.calendar(series.first_step + np.arange(count))
    return np.hstack([calendar, series.known_until(count)])


@dataclass(frozen=True)
class LagBlend:
    members: list[Member]
    shares: Array
    trial_members: list[Member]
    """The same models, fitted without the latest values. Their errors there give the intervals."""
    trial_from: int
    is_held: bool
    """Whether forecasts are kept within reach of the series. A user's own model is left alone."""

    @classmethod
    def fit(cls, choices: Choices, series: Series) -> LagBlend | None:
        """None if the series is too short."""
        count, is_held = len(series.values), choices.model in (None, "linear", "network")
        trial_from = count - max(min(round(_HELD_BACK * count), 2 * _MOST_ORIGINS), 1)
        plans = _plans(series, choices)
        if not any(members := [_fitted(series, *plan, choices) for plan in plans]):
            return None
        pairs = zip(members, plans, strict=True)
        trials = [one and _fitted(series.until(trial_from), *plan, choices) for one, plan in pairs]
        if not any(trials):
            # On a very short series, the errors of the fit itself are all that there is.
            trials, trial_from = members, 1
        tried = [member for member, trial in zip(members, trials, strict=True) if member and trial]
        model = cls(tried, np.ones(1), list(filter(None, trials)), trial_from, is_held)
        horizon = int(np.clip(min(choices.calendar.seasons, default=6), 3, 12))
        paths, actual = model._trial_paths(series, horizon)
        errors = abs(paths - actual)[:, np.isfinite(actual)].mean(axis=1)
        errors = np.nan_to_num(errors, nan=np.inf) + 1e-300
        merits = np.nan_to_num((errors.min() / errors) ** _SHARPNESS, nan=1)
        kept = np.flatnonzero(merits > 0.05)
        best, their_trials = ([some[k] for k in kept] for some in (tried, model.trial_members))
        return cls(best, merits[kept] / merits[kept].sum(), their_trials, trial_from, is_held)

    def _paths(self, members: list[Member], series: Series, origins: Array, horizon: int) -> Array:
        paths = np.array([member.paths(series, origins, horizon) for member in members])
        if not self.is_held:
            return paths
        low, high = np.nanmin(series.values), np.nanmax(series.values)
        reach = (high - low) * (1 + _FURTHEST * np.arange(1, horizon + 1) / len(series.values))
        floor = np.maximum(low - reach, 0 if low >= 0 else -np.inf)
        return np.fmax(np.fmin(paths, high + reach), floor)

    def _trial_paths(self, series: Series, horizon: int) -> tuple[Array, Array]:
        """Only as far ahead as there are values to compare with."""
        origins = np.arange(self.trial_from, len(series.values))
        horizon, origins = min(horizon, len(origins)), origins[:: len(origins) // _MOST_ORIGINS + 1]
        padded = np.append(series.values, np.full(horizon, np.nan))
        actual = padded[origins[:, None] + np.arange(horizon)]
        return self._paths(self.trial_members, series, origins, horizon), actual

    def forecast(self, past: Series, known: Array, level: float) -> Forecast:
        """`known` holds the known columns at the coming steps."""
        series = replace(past, known=np.vstack([past.known[: len(past.values)], known]))
        origin, horizon = np.array([len(series.values)]), len(known)
        centre = self.shares @ self._paths(self.members, series, origin, horizon)[:, 0]
        if not np.isfinite(centre).all():
            raise GrowsWithoutBound(
                "The forecast grows without bound. Ask for a shorter horizon, or use another model."
            )
        paths, actual = self._trial_paths(past, horizon)
        trial = np.tensordot(self.shares, paths, 1)
        # Where the series moves in proportion to its size, so do the errors.
        in_logs = np.array([member.in_logs for member in self.members]) @ self.shares
        is_positive = in_logs > 0 and centre.min() > 0 and bool((trial > 0).all())
        sizes = (trial**in_logs, centre**in_logs) if is_positive else (1, 1)
        reach = _reach(abs(trial - actual) / sizes[0], horizon, level) * sizes[1]
        floor = 0 if np.nanmin(series.values) >= 0 and centre.min() >= 0 else -np.inf
        return Forecast(centre, np.maximum(centre - reach, floor), centre + reach)

    def to_record(self) -> Record:
        def record(member: Member) -> Record:
            step = member.step
            saved = asdict(step) if isinstance(step, Ridge) else step.to_record()
            return vars(member) | {"design": asdict(member.design), "step": saved}

        members = {name: list(map(record, getattr(self, name))) for name in _MEMBERS}
        return vars(self) | members

    @classmethod
    def from_record(cls, record: Record, series: Series) -> LagBlend:
        def member(saved: Record) -> Member:
            step = saved["step"]
            step = Predictor.from_record(step) if "graph" in step else built(Ridge, step)
            design = built(Design, saved["design"])
            lags, most = design.lags, max(len(series.values), 1)
            is_sound = lags.dtype.kind == "i" and 0 < lags.min() <= lags.max() == lags[0] <= most
            if not (is_sound and all(season > 0 for season in design.seasons)):
                raise FitlingError("the lags do not suit the series")
            return built(Member, saved, design=design, step=step)

        members = {name: list(map(member, record[name])) for name in _MEMBERS}
        model = built(cls, record, **members)
        if not 0 <= model.trial_from <= len(series.values):
            raise FitlingError("the trials do not suit the series")
        return model


def _reach(errors: Array, horizon: int, level: float) -> Array:
    """For each step ahead, the error that this share of past errors stayed within.

    Errors are pooled after dividing by their usual size at each step, which never shrinks.
    """
    counts = np.isfinite(errors).sum(axis=0)
    if not counts[:1].any():
        return np.full(horizon, np.inf)
    sound = max(int(np.sum(counts >= max(counts[0] / 3, 1))), 1)
    means = np.nansum(errors[:, :sound], axis=0) / np.maximum(counts[:sound], 1)
    usual = np.maximum.accumulate(means) + 1e-300
    pooled = (errors[:, :sound] / usual)[np.isfinite(errors[:, :sound])]
    further = usual[-1] * np.sqrt(np.arange(sound + 1, horizon + 1) / sound)
    return np.append(usual, further) * np.quantile(pooled, min(level * (1 + 1 / counts[0]), 1))


def _plans(series: Series, choices: Choices) -> list[tuple[Design, bool, ModelLike]]:
    """The models to try: each a design, whether it works in logarithms, and what kind it is."""
    count = int(np.isfinite(series.values).sum())
    seasons = [
        season
        for season in choices.calendar.seasons
        if count * (1 - _HELD_BACK) >= 1.3 * season + 8
    ]
    short = [round(season) for season in seasons if season <= _LONGEST_SHORT_SEASON]
    if choices.lags:
        lag_sets = [np.arange(1, choices.lags + 1)]
    else:
        season = short[0] if short else 4
        most = max(count // 6, 1)
        longer = [round(s) + k for s in seasons[1:2] if s <= min(most, 200) for k in (-1, 0, 1)]
        counts = dict.fromkeys(min(n, most) for n in (season + 1, min(4 * season, 48)))
        lag_sets = [np.unique([*range(1, n + 1), *longer]) for n in counts]
    if choices.model not in (None, "linear", "network"):
        return [(Design(lag_sets[0][::-1], (), False, False), False, choices.model)]
    logs = [False, True] if _suits_logs(series.filled) else [False]
    plans: list[tuple[Design, bool, ModelLike]] = []
    if choices.model != "network":
        for lags in lag_sets:
            # A wandering level; a steady one; a trend.
            for is_relative, has_trend in ((True, False), (False, False), (False, True)):
                cycles = short if is_relative else seasons
                design = Design(lags[::-1], cycles, has_trend, is_relative)
                plans += [(design, in_logs, "linear") for in_logs in logs]
    if choices.model == "network" or (choices.model is None and count >= _LEAST_ROWS_FOR_A_NETWORK):
        plans.append((Design(lag_sets[-1][::-1], seasons, False, True), False, "network"))
    return plans


def _suits_logs(values: Array) -> bool:
    """A value near zero is a huge jump in logarithms, which a forecast from there would magnify."""
    if len(values) < 2 or values.min() <= 0:
        return False
    plain, in_logs = abs(np.diff(values)), abs(np.diff(np.log(values)))
    return bool(in_logs.max() * plain.mean() <= 2 * plain.max() * in_logs.mean())


def _fitted(
    series: Series, design: Design, in_logs: bool, kind: ModelLike, choices: Choices
) -> Member | None:
    values = np.log(series.values) if in_logs else series.values
    features, y = training_rows(design, values, _extra(series, design))
    if len(y) < 3:
        return None
    name = f"{kind if kind in ('linear', 'network') else 'your model'} on {len(design.lags)} lags"
    name += " in logs" * in_logs + " about the recent level" * design.is_relative
    name += " with a trend" * design.has_trend
    if kind == "linear":
        ridge = Ridge.fit(features, y, Standardizer.of(features).factor)
        return Member(design, in_logs, ridge, name)
    hardware, seed = choices.runtime.hardware, choices.runtime.seed
    settings: Record = {"seed": seed, "engine": hardware.engine, "threads": hardware.threads}
    if kind == "network":
        kind = stack(dense(32, relu), dense(32, relu), dense(1))
        epochs = max(_NETWORK_UPDATES * _NETWORK_BATCH // len(y), 10)
        settings |= {"epochs": epochs, "batch_size": _NETWORK_BATCH}
    found = fit(kind, features, y, choices.theta, progress=False, **settings)
    if whole := found.model.whole:
        raise FitlingError(f"A forecaster's model must compile, for one row. {whole.why_called}")
    return Member(design, in_logs, found.known_predictor(), name, found.engine)
