"""Reading series out of a table: their times, their groups and their known columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fitling.data.columns import Column
from fitling.data.frames import as_frame, column
from fitling.data.meaning import Meaning
from fitling.errors import FitlingError
from fitling.files.names import find_name, name_key
from fitling.files.records import Record, built
from fitling.forecasts.series_model import Series
from fitling.forecasts.timeline import Timeline, shown
from fitling.graph.node import Array

_NAMES_OF_TIME = ("time", "date", "t", "year", "step", "period")


def prefix(group: Any) -> str:
    """The start of a message about one series."""
    return "" if group is None else f"In the series {group!r}: "


@dataclass(frozen=True)
class SeriesTable:
    """Which columns play which part. With no `by`, the one series is the group None."""

    time: str | None
    target: str
    known: list[str]
    by: str | None
    meanings: dict[str, Meaning]
    """Of the time, the target and the known columns."""
    timeline: Timeline

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        time: str | None,
        target: str | None,
        known: Sequence[str],
        by: str | None,
    ) -> SeriesTable:
        names = list(frame.columns)
        time, by = (None if name is None else find_name(str(name), names) for name in (time, by))
        time = time or _time_column(frame, but=[target, by, *known])
        if target is None and len(names) != 1 + bool(time):
            raise FitlingError(f"Name the column to forecast with target=, from {names[:20]}.")
        target = next(name for name in names if name != time) if target is None else target
        target, *known = (find_name(str(name), names) for name in (target, *known))
        if target in (*known, time, by):
            raise FitlingError(
                f"{target!r} is the target, so it cannot also be known, or be the time or the "
                "group."
            )
        meanings = {name: _meaning_of(column(frame, name)) for name in known}
        is_timed = column(frame, target).kind in ("time", "duration")
        meanings[target] = column(frame, target).meaning("duration" if is_timed else "number")
        if time:
            cells = column(frame, time)
            meanings[time] = cells.as_an_axis("date" if cells.kind == "category" else None)
        table = cls(time, target, known, by, meanings, Timeline("number", 0, 1))
        return replace(table, timeline=Timeline.of(table._times(frame))) if time else table

    def series_in(self, frame: pd.DataFrame) -> dict[Any, Series]:
        targets = column(frame, self.target).numbers(self.meanings[self.target])
        cells = np.column_stack([targets, self._known_in(frame)])
        steps, series = self._steps_in(frame), {}
        for group, rows in self.rows_by_group(frame).items():
            own = np.arange(len(rows)) if steps is None else steps[rows]
            self._refuse_repeats(group, own)
            if self._kind == "time" and (np.diff(own) * self.timeline.stride < -43_200).any():
                raise FitlingError(
                    f"{prefix(group)}The times in {self.time!r} run past midnight. Give each "
                    "its date."
                )
            if not (observed := own[np.isfinite(cells[rows, 0])]).size:
                raise FitlingError(f"{prefix(group)}The column {self.target!r} holds no values.")
            first = int(observed.min())
            grid = np.full((own.max() - first + 1, cells.shape[1]), np.nan)
            grid[own[own >= first] - first] = cells[rows[own >= first]]
            values = grid[: observed.max() - first + 1, 0].copy()
            series[group] = Series(first, values, grid[:, 1:].copy())
        return series

    def rows_by_group(self, frame: pd.DataFrame, groups: Sequence[Any] = ()) -> dict[Any, Array]:
        """A label that spells one of the known `groups` another way is taken as that one."""
        if not self.by or not _has_column(frame, self.by):
            return {None: np.arange(len(frame))}
        cells = column(frame, self.by)
        labels, known = cells.groups(), cells.codes(groups)[0]
        labels[known > 0] = np.array(groups, object)[known[known > 0] - 1]
        codes, found = pd.factorize(_without_gaps(cells, labels))
        rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(found.tolist(), rows, strict=True))

    def steps_ahead(self, series: Series, future: pd.DataFrame) -> Array:
        """For each row, 0 if it is the series' next step. Rows with no time follow in order."""
        steps = self._steps_in(future)
        return np.arange(len(future)) if steps is None else steps - series.next_step

    def coming(
        self, group: Any, series: Series, horizon: int, future: pd.DataFrame | None
    ) -> Array:
        """The known columns at the coming steps: from `future`, or from rows that had no target."""
        known = np.full((horizon, series.known.shape[1]), np.nan)
        given = series.known[len(series.values) :][:horizon]
        known[: len(given)] = given
        if future is not None and self.known:
            ahead = self.steps_ahead(series, future)
            self._refuse_repeats(group, series.next_step + ahead)
            wanted = (ahead >= 0) & (ahead < horizon)
            known[ahead[wanted]] = self._known_in(future)[wanted]
        if (is_missing := np.isnan(known).any(axis=1)).any():
            when = self.shown(series.next_step + int(np.argmax(is_missing)))
            raise FitlingError(
                f"{prefix(group)}The forecast needs the future values of {self.known}, and has "
                f"none for {when}. Give them in future (--future), a row for each step."
            )
        return known

    def labelled(self, group: Any, **columns: Any) -> pd.DataFrame:
        """A result's rows for one series, with its group first where there are groups."""
        if self.by:
            columns = {self.by + "_" * (self.by in columns): group, **columns}
        return pd.DataFrame(columns)

    def times(self, steps: Array) -> Any:
        """As the table had them: in their zone, or as lengths of time."""
        times, meaning = self.timeline.times(steps), self.meanings.get(self.time or "")
        if self._kind in ("time", "duration"):
            return pd.to_timedelta(times, "s")
        if meaning and meaning.in_utc:
            return pd.to_datetime(times, utc=True).tz_convert(meaning.zone)
        return times

    @property
    def _kind(self) -> str:
        return self.meanings[self.time].kind if self.time else "number"

    def shown(self, step: int) -> str:
        return shown(self.times(np.array([step]))[0])

    def _times(self, frame: pd.DataFrame) -> Array:
        assert self.time
        cells, meaning = column(frame, self.time), self.meanings[self.time]
        # Dates may be written as numbers, such as 20240131, in one table and not in the next.
        if cells.kind == "date" or (meaning.kind == "date" and cells.kind != "number"):
            return _without_gaps(cells, cells.dates(meaning))
        meaning = replace(meaning, kind="number") if meaning.kind == "date" else meaning
        numbers = _without_gaps(cells, cells.numbers(meaning))
        for spelling, year_place in (("%Y%m%d", 10_000), ("%Y%m", 100)):
            if (abs(numbers // year_place - 2000) < 200).all() and not (numbers % 1).any():
                digits = numbers.astype(np.int64).astype(str)
                dates = pd.to_datetime(digits, format=spelling, errors="coerce")
                if not dates.hasnans:
                    return dates.to_numpy("datetime64[us]")
        return numbers

    def _steps_in(self, frame: pd.DataFrame) -> Array | None:
        is_timed = self.time and _has_column(frame, self.time)
        return self.timeline.steps(self._times(frame)) if is_timed else None

    def _known_in(self, frame: pd.DataFrame) -> Array:
        parts = [np.empty((len(frame), 0))]
        for name in self.known:
            cells, meaning = column(frame, name), self.meanings[name]
            if meaning.kind == "category":
                codes, is_new = cells.codes(meaning.levels)
                if is_new.any():
                    raise FitlingError(
                        f"The column {name!r} holds {cells.labels()[is_new][0]!r}, whose effect is "
                        f"not known: the past has only {meaning.levels[:20]}."
                    )
                is_level = codes[:, None] == 1 + np.arange(len(meaning.levels))
                parts.append(np.where(codes[:, None] == 0, np.nan, is_level))
            else:
                parts.append(cells.numbers(meaning)[:, None])
        return np.hstack(parts)

    def _refuse_repeats(self, group: Any, steps: Array) -> None:
        distinct, counts = np.unique(steps, return_counts=True)
        if (counts > 1).any():
            raise FitlingError(
                f"{prefix(group)}The time {self.shown(distinct[counts > 1][0])} is repeated. Add "
                "up or drop the repeats or, if the table holds several series, name their column "
                "with by (--by)."
            )

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> SeriesTable:
        meanings = {name: built(Meaning, one) for name, one in record["meanings"].items()}
        return built(cls, record, meanings=meanings, timeline=built(Timeline, record["timeline"]))


def _meaning_of(known: Column) -> Meaning:
    levels = sorted(set(known.labels()) - {None}) if known.kind == "category" else []
    return replace(known.as_an_axis(), levels=levels)


def series_frame(table: Any) -> pd.DataFrame:
    """The table as a frame, with an index of dates as one of its columns."""
    frame = as_frame(table)
    name = str(frame.index.name or "time")
    is_dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    return frame.reset_index(names=name) if is_dated and name not in frame.columns else frame


def _time_column(frame: pd.DataFrame, but: Sequence[str | None]) -> str | None:
    taken = {name_key(str(name)) for name in but if name is not None}
    names = [name for name in frame.columns if name_key(name) not in taken]
    dated = [name for name in names if column(frame, name).kind == "date"]
    if len(dated) > 1:
        raise FitlingError(f"Several columns hold dates: {dated}. Choose one with time (--time).")
    named = [name for name in names if name.casefold() in _NAMES_OF_TIME]
    found = dated or named
    return found[0] if len(found) == 1 and frame.shape[1] > 1 else None


def _has_column(frame: pd.DataFrame, name: str) -> bool:
    return name_key(name) in map(name_key, frame.columns)


def _without_gaps(cells: Column, values: Array) -> Array:
    cells.refuse(pd.isna(values), "is empty. Fill it, or drop the row")
    return values
