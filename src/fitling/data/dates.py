"""Dates as people write them, and the zones whose clocks they show."""

from __future__ import annotations

import datetime
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitling.files.cells import SHORT_YEAR, YEAR_LAST, ZONED, is_date
from fitling.graph.node import Array

_LIKELY_ZONES = [
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney"),
]


class BadCell(Exception):
    """Its arguments are the cell's position among the distinct ones, and what is wrong."""


def order_shown_by(cells: Sequence[Any]) -> bool | None:
    """Whether the day comes before the month, if these dates show it."""
    found = [match for cell in cells if (match := YEAR_LAST.fullmatch(str(cell)))]
    if any(int(match[1]) > 12 or match[2] == "." for match in found):
        return True
    return False if any(int(match[3]) > 12 for match in found) else None


def check_year_is_last(cells: Sequence[Any]) -> None:
    """24-01-11 may start with its year, and does if the last number is the one that moves."""
    found = {k: m for k, cell in enumerate(cells) if (m := YEAR_LAST.fullmatch(str(cell)))}
    firsts, lasts = ({match[k] for match in found.values()} for k in (1, 4))
    may_be_days = all(len(last) == 2 and 0 < int(last) <= 31 for last in lasts)
    if may_be_days and len(lasts) > len(firsts) and min(map(int, firsts)) > 12:
        raise BadCell(min(found), "whose year may come first or last. Write the years in full")


def clocks_in(cells: Sequence[Any], day_first: bool | None, learnt: bool | None) -> list[Array]:
    """What each cell's clock shows, and how far that is ahead of UTC. None is a gap."""
    shown, texts, offsets = order_shown_by(cells), [], list[Any]()
    if day_first is None and (learnt is None or shown in (None, learnt)):
        day_first = shown if learnt is None else learnt
    for k, cell in enumerate(cells):
        text, offset = cell and str(cell), None
        if cell is not None and not is_date(text):
            raise BadCell(k, "which is not a date like the rest. Mend or empty that cell")
        if text and (match := ZONED.fullmatch(text)):
            text, sign, hours, minutes = match.groups("")
            offset = int(f"{sign}{60 * int(hours or 0) + int(minutes or 0)}")
        if text and (match := SHORT_YEAR.fullmatch(text)):
            if 45 <= (year := int(match[2])) <= 68:
                raise BadCell(k, "whose century is unclear. Write the years in full")
            text = f"{match[1]}{year + (1900 if year > 68 else 2000)}{match[3]}"
        if text and (match := YEAR_LAST.fullmatch(text)):
            first, second = int(match[1]), int(match[3])
            if day_first is None and first != second and max(first, second) <= 12:
                raise BadCell(
                    k,
                    "which is ambiguous: the day may come first, or the month. Pass --dates "
                    "day-first or --dates month-first, or in Python convert the column to dates",
                )
            is_day = shown if day_first is None else day_first
            day, month = (first, second) if is_day else (second, first)
            text = f"{match[4]}-{month:02}-{day:02}{match[5]}" if month <= 12 else "?"
        texts.append(text)
        offsets.append(offset)
    spelt = pd.Series(texts, dtype=object)
    for spelling in ("ISO8601", "mixed"):
        clocks = pd.to_datetime(spelt, format=spelling, errors="coerce")
        if not (is_wrong := clocks.isna() & spelt.notna()).any():
            return [clocks.to_numpy("M8[us]"), np.array(offsets, "m8[m]").astype("m8[us]")]
    raise BadCell(is_wrong.argmax(), "which is not a real date. Mend or empty that cell")


def on_clock(instants: Array, zone: str) -> Array:
    """From UTC to what the zone's clock shows."""
    return (
        pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy("M8[us]")
    )


def in_utc(clocks: Array, zone: str) -> Array:
    in_winter = np.zeros(len(clocks), bool)
    zoned = pd.DatetimeIndex(clocks).tz_localize(zone, in_winter, nonexistent="shift_forward")
    return zoned.tz_convert(None).to_numpy("M8[us]")


def zone_shown_by(clocks: Array, offsets: Array) -> str | None:
    """Text gives only offsets. A zone that has them all will read later dates as these are."""
    is_zoned = ~np.isnat(offsets)
    clocks, offsets = clocks[is_zoned], offsets[is_zoned]
    distinct, firsts = np.unique(offsets, return_index=True)
    if len(distinct) < 2:
        return str(datetime.timezone(distinct[0].item())) if len(distinct) else None
    examples = [(clocks[k].item(), offsets[k].item()) for k in firsts]
    for zone in (*_LIKELY_ZONES, *sorted(z for z in zoneinfo.available_timezones() if "/" in z)):
        rules = zoneinfo.ZoneInfo(zone)
        is_possible = all(
            offset in (rules.utcoffset(clock), rules.utcoffset(clock.replace(fold=1)))
            for clock, offset in examples
        )
        if is_possible and (on_clock(clocks - offsets, zone) == clocks).all():
            return zone
    return "UTC"
