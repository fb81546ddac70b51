"""The one meaning of a poor fit: its residuals are far larger than the noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.plan import Plan
from fitling.solve.runtime import Runtime

FAR_LARGER = 2.0
"""In variance: more of the residuals is pattern than is noise."""
_MOST_ROWS = 4096


@np.errstate(all="ignore")
def misfits(
    problem: DataProblem, thetas: Array, plan: Plan, runtime: Runtime, among: int = 1
) -> Array:
    """For each group whose fit is poor, its residuals' variance over the noise's. Otherwise 0.

    The noise is what sigma or the counts say or, failing those, what neighbours' differences do.
    `among` says how many groups there are in all, of which some will look odd by chance.
    """
    problem = _in_order_of_x(problem.sample(_MOST_ROWS) if problem.spans is None else problem)
    data, (firsts, counts), points = problem.data, problem.groups.T, problem.points
    guess = problem.predictions(thetas, runtime.hardware)
    is_count = problem.loss.targets == "counts"
    roots = np.sqrt(data.precisions / np.maximum(guess, 1) if is_count else data.precisions)
    residuals = (guess - data.y.astype(float)) * roots
    squares = problem.group_sums(residuals**2)
    if is_count or (plan.request.absolute_sigma and problem.loss.is_squared):
        ratios = squares / (points - problem.size)
        surprise = (np.cbrt(ratios) - 1) * np.sqrt(4.5 * (points - problem.size))
    else:
        differences = np.diff(residuals, axis=0, prepend=0)
        differences[firsts] = 0
        biases = np.add.reduceat(residuals, firsts).reshape(len(firsts), -1)
        squares -= np.sum(biases**2, axis=1) / counts
        ratios = 2 * squares / problem.group_sums(differences**2)
        surprise = (1 - 1 / ratios) * np.sqrt(points)
    rounding = 1e-14 * variations(problem) + 1e-26 * problem.group_sums((data.y * roots) ** 2)
    is_real = (surprise > np.sqrt(2 * np.log(100 * among))) & (squares > rounding)
    return np.where(is_real & (ratios > FAR_LARGER), ratios, 0)


def variations(problem: DataProblem) -> Array:
    """Each group's weighted sum of squared deviations from its mean."""
    y, weights = problem.data.y, problem.data.precisions
    weighted = y * weights if weights.ndim else y
    totals = problem.group_sums(np.ones_like(y) * weights) if weights.ndim else problem.cells
    squares, sums = problem.group_sums(weighted, y), problem.group_sums(weighted)
    return np.maximum(squares - sums**2 / totals, 0)


def _in_order_of_x(problem: DataProblem) -> DataProblem:
    x = problem.model.points(problem.data.x).reshape(len(problem.data), -1)[:, :2]
    firsts, counts = problem.groups.T
    falls = x[1:, 0] < x[:-1, 0]
    falls[firsts[1:] - 1] = False
    if not falls.any():
        return problem
    return replace(problem, data=problem.data[np.lexsort([*x.T[::-1], np.repeat(firsts, counts)])])
