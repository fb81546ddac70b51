"""Time as whole steps, so that a series goes by its calendar and not by the order of its rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from fitling.data import dates
from fitling.errors import FitlingError
from fitling.forecasts.months import DAY, MOST_DAYS_OFF, MonthDay, fixed_day, months_of, usual_days
from fitling.graph.node import Array

HOUR, _WEEK, _YEAR = DAY // 24, 7 * DAY, 365.2425 * DAY
MOST_STEPS_FOR_EACH_ROW = 20
_BY_CHANCE, _SELDOM, _MOSTLY, _FEW_TIMES = 0.01, 0.15, 0.8, 8
_DAYS_BEFORE = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])


@dataclass(frozen=True)
class Timeline:
    """An even grid, origin + k * stride, whose points may be closed, or hold several steps."""

    unit: Literal["number", "microsecond", "month"]
    origin: float
    stride: float
    cycle: int = 1
    slots: list[int] = field(default_factory=lambda: [0])
    """Of each `cycle` points of the grid, which are steps: the opening hours of a week, say."""
    days: list[MonthDay] = field(default_factory=list)
    """For months, the steps in each."""

    @classmethod
    def of(cls, times: Array) -> Timeline:
        """The one with the fewest steps that holds all the times."""
        distinct = np.unique(times)
        if len(distinct) < 2:
            raise FitlingError("A series needs at least two different times.")
        timeline = (_of_dates if distinct.dtype.kind == "M" else _of_numbers)(distinct)
        steps = timeline.steps(distinct[~timeline.is_closed(distinct)])
        is_never_next = len(steps) >= _FEW_TIMES and np.diff(steps).min() > 1
        if is_never_next or steps[-1] > MOST_STEPS_FOR_EACH_ROW * len(distinct):
            gaps = np.diff(distinct).astype(float)
            is_odd = gaps == gaps.min() if timeline.unit == "number" else gaps % np.median(gaps) > 0
            first, second = map(shown, distinct[np.argmax(is_odd) :][:2])
            raise FitlingError(
                f"The times are not evenly spaced (see {first} and {second}), or most are missing. "
                "If the rows are events, such as sales, sum them for each hour or day first. If "
                "they are readings or periods, resample them to a regular step, or number them."
            )
        return timeline

    def steps(self, times: Array) -> Array:
        if (times.dtype.kind == "M") == (self.unit == "number"):
            raise FitlingError(
                "The times must be of one kind throughout: all dates, or all numbers."
            )
        counts = times if self.unit == "number" else times.astype("M8[us]").astype(np.int64)
        exact = ((months_of(times) if self.days else counts) - self.origin) / self.stride
        points = np.rint(exact).astype(np.int64)
        if len(self.days) > 1 or any(day.roll for day in self.days):
            near = points[:, None] * len(self.days) + np.arange(-1, len(self.days) + 1)
            misses = abs(self.times(near).astype(np.int64) - counts[:, None])
            steps = near[np.arange(len(near)), misses.argmin(axis=1)]
            is_off = misses.min(axis=1) > MOST_DAYS_OFF * DAY
        else:
            cycles, places = divmod(points, self.cycle)
            steps = cycles * len(self.slots) + np.searchsorted(self.slots, places)
            # A holiday may move a weekly date by a few days.
            is_weekly = self.unit == "microsecond" and self.stride % _WEEK == 0
            leeway = 3.1 * DAY / self.stride if is_weekly else 0.05
            is_off = (abs(exact - points) > leeway) | ~np.isin(places, self.slots)
        if is_off.any():
            raise FitlingError(
                f"The time {shown(times[is_off][0])} falls between the series' steps, which are of "
                f"{self.describe()}. Drop that row, or fit again with it."
            )
        return steps

    def times(self, steps: Array) -> Array:
        cycles, places = divmod(steps, len(self.days or self.slots))
        points = cycles if self.days else cycles * self.cycle + np.take(self.slots, places)
        counts: Array = self.origin + points * self.stride
        if self.unit == "number":
            is_whole = float(self.origin).is_integer() and float(self.stride).is_integer()
            return counts.astype(np.int64) if is_whole else counts
        if not self.days:
            return counts.astype(np.int64).astype("M8[us]")
        each = np.array([day.in_months(counts.astype(np.int64)) for day in self.days])
        return np.take_along_axis(each, places[None], 0)[0]

    @property
    def is_daily(self) -> bool:
        return (self.unit, self.stride, self.cycle) == ("microsecond", DAY, 1)

    def is_closed(self, times: Array) -> Array:
        """Which times are on the grid, but at points that are no steps."""
        if self.cycle == 1 or times.dtype.kind != "M":
            return np.zeros(len(times), bool)
        points, rest = divmod(times.astype(np.int64) - int(self.origin), int(self.stride))
        return (rest == 0) & ~np.isin(points % self.cycle, self.slots)

    def seasons(self) -> list[float]:
        """The lengths of the calendar's cycles that last two steps or more, shortest first."""
        if self.unit != "microsecond":
            return [n for n in [12 * len(self.days) / self.stride] if n >= 2]
        step = self.stride * self.cycle / len(self.slots)
        in_a_day = DAY / step
        if self.cycle * self.stride == _WEEK:
            # A day is a cycle only if each open day has as many steps.
            days = self.times(np.arange(len(self.slots))).astype(np.int64) // DAY % 7
            counts = np.unique(days, return_counts=True)[1]
            in_a_day = float(counts[0]) * (counts.min() == counts.max())
        return [round(n, 6) for n in (in_a_day, _WEEK / step, _YEAR / step) if n >= 2]

    def describe(self) -> str:
        if len(self.days) > 1:
            return "half a month"
        count, unit = self.stride, self.unit.replace("number", "unit")
        lengths = {"week": _WEEK, "day": DAY, "hour": HOUR, "minute": 6e7, "second": 1e6}
        for name, length in lengths.items():
            if unit == "microsecond" and count % length == 0:
                count, unit = count // length, name
        cycle = "week" if self.cycle * self.stride == _WEEK else "day"
        pattern = f" ({len(self.slots)} in each {cycle})" * (self.cycle > 1)
        return f"{count:g} {unit}{'s' * (count != 1)}{pattern}"


@dataclass(frozen=True)
class Calendar:
    """What a model knows of time."""

    seasons: list[float]
    timeline: Timeline
    zone: str | None
    """Where steps are counted in UTC, the zone whose clock the seasons follow."""

    def clocks(self, steps: Array) -> dict[float, Array]:
        """For each season's period, the steps as that season counts them."""
        line = self.timeline
        if line.is_daily and self.seasons == line.seasons():
            # What happens on a date keeps to that date, so months and years count as their longest.
            days = line.times(steps).astype("M8[D]")
            months = months_of(days)
            day = (days - months.astype("M8[M]")).astype(int)
            year = 366 * (months // 12) + _DAYS_BEFORE[months % 12] + day
            return {7.0: steps, 31.0: 31 * months + day, 366.0: year}
        if self.zone and line.cycle == 1 and line.stride <= HOUR:
            instants = line.times(steps.ravel())
            offsets = (dates.on_clock(instants, self.zone) - instants).astype(np.int64)
            steps = steps + (offsets // int(line.stride)).reshape(steps.shape)
        return dict.fromkeys(self.seasons, steps)

    def name(self, period: float) -> str:
        names = {7.0: "weekly", 31.0: "monthly", 366.0: "yearly"} if self.timeline.is_daily else {}
        return f"A {names[period]} season" if period in names else f"A season of {period:.5g} steps"


def shown(time: Any) -> str:
    return str(time).removesuffix(".000000").removesuffix("T00:00:00").removesuffix(".0")


def _of_numbers(times: Array) -> Timeline:
    gaps = np.diff(times)
    steps = np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps.min()])).sum()
    return Timeline("number", float(times[0]), float(np.ptp(times) / steps))


def _of_dates(times: Array) -> Timeline:
    counts = times.astype("M8[us]").astype(np.int64)
    even = Timeline("microsecond", int(counts[0]), int(np.gcd.reduce(np.diff(counts))))
    points = (counts - counts[0]) // int(even.stride)
    is_full = points[-1] < 1.1 * len(points)
    if days := fixed_day(times) or ([] if is_full and even.stride > DAY else usual_days(times)):
        monthly = Timeline("month", int(months_of(times)[0]), 1, days=days)
        steps = monthly.steps(times)
        stride = int(np.gcd.reduce(np.diff(steps))) if len(days) == 1 else 1
        return replace(monthly, origin=monthly.origin + int(steps[0]) // len(days), stride=stride)
    if (usual := int(np.median(np.diff(counts)))) % _WEEK == 0 and usual > even.stride:
        places, times_there = np.unique(counts % usual, return_counts=True)
        shifts = (counts - places[times_there.argmax()] + usual // 2) % usual - usual // 2
        is_near = abs(shifts).max() <= 3 * DAY and np.diff(counts - shifts).all()
        if is_near and times_there.max() >= _MOSTLY * len(counts):
            return Timeline("microsecond", int(counts[0] - shifts[0]), usual)
    for length in (_WEEK, DAY):
        cycle, rest = divmod(length, int(even.stride))
        if rest or (cycles := (points[-1] + 1) / cycle) < 2:
            continue
        slots, uses = np.unique(points % cycle, return_counts=True)
        is_usual = uses > _SELDOM * np.median(uses)
        missing = max(1 - uses[is_usual].mean() / cycles, 0)
        # A time of the week is closed if chance would not have left it empty in nearly every week.
        if is_usual.sum() < cycle and cycle * missing ** ((1 - _SELDOM) * cycles) < _BY_CHANCE:
            return replace(even, cycle=cycle, slots=slots[is_usual].tolist())
    return even
