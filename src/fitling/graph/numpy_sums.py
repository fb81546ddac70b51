"""NumPy's reductions and products, in terms of primitives."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.node import Node, Shape, placeholder
from fitling.graph.numpy_shapes import along
from fitling.graph.reductions import IDENTITIES, contract, reduce
from fitling.graph.symbolic import REWRITES, Untraceable, rewrites
from fitling.graph.traced import ONE_EXAMPLE, Traced, as_floats, in_model, lift, stop_gradient
from fitling.graph.views import reshape, squeezed

Labelled = tuple[Any, str]


def _axes(a: Traced, axis: Any) -> Shape:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _refuse_column_statistics(a: Traced) -> None:
    """The mean of a lone number is that number, which is never what its author meant."""
    is_lone_number = not a.shape or (a.size == 1 and a.node.op is placeholder)
    if is_lone_number and a.node.per_example and in_model.get():
        raise Untraceable(ONE_EXAMPLE)


def _reduction(combine: str) -> Callable[..., Any]:
    def rewrite(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        (a,) = as_floats([a])
        _refuse_column_statistics(a)
        axes = _axes(a, axis)
        node = _summed(a.node, axes) if combine == "add" else reduce(a.node, combine, axes)
        upright = tuple(1 if k in axes else length for k, length in enumerate(a.shape))
        return Traced(reshape(node, upright) if keepdims else node)

    return rewrite


def _summed(x: Node, axes: Shape) -> Node:
    """`(W * x).sum(-1)` is a matrix product, and must not make a copy of W for each example."""
    if x.op is ew.multiply and x.per_example:
        shared, own = sorted(x.inputs, key=lambda factor: factor.per_example)
        is_stretched = own.size < x.size
        if not shared.per_example and is_stretched and all(own.shape[k] > 1 for k in axes):
            operands = [
                (Traced(reshape(f, squeezed(f.shape))), _letters(f.shape)) for f in (own, shared)
            ]
            kept = tuple(1 if k in axes else length for k, length in enumerate(x.shape))
            shape = tuple(length for k, length in enumerate(x.shape) if k not in axes)
            return reshape(_contracted(operands, _letters(kept)).node, shape)
    return reduce(x, "add", axes)


def _letters(shape: Shape) -> str:
    return "".join(string.ascii_letters[k] for k, length in enumerate(shape) if length > 1)


_sum, _max, _min = _reduction("add"), _reduction("maximum"), _reduction("minimum")


@rewrites("mean")
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    (a,) = as_floats([a])
    return _sum(a, axis, keepdims=keepdims) / math.prod(a.shape[k] for k in _axes(a, axis))


@rewrites("average")
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(a, axis)
    if np.shape(weights) != np.shape(a):
        return np.moveaxis(a, axis, -1) @ weights / np.sum(weights)
    return np.sum(a * weights, axis) / np.sum(weights, axis)


@rewrites("var")
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    (a,) = as_floats([a])
    squares = _sum((a - _mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return squares / (a.size // squares.size - ddof)


@rewrites("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and len(_axes(x, axis)) > 1:
        raise Untraceable("Of the matrix norms, only the default (Frobenius) traces.")
    if ord in (None, 2, "fro"):
        return np.sqrt(_sum(x * x, axis, keepdims=keepdims))
    if ord in (np.inf, -np.inf):
        return (_max if ord > 0 else _min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return _sum(x != 0, axis, keepdims=keepdims)
    return _sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _position_of(extreme: Callable[..., Any]) -> Callable[..., Any]:
    def rewrite(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        axes = _axes(a, axis)
        lengths = [length if k in axes else 1 for k, length in enumerate(a.shape)]
        positions = np.arange(math.prod(lengths)).reshape(lengths)
        wins = (a == extreme(a, axis, keepdims=True)) | (a != a)
        return _min(np.where(wins, positions, np.inf), axis, keepdims=keepdims)

    return rewrite


def _running(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """Combines each element with the one 1, 2, 4... places back."""
    (a,) = as_floats([a])
    _refuse_column_statistics(a)
    if axis is None:
        a, axis = a.flatten(), 0
    reach = 1
    while reach < a.shape[axis]:
        later = ufunc(along(a, axis, slice(-reach)), along(a, axis, slice(reach, None)))
        a, reach = np.concatenate([along(a, axis, slice(reach)), later], axis), 2 * reach
    return a


@rewrites("ufunc.reduce")
def _ufunc_reduce(ufunc: np.ufunc, a: Any, axis: Any = 0, keepdims: bool = False) -> Any:
    if ufunc is np.logaddexp:
        peak = _max(a, axis, keepdims=True)
        peak = stop_gradient(np.where(np.isfinite(peak), peak, 0))
        sums = _sum(np.exp(a - peak), axis, keepdims=keepdims)
        return np.log(sums) + peak.reshape(sums.shape)
    if ufunc.__name__ not in IDENTITIES:
        raise Untraceable(f"np.{ufunc.__name__}.reduce cannot be traced. Write it as a loop.")
    return _reduction(ufunc.__name__)(a, axis, keepdims=keepdims)


@rewrites("diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = (), append: Any = ()) -> Any:
    _refuse_column_statistics(a := lift(a))
    if np.size(prepend) or np.size(append):
        a = np.concatenate([np.atleast_1d(prepend), a, np.atleast_1d(append)], axis)
    for _ in range(n):
        a = along(a, axis, slice(1, None)) - along(a, axis, slice(-1))
    return a


def _without_loners(operand: Labelled, needed: str) -> Labelled:
    """Takes diagonals and sums until each label stands once, and is needed elsewhere."""
    array, labels = operand
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            array = np.diagonal(array, axis1=first, axis2=last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    loners = tuple(k for k, label in enumerate(labels) if label not in needed)
    kept = "".join(label for label in labels if label in needed)
    return Traced(reduce(array.node, "add", loners)), kept


def _contracted(operands: Sequence[Labelled], result: str) -> Any:
    """An einsum, as products of two operands at a time, from left to right."""
    (array, labels), *rest = operands
    while rest:
        other, *rest = rest
        needed = result + "".join(later for _, later in rest)
        array, labels = _without_loners((array, labels), needed + other[1])
        second, second_labels = _without_loners(other, needed + labels)
        made = "".join(k for k in dict.fromkeys(needed) if k in labels + second_labels)
        array = Traced(contract(array.node, second.node, labels, second_labels, made))
        labels = made
    array, labels = _without_loners((array, labels), result)
    return array.transpose([labels.index(label) for label in result])


@rewrites("einsum")
def _einsum(subscripts: str, *arrays: Any, optimize: Any = None) -> Any:
    if not isinstance(subscripts, str):
        raise Untraceable("np.einsum traces with its subscripts as text, as in 'ij,j->i'.")
    values = as_floats(arrays)
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    hidden = [a.ndim - len(term.replace("...", "")) for a, term in zip(values, terms, strict=True)]
    if any(count < 0 or (count and "..." not in t) for count, t in zip(hidden, terms, strict=True)):
        raise FitlingError(f"{subscripts!r} does not suit the shapes {[a.shape for a in values]}.")
    dots = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(k for k in given if k.isalpha() and given.count(k) == 1))
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    longest = {
        label: max(
            a.shape[t.index(label)] for a, t in zip(values, terms, strict=True) if label in t
        )
        for label in set("".join(terms))
    }
    operands: list[Labelled] = []
    for array, term in zip(values, terms, strict=True):
        stretched = [k for k, label in enumerate(term) if array.shape[k] == 1 < longest[label]]
        labels = "".join(label for k, label in enumerate(term) if k not in stretched)
        operands.append((np.squeeze(array, tuple(stretched)), labels))
    return _contracted(operands, result.replace("...", dots))


@rewrites("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_floats([a, b])
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for in_a, in_b in zip(*map(np.atleast_1d, pairs), strict=True):
        right[normalize_axis_index(in_b, b.ndim)] = left[normalize_axis_index(in_a, a.ndim)]
    result = [label for label in left + right if (label in left) != (label in right)]
    return Traced(contract(a.node, b.node, left, right, result))


@rewrites("dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = as_floats([a, b])
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@rewrites("matmul")
def _matmul(a: Any, b: Any) -> Any:
    a, b = as_floats([a, b])
    if not a.ndim or not b.ndim:
        raise FitlingError(
            f"@ needs two arrays, but the shapes are {a.shape} and {b.shape}. Write * for a "
            "number, and give an array parameter its shape with fl.unknown(rows, columns)."
        )
    if min(a.ndim, b.ndim) == 1 or b.ndim == 2 or a.shape[-1] != b.shape[-2]:
        return _dot(a, b)
    return _einsum("...ij,...jk->...ik", a, b)


REWRITES.update(
    {
        "sum": _sum,
        "max": _max,
        "amax": _max,
        "min": _min,
        "amin": _min,
        "prod": _reduction("multiply"),
        "nansum": lambda a, *axes, **options: _sum(np.where(a == a, a, 0), *axes, **options),
        "nanmax": lambda a, *axes, **options: _max(np.fmax(a, -np.inf), *axes, **options),
        "nanmin": lambda a, *axes, **options: _min(np.fmin(a, np.inf), *axes, **options),
        "count_nonzero": lambda a, axis=None: _sum(a != 0, axis),
        "argmax": _position_of(_max),
        "argmin": _position_of(_min),
        "any": lambda a, axis=None, **options: _max(a != 0, axis, **options) > 0,
        "all": lambda a, axis=None, **options: _min(a != 0, axis, **options) > 0,
        "ptp": lambda a, axis=None, **options: _max(a, axis, **options) - _min(a, axis, **options),
        "std": lambda *arguments, **options: np.sqrt(_var(*arguments, **options)),
        "trace": lambda a: _sum(np.diagonal(a), -1),
        "cumsum": functools.partial(_running, np.add),
        "cumprod": functools.partial(_running, np.multiply),
        "ufunc.accumulate": lambda ufunc, a, axis=0: _running(ufunc, a, axis),
        "ufunc.outer": lambda ufunc, a, b: ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b),
        "outer": lambda a, b: _tensordot(*(x.flatten() for x in as_floats([a, b])), 0),
        "inner": lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b,
        "vdot": lambda a, b: _dot(np.ravel(a), np.ravel(b)),
        "vecdot": lambda a, b: _einsum("...i,...i->...", a, b),
        "matvec": lambda a, b: _einsum("...ij,...j->...i", a, b),
        "vecmat": lambda a, b: _einsum("...i,...ij->...j", a, b),
        "linalg.diagonal": lambda a, offset=0: np.diagonal(a, offset, -2, -1),
        "linalg.trace": lambda a, offset=0: _sum(np.diagonal(a, offset, -2, -1), -1),
        **{
            f"linalg.{name}": getattr(np, name)
            for name in ("matmul", "matrix_transpose", "outer", "tensordot", "vecdot")
        },
    }
)
