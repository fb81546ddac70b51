"""Time as whole steps, so that lags go by the calendar and not by the order of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array

_DAY = 86_400_000_000
"""In microseconds, the unit of dates here."""
_WEEK, _YEAR = 7 * _DAY, 365.2425 * _DAY
_MOST_STEPS_FOR_EACH_ROW = 20


@dataclass(frozen=True)
class Timeline:
    """Step k falls at origin + k * stride, counted in the unit."""

    unit: str
    """One of: number, microsecond, business day, month."""
    origin: float
    stride: float
    offset: int = 0
    """Microseconds into the day or month. For months, a negative one counts from the end."""

    @classmethod
    def of(cls, times: Array) -> Timeline:
        """The coarsest even grid that holds all the times."""
        distinct = np.unique(times)
        if len(distinct) < 2:
            raise FitlingError("A series needs at least two different times.")
        unit, offset = _unit_of(distinct)
        counts = cls(unit, 0, 1, offset)._counted(distinct)
        gaps = np.diff(counts)
        if unit == "number":
            stride = np.ptp(counts) / np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps.min()])).sum()
        else:
            stride = np.gcd.reduce(gaps)
        timeline = cls(unit, counts[0].item(), stride.item(), offset)
        if np.ptp(counts) / stride > _MOST_STEPS_FOR_EACH_ROW * len(distinct):
            close = np.argmin(gaps) if unit == "number" else np.argmax(gaps % np.median(gaps) != 0)
            raise FitlingError(
                f"The times are not evenly spaced (see {shown(distinct[close])} and "
                f"{shown(distinct[close + 1])}), or most are missing. Round or resample them to a "
                "regular step first."
            )
        return timeline

    def _counted(self, times: Array) -> Array:
        if self.unit == "number":
            return times.astype(float)
        if self.unit == "business day":
            return np.busday_count(np.datetime64(0, "D"), times.astype("M8[D]"))
        return times.astype("M8[M]" if self.unit == "month" else "M8[us]").astype(np.int64)

    def steps(self, times: Array) -> Array:
        if (times.dtype.kind == "M") == (self.unit == "number"):
            raise FitlingError(
                "The times must be of one kind throughout: all dates, or all numbers."
            )
        exact = (self._counted(times) - self.origin) / self.stride
        steps = np.rint(exact).astype(np.int64)
        if (is_off := abs(exact - steps) > 0.05).any():
            raise FitlingError(
                f"The time {shown(times[is_off][0])} falls between the series' steps. Resample to "
                "a regular step."
            )
        return steps

    def times(self, steps: Array) -> Array:
        counts: Array = self.origin + steps * self.stride
        if self.unit == "number":
            is_whole = float(self.origin).is_integer() and float(self.stride).is_integer()
            return counts.astype(np.int64) if is_whole else counts
        counts, offset = counts.astype(np.int64), np.timedelta64(self.offset, "us")
        if self.unit == "business day":
            return np.busday_offset(np.datetime64(0, "D"), counts) + offset
        if self.unit == "month":
            return (counts + (self.offset < 0)).astype("M8[M]") + offset
        return counts.astype("M8[us]")

    def seasons(self) -> list[float]:
        """The lengths of the calendar's cycles that last two steps or more, shortest first."""
        cycles: dict[str, list[float]] = {
            "number": [],
            "month": [12],
            "business day": [5, 260.89],
            "microsecond": [_DAY, _WEEK, _YEAR],
        }
        return [cycle / self.stride for cycle in cycles[self.unit] if cycle >= 2 * self.stride]

    def describe(self) -> str:
        count, unit = self.stride, self.unit.replace("number", "unit")
        lengths = {"week": _WEEK, "day": _DAY, "hour": _DAY // 24, "minute": 6e7, "second": 1e6}
        for name, length in lengths.items():
            if unit == "microsecond" and count % length == 0:
                count, unit = count // length, name
        return f"{count:g} {unit}{'s' * (count != 1)}"


def shown(time: Any) -> str:
    return str(time).removesuffix(".000000").removesuffix("T00:00:00").removesuffix(".0")


def _unit_of(times: Array) -> tuple[str, int]:
    if times.dtype.kind != "M":
        return "number", 0
    months, days = times.astype("M8[M]"), times.astype("M8[D]")
    for since in (times - months, times - (months + np.timedelta64(1, "M"))):
        if (since == since[0]).all():
            return "month", int(since[0].astype(np.int64))
    is_at_one_hour = (times - days == (times - days)[0]).all()
    is_daily = is_at_one_hour and np.diff(days).min() == np.timedelta64(1, "D")
    if is_daily and np.is_busday(days).all() and days[-1] - days[0] > np.timedelta64(13, "D"):
        return "business day", int((times - days)[0].astype(np.int64))
    return "microsecond", 0
