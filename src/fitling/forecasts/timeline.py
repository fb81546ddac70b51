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
_BY_CHANCE = 0.01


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
        if timeline.steps(distinct[-1:])[0] > MOST_STEPS_FOR_EACH_ROW * len(distinct):
            gaps = np.diff(distinct).astype(float)
            is_odd = gaps == gaps.min() if timeline.unit == "number" else gaps % np.median(gaps) > 0
            first, second = map(shown, distinct[np.argmax(is_odd) :][:2])
            raise FitlingError(
                f"The times are not evenly spaced (see {first} and {second}), or most are missing. "
                "If the rows are events, such as sales, sum them for each hour or day first. If "
                "they are readings, round or resample them to a regular step."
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
            is_off = (abs(exact - points) > 0.05) | ~np.isin(places, self.slots)
        if is_off.any():
            raise FitlingError(
                f"The time {shown(times[is_off][0])} falls between the series' steps, which are of "
                f"{self.describe()}. Resample to a regular step."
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

    def clock(self, steps: Array) -> Array:
        """The steps, moved as the local clock is."""
        if not self.zone or self.timeline.cycle > 1 or self.timeline.stride > HOUR:
            return steps
        instants = self.timeline.times(steps.ravel())
        offsets = (dates.on_clock(instants, self.zone) - instants).astype(np.int64)
        return steps + (offsets // int(self.timeline.stride)).reshape(steps.shape)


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
    for length in (_WEEK, DAY):
        cycle, rest = divmod(length, int(even.stride))
        slots, cycles = np.unique(points % max(cycle, 1)), (points[-1] + 1) / max(cycle, 1)
        if rest or len(slots) == cycle or cycles < 2:
            continue
        pattern = replace(even, cycle=cycle, slots=slots.tolist())
        missing = 1 - len(points) / (pattern.steps(times[-1:])[0] + 1)
        # A time of the week is closed if chance would not have left it empty in every week.
        if cycle * missing**cycles < _BY_CHANCE:
            return pattern
    return even
