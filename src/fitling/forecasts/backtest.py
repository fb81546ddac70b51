"""Backtests: forecasts from earlier origins, beside what happened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fitling.forecasts.series_model import Choices, Series, SeriesModel, TooShort
from fitling.graph.node import Array
from fitling.report import text
from fitling.report.page import fragment


@dataclass(repr=False)
class Backtest:
    """How forecasts from earlier origins fared, each made from what was known by then."""

    forecasts: pd.DataFrame
    level: float

    @property
    def by_step(self) -> pd.DataFrame:
        """For each step ahead: the mean absolute error, the naive one, and the coverage."""
        return self._scores().groupby(self.forecasts["step"]).mean().reset_index()

    @property
    def mae(self) -> float:
        return float(self._scores()["mae"].mean())

    @property
    def naive_mae(self) -> float:
        """That of repeating the last season, or the last value where there is no season."""
        return float(self._scores()["naive_mae"].mean())

    @property
    def coverage(self) -> float:
        """The share of actual values that fell within their intervals."""
        return float(self._scores()["coverage"].mean())

    def _scores(self) -> pd.DataFrame:
        rows = self.forecasts
        errors = abs(rows[["forecast", "naive"]].sub(rows["actual"], axis=0))
        is_covered = rows["actual"].between(rows["lower"], rows["upper"])
        return errors.set_axis(["mae", "naive_mae"], axis=1).assign(coverage=is_covered)

    def __getitem__(self, name: str) -> pd.Series:
        return self.by_step[name]

    def heading(self) -> str:
        return f"Backtest from {self.forecasts['origin'].nunique()} origins"

    def rows(self) -> list[list[Any]]:
        rows = [("all", self.mae, self.naive_mae, self.coverage), *self.by_step.itertuples(False)]
        cells = [[step, *map(text.figure, errors), f"{share:.0%}"] for step, *errors, share in rows]
        return [["step", "MAE", "seasonal naive", f"in {self.level:.0%} interval"], *cells]

    def __repr__(self) -> str:
        return f"{self.heading()}\n{text.table(self.rows())}"

    def _repr_html_(self) -> str:
        return fragment(self.heading(), self.rows())


def look_ahead(
    choices: Choices, horizon: int, level: float, cut: tuple[Series, int]
) -> dict[str, Array] | None:
    """The forecast from a series' first values, beside what happened. None if those are too few."""
    series, count = cut
    past, ahead = series.until(count), np.arange(horizon)
    try:
        known = series.known[count : count + horizon]
        found = SeriesModel.fit(past, choices).forecast(horizon, known, level)
    except TooShort:
        return None
    season = next((round(season) for season in choices.seasons if season <= count), 1)
    naive = past.filled[count - season + ahead % season]
    actual = series.values[count + ahead]
    return {"step": ahead + 1, "actual": actual, **found._asdict(), "naive": naive}
