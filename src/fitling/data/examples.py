"""From what users hold (lists, arrays, pandas, Polars) to arrays with one example in each row."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fitling.errors import FitlingError, check_count
from fitling.files.names import check_distinct
from fitling.graph.node import BYTE, FLOAT64, Array, DType

Table = Any
"""A pandas, Polars or Arrow frame, a dict of columns, or an array with a row for each example."""


def column_names(x: Table) -> tuple[str, ...] | None:
    """The names of a table's columns, where it is a table and they are text."""
    names = x if isinstance(x, Mapping) else getattr(x, "columns", None)
    is_named = names is not None and all(isinstance(name, str) for name in names)
    return tuple(check_distinct(list(names))) if is_named else None  # type: ignore[arg-type]


def as_numbers(values: Table, what: str, dtype: DType = FLOAT64) -> Array:
    """A contiguous array of this type, with NaN where masked. It is copied only if need be."""
    if type(values) is not np.ndarray:
        if hasattr(values, "mask") and isinstance(values, np.ndarray):
            values = np.ma.filled(values.astype(dtype), np.nan)
        elif hasattr(values, "toarray"):
            raise FitlingError(f"{what} is a sparse matrix. Make it dense with .toarray().")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
                with np.errstate(over="ignore"):
                    array = array.astype(dtype, order="C")
            return array
        cause = f"it holds {array.dtype}"
    except (ValueError, TypeError) as error:
        cause = str(error).rstrip(".")
    raise FitlingError(
        f"{what} must be real numbers, in rows of equal length, but {cause}. For tables with text, "
        "dates or gaps, use fl.Regressor or fl.Classifier."
    )


def holds_bytes(values: Table) -> bool:
    """As images do. They would take four times the memory as floats."""
    return type(values) in (np.ndarray, np.memmap) and values.dtype == BYTE


def is_all_finite(array: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.add.reduce(array, None)) or np.isfinite(array).all())


def in_row(condition: Array) -> Array:
    """Whether the condition holds anywhere in each row."""
    return np.asarray(condition.reshape(len(condition), -1).any(axis=1))


def first_row_where(condition: Array) -> int:
    return int(np.argmax(in_row(condition)))


def mask_of(values: object) -> Array | None:
    """Which cells are masked, if it is a masked array."""
    mask = getattr(values, "mask", False) if isinstance(values, np.ndarray) else False
    return np.asarray(mask) if np.ndim(mask) else None


def check_indexes(given: Mapping[str, Table]) -> None:
    """Rows are paired by position, so pandas objects that disagree on their order are refused."""
    indexes = {
        name if part is value else f"{name}[{key!r}]": part.index
        for name, value in given.items()
        for key, part in (value.items() if isinstance(value, Mapping) else [(None, value)])
        if hasattr(part, "iloc")
    }
    for (first, index), (name, other) in itertools.combinations(indexes.items(), 2):
        is_different = len(other) == len(index) and not other.equals(index)
        if is_different and other.isin(index).all() and index.isin(other).all():
            raise FitlingError(
                f"{first} and {name} have the same index labels in another order, so it is not "
                f"clear which rows belong together. To pair them by label, pass "
                f"{name}.loc[{first}.index]; to pair them by position, {name}.to_numpy()."
            )


def lagged(series: Table, lags: int) -> tuple[Array, Array]:
    """X and y for predicting each value from those before it. A row of X runs oldest to newest.

    Examples
    --------
    >>> x, y = fl.lagged([1, 2, 3, 4], 2)
    >>> x.tolist(), y.tolist()
    ([[1.0, 2.0], [2.0, 3.0]], [3.0, 4.0])
    """
    check_count("lags", lags)
    values = as_numbers(series, "The series")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or len(values) <= lags:
        raise FitlingError(
            f"{lags} lags need one series of at least {lags + 1} values, not shape {values.shape}."
        )
    return np.lib.stride_tricks.sliding_window_view(values[:-1], lags).copy(), values[lags:].copy()
