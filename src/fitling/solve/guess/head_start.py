"""With very many rows, the first steps from a given start are taken on a few of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.graph.node import Array
from fitling.solve.least_squares import LeastSquares
from fitling.solve.marquardt import Search

_MANY_ROWS, _ROWS_IN_A_SAMPLE, _MOST_STEPS = 200_000, 4096, 50
_ALIKE = 1.5
_MOST_APART = 20
"""In χ² for each parameter, by which two samples' optima may differ."""


@np.errstate(all="ignore")
def head_start(solver: LeastSquares, start: Array) -> Array:
    """The optimum of two samples, if they show that a sample can speak for all the rows."""
    problem, runtime = solver.problem, solver.runtime.aside()
    is_plain = problem.loss.is_squared and not (problem.model.whole or solver.residuals.is_linear)
    if problem.rows < _MANY_ROWS or not (solver.runner and is_plain) or solver.updates is not None:
        return start
    size = _ROWS_IN_A_SAMPLE
    rows = np.random.default_rng(runtime.seed).integers(problem.rows, size=2 * size)
    samples = replace(problem, data=problem.data[rows], spans=np.array([[0, size], [size, size]]))
    runtime = replace(runtime, hardware=replace(runtime.hardware, engine=solver.engine))
    few, starts = LeastSquares(samples, runtime), np.array([start, start])
    if not _weigh_alike(few.iterate(starts, steps=1)):
        return start
    ends = few.iterate(starts, steps=_MOST_STEPS)
    gap, noise = np.subtract(*ends.theta), ends.loss.max() / samples.points.min()
    is_close = gap @ ends.matrix[0, :-1, :-1] @ gap <= (
        _MOST_APART * problem.size * noise + ends.rounding.max()
    )
    return (
        ends.theta.mean(0) if is_close and ends.has_arrived.all() and _weigh_alike(ends) else start
    )


def _weigh_alike(searches: Search) -> bool:
    """A parameter that only a few rows bear on, as a narrow peak's, differs between the samples."""
    first, second = np.diagonal(searches.matrix, axis1=1, axis2=2)[:, :-1]
    return bool(np.all((first < _ALIKE * second) & (second < _ALIKE * first)))
