"""Days that come once a month: the 30th, the last business day, the first Friday."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitling.graph.node import Array

DAY = 86_400_000_000
"""In microseconds, the unit of dates here."""
MOST_DAYS_OFF = 6
_MOSTLY, _FEWEST_TIMES = 0.75, 5


@dataclass(frozen=True)
class MonthDay:
    offset: int
    """Microseconds into the month, as far as its last day. A negative one counts from its end."""
    roll: Literal["", "following", "preceding"] = ""
    """Which way the day moves if it is not one of the `weekdays`."""
    weekdays: str = "1111100"

    def in_months(self, months: Array) -> Array:
        day, clock = divmod(self.offset, DAY)
        first, following = ((months + k).astype("M8[M]").astype("M8[D]") for k in (0, 1))
        later = np.timedelta64(day, "D")
        last = following - np.timedelta64(1, "D")
        days = following + later if day < 0 else np.minimum(first + later, last)
        days = np.busday_offset(days, 0, self.roll, self.weekdays) if self.roll else days
        return days + np.timedelta64(clock, "us")


def months_of(times: Array) -> Array:
    return times.astype("M8[M]").astype(np.int64)


def fixed_day(times: Array) -> list[MonthDay]:
    """If all the times lie as far from their month's start, or from its end."""
    for edge in (0, 1):
        since = times - (months_of(times) + edge).astype("M8[M]")
        if (since == since[0]).all():
            return [MonthDay(int(since[0].astype(np.int64)))]
    return []


def usual_days(times: Array) -> list[MonthDay]:
    """One or two rules that give most of these distinct times. Holidays may move the others."""
    gaps = np.diff(times).astype(np.int64) / DAY
    if len(times) < _FEWEST_TIMES or gaps.min() < 9:
        return []
    months, found, left = months_of(times), [], times
    around = np.arange(months[0] - 1, months[-1] + 2)
    for _ in range(2 if np.median(gaps) < 20 else 1):
        matches = {rule: np.isin(left, rule.in_months(around)) for rule in _rules_for(left)}
        found.append(best := max(matches, key=lambda rule: matches[rule].sum()))
        if not len(left := left[~matches[best]]):
            break
    given = np.concatenate([rule.in_months(around) for rule in found])
    misses = [abs(given - time).min().astype(np.int64) for time in left]
    if len(left) <= (1 - _MOSTLY) * len(times) and max(misses, default=0) <= MOST_DAYS_OFF * DAY:
        return sorted(found, key=lambda rule: rule.offset)
    # Readings that are taken about once a month, on no set day.
    is_monthly = np.diff(months).min() == 1 == np.median(np.diff(months)) and gaps.std() > 0
    since = np.sort((times - months.astype("M8[M]")).astype(np.int64))
    return [MonthDay(int(since[len(since) // 2]))] if is_monthly else []


def _rules_for(times: Array) -> list[MonthDay]:
    days, clocks = divmod(times.astype(np.int64), DAY)
    weekday = int(np.bincount((days + 3) % 7).argmax())
    masks = "1111100", "".join("1" if k == weekday else "0" for k in range(7))
    moves = [("", masks[0]), *itertools.product(("following", "preceding"), masks)]
    offsets = [day * DAY + int(np.median(clocks)) for day in range(31)]
    return [MonthDay(offset, *move) for move in moves for offset in offsets]  # type: ignore[arg-type]
