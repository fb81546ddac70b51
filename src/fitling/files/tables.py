"""Table files in: CSV, TSV, Parquet, JSON lines and xlsx, all through DuckDB."""

from __future__ import annotations

import codecs
import contextlib
import csv
import errno
import glob
import gzip
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import duckdb
import pandas as pd

from fitling.errors import FitlingError, suggest
from fitling.files.atomic import PathLike, no_room_in
from fitling.files.cells import MISSING_NUMBER, Style
from fitling.files.layout import is_cut_by_spaces, layout_of, with_blanks_as_gaps, with_tabs

MOST_COLUMNS = 10_000
_LINES_LOOKED_AT, _CHARACTERS_LOOKED_AT = 300, 2**21
_MOST_CHARACTERS_IN_A_LINE = 2**20
_NUMERIC_TYPES = (
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "HUGEINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
)
_NO_CELL = "\x01"
_ROWS_IN_A_VECTOR = 2048


@dataclass(frozen=True)
class Options:
    """What the user says about a file. Whatever is None is read off the file."""

    header: bool | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    style: Style = field(default_factory=Style)
    categories: Sequence[str] = ()


def name_key(name: str) -> str:
    """Names that differ only in case and spacing are taken as one."""
    return " ".join(name.replace("_", " ").casefold().split())


def find_column(wanted: str, names: Sequence[str], by_position: bool = True) -> str:
    """The column with this name or, counting from 0 or from the end, at this position."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    if len(alike) == 1:
        return alike[0]
    if by_position and wanted.removeprefix("-").isdecimal():
        if -len(names) <= int(wanted) < len(names):
            return names[int(wanted)]
        raise FitlingError(
            f"There is no column {wanted}: positions run from 0 to {len(names) - 1}."
        )
    raise FitlingError(f"There is no column {wanted!r}. {suggest(wanted, names)}")


class TableFile:
    """An open table. Rows are numbered from 1, after the header and without blank rows."""

    def __init__(self, path: PathLike, options: Options, folder: Path) -> None:
        self.path, self.options, self._folder = Path(path), options, folder
        self.style, self.notes = options.style, list[str]()
        settings = {
            "temp_directory": str(folder),
            "memory_limit": "400MB",
            "autoinstall_known_extensions": False,
        }
        self.database = duckdb.connect(config=settings)  # type: ignore[arg-type]
        self.database.execute("SET enable_progress_bar = false")
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".parquet", ".pq"):
            self._open_typed(
                self.database.read_parquet(glob.escape(str(path)), hive_partitioning=False)
            )
        elif suffix in (".jsonl", ".ndjson", ".json"):
            with self._text() as file:
                copy = self._copied(file)
            self._open_typed(
                self.database.read_json(
                    str(copy),
                    sample_size=2**31 - 1,
                    maximum_depth=1,
                    map_inference_threshold=2**31 - 1,
                    date_format="%G",
                    timestamp_format="%G",
                )
            )
        elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            with self._sheet_as_text().open(encoding="utf-8") as file:
                self._open_text(file, separator=",")
        else:
            with self._text() as file:
                self._open_text(file)
        self._categories = [find_column(name, self.names) for name in options.categories]

    def _text(self) -> IO[str]:
        try:
            is_utf8 = codecs.lookup(self.options.encoding).name == "utf-8"
        except LookupError:
            raise FitlingError(
                f"No encoding is named {self.options.encoding!r}. Try cp1252 or utf-16."
            ) from None
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding="utf-8-sig" if is_utf8 else self.options.encoding)

    def _copied(self, texts: Iterable[str]) -> Path:
        """DuckDB gets a copy in UTF-8 with one kind of line end, and nothing above the data."""
        path = self._folder / "rows"
        with path.open("w", encoding="utf-8", newline="\n") as copy:
            copy.writelines(texts)
        return path

    def _sheet_as_text(self) -> Path:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with CalamineWorkbook.from_path(self.path) as book:
                rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
                if len(book.sheet_names) > 1:
                    self.notes.append(
                        f"Read the first of {len(book.sheet_names)} sheets, "
                        f"{book.sheet_names[0]!r}."
                    )
        except CalamineError as error:
            raise FitlingError(f"{self.path} cannot be read as a spreadsheet: {error}.") from error
        path = self._folder / "sheet"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
                for row in rows
            )
        return path

    def _open_typed(self, relation: duckdb.DuckDBPyRelation) -> None:
        self.names = [name.strip() for name in relation.columns]
        self._check_width()
        types = [str(kind) for kind in relation.types]
        self._is_numeric = [
            kind.removeprefix("U").startswith(_NUMERIC_TYPES) and "[" not in kind for kind in types
        ]
        cells = [
            f"#{k + 1}" + " ->> '$'" * (kind == "JSON") + f" AS c{k}"
            for k, kind in enumerate(types)
        ]
        relation.select(", ".join(cells)).create_view("cells")
        self._numbers = [f"c{k}::DOUBLE" for k in range(len(types))]
        self.rows = self._one_row("SELECT count(*) FROM cells")[0]

    def _open_text(self, file: IO[str], separator: str | None = None) -> None:
        lines = self._first_lines(file)
        rest: Iterable[str] = iter(lambda: file.read(2**20), "")
        if is_cut_by_spaces(lines[self.options.skip :]):
            lines, rest, separator = list(map(with_tabs, lines)), map(with_tabs, file), "\t"
        layout = layout_of(lines, self.options.header, self.options.skip, separator)
        self.names, width = layout.names, len(layout.names)
        self._check_width()
        self.notes += [f"Skipped {layout.title_rows} title row(s) above the table."] * bool(
            layout.title_rows
        )
        if not layout.has_header and self.options.header is None:
            self.notes.append(f"Found no header, so the columns are column0 to column{width - 1}.")
        decimal = self.style.decimal or layout.decimal
        self.style = replace(self.style, decimal=decimal, points_may_group=layout.separator == ";")
        # Spare columns catch the cells of a row that is too long, and NULL marks one too short.
        slots = [f"c{k}" for k in range(width + layout.extra_cells + 2)]
        below = lines[layout.first_line :]
        copy = self._copied(
            with_blanks_as_gaps(itertools.chain(below, file))
            if width == 1
            else itertools.chain(below, rest)
        )
        self.database.read_csv(
            str(copy),
            header=False,
            auto_detect=False,
            sep=layout.separator,
            quotechar='"',
            escapechar='"',
            columns=dict.fromkeys(slots, "VARCHAR"),
            null_padding=True,
            na_values=_NO_CELL,
            parallel=False,
        ).filter(f"trim(concat({', '.join(slots)})) <> ''").create_view("cells")
        self._survey(
            slots, may_cast=decimal == "." or (decimal is None and layout.separator != ";")
        )

    def _first_lines(self, file: IO[str]) -> list[str]:
        lines: list[str] = []
        characters = 0
        for line in itertools.islice(
            iter(lambda: file.readline(_MOST_CHARACTERS_IN_A_LINE), ""),
            _LINES_LOOKED_AT + (self.options.skip or 0),
        ):
            if len(line) == _MOST_CHARACTERS_IN_A_LINE:
                raise FitlingError(
                    f"{self.path} has a line of over {len(line):,} characters, which is the limit."
                )
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
            if (characters := characters + len(line)) > _CHARACTERS_LOOKED_AT:
                break
        return lines

    def _survey(self, slots: list[str], may_cast: bool) -> None:
        """One pass: counts the rows, checks their lengths, and finds columns of plain numbers."""
        width, gaps = len(self.names), ", ".join(f"'{word}'" for word in sorted(MISSING_NUMBER))
        is_ragged = f"c{width - 1} IS NULL OR trim(concat({', '.join(slots[width:])})) <> ''"
        is_total = "regexp_full_match(lower(trim(c0)), '(grand )?totals?:?|sum:?')"
        self._numbers = [
            f"CASE WHEN NOT contains({c}, '_') THEN try_cast({c} AS DOUBLE) END"
            for c in slots[:width]
        ]
        are_numbers = [
            f"bool_and(CASE WHEN {number} IS NULL THEN lower(trim({c})) IN ({gaps}) ELSE true END) "
            f"AND count({number}) > 0"
            for c, number in zip(slots, self._numbers, strict=False)
        ]
        self.rows, ragged, ends_in_total, *found = self._one_row(
            f"SELECT count(*), bool_or({is_ragged}), last({is_total}) AND count_if({is_total}) = "
            f"1, {', '.join(are_numbers)} FROM cells"
        )
        self._is_numeric = [may_cast and bool(is_numeric) for is_numeric in found]
        if ends_in_total:
            raise FitlingError(
                f"The last row of {self.path} is a total, which would count as data. Delete it."
            )
        if ragged:
            row, *cells = self._one_row(
                f"SELECT * FROM (SELECT row_number() OVER (), * FROM cells) WHERE {is_ragged} "
                "LIMIT 1"
            )
            cells = [cell for cell in cells if cell is not None]
            raise FitlingError(
                f"Row {row} of {self.path}, which starts {cells[0]!r:.40}, has "
                f"{'fewer' if len(cells) < width else 'more'} cells than the {width} columns. Mend "
                "or delete it, and put quotes around text that holds the separator."
            )

    def _check_width(self) -> None:
        if len(self.names) > MOST_COLUMNS:
            raise FitlingError(
                f"{self.path} has {len(self.names):,} columns, and the limit is {MOST_COLUMNS:,}."
            )

    def _one_row(self, query: str) -> tuple[Any, ...]:
        return self.database.sql(query).fetchall()[0]

    def chunks(self, rows: int, verbatim: bool = False) -> Iterator[pd.DataFrame]:
        """The table in pieces. Unless verbatim, columns of plain numbers come as floats."""
        cells = [
            number
            if is_numeric and not verbatim and name not in self._categories
            else f"c{k}::VARCHAR"
            for k, (name, number, is_numeric) in enumerate(
                zip(self.names, self._numbers, self._is_numeric, strict=True)
            )
        ]
        with self.database.cursor() as cursor:
            cursor.execute(
                f"SELECT {', '.join(f'{cell} AS c{k}' for k, cell in enumerate(cells))} FROM cells"
            )
            first = 1
            for frame in _in_pieces_of(rows, cursor):
                frame.columns, frame.index = (
                    pd.Index(self.names),
                    pd.RangeIndex(first, first + len(frame)),
                )
                frame = (
                    frame.astype(dict.fromkeys(self._categories, "category"))
                    if self._categories
                    else frame
                )
                frame.attrs["style"], first = self.style, first + len(frame)
                yield frame

    def frame(self, verbatim: bool = False) -> pd.DataFrame:
        (whole,) = self.chunks(self.rows, verbatim)
        return whole


def _in_pieces_of(rows: int, cursor: duckdb.DuckDBPyConnection) -> Iterator[pd.DataFrame]:
    """Pieces of exactly this many rows, and then the rest. DuckDB's own vary in size."""
    pending: list[pd.DataFrame] = []
    while len(fetched := cursor.fetch_df_chunk(-(-rows // _ROWS_IN_A_VECTOR))):
        pending.append(fetched)
        while sum(map(len, pending)) >= rows:
            joined = pd.concat(pending)
            pending = [joined.iloc[rows:].copy()] if len(joined) > rows else []
            yield joined.iloc[:rows]
    if pending:
        yield pd.concat(pending)


@contextlib.contextmanager
def open_table(path: PathLike, options: Options | None = None) -> Iterator[TableFile]:
    options = options or Options()
    if not Path(path).exists() or Path(path).is_dir():
        nearby = [entry.name for entry in itertools.islice(Path(path).parent.glob("*.*"), 2000)]
        hint = suggest(Path(path).name, nearby)
        raise FitlingError(f"There is no file {path}." + f" {hint}" * hint.startswith("Did"))
    with tempfile.TemporaryDirectory(prefix="fitling-") as folder:
        table = None
        try:
            table = TableFile(path, options, Path(folder))
            with table.database:
                if not table.rows:
                    raise FitlingError(f"The table in {path} is empty: it has no rows of data.")
                yield table
        except UnicodeError:
            raise FitlingError(
                f"{path} is not {options.encoding} text. Pass its encoding, such as --encoding "
                "cp1252 or --encoding utf-16."
            ) from None
        except (duckdb.Error, OSError, EOFError) as error:
            cause = str(error).split("Possible")[0].replace(str(Path(folder, "rows")), str(path))
            # Once the table is open, only DuckDB reads it. Other errors are the caller's own.
            if table is not None and not isinstance(error, duckdb.Error):
                raise
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise no_room_in(folder, error) from error
            raise FitlingError(
                f"{path} cannot be read as a table. {' '.join(cause.split()):.300}"
            ) from error
