"""Whatever table a user holds, as a pandas frame with text for column names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fitling.data.examples import Table
from fitling.errors import FitlingError
from fitling.files.cells import Column, Style
from fitling.files.tables import MOST_COLUMNS, find_column


def is_table(table: Table) -> bool:
    is_sparse = hasattr(table, "toarray")
    return (isinstance(table, Mapping) and not is_sparse) or hasattr(table, "columns")


def as_frame(table: Table) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        if hasattr(table, "columns"):
            import narwhals

            frame = narwhals.from_native(table).lazy().collect()
            table = {name: _as_series(frame[name]) for name in frame.columns}
        try:
            table = pd.DataFrame(table).infer_objects()
        except ValueError as error:
            raise FitlingError(
                f"A table holds a list of values for each column, all of one length: {error}."
            ) from error
    if table.shape[1] > MOST_COLUMNS:
        raise FitlingError(
            f"The table has {table.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}."
        )
    if not all(isinstance(name, str) for name in table.columns):
        table = table.rename(columns=str)
    if table.columns.has_duplicates:
        raise FitlingError(
            f"The table names the column {table.columns[table.columns.duplicated()][0]!r} twice."
        )
    return table


def _as_series(column: Any) -> pd.Series:
    import narwhals

    if zone := getattr(column.dtype, "time_zone", None):
        in_utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return pd.Series(in_utc.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    is_category = column.dtype in (narwhals.Categorical, narwhals.Enum)
    return pd.Series(column.to_numpy(), dtype="category" if is_category else None)


def column(frame: pd.DataFrame, name: str, day_first: bool | None = None) -> Column:
    """The named column. `day_first` is how to read its dates, where nothing else says."""
    found = Column(
        frame[find_column(name, list(frame.columns), by_position=False)],
        frame.attrs.get("style", Style()),
    )
    if day_first is not None and found.day_first() is None:
        return Column(found.series, Style(day_first=day_first))
    return found


def finite_numbers(cells: Column) -> np.ndarray:
    """The column's numbers, with NaN for gaps."""
    values = cells.numbers()
    if (is_infinite := np.isinf(values)).any():
        raise FitlingError(
            f"In row {cells.series.index[np.argmax(is_infinite)]}, the column {cells.name!r} is "
            "infinite. Mend or empty that cell."
        )
    return values
