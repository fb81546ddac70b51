"""What a column of text means: numbers, dates or categories, as people type and save them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd

from fitling.errors import FitlingError

Kind = Literal["number", "date", "category"]

MISSING = frozenset(["", "na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nan", "nat", "null", "?"])
MISSING_NUMBER = MISSING | {"none", "-", "--", "–", "—", ".", "..", "missing", "\\n"}
"""Among numbers and dates these are gaps too. Among categories, "None" may well be one."""

_MOSTLY = 0.9
_FEW_ODD_VALUES = 20
_GROUPING = " '’\u00a0\u202f\u2009"
_CURRENCY = r"\s*[$€£¥₹]\s*"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ZONE = r"(?:z|utc|[+-]\d\d(?::?\d\d)?)"
_CLOCK = rf"(?:(?:,? |t)\s*\d{{1,2}}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?\s*{_ZONE}?)?"
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([/.-])(\d{{1,2}})\2(\d{{4}}|\d\d)({_CLOCK})", re.I)
_SHORT_YEAR = re.compile(rf"(\d{{1,2}}[ /.-](?:\d{{1,2}}|{_MONTH})[ /.-])(\d\d)({_CLOCK})", re.I)
_OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? "
    rf")?(?:\d{{4}}([/.-])\d{{1,2}}\1\d{{1,2}}|[12]\d{{3}}[/-]\d{{1,2}}|\d{{1,2}}/[12]\d{{3}}"
    rf"|[12]\d{{3}}-?q[1-4]|(?:\d{{1,2}}(?:st|nd|rd|th|\.)?[ /-]?)?{_MONTH}[ /-]?\d{{4}}"
    rf"|\d{{1,2}}[ /-]{_MONTH}[ /-]\d\d|{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}|\d{{4}}[ "
    rf"/-]{_MONTH}[ /-]\d{{1,2}}){_CLOCK}",
    re.I,
)


def _number_pattern(mark: str) -> re.Pattern[str]:
    grouping, point = f"[{_GROUPING}{'.' if mark == ',' else ','}]", re.escape(mark)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}})"
    return re.compile(
        rf"[+-]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A
    )


_NUMBERS = {mark: _number_pattern(mark) for mark in ".,"}
_CLEANED = {
    mark: str.maketrans(mark, ".", _GROUPING + ("." if mark == "," else ",")) for mark in ".,"
}


@dataclass(frozen=True)
class Style:
    """How a file writes what could be read two ways. None means that it is not known."""

    decimal: str | None = None
    day_first: bool | None = None
    points_may_group: bool = False
    """Whether 1.234 could be a thousand and more, as it could in a file with semicolons."""


def number_in(text: str, mark: str) -> float | None:
    """The number that the text spells, with this decimal mark. 12% is 0.12, and (5) is -5."""
    factor = 1.0
    if not _NUMBERS[mark].fullmatch(text):
        text = re.sub(_CURRENCY, "", text.replace("−", "-"))
        if text.startswith("(") and text.endswith(")"):
            text, factor = text[1:-1], -1.0
        if text.endswith("%"):
            text, factor = text[:-1].rstrip(), factor * 100
        if not _NUMBERS[mark].fullmatch(text):
            return None
    return float(text.translate(_CLEANED[mark])) / factor


def is_date(text: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(text) or _OTHER_DATE.fullmatch(text))


def is_value(text: str) -> bool:
    """Whether a cell is a number or a date, as opposed to a word."""
    return any(number_in(text, mark) is not None for mark in ".,") or is_date(text)


def decimal_mark_shown_by(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells can be read with only one, and most of those agree."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if len(marks := [mark for mark in votes if number_in(cell, mark) is not None]) == 1:
            votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def label_of(value: object) -> str:
    """One spelling for a category, so that 3, 3.0 and "3" are one, and so are True and "TRUE"."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


class Column:
    """A column's distinct cells, and which of them each row holds."""

    def __init__(self, series: pd.Series, style: Style) -> None:
        if series.dtype.kind == "M" and isinstance(series.dtype, pd.ArrowDtype):
            series = pd.to_datetime(series.astype(object))
        self.series, self.style, self.name = series, style, str(series.name)
        self.is_numeric = series.dtype.kind in "iufb"
        self.is_dated = series.dtype.kind == "M" or isinstance(series.dtype, pd.PeriodDtype)
        if series.dtype.kind == "c":
            raise FitlingError(
                f"Complex data not supported: the column {self.name!r} must be real."
            )
        self._texts: list[str] | None = None

    @property
    def texts(self) -> list[str]:
        if self._texts is None:
            try:
                self._codes, distinct = pd.factorize(self.series)
            except TypeError as error:
                raise NotCells(
                    f"The column {self.name!r} holds lists or dicts: each argument must be a "
                    "string or a number."
                ) from error
            self._texts = [str(value).strip() for value in distinct.tolist()]
        return self._texts

    def _by_row(self, values: np.ndarray, missing: object) -> np.ndarray:
        return np.append(values, np.array([missing], values.dtype))[self._codes]

    def kind(self) -> Kind:
        """What most cells are. Stray text among numbers or dates is refused when they are read."""
        if self.series.dtype.kind == "b" or isinstance(self.series.dtype, pd.CategoricalDtype):
            return "category"
        if self.is_numeric or self.is_dated or self.series.dtype.kind == "m":
            return "date" if self.is_dated else "number"
        present = np.array([text.lower() not in MISSING_NUMBER for text in self.texts], bool)
        counts = np.bincount(self._codes[self._codes >= 0], minlength=len(present))[present][:5000]
        texts = [text for text, is_present in zip(self.texts, present, strict=True) if is_present][
            :5000
        ]
        are_values, are_dates = (
            np.array(list(map(test, texts)), bool) for test in (is_value, is_date)
        )
        share = counts[are_values].sum() / counts.sum() if counts.size else 0
        if share >= _MOSTLY or (share > 0.5 and np.sum(~are_values) <= _FEW_ODD_VALUES):
            return "date" if counts[are_dates].sum() > counts[are_values].sum() / 2 else "number"
        return "category"

    def labels(self) -> np.ndarray:
        """Each row's category, or None."""
        labels = [None if text.lower() in MISSING else label_of(text) for text in self.texts]
        return self._by_row(np.array(labels, object), None)

    def numbers(self) -> np.ndarray:
        if self.series.dtype.kind == "m":
            return self.series.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if self.is_numeric:
            return self.series.to_numpy(float, na_value=np.nan)
        readings: dict[str, list[Any]] = {
            mark: [
                np.nan if text.lower() in MISSING_NUMBER else number_in(text, mark)
                for text in self.texts
            ]
            for mark in (",." if self.style.decimal == "," else ".,")
        }
        mark = min(readings, key=lambda mark: readings[mark].count(None))
        if None in readings[mark]:
            self._refuse(
                readings[mark].index(None),
                "which is not a number like the rest. Mend or empty that cell, or delete the row "
                "if it holds units or a note. To make the column a category, pass --category, or "
                "in Python use .astype('category')",
            )
        other = readings["," if mark == "." else "."]
        if None not in other and not self.style.decimal:
            differing = [
                k
                for k, pair in enumerate(zip(readings[mark], other, strict=True))
                if abs(pair[0] - pair[1]) > 0
            ]
            if doubtful := [
                k for k in differing if "," in self.texts[k] or self.style.points_may_group
            ]:
                self._refuse(
                    doubtful[0],
                    "which is ambiguous: the mark may be a decimal one, or may group thousands. "
                    "Pass --decimal point or --decimal comma, or in Python convert the column to "
                    "numbers",
                )
        return self._by_row(np.array(readings[mark], float), np.nan)

    def dates(self, in_utc_if_hourly: bool = False) -> np.ndarray:
        """As datetime64[us], on the clock that the cells show, or in UTC if they show several.

        A clock that changes in summer repeats an hour, which a series of hours cannot have.
        """
        if isinstance(self.series.dtype, pd.PeriodDtype):
            return self.series.dt.to_timestamp().to_numpy("datetime64[us]")
        if self.is_dated:
            clock = self.series.dt
            in_utc = in_utc_if_hourly and self.has_shifting_clock()
            return (clock.tz_convert(None) if in_utc else clock.tz_localize(None)).to_numpy(
                "datetime64[us]"
            )
        texts = ["" if text.lower() in MISSING_NUMBER else text for text in self.texts]
        for position, text in enumerate(texts):
            if text and not is_date(text):
                self._refuse(position, "which is not a date like the rest. Mend or empty that cell")
        texts = self._with_year_first(self._with_centuries(texts))
        in_utc = self.has_shifting_clock()
        spelt = pd.Series([text or None for text in texts], dtype=object)
        moments = pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=in_utc)
        if (moments.isna() & spelt.notna()).any():
            moments = pd.to_datetime(spelt, format="mixed", errors="coerce", utc=in_utc)
        if (is_wrong := (moments.isna() & spelt.notna()).to_numpy()).any():
            self._refuse(
                int(np.argmax(is_wrong)), "which is not a real date. Mend or empty that cell"
            )
        return self._by_row(moments.dt.tz_localize(None).to_numpy("datetime64[us]"), "NaT")

    def has_shifting_clock(self) -> bool:
        """Whether the cells are times of day whose offset from UTC may change."""
        if self.series.dtype.kind == "M":
            return self.series.dt.tz is not None and self.series.dt.hour.nunique() > 1
        if self.is_numeric:
            return False
        zones = (re.search(rf":\d\d(?:\.\d+)?\s*({_ZONE})$", text, re.I) for text in self.texts)
        return len({zone[1] for zone in zones if zone}) > 1

    def day_first(self) -> bool | None:
        """Whether the dates put the day before the month, where they or the style say."""
        if self.style.day_first is not None or self.is_dated or self.is_numeric:
            return self.style.day_first
        found = [match for text in self.texts if (match := _YEAR_LAST.fullmatch(text))]
        if any(int(match[1]) > 12 or match[2] == "." for match in found):
            return True
        return False if any(int(match[3]) > 12 for match in found) else None

    def _with_centuries(self, texts: list[str]) -> list[str]:
        rewritten = list(texts)
        for position, text in enumerate(texts):
            if match := _SHORT_YEAR.fullmatch(text):
                if 45 <= (year := int(match[2])) <= 68:
                    self._refuse(position, "whose century is unclear. Write the years in full")
                rewritten[position] = f"{match[1]}{year + (1900 if year > 68 else 2000)}{match[3]}"
        return rewritten

    def _with_year_first(self, texts: list[str]) -> list[str]:
        day_first, rewritten = self.day_first(), list(texts)
        for position, text in enumerate(texts):
            if match := _YEAR_LAST.fullmatch(text):
                first, second, year = int(match[1]), int(match[3]), int(match[4])
                if day_first is None and first != second:
                    self._refuse(
                        position,
                        "which is ambiguous: the day may come first, or the month. Pass --dates "
                        "day-first or --dates month-first, or in Python convert the column to "
                        "dates",
                    )
                day, month = (first, second) if day_first else (second, first)
                rewritten[position] = (
                    f"{year}-{month:02}-{day:02}{match[5]}" if month <= 12 else "?"
                )
        return rewritten

    def _refuse(self, position: int, reason: str) -> NoReturn:
        row = self.series.index[int(np.argmax(self._codes == position))]
        raise FitlingError(
            f"In row {row}, the column {self.name!r} holds {self.texts[position]!r:.60}, {reason}."
        )


class NotCells(FitlingError, TypeError):
    """It is a TypeError too, as scikit-learn's conventions ask."""
