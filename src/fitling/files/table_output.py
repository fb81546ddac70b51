"""Tables out: CSV that is safe to open in a spreadsheet, or Parquet."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitling.errors import FitlingError
from fitling.files.arrow import as_arrow
from fitling.files.atomic import PathLike, replacing

_A_FORMULA = r"^\s*[=+\-@\t\r]"
_A_NUMBER = r"^\s*[+-]?[\d.,]*(?:[eE][+-]?\d+)?%?\s*$|^-\d+ days \+[\d:.]+$"
_MAY_NEED_CARE = r'[=+@",\t\r\n]|-.*[^\d.]'
_joined = pc.binary_join_element_wise
_WHOLE = r"-?(?:0|[1-9]\d{0,14})"
_LOSSLESS = {
    r"0|-?[1-9]\d{0,17}|-?[1-8]\d{18}": pa.int64(),
    rf"{_WHOLE}(?:\.(?:0|\d{{0,20}}[1-9])(?:[eE][+-]?\d\d?)?|[eE][+-]\d\d)?": pa.float64(),
    **{rf"{_WHOLE}\.\d{{{places}}}": pa.float64() for places in range(2, 9)},
}
_SEPARATORS = {".tsv": "\t", ".tab": "\t"}


def is_parquet(path: PathLike | None) -> bool:
    return path is not None and Path(path).suffix.lower() in (".parquet", ".pq")


def write_table(
    chunks: Iterable[pd.DataFrame], path: PathLike | None, types: Mapping[str, pa.DataType]
) -> None:
    """To the path, whole or not at all, or else to standard output. `types` are for Parquet."""
    if path is None:
        _write_text(chunks, sys.stdout, ",")
        return
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".json", ".jsonl", ".gz"):
        raise FitlingError(f"Tables are written as .csv, .tsv or .parquet, not as {suffix}.")
    with replacing(path) as temporary:
        if is_parquet(path):
            _write_parquet(chunks, temporary, types)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                _write_text(chunks, file, _SEPARATORS.get(suffix, ","))


def _as_text(cells: pd.Series, separator: str) -> pa.Array:
    if getattr(cells.dtype, "pyarrow_dtype", None) in (pa.binary(), pa.large_binary()):
        raise FitlingError(f"The column {cells.name!r} holds bytes. Write to a .parquet file.")
    is_number = cells.dtype.kind in "iuf"
    is_text = cells.dtype != object and pd.api.types.is_string_dtype(cells.dtype)
    text = pa.array(cells if is_number or is_text else cells.astype("string")).cast(pa.string())
    if not is_number and pc.any(pc.match_substring_regex(text, _MAY_NEED_CARE)).as_py():
        # A leading apostrophe makes a spreadsheet show a cell instead of running it.
        starts, is_plain = (pc.match_substring_regex(text, p) for p in (_A_FORMULA, _A_NUMBER))
        text = pc.if_else(pc.and_not(starts, is_plain), _joined("'", text, ""), text)
        quoted = _joined('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted, text)
    return text.fill_null("")


def _write_text(chunks: Iterable[pd.DataFrame], file: IO[str], separator: str) -> None:
    for number, chunk in enumerate(chunks):
        if number == 0:
            print(
                *_as_text(pd.Series(chunk.columns), separator).to_pylist(), sep=separator, file=file
            )
        lines = _joined(*(_as_text(cells, separator) for _, cells in chunk.items()), separator)
        as_one_list = pa.ListArray.from_arrays([0, len(lines)], lines)
        print(pc.binary_join(as_one_list, "\n")[0].as_py(), file=file)


def number_types(chunks: Iterable[pd.DataFrame]) -> dict[str, pa.DataType]:
    """The columns of text that lose nothing as numbers: not 007, nor 1.10 beside 1.1."""
    possible: dict[str, set[str]] = {}
    for chunk in chunks:
        for name, cells in chunk.items():
            text, own = cells[cells != ""], possible.setdefault(name, set(_LOSSLESS))
            own -= {pattern for pattern in own if not text.str.fullmatch(f"(?:{pattern})").all()}
    found = {name: [t for p, t in _LOSSLESS.items() if p in own] for name, own in possible.items()}
    return {name: types[0] for name, types in found.items() if types}


def _write_parquet(
    chunks: Iterable[pd.DataFrame], path: Path, types: Mapping[str, pa.DataType]
) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (as_arrow(chunk, types) for chunk in chunks)
    with ParquetWriter(path, (first := next(tables)).schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))
