"""Points that come in groups, from a matrix or a long table, as rows in order of their groups."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fitling.data.examples import (
    Table,
    as_numbers,
    check_indexes,
    column_names,
    in_row,
    is_all_finite,
)
from fitling.data.rows import Data, leave_out
from fitling.errors import FitlingError, suggest
from fitling.graph.node import Array, DType


class GroupedPoints(NamedTuple):
    labels: list[Hashable]
    data: Data
    """Without the points that are missing, or have no weight."""
    counts: Array
    is_faulty: Array
    """Which groups have a sigma or a weight that is not a positive number."""

    @property
    def spans(self) -> Array:
        return np.stack([np.cumsum(self.counts) - self.counts, self.counts], axis=1)

    @property
    def cells(self) -> Array:
        """How many numbers of y each group holds."""
        if self.data.observed is None:
            return self.counts * self.data.y[0].size
        so_far = np.append(0, np.cumsum(self.data.observed.reshape(len(self.data), -1).sum(axis=1)))
        return np.diff(so_far[np.append(0, np.cumsum(self.counts))])


def groups_of(by: Table) -> tuple[list[Hashable], Array]:
    """The groups in order of first appearance, and each row's position among them."""
    import pandas

    codes, groups = pandas.factorize(
        pandas.Series(by.to_numpy() if hasattr(by, "to_numpy") else by)
    )
    if (codes < 0).any():
        raise FitlingError(
            f"Row {np.argmax(codes < 0)} (counting from 0) has no group. Fill it, or drop the row."
        )
    return groups.tolist(), codes


def members_of(codes: Array) -> list[Array]:
    """The rows of each group."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def grouped_points(
    table: Table,
    x: Table,
    y: Table,
    by: Table,
    weights: Table,
    sigma: Table,
    dtype: DType,
) -> GroupedPoints:
    """`x` holds the model's inputs among the table's columns, of which `by` may name one."""
    given = {"x": x, "y": y, "weights": weights, "sigma": sigma}
    arrays = {
        name: as_numbers(values, name, dtype)
        for name, values in given.items()
        if values is not None
    }
    if isinstance(by, str):
        if by not in (names := column_names(table) or ()):
            hint = suggest(by, names) if names else "x is no table, so pass each row's group."
            raise FitlingError(f"by names a column {by!r}, which x lacks. {hint}")
        by = table[by]
    if by is not None:
        check_indexes(given | {"x": table, "by": by})
        return _usable(*_from_long_table(arrays, by))
    check_indexes(
        {"y": y}
        | {
            name: part
            for name, part in (given | {"x": table}).items()
            if np.ndim(part) > 1 and np.shape(part) == np.shape(y)
        }
    )
    is_labelled = hasattr(y, "iloc") and y.index.is_unique
    arrays = _from_matrix(arrays)
    return _usable(y.index.tolist() if is_labelled else list(range(len(y))), arrays, None)


def _from_matrix(arrays: dict[str, Array]) -> dict[str, Array]:
    x, y = arrays["x"], arrays["y"]
    if y.ndim < 2 or not y.size:
        raise FitlingError(
            f"y has shape {y.shape}, but needs a row of points for each fit. For a long table, "
            "pass by=."
        )
    if x.shape[:2] != y.shape[:2]:
        if x.shape[:1] != y.shape[1:2]:
            raise FitlingError(
                f"The lengths differ: each row of y has {y.shape[1]} points, but x has shape "
                f"{x.shape}."
            )
        arrays["x"] = np.broadcast_to(x, (len(y), *x.shape))
    for name in {"weights", "sigma"} & set(arrays):
        if name == "sigma" and arrays[name].shape == y.shape:
            continue
        if arrays[name].shape not in ((), y.shape[1:2], y.shape[:2], (len(y), 1)):
            raise FitlingError(f"{name} has shape {arrays[name].shape}, but y has {y.shape}.")
        arrays[name] = np.broadcast_to(arrays[name], y.shape[:2])
    return {name: np.ascontiguousarray(a).reshape(-1, *a.shape[2:]) for name, a in arrays.items()}


def _from_long_table(
    arrays: dict[str, Array], by: Table
) -> tuple[list[Hashable], dict[str, Array], Array]:
    if np.ndim(by) != 1 or not np.size(by):
        raise FitlingError(
            "by holds the group of each row, as in by=table['well'], or names a column."
        )
    labels, codes = groups_of(by)
    arrays = {
        name: array if array.ndim else np.full(len(codes), array) for name, array in arrays.items()
    }
    if any(len(array) != len(codes) for array in arrays.values()):
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise FitlingError(f"The lengths differ: by has {len(codes)} rows, but {lengths}.")
    order = np.argsort(codes, kind="stable")
    return labels, {name: array[order] for name, array in arrays.items()}, codes[order]


def _usable(labels: list[Hashable], arrays: dict[str, Array], codes: Array | None) -> GroupedPoints:
    """With no `codes`, the groups are of one length."""
    rows, is_faulty = len(arrays["y"]), np.zeros(len(labels), bool)
    if codes is None and len(arrays) == 2 and all(map(is_all_finite, arrays.values())):
        return GroupedPoints(
            labels, Data(**arrays), np.full(len(labels), rows // len(labels)), is_faulty
        )
    codes = np.arange(rows) // (rows // len(labels)) if codes is None else codes
    missing = {name: ~np.isfinite(arrays[name]) for name in ("x", "y")}
    is_kept = leave_out(
        arrays, missing | ({"weights": arrays["weights"] == 0} if "weights" in arrays else {})
    )
    for name in {"weights", "sigma"} & set(arrays):
        is_faulty[codes[is_kept & in_row(~((arrays[name] > 0) & (arrays[name] < np.inf)))]] = True
    data = Data(**arrays) if is_kept.all() or not is_kept.any() else Data(**arrays)[is_kept]
    return GroupedPoints(
        labels, data, np.bincount(codes[is_kept], minlength=len(labels)), is_faulty
    )
