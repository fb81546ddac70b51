"""`Forecaster`: the next values of a series, or of many, from a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fitling.api.pages import write_page
from fitling.api.setup import controls_for
from fitling.engines.spreading import map_over
from fitling.errors import FitlingError, check_count, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.cells import label_of
from fitling.files.tables import find_column, name_key
from fitling.graph.node import Array
from fitling.report import text
from fitling.report.page import Page
from fitling.tasks.backtest import Backtest
from fitling.tasks.frames import as_frame, column, finite_numbers
from fitling.tasks.series_model import Choices, Series, SeriesModel, TooShort
from fitling.tasks.timeline import Timeline, shown

MOST_STEPS_AHEAD = 10_000
_MOST_ROWS_IN_A_PAGE = 200


def as_rows(forecast: pd.DataFrame) -> list[list[Any]]:
    """A forecast as text, for a table."""
    cells = [
        [text.figure(value, 5) for value in values]
        if name in ("forecast", "lower", "upper")
        else values.astype(str)
        for name, values in forecast.items()
    ]
    return [list(forecast.columns), *map(list, zip(*cells, strict=True))]


class Forecaster:
    """Predicts each value from those before it, the season, and columns that are known in advance.

    `model` is None (a blend of linear and network models), "linear", "network", or any model of
    your own, which gets the lags, oldest first, and then the known columns.
    """

    def __init__(
        self,
        lags: int | None = None,
        model: Any = None,
        *,
        theta: Any = None,
        season: float | None = None,
        seed: int = 0,
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        if lags is not None:
            check_count("lags", lags)
        if season is not None and not season >= 2:
            raise FitlingError(f"A season lasts at least 2 steps, not {season}.")
        self.lags, self.model, self.theta, self.season = lags, model, theta, season
        self._controls = controls_for(engine, threads, seed)
        self._models: dict[Any, SeriesModel] = {}
        self._can_refit = True

    def fit(
        self,
        table: Any,
        time: str | None = None,
        target: str | None = None,
        known: Sequence[str] = (),
        by: str | None = None,
        client: Any = None,
    ) -> Self:
        """Without `time`, the rows are taken as consecutive steps. `by` names each row's series."""
        frame = as_frame(table)
        names = list(frame.columns)
        if target is None and len(names) != 1 + bool(time):
            raise FitlingError(f"Name the column to forecast with target=, from {names[:20]}.")
        self.time, self.by = (name and find_column(name, names) for name in (time, by))
        self.target = (
            find_column(target, names)
            if target is not None
            else next(n for n in names if n != self.time)
        )
        self.known = [
            find_column(name, names)
            for name in ([known] if isinstance(known, str) else known or ())
        ]
        if self.target in (*self.known, self.time, self.by):
            raise FitlingError(
                f"{self.target!r} is the target, so it cannot also be known, or be the time or the group."
            )
        self._day_first = column(frame, self.time).day_first() if self.time else None
        self._levels = {
            name: sorted(set(cells.labels()) - {None})
            for name in self.known
            if (cells := column(frame, name)).kind() == "category"
        }
        groups, values = self._groups(frame), finite_numbers(column(frame, self.target))
        times = (
            self._times(frame)
            if self.time
            else pd.Series(groups).groupby(groups, dropna=False).cumcount().to_numpy()
        )
        self.timeline = Timeline.of(times)
        steps, columns = self.timeline.steps(times), self._known_columns(frame)
        series = {
            group: self._series(group, steps[rows], values[rows], columns[rows])
            for group, rows in _rows_by(groups).items()
        }
        jobs = [(group, one, self._choices(one)) for group, one in series.items()]
        self._models = dict(
            zip(
                series,
                map_over(_fit_series, jobs, replace(self._controls.hardware, client=client)),
                strict=True,
            )
        )
        self._can_refit = True
        return self

    def _groups(self, frame: pd.DataFrame) -> Array:
        if not self.by:
            return np.full(len(frame), None)
        cells = column(frame, self.by)
        if (is_missing := pd.isna(labels := cells.labels())).any():
            raise FitlingError(
                f"In row {frame.index[np.argmax(is_missing)]}, the column {self.by!r} is empty. Fill it, or drop the row."
            )
        return cells.series.to_numpy() if cells.is_numeric else labels

    def _times(self, frame: pd.DataFrame) -> Array:
        assert self.time
        cells = column(frame, self.time, self._day_first)
        times = (
            finite_numbers(cells)
            if cells.kind() == "number"
            else cells.dates(in_utc_if_hourly=True)
        )
        if (is_missing := pd.isna(times)).any():
            raise FitlingError(
                f"In row {frame.index[np.argmax(is_missing)]}, the time is missing. Fill it, or drop the row."
            )
        return times

    def _known_columns(self, frame: pd.DataFrame) -> Array:
        parts = [np.empty((len(frame), 0))]
        for name in self.known:
            cells = column(frame, name)
            if name in self._levels:
                labels = cells.labels()[:, None]
                parts.append(
                    np.where(
                        pd.isna(labels), np.nan, labels == np.array(self._levels[name], object)
                    )
                )
            else:
                parts.append(finite_numbers(cells)[:, None])
        return np.hstack(parts)

    def _series(self, group: Any, steps: Array, values: Array, known: Array) -> Series:
        self._refuse_repeats(group, steps)
        if not (observed := steps[np.isfinite(values)]).size:
            raise FitlingError(f"{_prefix(group)}The column {self.target!r} holds no values.")
        first, kept = int(observed.min()), steps >= observed.min()
        grid = np.full((steps.max() - first + 1, 1 + known.shape[1]), np.nan)
        grid[steps[kept] - first] = np.column_stack([values, known])[kept]
        return Series(first, grid[: observed.max() - first + 1, 0].copy(), grid[:, 1:].copy())

    def _refuse_repeats(self, group: Any, steps: Array) -> None:
        distinct, counts = np.unique(steps, return_counts=True)
        if (counts > 1).any():
            raise FitlingError(
                f"{_prefix(group)}The time {shown(self.timeline.times(distinct[counts > 1])[0])} is repeated. Add up "
                "or drop the repeats or, if the table holds several series, name their column with by."
            )

    def _choices(self, series: Series) -> Choices:
        return Choices(
            self.lags,
            self.model,
            [self.season] if self.season else self.timeline.seasons(),
            self._controls,
            self.theta,
        )

    def _check(self, horizon: int, level: float) -> None:
        if not self._models:
            raise FitlingError("This Forecaster is not fitted yet. Call fit first.")
        check_count("horizon", horizon)
        if horizon > MOST_STEPS_AHEAD:
            raise FitlingError(
                f"The horizon is {horizon:,} steps, and the limit is {MOST_STEPS_AHEAD:,}."
            )
        if not 0 < level < 1:
            raise FitlingError(f"level is a probability such as 0.9, not {level}.")

    def predict(self, horizon: int = 1, future: Any = None, level: float = 0.9) -> pd.DataFrame:
        """The columns time, forecast, lower and upper. `future` gives the known columns' next values."""
        self._check(horizon, level)
        frame, parts = None if future is None or not self.known else as_frame(future), []
        for group, model in self._models.items():
            steps = model.series.first_step + len(model.series.values) + np.arange(horizon)
            found = model.forecast(horizon, self._coming(group, model.series, steps, frame), level)
            parts.append(
                self._labelled(
                    group,
                    time=self.timeline.times(steps),
                    **dict(zip(("forecast", "lower", "upper"), found, strict=True)),
                )
            )
        return pd.concat(parts, ignore_index=True)

    def predict_rows(self, future: pd.DataFrame) -> dict[str, Array]:
        """The forecast and its 90% interval for each row of a table of coming times."""
        found = np.empty((3, len(future)))
        models = {label_of(group): (group, model) for group, model in self._models.items()}
        for label, rows in _rows_by(self._groups(future)).items():
            if label_of(label) not in models:
                raise FitlingError(f"There is no series {label!r}. {suggest(str(label), models)}")
            (group, model), own = models[label_of(label)], future.iloc[rows]
            following = model.series.first_step + len(model.series.values)
            ahead = self._steps_in(own, following) - following
            if ahead.min() < 0:
                last = shown(self.timeline.times(np.array([following - 1]))[0])
                raise FitlingError(
                    f"{_prefix(group)}This forecaster predicts times after {last}. To start from new data, run `fitling forecast` on them."
                )
            self._check(horizon := int(ahead.max()) + 1, 0.9)
            known = self._coming(
                group, model.series, following + np.arange(horizon), own if self.known else None
            )
            found[:, rows] = np.array(model.forecast(horizon, known, 0.9))[:, ahead]
        return dict(zip(("prediction", "lower", "upper"), found, strict=True))

    def _steps_in(self, future: pd.DataFrame, following: int) -> Array:
        """By their times if they have any, and else one after another."""
        is_timed = self.time and _has_column(future, self.time)
        return (
            self.timeline.steps(self._times(future))
            if is_timed
            else following + np.arange(len(future))
        )

    @property
    def engine(self) -> str:
        """What trained the networks, or "numpy" where all the models are linear."""
        return min(member.engine for model in self._models.values() for member in model.members)

    def _labelled(self, group: Any, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {(f"{self.by}_" if self.by in columns else self.by): group} | columns
            if self.by
            else columns
        )

    def _coming(
        self, group: Any, series: Series, steps: Array, future: pd.DataFrame | None
    ) -> Array:
        """The known columns at the coming steps: from `future`, or from rows that had no target."""
        known = np.full((len(steps), series.known.shape[1]), np.nan)
        given = series.known[len(series.values) :][: len(steps)]
        known[: len(given)] = given
        if future is not None:
            if self.by and _has_column(future, self.by):
                future = future[[label_of(own) == label_of(group) for own in self._groups(future)]]
            own = self._steps_in(future, steps[0])
            self._refuse_repeats(group, own)
            wanted = np.isin(own, steps)
            known[own[wanted] - steps[0]] = self._known_columns(future)[wanted]
        if (is_missing := np.isnan(known).any(axis=1)).any():
            raise FitlingError(
                f"{_prefix(group)}The forecast needs the future values of {self.known}, and has none for "
                f"{shown(self.timeline.times(steps[is_missing])[0])}. Give them in future, a row for each step."
            )
        return known

    def backtest(
        self, horizon: int = 1, origins: int = 8, level: float = 0.9, client: Any = None
    ) -> Backtest:
        """Forecasts each of the last `origins` horizons, fitting everything anew on what came before."""
        self._check(horizon, level)
        check_count("origins", origins)
        if not self._can_refit:
            raise FitlingError(
                "A backtest fits your model anew, and a model file does not hold its source. Fit it first."
            )
        jobs = [
            (group, model.series, self._choices(model.series), count, horizon, level)
            for group, model in self._models.items()
            for count in range(
                len(model.series.values) - origins * horizon, len(model.series.values), horizon
            )
            if count >= len(model.series.values) / 3
        ]
        parts = []
        for (group, series, _, count, *_), found in zip(
            jobs,
            map_over(_look_ahead, jobs, replace(self._controls.hardware, client=client)),
            strict=True,
        ):
            if found:
                times = self.timeline.times(series.first_step + count + np.arange(-1, horizon))
                parts.append(
                    self._labelled(
                        group,
                        origin=times[0],
                        time=times[1:],
                        step=np.arange(1, horizon + 1),
                        **found,
                    )
                )
        if not parts:
            raise TooShort(f"The series is too short for a backtest over {horizon} steps.")
        return Backtest(pd.concat(parts, ignore_index=True).dropna(subset="actual"), level)

    def observed(self) -> pd.DataFrame:
        """The series as they were read, with NaN in their gaps."""
        series = {group: model.series for group, model in self._models.items()}
        parts = [
            self._labelled(
                g,
                time=self.timeline.times(s.first_step + np.arange(len(s.values))),
                actual=s.values,
            )
            for g, s in series.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def plot(
        self,
        horizon: int = 12,
        future: Any = None,
        *,
        backtest: Backtest | None = None,
        group: Any = None,
        level: float = 0.9,
        ax: Any = None,
    ) -> Any:
        """The end of a series, its forecast with the interval, and a backtest's forecasts if given."""
        from fitling.report import plots

        frames = [
            self.observed(),
            self.predict(horizon, future, level),
            *([backtest.forecasts] if backtest else []),
        ]
        if self.by:
            group = next(iter(self._models)) if group is None else group
            if group not in self._models:
                raise FitlingError(
                    f"There is no series {group!r}. {suggest(str(group), map(str, self._models))}"
                )
            frames = [frame[frame.iloc[:, 0] == group] for frame in frames]
        past, coming, *earlier = frames
        shown_steps = max(6 * horizon, 60, *(round(1.5 * len(frame)) for frame in earlier))
        runs = [run for frame in earlier for _, run in frame.groupby("origin")]
        return plots.forecast(
            ax,
            past.tail(shown_steps),
            coming,
            runs,
            level,
            self.target + f" ({group})" * bool(self.by),
        )

    def report(
        self,
        path: PathLike,
        horizon: int = 12,
        future: Any = None,
        backtest: Backtest | None = None,
    ) -> None:
        """Writes an HTML page with the forecast, and a backtest if one is given."""
        page = Page(f"Forecast of {self.target}", repr(self).splitlines())
        page.pictures["The forecast"] = lambda ax: self.plot(
            horizon, future, backtest=backtest, ax=ax
        )
        page.tables["The next values"] = as_rows(
            self.predict(horizon, future).head(_MOST_ROWS_IN_A_PAGE)
        )
        if backtest:
            page.tables[backtest.heading()] = backtest.rows()[:_MOST_ROWS_IN_A_PAGE]
        write_page(path, page)

    def __repr__(self) -> str:
        if not self._models:
            return f"Forecaster(lags={self.lags}, model={self.model!r})"
        values = np.concatenate([model.series.values for model in self._models.values()])
        gaps = f", and {np.isnan(values).sum():,} missing" * bool(np.isnan(values).any())
        said = f"{self.target!r}: {np.isfinite(values).sum():,} values at steps of {self.timeline.describe()}{gaps}"
        return (
            f"{said}, in {len(self._models):,} series"
            if self.by
            else f"{said}\nModel: {self._models[None].describe()}"
        )

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens. It holds the series too, which a forecast starts from."""
        model_file.write(path, "forecaster", self.to_record())

    def to_record(self) -> dict[str, Any]:
        self._check(1, 0.5)
        is_own = self.model not in (None, "linear", "network") and not isinstance(self.model, str)
        return {
            "settings": {
                "lags": self.lags,
                "model": None if is_own else self.model,
                "season": self.season,
                "seed": self._controls.seed,
            },
            "timeline": asdict(self.timeline),
            "models": [[group, model.to_record()] for group, model in self._models.items()],
            "_can_refit": self._can_refit and not is_own and self.theta is None,
            **{name: getattr(self, name) for name in _SAVED},
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Forecaster:
        forecaster = cls(**record["settings"])
        vars(forecaster).update({name: record[name] for name in (*_SAVED, "_can_refit")})
        forecaster.timeline = Timeline(**record["timeline"])
        forecaster._models = {
            group: SeriesModel.from_record(model) for group, model in record["models"]
        }
        return forecaster


_SAVED = ("time", "target", "known", "by", "_day_first", "_levels")


def _prefix(group: Any) -> str:
    return "" if group is None else f"In the series {group!r}: "


def _has_column(frame: pd.DataFrame, name: str) -> bool:
    return name_key(name) in map(name_key, frame.columns)


def _rows_by(groups: Array) -> dict[Any, Array]:
    codes, distinct = pd.factorize(groups, use_na_sentinel=False)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {
        None if pd.isna(group) else group: own
        for group, own in zip(distinct.tolist(), rows, strict=True)
    }


def _fit_series(job: tuple[Any, Series, Choices]) -> SeriesModel:
    group, series, choices = job
    try:
        return SeriesModel.fit(series, choices)
    except FitlingError as error:
        raise type(error)(f"{_prefix(group)}{error}") from error


def _look_ahead(job: tuple[Any, Series, Choices, int, int, float]) -> dict[str, Array] | None:
    """The forecast after `count` steps, beside what happened. None where too little came before."""
    _, series, choices, count, horizon, level = job
    past = series.until(count)
    try:
        model = SeriesModel.fit(past, choices)
    except TooShort:
        return None
    found = model.forecast(horizon, series.known[count : count + horizon], level)
    season = next((round(season) for season in choices.seasons if season <= count), 1)
    naive = past.filled[count - season + np.arange(horizon) % season]
    actual = series.actual(np.array([count]), horizon)[0]
    return {
        "actual": actual,
        **dict(zip(("forecast", "lower", "upper"), found, strict=True)),
        "naive": naive,
    }
