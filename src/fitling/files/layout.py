"""Finding the table in a text file: its separator, where it starts, and whether it has a header."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fitling.errors import FitlingError
from fitling.files.cells import MISSING_NUMBER, decimal_mark_shown_by, is_value

_SEPARATORS = "\t;|,"
_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    first_line: int
    """Of the data, counting from 0."""
    title_rows: int
    has_header: bool
    decimal: str | None
    extra_cells: int
    """How many empty cells a trailing separator may leave after the last column."""


def layout_of(
    lines: Sequence[str], header: bool | None, skip: int | None, separator: str | None = None
) -> Layout:
    """The layout, from a file's first lines."""
    offset = skip or 0
    separator = separator or max(_SEPARATORS, key=lambda mark: _regularity(lines[offset:], mark))
    numbered = _rows(lines[offset:], separator)
    rows = [row for row, _ in numbered if any(row)]
    if not rows:
        raise FitlingError("The table is empty.")
    ends = [offset + end for row, end in numbered if any(row)]
    top = _title_rows(rows, ends) if skip is None else 0
    has_header = _is_header(rows[top], rows[top + 1 :]) if header is None else header
    body = rows[top + has_header :]
    usual = Counter(map(len, body or rows)).most_common(1)[0][0]
    # A last column that is empty in every row, header included, is only a trailing separator.
    width = max(_filled_to(rows[top]), *(min(_filled_to(row), usual) for row in body or rows))
    if has_header and width > len(rows[top]):
        raise FitlingError(
            f"The header has {len(rows[top])} names, but the rows have {width} cells. If a title "
            "stands above the header, pass --skip; if commas are decimal marks, separate cells "
            "with semicolons."
        )
    names = _distinct(
        [
            name or f"column{k}"
            for k, name in enumerate(rows[top][:width] if has_header else [""] * width)
        ]
    )
    first_line = ends[top + has_header - 1] if top + has_header else offset
    cells = itertools.islice(itertools.chain(*body), 5000)
    return Layout(
        separator,
        names,
        first_line,
        top,
        has_header,
        decimal_mark_shown_by(cells),
        max(usual - width, 0),
    )


def is_cut_by_spaces(lines: Sequence[str]) -> bool:
    """Whether rows are numbers set apart by spaces, as instruments and `np.savetxt` write them."""
    rows = [line.strip() for line in lines[len(lines) // 2 :][:50] if line.strip()]
    return (
        not any("\t" in row or "," in row for row in rows)
        and all(all(map(is_value, row.split())) for row in rows)
        and not all(map(is_value, rows))
    )


def with_tabs(line: str) -> str:
    return "\t".join(line.split()) + "\n"


def with_blanks_as_gaps(lines: Iterable[str]) -> Iterator[str]:
    """In a single column, a blank line between two values is an empty cell."""
    blanks, has_begun = 0, False
    for line in lines:
        if line.strip() in ("", '""'):
            blanks += has_begun
        else:
            yield "NA\n" * blanks + line
            blanks, has_begun = 0, True


def _rows(lines: Sequence[str], separator: str) -> list[tuple[list[str], int]]:
    """Each row's cells, with the number of lines read by its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise FitlingError(
            f"Line {reader.line_num} cannot be read as a table ({error}). Check its quotes."
        ) from None


def _regularity(lines: Sequence[str], separator: str) -> float:
    """The share of rows that the separator cuts into the same number of cells, two or more."""
    try:
        widths = Counter(len(row) for row, _ in _rows(lines, separator) if any(row))
    except FitlingError:
        return 0
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    # Decimal commas cut rows regularly too, so a comma wins only by a clear margin.
    return (
        (width > 1) * count / widths.total() * (0.6 if separator == "," else 1)
        + 1e-3 * (separator == ",")
        if count
        else 0
    )


def _filled_to(row: Sequence[str]) -> int:
    return max((k + 1 for k, cell in enumerate(row) if cell), default=0)


def _title_rows(rows: Sequence[list[str]], ends: Sequence[int]) -> int:
    width = Counter(map(_filled_to, rows[len(rows) // 2 :])).most_common(1)[0][0]
    top = 0
    for k, row in enumerate(rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]):
        is_short = _filled_to(row) <= width / 2
        is_words = not any(map(is_value, row))
        is_set_apart = (
            ends[k + 1] > ends[k] + 1 or row[0].startswith("#") or _filled_to(row) < width
        )
        if (is_short and not is_value(row[0])) or (
            is_set_apart
            and _is_words_above_values(rows[k + 1], rows[k + 2 :])
            and (is_words or _filled_to(row) < width)
        ):
            top = k + 1
        else:
            break
    return top


def _are_values(column: Sequence[str]) -> bool:
    present = [cell for cell in column if cell.lower() not in MISSING_NUMBER]
    return sum(map(is_value, present)) > 0.8 * len(present)


def _above_values(row: Sequence[str], below: Sequence[list[str]]) -> list[str]:
    """The row's cells that stand above columns of numbers or dates."""
    columns = itertools.zip_longest(*below[:50], fillvalue="")
    return [
        cell
        for cell, column in zip(row, columns, strict=False)
        if _are_values(column) and cell.lower() not in MISSING_NUMBER
    ]


def _is_words_above_values(row: Sequence[str], below: Sequence[list[str]]) -> bool:
    cells = _above_values(row, below)
    return bool(cells) and not any(map(is_value, cells))


def _is_header(row: list[str], below: Sequence[list[str]]) -> bool:
    if cells := _above_values(row, below):
        return not all(map(is_value, cells)) or _counts_columns_or_years(cells)
    columns = itertools.zip_longest(*below, fillvalue="")
    return sum(cell in column for cell, column in zip(row, columns, strict=False)) <= len(row) / 2


def _counts_columns_or_years(cells: Sequence[str]) -> bool:
    """Pandas names an array's columns 0, 1, 2, and a wide table names its own by year."""
    if len(cells) < 3 or not re.fullmatch(r"0|(19|20)\d\d", cells[0]):
        return False
    return list(cells) == [str(int(cells[0]) + k) for k in range(len(cells))]


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FitlingError(
            f"The header names the column {repeated[0]!r} twice. Rename one, or if that row is "
            "data, pass --no-header."
        )
    return names
