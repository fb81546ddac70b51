"""Telling a table's rows from what surrounds them: settings, units, comments and a footer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, islice, zip_longest

from fitling.errors import FitlingError
from fitling.files.cells import GAPS, is_unit, is_value, is_word
from fitling.files.names import check_names, name_key

Row = list[str]
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.I)
_STATISTIC = re.compile(r"n|count|median|(min|max)(imum)?|s[de]m?|st\.?d?\.? ?(dev)?\.?", re.I)
_RULE = re.compile(r"[-=_*]{5}[-=_*: ]*|>>.*<<|")
LINES_LOOKED_AT, FOOTER_ROWS, _MOST_ROWS_ABOVE_AN_UNNAMED_HEADER = 1000, 60, 100


@dataclass(frozen=True)
class Layout:
    names: list[str]
    top: int
    """The position of the header or, with none, of the first row of data."""
    first: int
    has_header: bool
    units: dict[str, str]
    valued: list[bool]
    """Which columns hold numbers, dates or times."""

    @classmethod
    def of(cls, rows: Sequence[Row], top: int, has_header: bool | None) -> Layout:
        if not any(map(any, rows)):
            raise FitlingError("The table is empty.")
        head, body = rows[top], _below(rows, top)
        valued = _valued(body or [head])
        has_header = _is_header(head, body, valued) if has_header is None else has_header
        # A last column that is empty in every row, header included, is only a trailing separator.
        usual = usual_width(rows, top)[0]
        width = max(_filled_to(head), *(min(_filled_to(row), usual) for row in body or [head]))
        if has_header and width > len(head):
            raise FitlingError(
                f"The header has {len(head)} names, but the rows have {width} cells. If a title "
                "stands above the header, pass --skip; if commas are decimal marks, separate cells "
                "with semicolons."
            )
        cells = head if has_header else [""] * width
        names = [name or f"column{k}" for k, name in enumerate(cells[:width])]
        check_names(names, "Rename one, or if that row is data, pass --no-header")
        first, units = top + has_header, {}
        if has_header and body and _are_units(body[0], _valued(body[1:])):
            named, valued = zip(names, body[0], strict=False), _valued(body[1:])
            units = {name: unit.strip("[]() ") for name, unit in named if is_word(unit)}
            # A logger may go on to say how each column was sampled.
            first = rows.index(next(row for row in body if any(map(is_value, row))), first)
        while first < len(rows) and _RULE.fullmatch("".join(rows[first])):
            first += 1
        return cls(names, top, first, has_header, units, (valued + [False] * width)[:width])

    def is_comment(self, row: Row) -> bool:
        """In a column of text, #1 or #ff0000 starts a row of data."""
        return _is_marked(row) and (self.valued[0] or self._is_ragged(row) or _is_alone(row))

    def _is_ragged(self, row: Row) -> bool:
        return len(row) != len(self.names)

    def holds_whole_rows(self, row: Row, separator: str) -> bool:
        """Whether a stray quote has joined lines that would each be a row of data."""
        lines = [line.split(separator) for line in separator.join(row).split("\n")[:2]]
        cells = [cell.strip() for line in lines for cell in compress(line, self.valued)]
        are_whole = [len(line) for line in lines] == [len(self.names)] * 2
        return are_whole and bool(cells) and not any(map(is_word, cells))

    def footer_among(self, last_rows: Sequence[tuple[int, Row]]) -> int:
        """How many of the last rows, given with their positions, are a footer.

        It starts with a row that is plainly no data, and goes on with none that fits the columns.
        """
        count, leads = 0, Counter(row[0] for _, row in last_rows)
        for k in reversed(range(1, len(last_rows))):
            position, row = last_rows[k]
            cells = [cell for cell, is_valued in zip(row, self.valued, strict=False) if is_valued]
            words, has_values = sum(map(is_word, cells)), any(map(is_value, cells))
            is_summary = _SUMMARY.fullmatch(row[0]) and leads[row[0]] == 1
            is_summary = is_summary and (self.valued[0] or has_values)
            may_follow = words or _is_alone(row) or _STATISTIC.fullmatch(row[0])
            if not (is_summary or may_follow or self._is_ragged(row)):
                break
            is_apart = position > last_rows[k - 1][0] + 1 or _RULE.fullmatch(row[0])
            is_note = (self._is_ragged(row) or _is_alone(row)) and (words or not has_values)
            is_note = is_note and (words or len(row) < len(self.names))
            if is_summary or (is_word(row[0]) and (is_apart or is_note or words == len(row) > 1)):
                count = len(last_rows) - k
        return count


def is_a_total(row: Row) -> bool:
    return "total" in row[0].lower() and bool(_SUMMARY.fullmatch(row[0]))


def wanted_in(rows: Sequence[Row], wanted: Sequence[str]) -> list[int]:
    """How many of the wanted names each row holds, if it holds no values."""
    keys = set(map(name_key, wanted))
    counts = (len(keys & {name_key(cell.strip()) for cell in row}) for row in rows if keys)
    found = [n and n * (not any(map(is_value, row))) for n, row in zip(counts, rows, strict=False)]
    return found or [0] * len(rows)


def top_of(rows: Sequence[Row], wanted: Sequence[str], is_first: bool) -> int:
    """A header holds the wanted names, is as wide as the rows below, and has words above values."""
    counts = wanted_in(rows, () if is_first else wanted)
    most = max(counts, default=0)
    candidates = [k for k, row in enumerate(rows) if any(row) and counts[k] == most]
    if is_first or not candidates:
        return candidates[0] if candidates else 0

    def likeness(k: int) -> tuple[bool, int]:
        row, body = rows[k], _below(rows, k, 12)
        width = Counter(map(_filled_to, body[len(body) // 2 :] or [row])).most_common(1)[0][0]
        if (is_word(row[0]) and _filled_to(row) <= width / 2) or _is_remark(row, width):
            return False, 0
        if any(map(is_value, row)) or not body:
            return True, 0
        columns = zip(
            row, body[_are_units(body[0], _valued(body[1:]))], _valued(body), strict=False
        )
        heads = [j for j, (a, b, v) in enumerate(columns) if v and is_word(a) and not is_word(b)]
        above = dict(enumerate(rows[k - 1] if k else []))
        if all(is_value(above.get(j, "")) for j in heads):
            return True, 0
        return True, 2 * len(heads) + (_filled_to(row) >= width)

    return max(candidates[:_MOST_ROWS_ABOVE_AN_UNNAMED_HEADER], key=likeness)


def usual_width(rows: Sequence[Row], top: int) -> tuple[int, float]:
    """The commonest number of cells under this row, and the share of rows that have it."""
    widths = Counter(map(len, _below(rows, top) or [rows[top]]))
    width, count = max(widths.items(), key=lambda item: (item[0] == len(rows[top]), item[1]))
    return width, count / widths.total()


def _below(rows: Sequence[Row], top: int, most: int = 50) -> list[Row]:
    """The next rows, less blank ones, rules and what are plainly comments."""
    rest = (row for row in islice(rows, top + 1, None) if not _RULE.fullmatch("".join(row)))
    return list(islice((row for row in rest if not _is_remark(row, len(rows[top]))), most))


def _is_marked(row: Row) -> bool:
    return row[0].startswith("#") and row[0].lower() not in GAPS


def _is_remark(row: Row, width: int) -> bool:
    return _is_marked(row) and (_filled_to(row) != width or row[0].startswith("# "))


def _is_alone(row: Row) -> bool:
    return len(row) > 1 and not any(row[1:])


def _filled_to(row: Row) -> int:
    return next((k + 1 for k in reversed(range(len(row))) if row[k]), 0)


def _valued(body: Sequence[Row]) -> list[bool]:
    columns = zip_longest(*body, fillvalue="")
    return [sum(map(is_value, cells)) >= max(sum(map(is_word, cells)), 1) for cells in columns]


def _are_units(row: Row, valued: Sequence[bool]) -> bool:
    words = [cell for cell, v in zip(row, valued, strict=False) if v and is_word(cell)]
    return not any(map(is_value, row)) and 2 * sum(map(is_unit, words)) >= max(len(words), 1)


def _is_header(row: Row, body: Sequence[Row], valued: Sequence[bool]) -> bool:
    cells = [cell for cell, is_valued in zip(row, valued, strict=False) if is_valued]
    if any(map(is_word, cells)):
        return True
    if values := list(filter(is_value, cells)):
        # Pandas names an array's columns 0, 1, 2, and a wide table names its own by year.
        may_count = len(values) > 2 and bool(re.fullmatch(r"0|(19|20)\d\d", values[0]))
        return may_count and values == [str(int(values[0]) + k) for k in range(len(values))]
    columns = zip_longest(*body, fillvalue="")
    return sum(cell in column for cell, column in zip(row, columns, strict=False)) <= len(row) / 2
