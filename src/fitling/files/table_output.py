"""Tables out: CSV that is safe to open in a spreadsheet, or Parquet."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import duckdb
import pandas as pd

from fitling.errors import FitlingError
from fitling.files.atomic import PathLike, replacing

_STARTS_A_FORMULA = r"\s*[=+\-@\t\r]"
_PLAIN_NUMBER = r"\s*[+-]?[\d.,]*(?:[eE][+-]?\d+)?%?\s*"
_SEPARATORS = {".tsv": "\t", ".tab": "\t"}


def is_parquet(path: PathLike | None) -> bool:
    return path is not None and Path(path).suffix.lower() in (".parquet", ".pq")


def write_table(chunks: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Writes to the path, whole or not at all, or else to standard output."""
    if path is None:
        _write_text(chunks, sys.stdout, ",")
        return
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".json", ".jsonl", ".gz"):
        raise FitlingError(f"Tables are written as .csv, .tsv or .parquet, not as {suffix}.")
    with replacing(path) as temporary:
        if is_parquet(path):
            _write_parquet(chunks, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                _write_text(chunks, file, _SEPARATORS.get(suffix, ","))


def _as_plain_text(cells: pd.Series) -> pd.Series:
    """A leading apostrophe makes a spreadsheet show a cell instead of running it."""
    if cells.dtype.kind in "iufbM":
        return cells
    text = cells.astype("string")
    is_formula = text.str.match(_STARTS_A_FORMULA) & ~text.str.fullmatch(_PLAIN_NUMBER)
    return text.mask(is_formula.fillna(False), "'" + text)


def _write_text(chunks: Iterable[pd.DataFrame], file: IO[str], separator: str) -> None:
    for number, chunk in enumerate(chunks):
        safe = pd.DataFrame({k: _as_plain_text(chunk.iloc[:, k]) for k in range(chunk.shape[1])})
        header = _as_plain_text(pd.Series(chunk.columns)).tolist() if number == 0 else False
        safe.to_csv(file, sep=separator, header=header, index=False, lineterminator="\n")


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    import tempfile

    with (
        tempfile.TemporaryDirectory(prefix="fitling-") as folder,
        duckdb.connect(config={"memory_limit": "400MB", "temp_directory": folder}) as database,
    ):
        pieces = []
        for number, chunk in enumerate(chunks):
            pieces.append(str(Path(folder, f"{number}.parquet")))
            _write_relation(database.from_df(chunk), pieces[-1])
        _write_relation(database.read_parquet(pieces, union_by_name=True), str(path))


def _write_relation(relation: duckdb.DuckDBPyRelation, path: str) -> None:
    try:
        relation.write_parquet(path, use_tmp_file=False)
    except duckdb.IOException as error:
        raise OSError(str(error)) from error
