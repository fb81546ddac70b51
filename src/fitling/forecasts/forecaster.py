"""`Forecaster`: the next values of a series, or of many, from a table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fitling.api.pages import write_page
from fitling.data.examples import Table
from fitling.data.labels import codes_among
from fitling.engines import Hardware
from fitling.engines.spreading import map_over
from fitling.errors import FitlingError, check_count, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.names import find_name
from fitling.files.records import Record, checked
from fitling.forecasts.backtest import Backtest, look_ahead
from fitling.forecasts.series_model import Choices, Series, SeriesModel, TooShort
from fitling.forecasts.series_table import SeriesTable, prefix, series_frame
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
    """Predicts each value from those before it, the season, and columns that are known in advance.

    Parameters
    ----------
    lags, season : optional
        How many past values the model sees, and a season's length in steps.
    model, theta : optional
        "linear", "network", or a model of your own with its start, which gets the lags, oldest
        first, and then the known columns. By default it is a blend of the first two.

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
        self._models: dict[Hashable, SeriesModel] = {}
        self._can_refit = True

    def fit(
        self,
        table: Table,
        time: str | None = None,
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
        series, choices = reading.series_in(frame), self._choices(reading)
        models = self._map(functools.partial(_fit_series, choices), list(series.items()), client)
        self.table, self._models = reading, dict(zip(series, models, strict=True))
        self._can_refit = True
        return self

    def _choices(self, table: SeriesTable) -> Choices:
        seasons = [self.season] if self.season else table.timeline.seasons()
        return Choices(self.lags, self.model, seasons, self._runtime, self.theta, bool(table.by))

    def _map(
        self, work: Callable[[Any], Any], jobs: Sequence[Any], client: Client | None
    ) -> list[Any]:
        return map_over(work, jobs, replace(self._runtime.hardware, client=client))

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

    def predict(self, horizon: int = 1, future: Table = None, level: float = 0.9) -> pd.DataFrame:
        """Columns time, forecast, lower and upper. `future` has the known columns' values."""
        self._check(horizon, level)
        table, parts = self.table, []
        if future is not None and not table.known:
            raise FitlingError("future is for known columns, but this forecaster has none.")
        future = None if future is None else series_frame(future)
        rows = {} if future is None else table.rows_by_group(future, list(self._models))
        futures = {group: future.iloc[own] for group, own in rows.items()}
        for group, model in self._models.items():
            own = futures.get(group, futures.get(None))
            found = model.forecast(horizon, table.coming(group, model.series, horizon, own), level)
            times = table.times(model.series.next_step + np.arange(horizon))
            parts.append(table.labelled(group, time=times, **found._asdict()))
        return pd.concat(parts, ignore_index=True)

    def predict_rows(self, future: pd.DataFrame, level: float) -> dict[str, Array]:
        """The forecast and its interval for each row of a table of coming times."""
        table, found = self.table, np.empty((3, len(future)))
        if table.by:
            find_name(table.by, list(future.columns), by_position=False)
        for label, rows in table.rows_by_group(future, list(self._models)).items():
            group, own = self._group_named(label), future.iloc[rows]
            series = self._models[group].series
            if (ahead := table.steps_ahead(series, own)).min() < 0:
                raise FitlingError(
                    f"{prefix(group)}This forecaster predicts times from "
                    f"{table.shown(series.next_step)} on. To start from new data, run `fitling "
                    "forecast` on them."
                )
            self._check(horizon := int(ahead.max()) + 1, level)
            known = table.coming(group, series, horizon, own)
            found[:, rows] = np.array(self._models[group].forecast(horizon, known, level))[:, ahead]
        return dict(zip(("prediction", "lower", "upper"), found, strict=True))

    def _group_named(self, name: Hashable) -> Hashable:
        if name in self._models:
            return name
        groups = list(self._models)
        if not (code := codes_among([name], groups)[0]):
            raise FitlingError(
                f"There is no series {name!r}. {suggest(str(name), map(str, groups))}"
            )
        return groups[code - 1]

    @property
    def engine(self) -> str:
        """What trained the networks, or "numpy" where all the models are linear."""
        return min(member.engine for model in self._models.values() for member in model.members)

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
        table, parts = self.table, []
        cuts = [
            (group, model.series, count)
            for group, model in self._models.items()
            for back in range(origins, 0, -1)
            if (count := len(model.series.values) - back * horizon) >= len(model.series.values) / 3
        ]
        work = functools.partial(look_ahead, self._choices(table), horizon, level)
        outcomes = self._map(work, [cut[1:] for cut in cuts], client)
        for (group, series, count), found in zip(cuts, outcomes, strict=True):
            if found:
                times = table.times(series.first_step + count + np.arange(-1, horizon))
                parts.append(table.labelled(group, origin=times[0], time=times[1:], **found))
        if not parts:
            raise TooShort(f"The series is too short for a backtest over {horizon} steps.")
        return Backtest(pd.concat(parts, ignore_index=True).dropna(subset="actual"), level)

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
        group = next(iter(self._models)) if group is None else self._group_named(group)

        def own(frame: pd.DataFrame) -> pd.DataFrame:
            return frame[frame.iloc[:, 0] == group] if self.table.by else frame

        runs = [] if earlier is None else [run for _, run in own(earlier).groupby("origin")]
        series = self._models[group].series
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
        if not self._models:
            return f"Forecaster(lags={self.lags}, model={self.model!r})"
        values = np.concatenate([model.series.values for model in self._models.values()])
        gaps = f", and {np.isnan(values).sum():,} missing" * bool(np.isnan(values).any())
        count, step = np.isfinite(values).sum(), self.table.timeline.describe()
        said = f"{self.table.target!r}: {count:,} values at steps of {step}{gaps}"
        if self.table.by:
            return f"{said}, in {len(self._models):,} series"
        return f"{said}\nModel: {self._models[None].describe()}"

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
            "models": [[group, model.to_record()] for group, model in self._models.items()],
            "can_refit": self._can_refit and not is_own and self.theta is None,
        }

    @classmethod
    def from_record(cls, record: Record) -> Forecaster:
        forecaster = cls(**record["settings"])
        forecaster.table = SeriesTable.from_record(record["table"])
        forecaster._can_refit = record["can_refit"]
        for group, saved in record["models"]:
            model = SeriesModel.from_record(saved)
            forecaster._models[checked("group", group, str | float | None)] = model
        # What would fail later fails here, where it is known that the file is at fault.
        steps = [model.series.next_step for model in forecaster._models.values()]
        forecaster.table.times(np.array([max(steps)]))
        repr(forecaster)
        return forecaster


def _fit_series(choices: Choices, job: tuple[Hashable, Series]) -> SeriesModel:
    group, series = job
    try:
        return SeriesModel.fit(series, choices)
    except FitlingError as error:
        raise type(error)(f"{prefix(group)}{error}") from error
