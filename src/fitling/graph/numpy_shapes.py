"""NumPy's indexing, reshaping and joining, in terms of primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fitling.graph import lookup, views
from fitling.graph.node import BOOL, INT32, Array, constant
from fitling.graph.symbolic import REWRITES, Untraceable, contains_traced, is_basic, rewrites
from fitling.graph.traced import ONE_EXAMPLE, Traced, as_floats, lift, lifted


def _hollow(x: Traced) -> Array:
    """An array of the same shape that takes no memory, on which NumPy checks and infers shapes."""
    return np.broadcast_to(False, x.shape)


def _reshaping(function: Callable[..., Any]) -> Callable[..., Traced]:
    def rewrite(a: Traced, *arguments: Any, **options: Any) -> Traced:
        if options.get("order", "C") != "C" or any(isinstance(x, str) for x in arguments):
            raise Untraceable("Only C order traces. Transpose first, then reshape.")
        return a.like(views.reshape(a.node, function(_hollow(a), *arguments, **options).shape))

    return rewrite


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function that only moves elements on their positions, and fetches from those."""

    def rewrite(a: Any, *arguments: Any, **options: Any) -> Any:
        # Positions count from 1, so that the zeros which np.triu or np.diag add stand out.
        positions = function(np.arange(1, a.node.size + 1).reshape(a.shape), *arguments, **options)
        index = constant(np.maximum(positions - 1, 0), INT32)
        moved = a.like(lookup.take(a.flatten().node, index))
        return moved if np.all(positions) else np.where(positions > 0, moved, 0)

    return rewrite


def _reordering(function: Callable[..., Any]) -> Callable[..., Traced]:
    def rewrite(a: Traced, *arguments: Any, **options: Any) -> Traced:
        # With each axis as long as its number plus one, the new shape spells the new order.
        marked = np.broadcast_to(False, range(1, a.ndim + 1))
        order = tuple(length - 1 for length in function(marked, *arguments, **options).shape)
        return a.like(views.transpose(a.node, order))

    return rewrite


_REWRITERS = {
    _reshaping: "reshape ravel squeeze expand_dims atleast_1d atleast_2d",
    _rearranging: "roll repeat tile diag triu tril delete flipud fliplr fft.fftshift fft.ifftshift",
    _reordering: "transpose swapaxes moveaxis matrix_transpose",
}
for _rewriter, _names in _REWRITERS.items():
    REWRITES.update({name: _rewriter(attrgetter(name)(np)) for name in _names.split()})
REWRITES.update(
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: a.size if axis is None else a.shape[axis],
    copy=lambda a, order=None: a,
    empty_like=lambda a, dtype=None, shape=None, **_: _full_like(a, 0, dtype, shape),
    linspace=lambda start, stop, num=50, endpoint=True: (
        start + np.multiply.outer(np.linspace(0, 1, num, endpoint), lift(stop - start))
    ),
    logspace=lambda start, stop, num=50: 10.0 ** np.linspace(start, stop, num),
    astype=lambda a, dtype, copy=True: a.astype(dtype),
    broadcast_arrays=lambda *arrays, subok=False: _broadcast_arrays(lifted(arrays)),
    meshgrid=lambda *axes, indexing="xy": _meshgrid(lifted(axes), indexing),
    zeros_like=lambda a, dtype=None, shape=None, **_: _full_like(a, 0, dtype, shape),
    ones_like=lambda a, dtype=None, shape=None, **_: _full_like(a, 1, dtype, shape),
    append=lambda a, values, axis=None: _concatenate([a, values], axis),
    vstack=lambda arrays: _concatenate([np.atleast_2d(a) for a in lifted(arrays)]),
)


@rewrites("diagonal")
def _diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if a.ndim == 2 and not offset:
        return a.flatten()[:: a.shape[1] + 1][: min(a.shape)]
    return _rearranging(np.diagonal)(a, offset, axis1, axis2)


@rewrites("full_like")
def _full_like(a: Traced, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    filling = lifted([fill_value, a])[0].astype(a.dtype if dtype is None else dtype)
    return np.broadcast_to(filling, a.shape if shape is None else shape)


@rewrites("broadcast_to")
def _broadcast_to(array: Traced, shape: Any) -> Traced:
    return array.like(views.broadcast(array.node, np.broadcast_shapes(shape)))


def _broadcast_arrays(arrays: Sequence[Traced]) -> tuple[Traced, ...]:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(_broadcast_to(array, shape) for array in arrays)


def _meshgrid(axes: Sequence[Traced], indexing: str) -> tuple[Traced, ...]:
    upright = [axis.reshape(-1, *[1] * (len(axes) - k - 1)) for k, axis in enumerate(axes)]
    grids = _broadcast_arrays(upright)
    return tuple(g.swapaxes(0, 1) for g in grids) if indexing == "xy" and axes[1:] else grids


@rewrites("concatenate")
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
    pieces = lifted([array for array in arrays if contains_traced(array) or np.size(array)])
    if len({piece.dtype for piece in pieces}) > 1:
        pieces = as_floats(pieces)
    if axis is None:
        pieces, axis = [piece.flatten() for piece in pieces], 0
    axis = normalize_axis_index(axis, pieces[0].ndim)
    return pieces[0].like(views.concatenate([piece.node for piece in pieces], axis))


@rewrites("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    return _concatenate([np.expand_dims(piece, axis) for piece in lifted(list(arrays))], axis)


@rewrites("hstack")
def _hstack(arrays: Sequence[Any]) -> Any:
    pieces: list[Any] = [np.atleast_1d(piece) for piece in lifted(arrays)]
    return _concatenate(pieces, 0 if pieces[0].ndim == 1 else 1)


@rewrites("column_stack")
def _column_stack(arrays: Sequence[Any]) -> Any:
    return _concatenate([a.reshape(-1, 1) if a.ndim < 2 else a for a in lifted(arrays)], 1)


def along(a: Any, axis: int, part: Any) -> Any:
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (part,)]


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    def rewrite(a: Traced, indices_or_sections: Any, axis: int = 0) -> list[Any]:
        parts = function(np.arange(a.shape[axis]), indices_or_sections)
        return [along(a, axis, slice(part[0], part[-1] + 1)) for part in parts]

    return rewrite


REWRITES.update(split=_splitting(np.split), array_split=_splitting(np.array_split))


@rewrites("lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: Traced, window_shape: Any, axis: Any = None) -> Traced:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    for one_axis, width in zip(axes, np.atleast_1d(window_shape).tolist(), strict=True):
        x = x.like(views.window(x.node, one_axis, width))
    return x


@rewrites("flip")
def _flip(a: Traced, axis: Any = None) -> Any:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return a[tuple(slice(None, None, -1 if k in axes else 1) for k in range(a.ndim))]


@rewrites("pad")
def _pad(array: Traced, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _rearranging(np.pad)(array, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise Untraceable("np.pad traces with one constant, or edge, reflect, symmetric or wrap.")
    widths: Any = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    region = tuple((before, 1, n) for (before, _), n in zip(widths, array.shape, strict=True))
    shape = tuple(sum(pair) + n for pair, n in zip(widths, array.shape, strict=True))
    padded = array.like(views.assemble(array.node, shape=shape, regions=(region,)))
    if not contains_traced(constant_values) and constant_values == 0:
        return padded
    is_inside = np.pad(np.ones(array.shape, bool), np.array(widths))
    return np.where(is_inside, padded, constant_values)


@rewrites("take")
def take(table: Any, index: Any, axis: int | None = None) -> Any:
    if not contains_traced(index):
        return _rearranging(np.take)(table, index, axis)
    table, index = lifted([table, index])
    if axis is None:
        table, axis = table.flatten(), 0
    axis = normalize_axis_index(axis, table.ndim)
    rows = table.like(lookup.take(np.moveaxis(table, axis, 0).node, index.node))
    return np.moveaxis(rows, range(index.ndim), range(axis, axis + index.ndim))


def indexed(a: Traced, key: Any) -> Any:
    """`a[key]`, for any key but a computed mask."""
    parts = key if isinstance(key, tuple) else (key,)
    if not a.shape and a.node.per_example and any(p is not None and p is not ... for p in parts):
        raise Untraceable(ONE_EXAMPLE)
    if any(isinstance(part, str) for part in parts):
        raise Untraceable("An example is a plain array. Index it by the column's position: x[0].")
    if contains_traced(parts):
        return _index_by_values(a, parts)
    if 0 in (shape := _hollow(a)[key].shape):
        return np.zeros(shape)
    if not is_basic(key):
        return _rearranging(lambda positions: positions[key])(a)
    region = []
    for part, length in zip(
        [p for p in _spelt_out(parts, a) if p is not None], a.shape, strict=True
    ):
        chosen = range(length)[part]
        is_slice = isinstance(chosen, range)
        region.append((chosen.start, chosen.step, len(chosen)) if is_slice else (chosen, 1, 1))
    return a.like(views.reshape(views.cut(a.node, tuple(region)), shape))


def _spelt_out(parts: tuple[Any, ...], a: Traced) -> tuple[Any, ...]:
    """The index with a full slice for each axis that it leaves to an ellipsis, or leaves out."""
    rest = (slice(None),) * (a.ndim - sum(p is not None and p is not ... for p in parts))
    at = next((k for k, part in enumerate(parts) if part is ...), len(parts))
    return parts[:at] + rest + parts[at + 1 :]


def _index_by_values(a: Traced, parts: tuple[Any, ...]) -> Any:
    parts = _spelt_out(parts, a)
    found = [k for k, part in enumerate(parts) if contains_traced(part)]
    indices = lifted([parts[k] for k in found])
    if any(index.dtype == BOOL for index in indices):
        raise Untraceable("A computed mask traces on the first axes only.")
    others = [part for k, part in enumerate(parts) if k not in found]
    if any(index.shape for index in indices) and (
        len(found) > 1 or not all(isinstance(part, slice) for part in others)
    ):
        raise Untraceable("An array of computed indices traces beside slices only. Index in steps.")
    result = a[tuple(slice(None) if k in found else part for k, part in enumerate(parts))]
    for k, index in reversed(list(zip(found, indices, strict=True))):
        axis = sum(not isinstance(part, int | np.integer) for part in parts[:k])
        result = take(result, index, axis)
    return result
