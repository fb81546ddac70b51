"""Backtests: forecasts from earlier origins, beside what happened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fitling.errors import FitlingError
from fitling.forecasts.collection import Collection
from fitling.forecasts.lag_blend import Choices
from fitling.forecasts.series import Series
from fitling.graph.node import Array
from fitling.report import text
from fitling.report.page import fragment


class TooShort(FitlingError):
    pass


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
        return f"Backtest from {text.counted(self.forecasts['origin'].nunique(), 'origin')}"

    def rows(self) -> list[list[Any]]:
        rows = [("all", self.mae, self.naive_mae, self.coverage), *self.by_step.itertuples(False)]
        cells = [[step, *map(text.figure, errors), f"{share:.0%}"] for step, *errors, share in rows]
        return [["step", "MAE", "seasonal naive", f"in {self.level:.0%} interval"], *cells]

    def verdict(self) -> str:
        if not self.naive_mae:
            return "Repeating the last season would have made no error."
        change = self.mae / self.naive_mae - 1
        side = "below" if change < 0 else "above"
        return f"The error is {abs(change):.0%} {side} that of repeating the last season."

    def __repr__(self) -> str:
        return f"{self.heading()}\n{text.table(self.rows())}\n{self.verdict()}"

    def _repr_html_(self) -> str:
        return fragment(self.heading(), self.rows())


def look_ahead(
    cuts: Sequence[tuple[Series, int]], horizon: int, level: float, choices: Choices, *how: Any
) -> dict[str, Array]:
    """By cut and step: the forecast from a series' first values, beside what happened."""
    ahead, pasts = np.arange(horizon), [series.until(count) for series, count in cuts]
    known = np.array([series.known_until(count + horizon)[count:] for series, count in cuts])
    found = Collection.fit(pasts, choices, *how).forecast(known, choices, level)

    def naive(past: Series) -> Array:
        count = len(past.values)
        season = next((round(n) for n in choices.calendar.seasons if n <= count), 1)
        return past.filled[count - season + ahead % season]

    actual = np.array([series.values[count + ahead] for series, count in cuts])
    return {"actual": actual, **found._asdict(), "naive": np.array(list(map(naive, pasts)))}
