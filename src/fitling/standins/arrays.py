"""NumPy's functions where its protocols do not reach: on lists, and in making arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from fitling.graph.elementwise import Elementwise
from fitling.graph.node import downstream, in_order, substitute
from fitling.graph.recurrence import scan as scan_primitive
from fitling.graph.scanning import scan
from fitling.graph.symbolic import (
    REWRITES,
    Symbolic,
    Untraceable,
    contains_traced,
    dispatch,
    name_of,
)
from fitling.graph.traced import Tensor, lift
from fitling.standins.known import Known, known, plain
from fitling.standins.registry import Function, replaces, stands_for

_OF_SEQUENCES = {np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.select}
_OF_SEQUENCES |= {np.piecewise}


def as_array(value: Any) -> Tensor:
    """A list that holds traced values, stacked. Anything else stays as it is."""
    if isinstance(value, list | tuple) and contains_traced(value):
        return dispatch("stack", [list(map(as_array, value))], {})
    return value


class NumpyFunction:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if self._original not in _OF_SEQUENCES:
            arguments = tuple(map(as_array, arguments))
        elif isinstance(arguments[0], list | tuple):
            arguments = list(map(as_array, arguments[0])), *arguments[1:]
        # NumPy looks for stand-ins among only some of a function's arguments.
        is_function = hasattr(self._original, "__wrapped__")
        if is_function and name_of(self._original) in REWRITES and contains_traced(arguments):
            return dispatch(name_of(self._original), plain(arguments), options)
        return known(self._original(*arguments, **options))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return NumpyFunction(found) if callable(found) else found


def _converting(original: Function) -> Function:
    def convert(value: Any, dtype: Any = None, *, ndmin: int = 0, **options: Any) -> Any:
        if not contains_traced(value):
            options |= {"ndmin": ndmin} if ndmin else {}
            array = original(plain(value), dtype, **options)
            return value if isinstance(value, Known) and array is value.array else known(array)
        array = as_array(value)
        if dtype is not None and np.dtype(dtype).kind != array.dtype.kind:
            array = array.astype(dtype)
        if array.ndim < ndmin:
            array = array.reshape((1,) * (ndmin - array.ndim) + array.shape)
        return array.copy() if original is np.array else array

    return convert


replaces(*(f"numpy.{name}" for name in ("array", "asarray", "asanyarray")))(_converting)
replaces("numpy.ascontiguousarray", "numpy.asarray_chkfinite")(lambda _: _converting(np.asarray))
replaces("numpy.empty")(lambda _: NumpyFunction(np.zeros))
replaces("numpy.empty_like")(lambda _: NumpyFunction(np.zeros_like))
replaces("numpy.fromiter")(
    lambda _: lambda items, dtype, count=-1: _converting(np.array)(list(items), dtype)
)
stands_for("numpy.full")(lambda shape, fill_value, dtype=None: np.broadcast_to(fill_value, shape))
stands_for("numpy.full_like")(lambda a, fill_value, dtype=None: np.zeros_like(a) + fill_value)
stands_for("numpy.isscalar")(lambda value: isinstance(value, Symbolic) and not value.shape)
stands_for("numpy.iterable")(lambda value: not isinstance(value, Symbolic) or bool(value.shape))


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, parts: Any) -> Any:
        if not contains_traced(parts):
            return known(self._original[plain(parts)])
        join = np.hstack if self._original is np.r_ else np.column_stack
        return join(list(map(as_array, parts if isinstance(parts, tuple) else [parts])))


replaces("numpy.r_", "numpy.c_")(_Joiner)


class _Polynomial:
    """Of traced terms, the highest first. It can only be evaluated."""

    def __init__(self, terms: Tensor) -> None:
        self._terms = terms

    def __call__(self, x: Tensor) -> Tensor:
        return dispatch("polyval", (self._terms, x), {})


stands_for("numpy.poly1d")(_Polynomial)
stands_for("numpy.polynomial.Polynomial")(lambda coef: _Polynomial(coef[::-1]))


def mapped(function: Callable[..., Tensor], arrays: Sequence[Tensor]) -> Tensor:
    """A function of single numbers, on each element of arrays that broadcast."""
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    flat: Tensor = tuple(np.broadcast_to(lift(array), shape).ravel() for array in arrays)
    if flat[0].shape == (1,):
        return np.reshape(lift(function(*(array[0] for array in flat))), shape)
    results = scan(lambda _, numbers: (None, function(*numbers)), None, flat)[1]
    if (loop := results.node.inputs and results.node.inputs[0]) and loop.op is scan_primitive:
        # Arithmetic on single numbers holds for whole arrays too, and then needs no loop.
        body = loop.attrs[0]
        inside = downstream(in_order(body.stacked), body.sliced) - set(body.sliced)
        if all(isinstance(node.op, Elementwise) and not node.shape for node in inside):
            values = dict(zip(body.placeholders, loop.inputs, strict=True))
            results = np.broadcast_to(results.like(*substitute(body.stacked, values)), len(flat[0]))
    return results.reshape(shape)


def vectorized(function: Function, excluded: Collection[Any], signature: str | None) -> Function:
    def call(*arguments: Any, **options: Any) -> Tensor:
        if signature:
            raise Untraceable("np.vectorize does not trace with a signature.")
        given: Any = dict(enumerate(arguments)) | options
        arrays = {k: as_array(v) for k, v in given.items() if k not in excluded and np.ndim(v)}

        def one(*numbers: Tensor) -> Tensor:
            values = given | dict(zip(arrays, numbers, strict=True))
            leading = [values.pop(k) for k in range(len(arguments))]
            return function(*leading, **values)

        return mapped(one, list(arrays.values())) if arrays else one()

    return call


@replaces("numpy.vectorize")
def _vectorize(original: Any) -> Function:
    def vectorize(pyfunc: Any = None, otypes: Any = None, **options: Any) -> Any:
        if pyfunc is None:
            return functools.partial(vectorize, **options)
        return vectorized(pyfunc, options.get("excluded") or (), options.get("signature"))

    return vectorize
