"""Text with separators: Python reads the first lines, to find the table, and DuckDB the rest."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa

from fitling.errors import FitlingError
from fitling.files.cells import is_value
from fitling.files.layout import FOOTER_ROWS, LINES_LOOKED_AT, Row, top_of, usual_width, wanted_in

_MOST_CHARACTERS, _SPARE_CELLS = 2**20, 16
# Decimal commas cut rows regularly too, so a comma wins only by a clear margin.
_SEPARATORS = {",": 0.6, "\t": 1, ";": 1, "|": 1, " ": 0.5}
_BETWEEN_SPACES = re.compile(r'"[^"]*"|[^\s(\[]+ [(\[][^)\]]*[)\]]|\S+')
_PADDING = re.compile(r"^[\0\x1a]+|[\0\x1a]+$", re.M)
_NO_CELL, _BLANK_LINE = "\x01", "\x02"


class Delimited:
    """`rows` are the first ones, from the line `skip` on, and `top` is where the table starts."""

    def __init__(self, file: IO[str], wanted: Sequence[str], skip: int | None) -> None:
        self._file, self._lines, characters = file, list[str](), 0
        lines = iter(lambda: file.readline(_MOST_CHARACTERS), "")
        for line in itertools.islice(lines, skip, LINES_LOOKED_AT + (skip or 0)):
            if len(line) == _MOST_CHARACTERS:
                raise FitlingError(f"A line has over {len(line):,} characters, which is the limit.")
            self._lines.append(line := _unpadded(line))
            if "\0" in line:
                raise UnicodeError
            if (characters := characters + len(line)) > _MOST_CHARACTERS and self._lines[2:]:
                break
        if not (text := "".join(self._lines)).strip():
            raise FitlingError("The table is empty.")
        cuts = {mark: self._cut(mark, wanted) for mark in _SEPARATORS if mark in text + ","}
        named = {mark: max(wanted_in(rows, wanted), default=0) for mark, (rows, _) in cuts.items()}
        best = [mark for mark in cuts if named[mark] == max(named.values())]
        tops = {mark: top_of(cuts[mark][0], wanted, skip is not None) for mark in best}

        def regularity(mark: str) -> float:
            rows, top = cuts[mark][0], tops[mark]
            width, share = usual_width(rows, top)
            if mark == " " and (len(best) > 1 or not named[mark]):
                some = [row for row in rows[top + 1 : top + 6] if any(row)]
                are_values = [all(map(is_value, r)) and not is_value(" ".join(r)) for r in some]
                share *= sum(are_values) > len(some) / 2
            return (min(width, len(rows[top])) > 1) * share * _SEPARATORS[mark]

        self.separator = max(best, key=regularity)
        (self.rows, self._starts), self.top = cuts[self.separator], tops[self.separator]

    def _cut(self, separator: str, wanted: Sequence[str]) -> tuple[list[Row], list[int]]:
        """The rows, and the line on which each starts."""
        lines = self._lines
        if separator == " ":
            lines, separator = list(map(_with_tabs, lines)), "\t"
            tabs = Counter(line.count("\t") for line in lines if line[0] not in "#\n")
            for k, line in enumerate(lines):
                # NumPy's savetxt writes its header as a comment.
                bare = _with_tabs(line.lstrip("# ")) if line[0] == "#" else ""
                if tabs[bare.count("\t")] and any(wanted_in([bare.split("\t")], wanted)):
                    lines[k] = bare
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            cut = [([cell.strip() for cell in row] or [""], reader.line_num) for row in reader]
        except csv.Error as error:
            raise FitlingError(f"Line {reader.line_num} is no row of a table ({error}).") from None
        return [row for row, _ in cut], [0, *(end for _, end in cut)]

    def load(self, first: int, width: int, copy: Path, database: duckdb.DuckDBPyConnection) -> None:
        """Makes a view of the rows from the `first` on, through a copy that is plain UTF-8."""
        lines, is_spaced = self._lines[self._starts[first] :], self.separator == " "
        with copy.open("w", encoding="utf-8", newline="\n") as file:
            while lines or (lines := self._file.readlines(_MOST_CHARACTERS)):
                text = _unpadded("".join(map(_with_tabs, lines) if is_spaced else lines))
                # DuckDB would skip blank lines, which set a footer apart, or are a column's gaps.
                marked = "\n\n", f"\n{_BLANK_LINE}\n"
                file.write(f"\n{text}".replace(*marked).replace(*marked)[1:])
                lines = []
        # Spare columns catch the cells of a row that is too long, and NULL marks one too short.
        slots = [f"c{k}" for k in range(max(width, usual_width(self.rows, self.top)[0]))]
        slots += [f"spare{k}" for k in range(_SPARE_CELLS)]
        self._slots, self._width, self._database = slots, width, database
        database.read_csv(
            str(copy),
            header=False,
            auto_detect=False,
            sep="\t" if is_spaced else self.separator,
            quotechar='"',
            escapechar='"',
            columns=dict.fromkeys(slots, "VARCHAR"),
            null_padding=True,
            na_values=_NO_CELL,
            parallel=False,
        ).create_view("cells")

    def batches(self, rows: int, more: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        cells = [f"replace({c}, '{_BLANK_LINE}', '') AS {c}" for c in self._slots[: self._width]]
        with self._database.cursor() as cursor:
            query = f"SELECT {', '.join([*cells, *more])} FROM cells"
            yield from cursor.sql(query).to_arrow_reader(rows)

    def rows_to_check(self, rows: int) -> Iterator[tuple[int, Row]]:
        """With their positions: the last rows, and those that are blank, ragged or odd."""
        own, spare = (
            ", ".join(s) for s in (self._slots[: self._width], self._slots[self._width :])
        )
        is_odd = (
            f"regexp_matches(concat({own}), '(?i)#|\\n|^(sub)?total|^[\\s{_BLANK_LINE}]*$') OR "
            f"c{self._width - 1} IS NULL OR trim(concat({spare})) <> ''"
        )
        first = 0
        for batch in self.batches(rows, [f"nullif(trim(concat({spare})), '')", is_odd]):
            is_chosen = np.array(batch.column(self._width + 1))
            is_chosen[np.flatnonzero(~is_chosen)[-FOOTER_ROWS:]] = True
            columns = [cells.to_pylist() for cells in batch.filter(is_chosen).columns[:-1]]
            for k, *row in zip(np.flatnonzero(is_chosen).tolist(), *columns, strict=True):
                yield first + k, [cell for cell in row if cell is not None]
            first += len(batch)


def _unpadded(text: str) -> str:
    return _PADDING.sub("", text) if "\0" in text or "\x1a" in text else text


def _with_tabs(line: str) -> str:
    if line.lstrip().startswith("#"):
        return " ".join(line.split()) + "\n"
    is_plain = not ('"' in line or "(" in line or "[" in line)
    return "\t".join(line.split() if is_plain else _BETWEEN_SPACES.findall(line)) + "\n"
