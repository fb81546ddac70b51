"""Reading series out of a table: their times, their groups and their known columns."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fitling.data import dates
from fitling.data.columns import Column
from fitling.data.frames import as_frame, column
from fitling.data.meaning import Meaning
from fitling.errors import FitlingError
from fitling.files.names import find_name, name_key
from fitling.files.records import Record, built
from fitling.forecasts.months import MonthDay
from fitling.forecasts.series import Series
from fitling.forecasts.timeline import HOUR, MOST_STEPS_FOR_EACH_ROW, Timeline, shown
from fitling.forecasts.times import as_dates, clock_column, seconds_of, time_column, why_repeated
from fitling.graph.node import Array

_WEEKS_OF_A_HABIT = 8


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
    clock: str | None
    """The time of day, where `time` holds only the date."""
    strays: int = 0
    """How many rows were at times that the calendar leaves out, such as a rare open Sunday."""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        time: str | Sequence[str] | None,
        target: str | None,
        known: Sequence[str],
        by: str | None,
    ) -> SeriesTable:
        names = list(frame.columns)
        time, clock = time if isinstance(time, list | tuple) and len(time) == 2 else (time, None)
        time, clock, by = (n if n is None else find_name(str(n), names) for n in (time, clock, by))
        time = time or time_column(frame, but=[target, by, *known])
        clock = clock or (time and clock_column(frame, time, by, but=[target]))
        if target is None and len(names) != 1 + bool(time) + bool(clock):
            raise FitlingError(f"Name the column to forecast with target=, from {names[:20]}.")
        target = (
            next(name for name in names if name not in (time, clock)) if target is None else target
        )
        target, *known = (find_name(str(name), names) for name in (target, *known))
        if target in (*known, time, clock, by):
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
        table = cls(time, target, known, by, meanings, Timeline("number", 0, 1), clock)
        table = table._timed(frame) if time else table
        return replace(table, strays=len(frame) - len(table._while_open(frame)))

    def _while_open(self, frame: pd.DataFrame) -> pd.DataFrame:
        has_pattern = self.timeline.cycle > 1 and _has_column(frame, self.time or "")
        return frame[~self.timeline.is_closed(self._times(frame))] if has_pattern else frame

    def _timed(self, frame: pd.DataFrame) -> SeriesTable:
        """Times in a zone are counted in UTC or on the local clock, whichever they are even on."""
        assert self.time
        times, meaning = self._times(frame, is_first=True), self.meanings[self.time]
        if meaning.in_utc:
            local = replace(
                self, meanings=self.meanings | {self.time: replace(meaning, in_utc=False)}
            )
            instants, clocks = np.unique(times), np.unique(local._times(frame))
            with contextlib.suppress(FitlingError):
                own = Timeline.of(clocks)
                # Hours that never pause go on through the night on which the clocks change.
                pauses = own.stride > HOUR or own.cycle > 1 or own.days
                is_even_in_utc = len(set(np.diff(instants))) < len(set(np.diff(clocks)))
                if pauses and len(clocks) == len(instants) and not is_even_in_utc:
                    return replace(local, timeline=own)
        return replace(self, timeline=Timeline.of(times))

    def series_in(self, frame: pd.DataFrame, earlier: Mapping[Any, Series]) -> dict[Any, Series]:
        """With `earlier` series, the rows are added to those."""
        frame = self._while_open(frame)
        targets = column(frame, self.target).numbers(self.meanings[self.target])
        cells = np.column_stack([targets, self._known_in(frame)])
        steps, series = self._steps_in(frame), dict(earlier)
        for group, rows in self.rows_by_group(frame, list(earlier)).items():
            if earlier and group not in earlier:
                raise FitlingError(
                    f"There is no series {group!r}. Name each row's series in {self.by!r}, and fit "
                    "again to add one."
                )
            start = earlier[group].next_step if earlier else 0
            own = start + np.arange(len(rows)) if steps is None else steps[rows]
            self._refuse_repeats(group, own, frame, rows)
            if self._kind == "time" and (np.diff(own) * self.timeline.stride < -43_200).any():
                raise FitlingError(
                    f"{prefix(group)}The times in {self.time!r} run past midnight. Give each "
                    "its date."
                )
            self._refuse_its_own_weekday(group, own)
            if earlier:
                series[group] = self._longer(group, earlier[group], own, cells[rows])
                continue
            if not (observed := own[np.isfinite(cells[rows, 0])]).size:
                raise FitlingError(f"{prefix(group)}The column {self.target!r} holds no values.")
            first = int(observed.min())
            grid = np.full((own.max() - first + 1, cells.shape[1]), np.nan)
            grid[own[own >= first] - first] = cells[rows[own >= first]]
            values = grid[: observed.max() - first + 1, 0].copy()
            series[group] = Series(first, values, grid[:, 1:].copy())
        return series

    def _refuse_its_own_weekday(self, group: Any, steps: Array) -> None:
        slots = len(self.timeline.slots)
        if slots > 1 and len(steps) >= _WEEKS_OF_A_HABIT and not np.ptp(steps % slots):
            raise FitlingError(
                f"{prefix(group)}It has one value in each week or day, at another time than other "
                "series have theirs. Move them all to the same one, or forecast them apart."
            )

    def _longer(self, group: Any, series: Series, steps: Array, cells: Array) -> Series:
        """Rows that it has already may come again, as long as they are the same."""
        places, count = steps - series.first_step, len(series.values)
        had = np.append(series.values, np.nan)[
            np.where((places < 0) | (places > count), -1, places)
        ]
        if (is_changed := (places < count) & np.isfinite(cells[:, 0]) & (had != cells[:, 0])).any():
            raise FitlingError(
                f"{prefix(group)}The value at {self.shown(steps[is_changed][0])} differs from the "
                f"fitted one. update adds rows from {self.shown(series.next_step)} on: fit again."
            )
        if places.max() > MOST_STEPS_FOR_EACH_ROW * (count + len(places)):
            raise FitlingError(
                f"{prefix(group)}The time {self.shown(steps.max())} is far too late."
            )
        grid = np.full((max(places.max() + 1, len(series.known)), cells.shape[1]), np.nan)
        grid[:count, 0], grid[: len(series.known), 1:] = series.values, series.known
        places, cells = places[places >= count], cells[places >= count]
        grid[places] = np.where(np.isnan(cells), grid[places], cells)
        last = np.flatnonzero(np.isfinite(grid[:, 0]))[-1]
        return Series(series.first_step, grid[: last + 1, 0].copy(), grid[:, 1:].copy())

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
            self._refuse_repeats(group, series.next_step + ahead, future, np.arange(len(ahead)))
            wanted = (ahead >= 0) & (ahead < horizon)
            known[ahead[wanted]] = self._known_in(future)[wanted]
        if (is_missing := np.isnan(known).any(axis=1)).any():
            when = self.shown(series.next_step + int(np.argmax(is_missing)))
            raise FitlingError(
                f"{prefix(group)}The forecast needs the future values of {self.known}, and has "
                f"none for {when}. Give them in future (--future), a row for each step."
            )
        return known

    def labelled(self, groups: Sequence[Any], **columns: Any) -> pd.DataFrame:
        """A result with as many rows for each group, and the groups first if there are any."""
        if self.by:
            labels = pd.Series(groups).repeat(len(columns["time"]) // len(groups)).array
            columns = {self.by + "_" * (self.by in columns): labels, **columns}
        return pd.DataFrame(columns)

    def times(self, steps: Array) -> Any:
        """As the table had them: in their zone, or as lengths of time."""
        times, meaning = self.timeline.times(steps), self.meanings.get(self.time or "")
        if self._kind in ("time", "duration"):
            return pd.to_timedelta(times, "s")
        if meaning and meaning.zone and times.dtype.kind == "M":
            times = times if meaning.in_utc else dates.in_utc(times, meaning.zone)
            return pd.to_datetime(times, utc=True).tz_convert(meaning.zone)
        return times

    @property
    def _kind(self) -> str:
        return self.meanings[self.time].kind if self.time else "number"

    def shown(self, step: int) -> str:
        return shown(self.times(np.array([step]))[0])

    @property
    def zone(self) -> str | None:
        """If the steps are counted in UTC."""
        meaning = self.meanings.get(self.time or "")
        return meaning.zone if meaning and meaning.in_utc else None

    def _times(self, frame: pd.DataFrame, is_first: bool = False) -> Array:
        assert self.time
        cells, meaning = column(frame, self.time), self.meanings[self.time]
        # Dates may be written as numbers, such as 20240131, in one table and not in the next.
        if cells.kind == "date" or (meaning.kind == "date" and cells.kind != "number"):
            times = _without_gaps(cells, cells.dates(meaning))
        else:
            meaning = replace(meaning, kind="number") if meaning.kind == "date" else meaning
            times = _without_gaps(cells, cells.numbers(meaning))
            times = (
                as_dates(times, self.time) if is_first or self.timeline.unit != "number" else times
            )
        if not self.clock:
            return times
        if times.dtype.kind != "M":
            raise FitlingError(
                f"Two time columns are a date and a time of day, and {self.time!r} holds no dates. "
                "Join the columns into dates first."
            )
        clock = column(frame, self.clock)
        return times + np.rint(1e6 * _without_gaps(clock, seconds_of(clock))).astype("m8[us]")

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
                # A blank is a category too: a column of holidays names only the holidays.
                parts.append(1.0 * (codes[:, None] == 1 + np.arange(len(meaning.levels))))
            else:
                parts.append(cells.numbers(meaning)[:, None])
        return np.hstack(parts)

    def _refuse_repeats(self, group: Any, steps: Array, frame: pd.DataFrame, rows: Array) -> None:
        if (np.diff(steps) > 0).all():
            return
        distinct, counts = np.unique(steps, return_counts=True)
        if len(repeated := distinct[counts > 1]):
            others = frame.iloc[rows].drop(columns=self.target, errors="ignore")
            raise FitlingError(
                f"{prefix(group)}The time {self.shown(repeated[0])} is repeated. "
                f"{why_repeated(self.timeline.times(repeated), steps, others)}"
            )

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> SeriesTable:
        meanings = {name: built(Meaning, one) for name, one in record["meanings"].items()}
        days = [built(MonthDay, day) for day in record["timeline"]["days"]]
        timeline = built(Timeline, record["timeline"], days=days)
        return built(cls, record, meanings=meanings, timeline=timeline)


def _meaning_of(known: Column) -> Meaning:
    levels = sorted(set(known.labels()) - {None}) if known.kind == "category" else []
    return replace(known.as_an_axis(), levels=levels)


def series_frame(table: Any) -> pd.DataFrame:
    """The table as a frame, with an index of dates as one of its columns."""
    frame = as_frame(table)
    name = str(frame.index.name or "time")
    is_dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    return frame.reset_index(names=name) if is_dated and name not in frame.columns else frame


def _has_column(frame: pd.DataFrame, name: str) -> bool:
    return name_key(name) in map(name_key, frame.columns)


def _without_gaps(cells: Column, values: Array) -> Array:
    cells.refuse(pd.isna(values), "is empty. Fill it, or drop the row")
    return values
