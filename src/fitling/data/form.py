"""How a function's x and y stand to rows of points, where they are not rows already."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.data.examples import Table, as_numbers, check_indexes, mask_of
from fitling.errors import FitlingError
from fitling.graph.node import Array, Shape


@dataclass(frozen=True)
class Form:
    """It is saved with the model, so that `predict` takes and gives what the function does."""

    columns: int = 0
    """If x is a sequence of arrays, as SciPy's users write it, how many."""
    grid: int = 0
    """If y has the shape of each of those arrays, rather than a row for each point, its axes."""
    is_complex: bool = False
    """A complex number is a row's last axis, of length 2."""
    is_starred: bool = False
    """Whether the last parameter is an array that the function takes as `*args`."""
    one_by_one: bool = False
    """Whether a function that is called as it is takes one example at a time."""
    takes_numbers: bool = False
    """Whether such a function wants a table or a series as a plain array."""
    takes_integers: bool = False
    """Whether it counts with x, as `range` does, and so fails on floats."""
    parts: Sequence[Sequence[int]] = ()
    """If an example is a tuple of arrays, their shapes. A row holds them flat, end to end."""
    integer_parts: Sequence[int] = ()
    """The positions of those that came as integers, and so may serve as indices."""

    def with_parts(self, x: Table, rows: int) -> Form:
        """For a tuple of arrays that each have a row for every example, and are not all columns."""
        shapes = list(map(shape_of, x)) if type(x) is tuple else []
        if {shape[:1] for shape in shapes} != {(rows,)} or max(map(len, shapes)) < 2:
            return self
        integers = [k for k, part in enumerate(x) if np.asarray(part).dtype.kind in "iu"]
        parts = tuple(shape[1:] for shape in shapes)
        return replace(self, columns=0, grid=0, parts=parts, integer_parts=tuple(integers))

    def joined(self, x: Table) -> Table:
        """A tuple of parts as rows, or as one row if it is one example."""
        if not (self.parts and isinstance(x, tuple | list)):
            return x
        check_indexes({f"x[{k}]": part for k, part in enumerate(x)})
        given, wanted = list(map(shape_of, x)), list(map(tuple, self.parts))
        leading = given[0][: len(given[0]) > len(wanted[0])] if x else ()
        if given != [leading + shape for shape in wanted]:
            raise FitlingError(
                f"The model takes a tuple of {len(wanted)} arrays whose examples have the shapes "
                f"{wanted}, with as many rows in each, but x has the shapes {given}."
            )
        arrays = [p if isinstance(p, np.ndarray) else as_numbers(p, "x") for p in x]
        join = np.ma.concatenate if any(mask_of(p) is not None for p in x) else np.concatenate
        widths = map(math.prod, wanted)
        return join([a.reshape(*leading, n) for a, n in zip(arrays, widths, strict=True)], axis=-1)

    def split(self, rows: Any) -> tuple[Any, ...]:
        """The parts of one row, or of many."""
        ends = list(itertools.accumulate(map(math.prod, self.parts), initial=0))
        parts = [
            rows[..., ends[k] : ends[k + 1]].reshape((*rows.shape[:-1], *shape))[()]
            for k, shape in enumerate(self.parts)
        ]
        for k in self.integer_parts if type(rows) is np.ndarray else ():
            if np.array_equal(parts[k], np.trunc(parts[k])):
                parts[k] = parts[k].astype(int)
        return tuple(parts)

    def on(self, x: Table, y_shape: Shape, may_be_columns: bool, prefers: bool = False) -> Form:
        """A tuple of arrays is always columns. Another x is so if it may be, and cannot be rows."""
        shape = shape_of(x)
        is_tuple = type(x) is tuple and all(hasattr(part, "shape") for part in x)
        is_turned = may_be_columns and (prefers or shape[:1] != y_shape[:1])
        if isinstance(x, np.ndarray | list | tuple) and len(shape) > 1 and (is_tuple or is_turned):
            if shape[1:] == y_shape and len(y_shape) > 1:
                return replace(self, columns=shape[0], grid=len(y_shape))
            if (math.prod(shape[1:]),) == y_shape[:1]:
                return replace(self, columns=shape[0])
        return self

    def x_rows(self, x: Table) -> Table:
        if not self.columns:
            return self.joined(x)
        if shape_of(x)[:1] != (self.columns,):
            raise FitlingError(
                f"The model takes x as {self.columns} arrays of one shape, as it did in the fit."
            )
        is_masked = any(mask_of(part) is not None for part in x)
        grids = np.ma.stack(x) if is_masked else as_numbers(x, "x")
        return grids.reshape(self.columns, -1).T

    def y_rows(self, values: Table, leading: int = 0) -> Table:
        """For y, or for its sigma or weights. The `leading` axes count groups."""
        if values is None or not (self.grid or self.is_complex):
            return values
        rows = np.asanyarray(values)
        if 0 < self.grid <= rows.ndim:
            rows = rows.reshape(*rows.shape[: -self.grid], -1)
        if np.iscomplexobj(rows):
            return as_pairs(rows)
        is_for_each_cell = self.is_complex and rows.ndim > 1 + leading
        return as_pairs(rows * (1 + 1j)) if is_for_each_cell else rows

    def y_of(self, rows: Array, x: Table) -> Array:
        """What the function itself would give on this x."""
        values = as_complex(rows) if self.is_complex else rows
        if not self.columns or not (self.grid or np.ndim(x[0]) == 0):
            return values
        return values.reshape(np.shape(x[0]) + values.shape[1:])[()]


def shape_of(values: Table) -> Shape:
    """Nothing for what is no regular array."""
    if isinstance(values, Mapping):
        return (*shape_of(next(iter(values.values()), None))[:1], len(values))
    if isinstance(values, list | tuple):
        inner = set(map(shape_of, values[:8]))
        return (len(values), *inner.pop()) if len(inner) == 1 else (len(values),)
    shape = getattr(values, "shape", (len(values),) if isinstance(values, range) else ())
    return tuple(shape) if isinstance(shape, tuple) else ()


def holds_complex(y: Table) -> bool:
    if isinstance(y, list | tuple):
        is_nested = bool(y) and np.iterable(y[0]) and not isinstance(y[0], str)
        kinds = {complex, np.complex128, np.complex64}
        return holds_complex(y[0]) if is_nested else not kinds.isdisjoint(map(type, y))
    dtypes = list(y.dtypes) if hasattr(y, "iloc") and y.ndim > 1 else [getattr(y, "dtype", None)]
    return any(getattr(dtype, "kind", "") == "c" for dtype in dtypes)


def as_pairs(values: Any) -> Array:
    """A number that lacks one part lacks both."""
    parts = [np.where(np.isnan(values), np.nan, part) for part in (values.real, values.imag)]
    pairs, mask = np.stack(parts, axis=-1), mask_of(values)
    return pairs if mask is None else np.ma.array(pairs, mask=np.stack([mask, mask], axis=-1))


def as_complex(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs, float).view(complex)[..., 0][()]


def rows_among(x: Table, rows: Array) -> Table:
    """Some rows of an array, a series or a table, as one of its own kind."""
    if isinstance(x, Mapping):
        return {name: rows_among(column, rows) for name, column in x.items()}
    return x.iloc[rows] if hasattr(x, "iloc") else (np.asarray(x) if type(x) is list else x)[rows]
