"""The user's function, called as it is on the whole of its x."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fitling.data.examples import Table
from fitling.data.form import Form, as_pairs
from fitling.errors import FitlingError
from fitling.graph.node import Array, Node, Shape
from fitling.models.differences import differences
from fitling.models.watchdog import Overdue, Watchdog

Function = Callable[..., Any]


class ComplexBesideReal(FitlingError):
    def __str__(self) -> str:
        return "The model gives complex numbers, but y is real. Return their real part or size."


def _given(result: Any) -> Any:
    if result is None:
        raise FitlingError("The function returns nothing. End it with a return statement.")
    return result


def real_result(result: Any, is_complex: bool) -> Array:
    """What a function returned, as floats. It is a copy: the function may use its own again."""
    values = np.array(_given(result))
    if is_complex:
        return as_pairs(values.astype(complex, copy=False))
    if values.dtype.kind == "c" and abs(values.imag).max() > 1e-10 * abs(values.real).max():
        raise ComplexBesideReal
    return values.real.astype(float, copy=False)


def called_in(form: Form, function: Function, x: Table, theta: Sequence[Any]) -> Array:
    """The function's values on the whole of x, which it is given in the form that it takes."""
    x = x.astype(int) if form.takes_integers else x
    if form.one_by_one:
        return real_result([_given(function(example, *theta)) for example in x], form.is_complex)
    return real_result(function(x, *theta), form.is_complex)


def unpacker(shapes: Sequence[Shape]) -> Callable[[Array], Sequence[Any]]:
    """From θ as a vector to the function's arguments."""
    if not any(shapes):
        return list
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    return lambda theta: [
        piece.reshape(shape)[()]
        for piece, shape in zip(np.split(theta.copy(), ends[:-1]), shapes, strict=True)
    ]


class _Quiet:
    """Python's warning filters are one list for all threads, so the last to leave restores it."""

    _lock, _inside, _filters = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._filters.enter_context(warnings.catch_warnings(action="ignore"))
                # Where odeint fails it only warns, and returns whatever lay in memory.
                warnings.filterwarnings("error", ".*Run with full_output = 1")
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._filters.close()


_quiet = _Quiet()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Most of the θ that a search tries are poor, and what is said of them is no news."""
    with _quiet, np.errstate(all="ignore"):
        yield


class Calls:
    """The points of all the inputs are numbered in a row. A call that fails gives NaN."""

    def __init__(
        self,
        function: Callable[[Table, Array], Array],
        inputs: Sequence[Table],
        counts: Sequence[int],
        shape: Shape,
        limits: Array,
        watchdog: Watchdog,
    ) -> None:
        self.function, self.inputs, self.counts, self.shape = function, inputs, counts, shape
        self.limits, self.watchdog, self.count = limits, watchdog, 0
        self._firsts = np.cumsum(counts) - counts
        self.linear: Sequence[Node] | None = None
        """The parameters that enter linearly, once probing has found them."""
        self._latest: dict[str, tuple[Any, Array]] = {}

    def curve(self, group: int, theta: Array) -> Array:
        return self._remembered(self._curve, group, theta)

    def remember(self, theta: Array, curve: Array) -> None:
        """What a call on the first input gave."""
        self._latest[self._curve.__name__] = (0, theta.tobytes()), curve

    def _curve(self, group: int, theta: Array) -> Array:
        self.count += 1
        shape = self.counts[group], *self.shape
        try:
            values = self.watchdog.run(self.function, self.inputs[group], theta)
            return values.reshape(shape) if values.size > 1 else np.full(shape, values)
        except (Exception, Overdue):
            return np.full(shape, np.nan)

    def located(self, positions: Array) -> tuple[int, Array | slice]:
        """The input that these points belong to, and their places in it."""
        group = int(np.searchsorted(self._firsts, positions[0], "right")) - 1
        places = positions.astype(np.intp) - self._firsts[group]
        is_all = len(places) == self.counts[group] and (np.diff(places) == 1).all()
        return group, slice(None) if is_all else places

    def values(self, positions: Array, theta: Array) -> Array:
        group, places = self.located(positions)
        return self.curve(group, theta)[places]

    def slopes(self, positions: Array, theta: Array) -> Array:
        group, places = self.located(positions)
        return self._remembered(self._slopes, group, theta)[places]

    def _slopes(self, group: int, theta: Array) -> Array:
        value, curve = self.curve(group, theta), functools.partial(self._curve, group)
        return np.moveaxis(differences(curve, theta, value, *self.limits), 0, -1)

    def _remembered(self, compute: Callable[..., Array], group: int, theta: Array) -> Array:
        """An engine asks for the rows a block at a time."""
        key, name = (group, theta.tobytes()), compute.__name__
        if (latest := self._latest.get(name)) is None or latest[0] != key:
            latest = self._latest[name] = key, compute(group, theta)
        return latest[1]
