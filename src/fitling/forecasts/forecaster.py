"""`Forecaster`: the next values of a series, or of many, from a table."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fitling.api.pages import write_page
from fitling.data.examples import Table
from fitling.data.labels import codes_among
from fitling.engines import Hardware
from fitling.errors import FitlingError, check_count, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.names import find_name
from fitling.files.records import Record, checked
from fitling.forecasts import pooled
from fitling.forecasts.backtest import Backtest, TooShort, look_ahead
from fitling.forecasts.collection import Collection
from fitling.forecasts.lag_blend import Choices, GrowsWithoutBound
from fitling.forecasts.series import Forecast
from fitling.forecasts.series_table import SeriesTable, prefix, series_frame
from fitling.forecasts.timeline import Calendar
from fitling.graph.node import Array
from fitling.models.model import ModelLike
from fitling.models.parameters import Theta
from fitling.pickling import HoldsFunctions
from fitling.report import text
from fitling.report.page import Page
from fitling.solve.runtime import Runtime

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.axes import Axes

MOST_STEPS_AHEAD = 10_000
_MOST_ROWS_IN_A_PAGE = 200


def as_rows(forecast: pd.DataFrame) -> list[list[Any]]:
    """A forecast as text, for a table."""
    numbers = [name for name in ("forecast", "lower", "upper") if name in forecast]
    figures = {name: forecast[name].map(lambda value: text.figure(value, 5)) for name in numbers}
    cells = [values.astype(str) for _, values in forecast.assign(**figures).items()]
    return [list(forecast.columns), *map(list, zip(*cells, strict=True))]


class Forecaster(HoldsFunctions):
    """Predicts a series from its level, trend and seasons, and columns that are known in advance.

    Parameters
    ----------
    season : optional
        A season's length in steps. Dates imply theirs.
    lags, model, theta : optional
        These ask for a model of past values instead: how many it sees, and "linear", "network" or
        your own with its start. That gets the lags, oldest first, and then the known columns.

    Examples
    --------
    >>> forecaster = fl.Forecaster().fit({"y": np.arange(40.0)}, target="y")
    >>> forecaster.predict(2)["forecast"].round().tolist()
    [40.0, 41.0]
    """

    def __init__(
        self,
        lags: int | None = None,
        model: ModelLike | None = None,
        *,
        theta: Theta = None,
        season: float | None = None,
        seed: int = 0,
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        if lags is not None:
            check_count("lags", lags)
        if season is not None and not season >= 2:
            raise FitlingError(f"A season lasts at least 2 steps, not {season}.")
        if theta is not None and model in (None, "linear", "network"):
            raise FitlingError("theta is the start of a model of your own, so pass that as model.")
        self.lags, self.model, self.theta, self.season = lags, model, theta, season
        self._runtime = Runtime(Hardware(engine, threads), seed)
        self._groups: list[Hashable] = []
        self._can_refit = True

    def fit(
        self,
        table: Table,
        time: str | Sequence[str] | None = None,
        target: str | None = None,
        known: Sequence[str] = (),
        by: str | None = None,
        client: Client | None = None,
    ) -> Self:
        """`time` defaults to the table's dates, or else the rows' order. `by` names each series."""
        frame, known = series_frame(table), [known] if isinstance(known, str) else known or ()
        if frame.empty:
            raise FitlingError("The table is empty.")
        reading = SeriesTable.of(frame, time, target, known, by)
        series, choices = reading.series_in(frame, {}), self._choices(reading)
        pools = pooled.are_many(list(series.values())) and not choices.has_lags
        models = Collection.fit(list(series.values()), choices, pools, client)
        if choices.has_lags and not models.lag_blends:
            count = max(np.isfinite(one.values).sum() for one in series.values())
            raise TooShort(
                f"The series is too short: {count} values leave too few unbroken runs of lags. "
                "Use fewer lags, or leave out lags and model: the default steps over gaps."
            )
        self.table, self._groups, self._models = reading, list(series), models
        self._can_refit = True
        return self

    def update(self, rows: Table) -> Self:
        """Moves the origin on to after these rows, without fitting again."""
        self._check(1, 0.5)
        if not (frame := series_frame(rows)).empty:
            earlier = dict(zip(self._groups, self._models.series, strict=True))
            longer = list(self.table.series_in(frame, earlier).values())
            self._models = self._models.moved_on(longer, self._choices(self.table))
        return self

    def _choices(self, table: SeriesTable) -> Choices:
        seasons = [self.season] if self.season else table.timeline.seasons()
        calendar = Calendar(seasons, table.timeline, table.zone)
        return Choices(self.lags, self.model, calendar, self._runtime, self.theta)

    def _check(self, horizon: int, level: float) -> None:
        if not self._groups:
            raise FitlingError("This Forecaster is not fitted yet. Call fit first.")
        check_count("horizon", horizon)
        if horizon > MOST_STEPS_AHEAD:
            raise FitlingError(
                f"The horizon is {horizon:,} steps, and the limit is {MOST_STEPS_AHEAD:,}."
            )
        if not 0 < level < 1:
            raise FitlingError(f"level is a probability such as 0.9, not {level}.")

    def predict(self, horizon: int = 1, future: Table = None, level: float = 0.9) -> pd.DataFrame:
        """Columns time, forecast, lower and upper. `future` has the known columns' values."""
        self._check(horizon, level)
        table, groups, series = self.table, self._groups, self._models.series
        if future is not None and not table.known:
            raise FitlingError("future is for known columns, but this forecaster has none.")
        future = None if future is None else series_frame(future)
        rows = {} if future is None else table.rows_by_group(future, groups)
        futures = {group: future.iloc[own] for group, own in rows.items()}
        known = [
            table.coming(group, own, horizon, futures.get(group, futures.get(None)))
            for group, own in zip(groups, series, strict=True)
        ]
        found = {k: v.ravel() for k, v in self._forecast(np.array(known), level)._asdict().items()}
        steps = np.add.outer([own.next_step for own in series], np.arange(horizon))
        return table.labelled(groups, time=table.times(steps.ravel()), **found)

    def _forecast(self, known: Array, level: float) -> Forecast:
        return self._models.forecast(known, self._choices(self.table), level)

    def predict_rows(self, future: pd.DataFrame, level: float) -> dict[str, Array]:
        """The forecast and its interval for each row of a table of coming times."""
        table, places, ahead, given = self.table, *np.zeros((2, len(future)), int), {}
        if table.by:
            find_name(table.by, list(future.columns), by_position=False)
        positions = {group: place for place, group in enumerate(self._groups)}
        for label, rows in table.rows_by_group(future, self._groups).items():
            place = positions[label if label in positions else self._group_named(label)]
            group, series, own = self._groups[place], self._models.series[place], future.iloc[rows]
            places[rows], ahead[rows] = place, table.steps_ahead(series, own)
            if ahead[rows].min() < 0:
                raise FitlingError(
                    f"{prefix(group)}This forecaster predicts times from "
                    f"{table.shown(series.next_step)} on. To start from new data, run `fitling "
                    "forecast` on them."
                )
            self._check(horizon := int(ahead[rows].max()) + 1, level)
            given[place] = table.coming(group, series, horizon, own)
        known = np.zeros((len(positions), ahead.max() + 1, self._models.series[0].known.shape[1]))
        for place, own in given.items():
            known[place, : len(own)] = own
        found = np.array(self._forecast(known, level))[:, places, ahead]
        return dict(zip(("prediction", "lower", "upper"), found, strict=True))

    def _group_named(self, name: Hashable) -> Hashable:
        if name in (groups := self._groups):
            return name
        if not (code := codes_among([name], groups)[0]):
            raise FitlingError(
                f"There is no series {name!r}. {suggest(str(name), map(str, groups))}"
            )
        return groups[code - 1]

    @property
    def engine(self) -> str:
        """What trained the networks, or "numpy" where there are none."""
        return self._models.engine

    def backtest(
        self, horizon: int = 1, origins: int = 8, level: float = 0.9, client: Client | None = None
    ) -> Backtest:
        """Forecasts each of the last `origins` horizons, fitting anew on what came before."""
        self._check(horizon, level)
        check_count("origins", origins)
        if not self._can_refit:
            raise FitlingError(
                "A backtest fits your model anew, and a model file does not hold its source. Fit "
                "it first."
            )
        table, series, choices = self.table, self._models.series, self._choices(self.table)
        cuts = [
            (place, back, count)
            for place, own in enumerate(series)
            for back in range(origins, 0, -1)
            if (count := len(own.values) - back * horizon) >= max(len(own.values) / 3, 3)
        ]
        if not cuts:
            raise TooShort(f"The series is too short for a backtest over {horizon} steps.")
        (places, backs, counts), pools = np.transpose(cuts), self._models.network is not None
        found: dict[str, Array] = {}
        # A network of all the series must not learn from one origin what came after another.
        for back in np.unique(backs * pools):
            some = np.flatnonzero(backs * pools == back)
            own = [(series[places[k]], counts[k]) for k in some]
            ahead = look_ahead(own, horizon, level, choices, pools, client)
            for name, values in ahead.items():
                found.setdefault(name, np.empty((len(cuts), horizon)))[some] = values
        lasts = np.array([series[k].first_step for k in places]) + counts - 1
        origin, step = lasts.repeat(horizon), np.tile(np.arange(1, horizon + 1), len(cuts))
        times = {"origin": table.times(origin), "time": table.times(origin + step), "step": step}
        columns = times | {name: values.ravel() for name, values in found.items()}
        rows = table.labelled([self._groups[k] for k in places], **columns)
        return Backtest(rows.dropna(subset="actual"), level)

    def plot(
        self,
        horizon: int = 12,
        future: Table = None,
        *,
        backtest: Backtest | None = None,
        group: Hashable = None,
        level: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """The end of a series, its forecast with the interval, and any backtest's forecasts."""
        from fitling.report import plots

        coming, earlier = self.predict(horizon, future, level), backtest and backtest.forecasts
        group = self._groups[0] if group is None else self._group_named(group)

        def own(frame: pd.DataFrame) -> pd.DataFrame:
            return frame[frame.iloc[:, 0] == group] if self.table.by else frame

        runs = [] if earlier is None else [run for _, run in own(earlier).groupby("origin")]
        series = self._models.series[self._groups.index(group)]
        actual = series.values[-max(6 * horizon, 60, 3 * sum(map(len, runs)) // 2) :]
        times = self.table.times(series.next_step + np.arange(-len(actual), 0))
        name = self.table.meanings[self.table.target].label + f" ({group})" * bool(self.table.by)
        return plots.forecast(
            ax, pd.DataFrame({"time": times, "actual": actual}), own(coming), runs, level, name
        )

    def report(
        self,
        path: PathLike,
        horizon: int = 12,
        future: Table = None,
        backtest: Backtest | None = None,
    ) -> None:
        """Writes an HTML page with the forecast, and a backtest if one is given."""
        page = Page(f"Forecast of {self.table.target}", repr(self).splitlines())
        shown = {"horizon": horizon, "future": future, "backtest": backtest}
        page.pictures["The forecast"] = lambda ax: self.plot(**shown, ax=ax)
        coming = self.predict(horizon, future).head(_MOST_ROWS_IN_A_PAGE)
        page.tables["The next values"] = as_rows(coming)
        if backtest:
            page.tables[backtest.heading()] = backtest.rows()[:_MOST_ROWS_IN_A_PAGE]
        write_page(path, page)

    def __repr__(self) -> str:
        if not self._groups:
            return f"Forecaster(lags={self.lags}, model={self.model!r})"
        values = np.concatenate([series.values for series in self._models.series])
        gaps = f", and {np.isnan(values).sum():,} missing" * bool(np.isnan(values).any())
        count, step = np.isfinite(values).sum(), self.table.timeline.describe()
        said = f"{self.table.target!r}: {count:,} values at steps of {step}{gaps}"
        said += f", in {len(self._groups):,} series" * bool(self.table.by)
        lines = [said, *self._models.describe(self._choices(table := self.table))]
        lines += [f"Known in advance: {text.listed(table.known, 20)}."] * bool(table.known)
        if table.strays:
            lines.append(f"Left out {text.counted(table.strays, 'row')} at seldom-used times.")
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens. It holds the series, which forecasts start from."""
        model_file.write(path, "forecaster", self.to_record())

    def to_record(self) -> Record:
        self._check(1, 0.5)
        is_own = not isinstance(self.model, str | None)
        settings = {"lags": self.lags, "season": self.season, "seed": self._runtime.seed}
        return {
            "settings": settings | {"model": None if is_own else self.model},
            "table": self.table.to_record(),
            "groups": self._groups,
            "models": self._models.to_record(),
            "can_refit": self._can_refit and not is_own and self.theta is None,
        }

    @classmethod
    def from_record(cls, record: Record) -> Forecaster:
        forecaster = cls(**record["settings"])
        forecaster.table = SeriesTable.from_record(record["table"])
        forecaster._can_refit = record["can_refit"]
        forecaster._groups = checked("groups", record["groups"], list[str | float | None])
        forecaster._models = models = Collection.from_record(record["models"])
        # What would fail later fails here, where it is known that the file is at fault.
        series = dict(zip(forecaster._groups, models.series, strict=True)).values()
        forecaster.table.times(np.array([own.next_step for own in series]))
        with contextlib.suppress(GrowsWithoutBound):
            forecaster._forecast(np.array([own.known[-1:] for own in series]), 0.9)
        repr(forecaster)
        return forecaster
