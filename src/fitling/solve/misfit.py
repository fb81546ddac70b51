"""The one meaning of a poor fit: its residuals are far larger than the noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import by_group
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.reductions import total
from fitling.graph.traced import Traced, converted
from fitling.graph.views import spread
from fitling.losses.problem import DataProblem
from fitling.solve.residuals import cell_factors

_MOST_ROWS = 4096
_FAR_LARGER = 2.0
"""In variance: more of the residuals is pattern than is noise."""


class Diagnosis(NamedTuple):
    """With an entry for each group."""

    misfits: Array
    """For a poor fit, the residuals' variance over the noise's. Otherwise 0."""
    unexplained: Array
    """The residuals' squares as a share of y's own variation."""
    variation: Array

    @property
    def is_doubtful(self) -> Array:
        """A feature that is only a few points wide passes for noise, but leaves y unexplained."""
        return (self.misfits > 0) | ~(self.unexplained < 0.5)


@np.errstate(all="ignore")
def diagnose(
    problem: DataProblem, thetas: Array, hardware: Hardware, absolute_sigma: bool = False
) -> Diagnosis:
    """The noise is what sigma or the counts say or, failing those, what neighbours' differences do."""
    problem = problem.sample(_MOST_ROWS) if problem.spans is None else problem
    guess, y = (converted(Traced(n), FLOAT64) for n in (problem.prediction, problem.columns[1]))
    per_sigma, weight = cell_factors(problem.columns)
    is_count = problem.loss.targets == "counts"
    root = per_sigma * np.sqrt(weight / np.maximum(guess, 1) if is_count else weight)
    level = placeholder("level of y", y.shape, FLOAT64)
    errors, deviations = (guess - y) * root, (y - Traced(level)) * root
    ones = np.broadcast_to(root, y.shape)
    sums = [errors, errors * errors, deviations * ones, deviations * deviations, ones * ones]
    values = dict(zip(problem.parameters, problem.unflattened(thetas), strict=True))
    residuals, bias, squares, first, second, zeroth = by_group(
        [spread(errors.node), *(total(spread(term.flatten().node)) for term in sums)],
        dict(zip(problem.columns, problem.arrays, strict=True)),
        values | {level: problem.data.y[problem.groups[:, 0]]},
        problem.groups,
        hardware,
    )
    points, variation = problem.points, np.nansum(second - first**2 / zeroth, axis=1)
    unexplained = np.where(variation > 0, squares.sum(axis=1) / variation, 0)
    if is_count or (absolute_sigma and problem.loss.is_squared):
        ratios = squares.sum(axis=1) / np.maximum(points - problem.size, 1)
        surprise = (np.cbrt(ratios) - 1) * np.sqrt(4.5 * np.maximum(points - problem.size, 0))
    else:
        scatter = np.sum(squares - bias**2 / problem.groups[:, 1:], axis=1)
        ratios = 2 * scatter / _squared_differences(problem, residuals)
        surprise = (1 - 1 / ratios) * np.sqrt(points)
    # Among many groups, some look odd by chance. One in a hundred batches may have such a group.
    is_poor = (ratios > _FAR_LARGER) & (surprise > np.sqrt(2 * np.log(100 * len(points))))
    return Diagnosis(np.where(is_poor & (unexplained > 1e-14), ratios, 0), unexplained, variation)


def _squared_differences(problem: DataProblem, residuals: Array) -> Array:
    """Each group's sum of squared differences between the residuals of neighbours in x."""
    x, (firsts, counts) = problem.data.x.reshape(len(residuals), -1)[:, :2], problem.groups.T
    is_first = np.zeros(len(x) + 1, bool)
    is_first[firsts] = is_first[firsts + counts] = True
    if ((x[1:, 0] < x[:-1, 0]) & ~is_first[1:-1]).any():
        residuals = residuals[np.lexsort([*x.T[::-1], np.cumsum(is_first[:-1])])]
    differences = np.empty_like(residuals)
    np.subtract(residuals[1:], residuals[:-1], out=differences[1:])
    differences[firsts] = 0
    return problem.group_sums(np.square(differences, out=differences))
