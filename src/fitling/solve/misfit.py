"""The one meaning of a poor fit: its residuals are far larger than the noise."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.plan import Plan
from fitling.solve.runtime import Runtime
from fitling.solve.survey.leftover import Grid

FAR_LARGER = 2.0
"""In variance: more of the residuals is pattern than is noise."""
_MOST_ROWS, _ROWS_IN_A_SAMPLE = 250_000, 4096
_RUN, _MOST_PLACES = 8, 3
_UNLIKE_NOISE = 8.0
"""In standard deviations of a stretch's summed residuals."""


class Misfit(NamedTuple):
    """Residuals' variances, over the noise's."""

    overall: float = 0
    """It is 0 unless they are far larger."""
    places: tuple[tuple[Array, Array, float], ...] = ()
    """The boxes in x where they are, worst first: two corners, and the ratio there."""

    def __bool__(self) -> bool:
        return bool(self.overall or self.places)


@np.errstate(all="ignore")
def misfit_of(problem: DataProblem, theta: Array, plan: Plan, runtime: Runtime) -> Misfit:
    """For one fit. A line that is missed may be too narrow to show in the overall ratio."""
    is_whole = plan.guesses or problem.rows <= _MOST_ROWS
    problem = _in_order_of_x(problem if is_whole else problem.sample(_ROWS_IN_A_SAMPLE))
    residuals, rounding = _residuals(problem, theta[None], runtime)
    overall = float(_ratios(problem, residuals, rounding, plan, among=1)[0])
    if (
        problem.loss.is_robust
        or problem.rows < 4 * _RUN
        or not np.vdot(residuals, residuals) > rounding[0]
    ):
        return Misfit(overall)
    residuals = residuals.reshape(problem.rows, -1)
    bends = np.diff(residuals, 2, axis=0)
    noise = 1.0 if _knows_noise(problem, plan) else np.vdot(bends, bends) / bends.size / 6
    runs = np.einsum(
        "ijk->ik", residuals[: problem.rows // _RUN * _RUN].reshape(-1, _RUN, residuals.shape[1])
    )
    if not (overall or np.max(runs**2) > _RUN * noise * (0.6 * _UNLIKE_NOISE) ** 2):
        return Misfit()
    grid = Grid(problem.model.points(problem.data.x))
    return Misfit(
        overall, tuple(itertools.islice(_places(grid, residuals, bends, noise), _MOST_PLACES))
    )


def _places(
    grid: Grid, residuals: Array, bends: Array, noise: float
) -> Iterator[tuple[Array, Array, float]]:
    bumps, is_told = grid.bumps(residuals), np.zeros(len(residuals), bool)
    for k in np.argsort(-bumps.strengths)[:40]:
        gaps = np.max(abs(grid.x - bumps.centres[k]) / bumps.widths[k], axis=1)
        is_inside, is_near = gaps <= 1, gaps <= 2
        if (is_told & is_inside).any() or not is_near[1:-1].any():
            continue
        # The noise may be larger here than elsewhere, as it is on top of a peak of counts.
        local = max(noise, np.mean(bends[is_near[1:-1]] ** 2) / 6)
        ratio = np.mean(residuals[is_inside] ** 2) / local
        if bumps.strengths[k] > local * _UNLIKE_NOISE**2 and ratio > FAR_LARGER:
            is_told |= is_near
            yield grid.x[is_inside].min(axis=0), grid.x[is_inside].max(axis=0), float(ratio)


@np.errstate(all="ignore")
def misfits(
    problem: DataProblem, thetas: Array, plan: Plan, runtime: Runtime, among: int = 1
) -> Array:
    """For each group whose fit is poor, its residuals' variance over the noise's. Otherwise 0.

    The noise is what sigma or the counts say or, failing those, what neighbours' differences do.
    `among` says how many groups there are in all, of which some will look odd by chance.
    """
    problem = _in_order_of_x(problem)
    return _ratios(problem, *_residuals(problem, thetas, runtime), plan, among)


def _residuals(problem: DataProblem, thetas: Array, runtime: Runtime) -> tuple[Array, Array]:
    """Weighted; and for each group, a sum of their squares that rounding may account for."""
    data, guess = problem.data, problem.predictions(thetas, runtime.hardware)
    variances: Array | float = 1.0
    if problem.loss.targets == "counts":
        variances = np.maximum(guess, 1)
    elif problem.loss.targets == "shares":
        variances = np.maximum(guess * (1 - guess), 0.25 / np.maximum(data.precisions, 1))
    roots = np.sqrt(data.precisions / variances)
    y = data.y * roots
    return guess * roots - y, 1e-14 * variations(problem) + 1e-26 * problem.group_sums(y, y)


def _knows_noise(problem: DataProblem, plan: Plan) -> bool:
    is_given = plan.request.absolute_sigma and problem.loss.is_squared
    return is_given or problem.loss.sets_the_noise


def _ratios(
    problem: DataProblem, residuals: Array, rounding: Array, plan: Plan, among: int
) -> Array:
    (firsts, counts), points = problem.groups.T, problem.points
    squares = problem.group_sums(residuals, residuals)
    if _knows_noise(problem, plan):
        ratios = squares / (points - problem.size)
        surprise = (np.cbrt(ratios) - 1) * np.sqrt(4.5 * (points - problem.size))
    else:
        differences = np.diff(residuals, axis=0, prepend=0)
        differences[firsts] = 0
        biases = np.add.reduceat(residuals, firsts).reshape(len(firsts), -1)
        squares -= np.sum(biases**2, axis=1) / counts
        ratios = 2 * squares / problem.group_sums(differences, differences)
        surprise = (1 - 1 / ratios) * np.sqrt(points)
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
