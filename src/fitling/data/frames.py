"""Whatever table a user holds, as a pandas frame with text for column names."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from fitling.data.columns import Column
from fitling.data.examples import Table
from fitling.errors import FitlingError
from fitling.files.arrow import as_pandas
from fitling.files.names import check_names, find_name


def is_table(table: Table) -> bool:
    is_sparse = hasattr(table, "toarray")
    return (isinstance(table, Mapping) and not is_sparse) or hasattr(table, "columns")


def as_frame(table: Table) -> pd.DataFrame:
    if hasattr(table, "columns") and not isinstance(table, pd.DataFrame):
        import narwhals

        table = as_pandas(narwhals.from_native(table).lazy().collect().to_arrow())
    elif not isinstance(table, pd.DataFrame):
        try:
            table = pd.DataFrame(table, copy=False)
            table = table.infer_objects() if (table.dtypes == "object").any() else table
        except ValueError as error:
            raise FitlingError(
                f"A table holds a list of values for each column, all of one length: {error}."
            ) from error
    names = check_names(list(map(str, table.columns)))
    return table if names == list(table.columns) else table.set_axis(names, axis=1)


def column(frame: pd.DataFrame, name: str) -> Column:
    found = name if name in frame else find_name(name, list(frame.columns), by_position=False)
    return Column(frame[found])


def as_column(values: Table, name: str) -> Column:
    """Of a series from any library, an array or a list."""
    if hasattr(values, "to_arrow"):
        values = pd.arrays.ArrowExtensionArray(values.to_arrow())
    return Column((values if isinstance(values, pd.Series) else pd.Series(values)).rename(name))
