"""An array whose values are known while tracing, until something traced is written into it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fitling.graph.complex import Complex
from fitling.graph.node import Array
from fitling.graph.symbolic import StandIn, contains_traced, is_basic, overwrite
from fitling.graph.traced import Traced, lift


class Known(StandIn, NDArrayOperatorsMixin):
    """NumPy itself computes with it. A plain array could not take a traced value or index."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.get("out", (None,))
        if not isinstance(out, Known):
            return _called(getattr(ufunc, method), operands, options)
        chosen = options.get("where", True)
        result = _called(getattr(ufunc, method), operands, {})
        result = result if chosen is True else np.where(chosen, result, out)
        if contains_traced(result):
            return overwrite(out, np.broadcast_to(result, out.shape))
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in (np.copyto, np.putmask) and contains_traced([*arguments, *options.values()]):
            return function(overwrite(self, self._traced()), *arguments[1:], **options)
        return _called(function, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "iloc", "to_numpy"):  # It may stand for a pandas Series.
            return self if name != "to_numpy" else lambda *_, **__: self
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(found := getattr(self.array, name)):
            return known(found)
        return lambda *arguments, **options: (
            getattr(overwrite(self, self._traced()), name)(*arguments, **options)
            if contains_traced(arguments)
            else _called(found, arguments, options)
        )

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Traced) and key.dtype.kind == "f":
            # An index may leave the table on a branch that is not taken, or for a wild θ.
            is_inside = (key >= -len(self)) & (key < len(self))
            rows = self._traced()[np.where(is_inside, key, 0)]
            return np.where(is_inside[..., *[None] * (self.ndim - 1)], rows, np.nan)
        if _is_computed(key):
            return self._traced()[key]
        part = known(self.array[key])
        if isinstance(part, Known) and is_basic(key):
            part.base = self, key
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_computed(key) or contains_traced(value):
            overwrite(self, self._traced())[key] = value
            return
        if not self.array.flags.writeable:
            self.array = self.array.copy()
        self.array[key] = plain(value)
        if self.base:
            self.base[0][self.base[1]] = self

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.array)

    def __float__(self) -> float:
        return float(self.array.item())

    def __deepcopy__(self, memo: object = None) -> Known:
        return Known(self.array.copy())

    __copy__ = __deepcopy__

    def _traced(self) -> Any:
        return Complex.of(self.array).traced() if self.array.dtype.kind == "c" else lift(self.array)


def _is_computed(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return contains_traced(parts) or any(hasattr(part, "mask") for part in parts)


def known(value: Any) -> Any:
    """Arrays of floats become `Known`, also inside a tuple or a list. All else stays as it is."""
    if type(value) in (tuple, list):
        return type(value)(map(known, value))
    is_floats = type(value) is np.ndarray and value.dtype.kind in "fc"
    return Known(value) if is_floats and value.ndim and value.size else value


def borrowed(array: Array) -> Any:
    """One of the user's own arrays. It is copied before it is changed."""
    view = array.view()
    view.flags.writeable = False
    return known(view)


def plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(plain, value))
    return value.array if isinstance(value, Known) else value


def _called(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    return known(function(*plain(arguments), **{name: plain(v) for name, v in options.items()}))
