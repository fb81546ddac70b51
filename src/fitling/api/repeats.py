"""A short way for `curve_fit` in a loop, where tracing a function takes longer than fitting it.

The graph from the last call is used again, and the answer stands only if the real function gives
the very same loss there. So a changed global cannot go stale: it sends the call the long way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import Task
from fitling.graph.node import Array, Shape
from fitling.losses.problem import DataProblem
from fitling.solve.guess.single import is_vague
from fitling.solve.least_squares import MOST_COMPILED_PARAMETERS, PRECISION
from fitling.solve.marquardt import Search
from fitling.solve.residuals import Residuals

MOST_STEPS = 100
_MOST_POINTS, _MOST_REMEMBERED = 10_000, 16
Function = Callable[..., Array]
Points = tuple[Any, Array, Array | None]
"""x, y and sigma. As in SciPy, x may be any object that the function understands."""
_Key = tuple[int, Shape, int, bool]


class _Ready:
    def __init__(self, problem: DataProblem) -> None:
        residuals = Residuals.of(problem)
        self.runner = residuals.runner(Hardware("native"), problem.rows, 1)
        first = Search(np.zeros((1, problem.size)), -np.inf, np.inf, 0.0)
        self.state, self.search = residuals.state_for(self.runner, first)
        self.blank = self.state.memory.copy()


_ready: dict[_Key, _Ready] = {}


def _key(f: Function, point_shape: Shape, size: int, has_sigma: bool) -> _Key:
    # A lambda written inside the loop is a new object each time, but its code is the same.
    return id(getattr(f, "__code__", f)), point_shape, size, has_sigma


def remember(f: Function, problem: DataProblem) -> None:
    if problem.size > MOST_COMPILED_PARAMETERS:
        return
    if len(_ready) >= _MOST_REMEMBERED:
        _ready.clear()
    key = _key(f, problem.model.x.shape, problem.size, problem.data.sigma is not None)
    _ready[key] = _Ready(problem)


def fit_again(
    f: Function, points: Points, start: Array | None, limits: Array | None, absolute_sigma: bool
) -> tuple[Array, Array] | None:
    """popt and pcov, if the fit is a plain success."""
    x, y, sigma = points
    is_plain = type(x) is np.ndarray and x.shape[-1:] == y.shape and y.dtype == float
    if start is None or not is_plain or not len(start) < y.size <= _MOST_POINTS:
        return None
    key = _key(f, x.shape[:-1], len(start), sigma is not None)
    # While it is in use it is out of the dict, so no other thread can take it.
    if (sigma is not None and sigma.ndim > 1) or (ready := _ready.pop(key, None)) is None:
        return None
    search = ready.search
    ready.state.memory[...] = ready.blank
    search.trial[0], search.tolerance[0] = start, PRECISION**2 / y.size
    if limits is not None:
        search.lower[0], search.upper[0] = limits
    columns = [np.ascontiguousarray(x.T), y] + ([] if sigma is None else [sigma])
    ready.runner.run(ready.state, Task(columns, MOST_STEPS))
    popt, has_arrived = search.theta[0].copy(), search.has_arrived[0]
    inverse = search.root[0].T @ search.root[0]
    loss, rounding = float(search.loss[0]), float(search.rounding[0])
    _ready[key] = ready
    try:
        if not has_arrived or np.shape(errors := f(x, *popt) - y) != y.shape:
            return None
    except Exception:
        return None  # The long way finds out why.
    errors = errors if sigma is None else errors / sigma
    variance = loss / (y.size - len(popt))
    is_same = abs(errors @ errors - loss) <= 1e-11 * loss + 8 * (loss * rounding) ** 0.5 + rounding
    if not is_same or is_vague(popt, np.sqrt(inverse.diagonal() * variance)):
        return None
    return popt, inverse if absolute_sigma else inverse * variance
