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
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.training.least_squares import PRECISION
from fitling.training.marquardt import Search
from fitling.training.residuals import Residuals

MOST_STEPS = 100
_MOST_POINTS = 10_000
_MOST_REMEMBERED = 16


class _Ready:
    def __init__(self, problem: DataProblem, residuals: Residuals) -> None:
        self.runner = residuals.runner(Hardware("native"), problem.rows, 1)
        first = Search(np.zeros((1, problem.size)), -np.inf, np.inf, 0.0)
        self.state, self.search = residuals.state_for(self.runner, first)
        self.blank = self.state.memory.copy()


_ready: dict[tuple[Any, ...], _Ready] = {}


def _key(
    f: Callable[..., Any], point_shape: tuple[int, ...], size: int, has_sigma: bool
) -> tuple[Any, ...]:
    # A lambda written inside the loop is a new object each time, but its code is the same.
    return id(getattr(f, "__code__", f)), point_shape, size, has_sigma


def remember(f: Callable[..., Any], problem: DataProblem, residuals: Residuals) -> None:
    if len(_ready) >= _MOST_REMEMBERED:
        _ready.clear()
    key = _key(f, problem.model.x.shape, problem.size, problem.data.sigma is not None)
    _ready[key] = _Ready(problem, residuals)


def fit_again(
    f: Callable[..., Any],
    x: Any,
    y: Array,
    sigma: Array | None,
    start: Array,
    limits: Array | None,
    absolute_sigma: bool,
) -> tuple[Array, Array] | None:
    """popt and pcov, if the fit is a plain success."""
    if (
        type(x) is not np.ndarray
        or x.shape[-1:] != y.shape
        or not len(start) < y.size <= _MOST_POINTS
    ):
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
    popt, inverse = search.theta[0].copy(), search.inverse[0].copy()
    has_arrived, loss, rounding = (
        search.has_arrived[0],
        float(search.loss[0]),
        float(search.rounding[0]),
    )
    _ready[key] = ready
    if not has_arrived:
        return None
    errors, deviations = f(x, *popt) - y, y - y.sum() / y.size
    if np.shape(errors) != y.shape:
        return None
    if sigma is not None:
        errors, deviations = errors / sigma, deviations / sigma
    is_same = abs(errors @ errors - loss) <= 1e-11 * loss + 8 * (loss * rounding) ** 0.5 + rounding
    # A poor fit goes the long way too, where a better start is looked for.
    if not is_same or 2 * loss > deviations @ deviations:
        return None
    return popt, inverse if absolute_sigma else inverse * (loss / (y.size - len(popt)))
