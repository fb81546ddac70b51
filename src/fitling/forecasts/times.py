"""Finding a table's times, however they are written."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fitling.data.columns import Column
from fitling.data.frames import column
from fitling.errors import FitlingError
from fitling.files.names import name_key
from fitling.graph.node import Array

_NAMES_OF_TIME = ("time", "date", "t", "year", "step", "period")
_NAMES_OF_HOURS = ("hour", "hr", "hours", "hourofday")
_NAMES_A_DATE = re.compile("date|datum|day|week|month", re.IGNORECASE)
_SERIAL_ZERO, _SERIALS = np.datetime64("1899-12-30", "us"), (18_264, 73_051)
"""A spreadsheet counts days. These are those from 1950 to 2100."""


def _others(frame: pd.DataFrame, but: Sequence[str | None]) -> list[str]:
    taken = {name_key(str(name)) for name in but if name is not None}
    return [name for name in frame.columns if name_key(name) not in taken]


def time_column(frame: pd.DataFrame, but: Sequence[str | None]) -> str | None:
    names = _others(frame, but)
    dated = [name for name in names if column(frame, name).kind == "date"]
    if len(dated) > 1:
        raise FitlingError(f"Several columns hold dates: {dated}. Choose one with time (--time).")
    found = dated or [name for name in names if name.casefold() in _NAMES_OF_TIME]
    return found[0] if len(found) == 1 and frame.shape[1] > 1 else None


def clock_column(
    frame: pd.DataFrame, time: str, by: str | None, but: Sequence[str | None]
) -> str | None:
    """The one column of hours or times of day, if rows share their dates."""
    found = [
        name
        for name in _others(frame, [time, by, *but])
        if name_key(name) in _NAMES_OF_HOURS or column(frame, name).kind == "time"
    ]
    is_needed = len(found) == 1 and frame.duplicated([time, *filter(None, [by])]).any()
    return found[0] if is_needed else None


def seconds_of(clock: Column) -> Array:
    if clock.kind != "number":
        return clock.numbers(clock.meaning("duration"))
    hours = clock.numbers(clock.meaning())
    clock.refuse((hours < 0) | (hours > 24), "is no hour of the day. Write times as 13:30")
    return 3600 * hours


def as_dates(numbers: Array, name: str) -> Array:
    """Those such as 20240131 or 202401, and a spreadsheet's serials. Others stay numbers."""
    spellings = [("%Y%m%d", 10_000, ""), ("%Y%m", 100, "")]
    spellings = [("%G%V%u", 100, "1")] * ("week" in name.casefold()) + spellings
    for spelling, year_place, weekday in spellings:
        if (abs(numbers // year_place - 2000) < 200).all() and not (numbers % 1).any():
            digits = np.strings.add(numbers.astype(np.int64).astype(str), weekday)
            if not (dates := pd.to_datetime(digits, format=spelling, errors="coerce")).hasnans:
                return dates.to_numpy("M8[us]")
    if _NAMES_A_DATE.search(name) and _SERIALS[0] <= numbers.min() <= numbers.max() <= _SERIALS[1]:
        # A serial is often written with only five decimals, which is to the second or so.
        seconds = numbers * 86_400
        minutes = np.rint(seconds / 60)
        is_minutes = abs(seconds - 60 * minutes).max() < 5
        return _SERIAL_ZERO + (60 * minutes if is_minutes else np.rint(seconds)).astype("m8[s]")
    return numbers


def why_repeated(repeated: Array, steps: Array, others: pd.DataFrame) -> str:
    """What to do about a series' repeated times, given the steps and other columns of its rows."""
    if repeated.dtype.kind == "M":
        times = pd.DatetimeIndex(repeated)
        is_at_night = (times.day_of_week == 6) & times.hour.isin([1, 2, 3])
        if (is_at_night & times.month.isin([3, 4, 10, 11])).all():
            return (
                "The clocks went back in that night. Give the times their zone or their offsets, "
                "or drop one of the two hours."
            )
    if len(repeated) < len(set(steps)) / 10:
        return "Drop the repeats, or add them up."
    for name in others.columns:
        codes = column(others, name).distinct[0]
        is_full = 2 * len(steps) > len(set(codes)) * len(set(steps))
        if is_full and not pd.MultiIndex.from_arrays([codes, steps]).has_duplicates:
            return f"The table seems to hold a series for each {name!r}: name it with by (--by)."
    return (
        "If the rows are events, such as sales, sum them for each step first. If the table holds "
        "several series, name their column with by (--by)."
    )
