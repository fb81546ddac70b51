"""A column of any table: learning what it means, and reading it by a meaning."""

from __future__ import annotations

import contextlib
import datetime
import functools
import numbers
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitling.data import dates
from fitling.data.dates import BadCell
from fitling.data.labels import (
    check_spellings_are_kept,
    codes_among,
    is_gap,
    label_of,
    usual_spellings,
)
from fitling.data.meaning import UNRECORDED, Kind, Meaning
from fitling.errors import FitlingError
from fitling.files.cells import GAPS_AMONG_VALUES, Style, is_date, is_number, number_in, seconds_in
from fitling.graph.node import Array

_MOSTLY, _FEW_ODD_VALUES, _CELLS_JUDGED, _DAY = 0.9, 20, 5000, 86_400
_TYPED_KINDS: dict[str, Kind] = {"b": "category", "M": "date", "m": "duration"}
_TYPED_KINDS |= dict.fromkeys("iuf", "number")
_TRUTHS = {"true": 1.0, "false": 0.0}


class NotCells(FitlingError, TypeError):
    """It is a TypeError too, as scikit-learn's conventions ask."""


class Column:
    """A file's frames say in their `attrs` how the file is written."""

    def __init__(self, series: pd.Series) -> None:
        self.name, self.style = str(series.name), series.attrs.get("style", Style())
        self._is_from_a_file, self._rows = "style" in series.attrs, series.index
        arrow = getattr(series.dtype, "pyarrow_dtype", pa.null())
        self._is_category = pa.types.is_dictionary(arrow) or series.dtype == "category"
        self._is_category |= self.name in self.style.categories
        if pa.types.is_dictionary(arrow) or pa.types.is_temporal(arrow):
            series = pa.array(series).to_pandas(date_as_object=False)
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        if series.dtype.kind == "c":
            raise FitlingError(f"Complex data not supported: {self.name!r} must be real.")
        self._series, self._type = series, series.dtype.kind

    @functools.cached_property
    def distinct(self) -> tuple[Array, list[Any]]:
        """Each row's position among the distinct cells, and those. The last of them is None."""
        try:
            codes, cells = pd.factorize(self._series)
        except (TypeError, pa.ArrowNotImplementedError) as error:
            raise NotCells(
                f"The column {self.name!r} holds lists or dicts: each argument must be a string "
                "or a number."
            ) from error
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist()]
        return codes % (len(cells) + 1), [*cells, None]

    @functools.cached_property
    def _values(self) -> list[Any]:
        """The distinct cells, with None for whatever is a gap among numbers or dates."""
        cells = self.distinct[1]
        return [None if str(cell).lower() in GAPS_AMONG_VALUES else cell for cell in cells]

    @functools.cached_property
    def _plain_numbers(self) -> Array | None:
        """The quick way, for a column of typed numbers, or of text that spells them plainly."""
        if self._type in "iufb":
            return self._series.to_numpy(float, na_value=np.nan)
        if self._series.dtype == object or not pd.api.types.is_string_dtype(self._series.dtype):
            return None
        text = pa.array(self._series)
        for is_cleaned in (False, True):
            if is_cleaned:
                text = pc.utf8_trim_whitespace(text)
                gaps = pa.array(GAPS_AMONG_VALUES, text.type)
                text = pc.if_else(pc.is_in(pc.utf8_lower(text), gaps), None, text)
            with contextlib.suppress(pa.ArrowInvalid):
                return np.array(pc.cast(text, pa.float64()))
        return None

    @functools.cached_property
    def kind(self) -> Kind:
        """What most cells are. Stray text among numbers or dates is refused when they are read."""
        if self._is_category or self._type in _TYPED_KINDS:
            return "category" if self._is_category else _TYPED_KINDS[self._type]
        if self._plain_numbers is not None and not np.isnan(self._plain_numbers).all():
            return "number"
        counts, kinds = np.bincount(self.distinct[0]), Counter[Kind]()
        cells = zip(self._values[:_CELLS_JUDGED], counts, strict=False)
        judged = [(_kind_of(cell), count) for cell, count in cells if cell is not None]
        for kind, count in judged:
            kinds[kind] += count
        if kinds and kinds.keys() <= {"time", "duration"}:
            return "duration" if "duration" in kinds else "time"
        share = (kinds["number"] + kinds["date"]) / max(kinds.total(), 1)
        odd_values = sum(kind not in ("number", "date") for kind, _ in judged)
        if share >= _MOSTLY or (share > 0.5 and odd_values <= _FEW_ODD_VALUES):
            return "date" if kinds["date"] > kinds["number"] else "number"
        return "category"

    def meaning(self, kind: Kind | None = None) -> Meaning:
        """The column's kind, unless that is given, and the rules of spelling that it shows."""
        meaning = Meaning(self.name, kind or self.kind, self.style.units.get(self.name, ""))
        if meaning.kind == "number":
            return self._numbers(meaning)[1]
        if meaning.kind != "date":
            return meaning
        order = self.style.day_first
        if order is None and self._type != "M":
            with self._naming_the_cell():
                dates.check_year_is_last(self._values)
            order = dates.order_shown_by(self._values)
        zone = getattr(self._series.dtype, "tz", None)
        zone = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
        return replace(
            meaning, day_first=order, zone=zone or dates.zone_shown_by(*self._clocks(order))
        )

    def as_an_axis(self, kind: Kind | None = None) -> Meaning:
        """The meaning for a formula or a series, whose time runs evenly from its first date."""
        if (meaning := self.meaning(kind)).kind != "date":
            return meaning
        clocks = pd.Series(self.dates(meaning)).dropna()
        meaning = replace(meaning, in_utc=bool(meaning.zone) and clocks.dt.hour.nunique() > 1)
        first = pd.Series(self.dates(meaning)).min()
        return replace(meaning, origin=str(first).removesuffix(" 00:00:00"))

    def numbers(self, meaning: Meaning | None = None) -> Array:
        """Finite, with NaN for gaps. Dates are days, and times and durations are seconds."""
        meaning = meaning or Meaning(self.name)
        if meaning.kind == "date":
            return (self.dates(meaning) - np.datetime64(meaning.origin)) / np.timedelta64(1, "D")
        values = self._numbers(meaning)[0]
        self.refuse(np.isinf(values), "is infinite. Mend or empty that cell")
        return values

    def _numbers(self, meaning: Meaning) -> tuple[Array, Meaning]:
        # A frame has no separators to show where it was written, so the model's file speaks.
        style = (
            self.style if self._is_from_a_file else Style(points_may_group=meaning.decimal == ",")
        )
        if self._type == "m":
            return self._series.dt.total_seconds().to_numpy(float, na_value=np.nan), meaning
        if meaning.kind != "number" and self._is_from_a_file and self._series.dtype == object:
            is_bare = np.array([type(cell) in (int, float) and cell != 0 for cell in self._values])
            self.refuse(
                is_bare[self.distinct[0]],
                f"holds a plain number, but is a {meaning.kind}. A workbook may count it in days "
                "or in seconds, so format the cells as [h]:mm:ss",
            )
        points_may_group = style.points_may_group or "," in (style.decimal, meaning.decimal)
        if (plain := self._plain_numbers) is not None:
            if self._type in "iufb":
                return plain, meaning
            grouped = r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$"
            if not (points_may_group and self._series.str.match(grouped).any()):
                return plain, replace(
                    meaning, decimal="." if (plain > np.floor(plain)).any() else None
                )
        with self._naming_the_cell():
            values, meaning = _numbers_in(self._values, style, meaning)
        return values[self.distinct[0]], meaning

    def dates(self, meaning: Meaning) -> Array:
        """As datetime64[us] with no zone, on the clock that the meaning names."""
        clocks, offsets = self._clocks(meaning.day_first)
        is_naive = np.isnat(offsets)
        if meaning.zone == UNRECORDED and (shown := np.unique(offsets[~is_naive])).any():
            is_unclear = self._is_from_a_file if self._type == "M" else len(shown) > 1
            self.refuse(
                ~is_naive & is_unclear,
                "has a time zone, and this model's file is too old to say on which clock it "
                "learnt. Fit it again, or give the times with no zone",
            )
        if not meaning.zone:
            return clocks
        if meaning.in_utc:
            return np.where(is_naive, dates.in_utc(clocks, meaning.zone), clocks - offsets)
        return np.where(is_naive, clocks, dates.on_clock(clocks - offsets, meaning.zone))

    def _clocks(self, learnt_order: bool | None) -> list[Array]:
        if self._type == "M":
            times = self._series.dt
            clocks = times.tz_localize(None).to_numpy("M8[us]")
            instants = times.tz_convert(None).to_numpy("M8[us]") if times.tz else None
            return [clocks, clocks - np.asarray(instants, "M8[us]")]
        with self._naming_the_cell():
            found = dates.clocks_in(self._values, self.style.day_first, learnt_order)
        return [values[self.distinct[0]] for values in found]

    def gaps(self) -> Array:
        """Which rows hold no number, date or time."""
        if self._plain_numbers is not None:
            return np.isnan(self._plain_numbers)
        return np.array([cell is None for cell in self._values])[self.distinct[0]]

    def labels(self, names: Collection[object] = ()) -> Array:
        """Each row's category in one spelling, or None. None of the `names` is a gap."""
        codes, cells = self.distinct
        labels = [None if is_gap(cell) and cell not in names else label_of(cell) for cell in cells]
        return np.array(labels, object)[codes]

    def spelt(self, names: Collection[object] = (), merges_case: bool = False) -> Array:
        """The labels as they are written, or None."""
        codes, cells = self.distinct
        kept = [k for k, cell in enumerate(cells) if not is_gap(cell) or cell in names]
        counts, spelt = np.bincount(codes, minlength=len(cells)), np.full(len(cells), None)
        spelt[kept] = usual_spellings([cells[k] for k in kept], counts[kept], merges_case)
        return spelt[codes]

    def names_among_codes(self) -> list[str]:
        """Among codes such as EU and AS, NA is one more."""
        return ["NA"] * all(re.fullmatch("[A-Z]{2}", c) for c in set(self.labels()) - {None})

    def groups(self) -> Array:
        """Among names of groups, NA is North America or Namibia."""
        return self.spelt(["NA"] * (self.kind == "category"))

    def codes(self, levels: Sequence[object]) -> tuple[Array, Array]:
        """Each row's level, counting from 1 or else 0; and which rows hold some other value."""
        positions, cells = self.distinct
        if self._type in "iuf":
            with self._naming_the_cell():
                check_spellings_are_kept(cells, levels)
        codes = codes_among(cells, levels)
        return codes[positions], ((codes == 0) & ~np.array([*map(is_gap, cells)]))[positions]

    def refuse(self, is_wrong: Array, fault: str) -> None:
        if is_wrong.any():
            row = self._rows[np.argmax(is_wrong)]
            raise FitlingError(f"In row {row}, the column {self.name!r} {fault}.")

    @contextlib.contextmanager
    def _naming_the_cell(self) -> Iterator[None]:
        try:
            yield
        except BadCell as error:
            (codes, cells), (position, reason) = self.distinct, error.args
            fault = f"holds {str(cells[position])!r:.60}, {reason}"
        else:
            return
        self.refuse(codes == position, fault)


def _kind_of(cell: object) -> Kind:
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return "duration"
    if is_number(text := str(cell)) or is_date(text):
        return "number" if is_number(text) else "date"
    if (seconds := seconds_in(text)) is None:
        return "category"
    return "time" if 0 <= seconds < _DAY and not re.search("day|^P", text) else "duration"


def _number_of(cell: Any, mark: str, kind: Kind) -> float | None:
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(cell).total_seconds()
    if cell is None or isinstance(cell, numbers.Real | Decimal):
        return np.nan if cell is None else float(cell)
    if kind != "number" and (seconds := seconds_in(str(cell))) is not None:
        return seconds
    number = number_in(str(cell), mark)
    return _TRUTHS.get(str(cell).lower()) if number is None else number


def _numbers_in(cells: Sequence[Any], style: Style, meaning: Meaning) -> tuple[Array, Meaning]:
    """Only a cell such as 1,234 depends on others. The user decides it, or else the model."""
    read = {mark: [_number_of(cell, mark, meaning.kind) for cell in cells] for mark in ".,"}
    if not (marks := [mark for mark in read if None not in read[mark]]):
        raise BadCell(
            min(read.values(), key=lambda values: values.count(None)).index(None),
            f"which is not a {meaning.kind} like the rest. Mend or empty that cell, or delete the "
            "row if it holds a note. To make the column a category, pass --category, or in Python "
            "use .astype('category')",
        )
    point, comma = (np.array(values, float) for values in read.values())
    doubtful = np.flatnonzero(abs(point - comma) > 0)
    shown, learnt = marks[0] if len(marks) == 1 else None, None
    written = {"," if "," in cells[k] else "." for k in doubtful.tolist()}
    if doubtful.size and not shown:
        shown = style.shown_decimal if style.points_may_group or "," in written else None
    if doubtful.size and (meaning.is_grouped or written == {meaning.decimal}):
        learnt = meaning.decimal
    said = {style.decimal} if style.decimal in marks else {shown, learnt} - {None}
    is_plain = written == {"."} and not style.points_may_group
    if doubtful.size and (len(said) > 1 or not (said or is_plain)):
        raise BadCell(
            doubtful[0],
            "which is ambiguous: the mark may be a decimal one, or may group thousands. Pass "
            "--decimal point or --decimal comma, or in Python convert the column to numbers",
        )
    mark = said.pop() if said else None
    other = "." if mark == "," else ","
    is_grouped = bool(mark) and any(isinstance(cell, str) and other in cell for cell in cells)
    return comma if mark == "," else point, replace(meaning, decimal=mark, is_grouped=is_grouped)
