"""Table files in. Cells come as the file holds them: text as text, and typed values typed."""

from __future__ import annotations

import codecs
import contextlib
import errno
import gzip
import itertools
import re
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from fitling.errors import FitlingError, suggest
from fitling.files.arrow import as_pandas
from fitling.files.atomic import PathLike, no_room_in
from fitling.files.cells import ERRORS, Style, decimal_mark_shown_by
from fitling.files.delimited import Delimited
from fitling.files.layout import FOOTER_ROWS, LINES_LOOKED_AT, Layout, Row, is_a_total, top_of
from fitling.files.names import check_names, find_name
from fitling.files.table_output import is_parquet
from fitling.report.text import counted

CELLS_IN_A_PIECE = 2_000_000
_NO_SEPARATOR = "\0"


@dataclass(frozen=True)
class Options:
    """What the user says about a file. Whatever is None is read off the file."""

    header: bool | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    style: Style = field(default_factory=Style)
    sheet: str | None = None


class TableFile:
    """An open table. Its rows of data are numbered from 1."""

    def __init__(self, path: Path, options: Options, wanted: Sequence[str], copy: Path) -> None:
        self.path, self.options, self.style = path, options, options.style
        self.notes, self.indexes, self._skipped = list[str](), list[str](), list[int]()
        self.is_typed = True
        self._pieces: Callable[[int], Iterable[Any]]
        settings = {"memory_limit": "400MB", "autoinstall_known_extensions": "false"}
        self.database = duckdb.connect(config={**settings, "temp_directory": str(copy.parent)})
        self.database.execute("SET enable_progress_bar = false")
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            self._open_sheet(wanted)
        elif options.sheet is not None:
            raise FitlingError(f"--sheet is for workbooks, and {path} is not one.")
        elif is_parquet(path):
            self._open_parquet()
        elif suffix in (".jsonl", ".ndjson", ".json"):
            self._open_json(copy)
        else:
            self._open_text(wanted, copy)
        self.indexes += filter(re.compile(r"__index_level_\d+__|Unnamed: 0").fullmatch, self.names)
        categories = [find_name(name, self.names) for name in self.style.categories]
        self.style = replace(self.style, categories=categories)

    def _text(self) -> IO[str]:
        try:
            is_utf8 = codecs.lookup(encoding := self.options.encoding).name == "utf-8"
        except LookupError:
            raise FitlingError(f"No encoding is named {encoding!r}. Try cp1252.") from None
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding="utf-8-sig" if is_utf8 else encoding)

    def _open_parquet(self) -> None:
        # DuckDB would move times into this machine's zone, and read durations as plain numbers.
        from pyarrow.parquet import ParquetFile

        pd.io.parquet.get_engine("pyarrow")  # Teaches pyarrow the types of pandas, such as periods.
        with ParquetFile(self.path) as file:
            self.names = check_names([name.strip() for name in file.schema_arrow.names])
            self.rows = file.metadata.num_rows

        def pieces(rows: int) -> Iterator[pa.RecordBatch]:
            with ParquetFile(self.path, buffer_size=2**20) as file:
                yield from file.iter_batches(rows)

        self._pieces = pieces

    def _open_json(self, copy: Path) -> None:
        with self._text() as source, copy.open("w", encoding="utf-8") as file:
            shutil.copyfileobj(source, file)
        every_row: Any = {"sample_size": 2**31 - 1, "map_inference_threshold": 2**31 - 1}
        no_dates: Any = {"date_format": "%G", "timestamp_format": "%G"}
        found = self.database.read_json(str(copy), maximum_depth=1, **every_row, **no_dates)
        self.names = check_names([name.strip() for name in found.columns])
        cells = [f"#{k} ->> '$'" if t == "JSON" else f"#{k}" for k, t in enumerate(found.types, 1)]
        self.rows, self._pieces = len(found), found.select(", ".join(cells)).to_arrow_reader

    def _open_sheet(self, wanted: Sequence[str]) -> None:
        from fitling.files.sheets import read_sheet

        cells, self.notes = read_sheet(self.path, self.options.sheet)
        cells = cells[self.options.skip :]
        rows = [[str(cell).strip() for cell in row] for row in cells[:LINES_LOOKED_AT]]
        layout = self._layout(rows, top_of(rows, wanted, self.options.skip is not None))
        body = [row[: len(self.names)] for row in cells[layout.first :]]
        self._survey(layout, enumerate(list(map(str, row)) for row in body), _NO_SEPARATOR)
        self._learn_decimal_mark(layout, body, _NO_SEPARATOR)
        self._pieces = lambda count: [pd.DataFrame(body, dtype=object)]

    def _open_text(self, wanted: Sequence[str], copy: Path) -> None:
        with self._text() as file:
            text = Delimited(file, wanted, self.options.skip)
            layout = self._layout(text.rows, text.top)
            text.load(layout.first, len(self.names), copy, self.database)
        self._survey(layout, text.rows_to_check(self._piece_rows), text.separator)
        body = (row for row in text.rows[layout.first :] if not layout.is_comment(row))
        self._learn_decimal_mark(layout, body, text.separator)
        self._pieces, self.is_typed = text.batches, False

    def _learn_decimal_mark(self, layout: Layout, body: Iterable[Any], separator: str) -> None:
        values = (cell for row in body for cell in itertools.compress(row, layout.valued))
        shown = decimal_mark_shown_by(c for c in itertools.islice(values, 5000) if type(c) is str)
        may_group = separator == ";" or (shown == "," and separator != ",")
        self.style = replace(self.style, shown_decimal=shown, points_may_group=may_group)

    def _layout(self, rows: Sequence[Row], top: int) -> Layout:
        layout = Layout.of(rows, top, self.options.header)
        self.names, self.style = layout.names, replace(self.style, units=layout.units)
        self.indexes += self.names[:1] * (layout.has_header and not rows[top][0])
        self._note(sum(map(any, rows[:top])), "Skipped {} above the table.", "line")
        if not layout.has_header and self.options.header is None:
            self.notes.append(f"Found no header, so the columns are column0 to {self.names[-1]}.")
        units = ", ".join(f"{name} in {unit}" for name, unit in layout.units.items())
        self.notes += [f"Read a row of units: {units:.200}."] * bool(units)
        return layout

    def _survey(self, layout: Layout, rows: Iterable[tuple[int, Row]], separator: str) -> None:
        """Tells data from the rest. Any row that is not among these is known to be data."""
        blanks, comments, errors = list[int](), list[int](), Counter[str]()
        last, broken = deque[tuple[int, Row]](maxlen=FOOTER_ROWS), list[tuple[int, Row]]()
        totals = list[int]()
        for position, cells in rows:
            if layout.holds_whole_rows(cells, separator):
                raise FitlingError(
                    f"In {self.path}, a quote in the row that starts {cells[0]!r:.40} runs on into "
                    'the next rows. Delete it, or double it inside quotes, as in "5"" pipe".'
                )
            row = [cell.strip() for cell in cells]
            totals += [position] * is_a_total(row)
            if not any(row) or layout.is_comment(row):
                (comments if any(row) else blanks).append(position)
                continue
            last.append((position, row))
            errors.update(cell for cell in row if cell in ERRORS)
            broken += [(position, row)] * (not broken and len(row) != len(self.names))
        data = len(last) - layout.footer_among(list(last))
        end = last[data - 1][0] + 1 if data else 0
        if len(self.names) == 1:
            # Between the values of a single column, a blank line is an empty cell.
            blanks = [position for k, position in enumerate(blanks) if position == k]
        self._skipped = sorted(k for k in blanks + comments if k < end)
        self.rows = end - len(self._skipped)
        if broken and broken[0][0] < end:
            (position, row), width = broken[0], len(self.names)
            raise FitlingError(
                f"Row {position + 1 - np.searchsorted(self._skipped, position)} of {self.path}, "
                f"which starts {row[0]!r:.40}, has {'fewer' if len(row) < width else 'more'} "
                f"cells than the {width} columns. Mend or delete it, and put quotes around text "
                "that holds the separator."
            )
        self._note(len(comments), "Skipped {} of comment.", "line")
        starts = repr(last[data][1][0][:40]) if data < len(last) else ""
        self._note(len(last) - data, f"Skipped {{}} below the table, from {starts} on.", "line")
        kept = sum(position < end for position in totals)
        self._note(kept, "Kept {} named Total among the data. Delete any that are sums.", "row")
        self._note(errors.total(), f"Read {{}} as gaps: {', '.join(errors)}.", "spreadsheet error")

    def _note(self, count: int, sentence: str, noun: str) -> None:
        self.notes += [sentence.replace("{}", counted(count, noun), 1)] * bool(count)

    @property
    def _piece_rows(self) -> int:
        return max(CELLS_IN_A_PIECE // len(self.names), 1)

    def chunks(self, rows: int | None = None) -> Iterator[pd.DataFrame]:
        """The table, in pieces of up to this many rows. A sheet is one piece."""
        position, done, skipped = 0, 0, np.array(self._skipped, int)
        for piece in self._pieces(rows or self._piece_rows):
            frame = piece if isinstance(piece, pd.DataFrame) else as_pandas(piece)
            is_data = ~np.isin(position + np.arange(len(frame)), skipped)
            frame = (frame if is_data.all() else frame[is_data]).iloc[: self.rows - done]
            frame.columns, frame.index = self.names, pd.RangeIndex(len(frame)) + done + 1
            frame.attrs["style"] = self.style
            position, done = position + len(piece), done + len(frame)
            if len(frame):
                yield frame

    def frame(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        return pd.concat([piece if names is None else piece[names] for piece in self.chunks()])


@contextlib.contextmanager
def open_table(
    path: PathLike, options: Options | None = None, wanted: Iterable[str | None] = ()
) -> Iterator[TableFile]:
    """The `wanted` columns help to tell the header from the lines above it."""
    options, names = options or Options(), [name for name in wanted if name]
    if not Path(path).exists() or Path(path).is_dir():
        nearby = [entry.name for entry in itertools.islice(Path(path).parent.glob("*.*"), 2000)]
        hint = suggest(Path(path).name, nearby)
        raise FitlingError(f"There is no file {path}." + f" {hint}" * hint.startswith("Did"))
    with tempfile.TemporaryDirectory(prefix="fitling-") as folder:
        table, copy = None, Path(folder, "rows")
        try:
            table = TableFile(Path(path), options, names, copy)
            with table.database:
                if not table.rows:
                    raise FitlingError(f"The table in {path} is empty: it has no rows of data.")
                yield table
        except UnicodeError:
            raise FitlingError(
                f"{path} is not {options.encoding} text. Pass its encoding, such as --encoding "
                "cp1252 or --encoding utf-16."
            ) from None
        except (duckdb.Error, pa.ArrowException, OSError, EOFError) as error:
            # Once the table is open, an error of the system is about the caller's own files.
            if table is not None and getattr(error, "errno", None):
                raise
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise no_room_in(folder, error) from error
            cause = " ".join(str(error).split("Possible")[0].replace(str(copy), str(path)).split())
            raise FitlingError(f"{path} cannot be read as a table. {cause:.300}") from error
