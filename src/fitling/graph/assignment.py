"""Masks, and writing into arrays. Each write makes a new value, for which the array then stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.graph.complex import is_complex
from fitling.graph.node import BOOL, Node, Shape
from fitling.graph.numpy_shapes import indexed
from fitling.graph.symbolic import (
    REWRITES,
    Symbolic,
    Untraceable,
    contains_traced,
    dispatch,
    is_basic,
    overwrite,
    rewrites,
)
from fitling.graph.traced import ONE_EXAMPLE, Traced, lift

_LEFT_OUT = {"sum": 0.0, "prod": 1.0, "max": -np.inf, "min": np.inf, "any": False, "all": True}
"""What stands in a reduction for the elements that a mask leaves out."""


@dataclass(frozen=True, eq=False)
class _Positions:
    """What `np.nonzero` gives. It serves as an index alone."""

    mask: Traced


REWRITES.update(
    nonzero=lambda a: (_Positions(a.astype(bool)),),
    flatnonzero=lambda a: _Positions(a.astype(bool).ravel()),
)


class Selected(Symbolic):
    """`values[mask]`, whose length is not known. All of the values are computed."""

    rank = 2

    def __init__(self, whole: Any, mask: Traced) -> None:
        self.whole, self.mask = whole, mask

    @property
    def shape(self) -> Shape:
        raise Untraceable("The length of what this mask selects changes during the fit.")

    def _in_place(self, other: Any) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _in_place

    @staticmethod
    def call(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        first = next((one for one in operands if isinstance(one, Selected)), None)
        if first is not None and name in (*_LEFT_OUT, "mean") and not (operands[1:] or options):
            if name == "mean":
                return first.sum() / np.broadcast_to(first.mask, first.whole.shape).sum()
            return dispatch(name, [np.where(first.mask, first.whole, _LEFT_OUT[name])], {})
        is_ufunc = name not in ("matmul", "getitem") and isinstance(
            getattr(np, name, np.add), np.ufunc
        )
        if first is None or "." in name or not (is_ufunc or name in ("where", "clip", "real")):
            raise Untraceable(f"{name} cannot be traced on what a computed mask selects.")
        wholes = [_whole(one, first.mask) for one in operands]
        return Selected(dispatch(name, wholes, options), first.mask)


def _whole(value: Any, mask: Traced) -> Any:
    if isinstance(value, Selected) and value.mask.node is mask.node:
        return value.whole
    if np.size(value) != 1:
        raise Untraceable("What a computed mask selects traces beside single numbers only.")
    return value


def _mask_in(key: Any, rank: int) -> Traced | None:
    """The key if it is a computed mask, with the axes that it lacks."""
    parts = key if isinstance(key, tuple) else (key,)
    if not parts or not all(isinstance(p, slice) and p == slice(None) for p in parts[1:]):
        return None
    mask = parts[0].mask if isinstance(parts[0], _Positions) else parts[0]
    if not (isinstance(mask, Traced) and mask.dtype == BOOL):
        return None
    if not mask.shape:
        raise Untraceable(ONE_EXAMPLE)
    return mask.reshape(mask.shape + (1,) * (rank - mask.ndim))


@rewrites("getitem")
def _getitem(a: Traced, key: Any) -> Any:
    if (mask := _mask_in(key, a.ndim)) is None:
        return indexed(a, key)
    if mask.node.size > 1:
        return Selected(a, mask)
    # On an array of one point, a mask is one more branch.
    rest = a.shape[1:] if a.node.size > 1 else ()
    return a.reshape(1, *rest) if mask else np.empty((0, *rest))


@rewrites("setitem")
def _setitem(array: Any, key: Any, value: Any) -> None:
    base = value.base if isinstance(value, Symbolic) else None
    if base and base[0] is array and is_basic(key) and base[1] == key:
        return  # After `a[k] += b`, the view has already written itself back.
    is_a_row = isinstance(key, int | np.integer) and not (is_complex(array) or is_complex(value))
    if is_a_row and not array.base:
        if type(array) is not _Filling:
            overwrite(array, _Filling(array))
        row = lift(value, array.before).astype(array.before.dtype)
        array.rows[range(len(array))[key]] = np.broadcast_to(row, array.shape[1:])
    else:
        overwrite(array, _assigned(array, key, value))


def _assigned(array: Any, key: Any, value: Any) -> Any:
    if type(value) is np.ndarray and not value.size:
        return array.copy()
    value = np.stack(value) if isinstance(value, list | tuple) and contains_traced(value) else value
    if (mask := _mask_in(key, array.ndim)) is not None:
        return np.where(mask, value if mask.node.size == 1 else _whole(value, mask), array)
    if isinstance(key, Traced) and not key.shape:
        rows = np.arange(len(array)).reshape(-1, *[1] * (array.ndim - 1))
        return np.where(rows == key % len(array), value, array)
    if contains_traced(key):
        raise Untraceable("Writing at several computed positions cannot be traced.")
    sources = np.full(array.shape, -1)
    sources[key] = np.arange(np.size(value)).reshape(np.shape(value))
    is_single = np.size(value) == 1
    spread = np.reshape(value, ()) if is_single else np.take(value, np.maximum(sources, 0))
    return np.where(lift(sources >= 0), spread, array)


class _Filling(Traced):
    """An array that a loop is filling. Its rows are joined only when the whole is needed."""

    def __init__(self, before: Traced) -> None:
        self.before, self.precision = before.like(before.node), before.precision
        self.rows: dict[int, Any] = {}

    @property
    def shape(self) -> Shape:
        return self.before.shape

    @property
    def dtype(self) -> Any:
        return self.before.dtype

    def __len__(self) -> int:
        return len(self.before)

    @property
    def node(self) -> Node:  # type: ignore[override]
        pieces, done = [], 0
        for k in sorted(self.rows):
            pieces += [self.before[done:k]] * (k > done) + [self.rows[k][None]]
            done = k + 1
        whole: Any = np.concatenate([*pieces, self.before[done:]])
        return overwrite(self, whole).node

    def __copy__(self) -> Traced:
        return self.like(self.node)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer) and self.ndim == 1:
            row = range(len(self))[key]
            return self.rows[row] if row in self.rows else self.before[row]
        return super().__getitem__(key)


@rewrites("copyto")
def _copyto(dst: Any, src: Any, where: Any = True) -> None:
    overwrite(dst, np.where(lift(where), src, dst))


@rewrites("putmask")
def _putmask(a: Any, mask: Any, values: Any) -> None:
    _copyto(a, values, mask)
