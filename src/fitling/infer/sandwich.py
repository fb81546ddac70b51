"""Errors for robust losses: A⁻¹BA⁻¹, with A the loss's curvature and B its slopes' variance."""

from __future__ import annotations

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import by_group
from fitling.graph.jacobian import jacobian
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.reductions import total
from fitling.graph.traced import Traced, converted
from fitling.graph.views import spread
from fitling.losses.criterion import Criterion
from fitling.losses.problem import DataProblem
from fitling.solve.curvature import Curvature
from fitling.solve.residuals import cell_factors

_MAD_TO_DEVIATION = 1.4826
_BANDWIDTH = 2.6
"""Hall and Sheather's, in deviations, times the cube root of the number of points."""
_POOLING = 5
"""A and B lean on their averages until they rest on about this many points for each parameter."""


def sandwich(
    problem: DataProblem, thetas: Array, plain: Curvature, hardware: Hardware
) -> tuple[Array, Array]:
    """The directions of each group's uncertainty, and the deviation of its inlying points.

    `plain` is the curvature that squared errors would have at these θ.
    """
    shape, size = problem.prediction.shape, problem.size
    columns = dict(zip(problem.columns, problem.arrays, strict=True))
    values = dict(zip(problem.parameters, problem.unflattened(thetas), strict=True))
    per_sigma, weight = cell_factors(problem.columns)
    errors = converted(Traced(problem.prediction) - Traced(problem.columns[1]), FLOAT64) * per_sigma
    wanted = [spread(np.broadcast_to(part, shape).node) for part in (errors, weight)]
    residuals, weights = (
        a.ravel() for a in by_group(wanted, columns, values, problem.groups, hardware)
    )

    # Where parameters are shared, the noise is taken to be of one kind throughout.
    own = np.repeat(np.arange(len(thetas)), problem.groups[:, 1] * problem.prediction.size)
    is_live = (weights > 0) & np.isfinite(residuals)
    pool, count = (np.zeros_like(own), 1) if problem.shared else (own, len(thetas))

    def summed(cells: Array) -> Array:
        return np.bincount(pool[is_live], cells[is_live], count)

    points, freedom = (
        summed(np.ones(len(pool))),
        plain.freedom[:count] if not problem.shared else plain.freedom.max(),
    )
    scale = _MAD_TO_DEVIATION * _medians(
        abs(residuals[is_live]), pool[is_live], points, points - freedom
    )
    # Most points may lie on the curve itself, as whole numbers can.
    scale = np.where(
        scale > 1e-6 * summed(abs(residuals)) / points,
        scale,
        1.25 * summed(abs(residuals)) / points,
    )
    reach = np.maximum(_BANDWIDTH * scale / np.cbrt(points), 1e-300)[pool]
    bends = (_slope(problem.loss, residuals + reach) - _slope(problem.loss, residuals - reach)) / (
        2 * reach
    )
    squares = weights * _slope(problem.loss, residuals) ** 2

    # The fit draws as many points as it has parameters into the bend, where they tell nothing.
    within = summed(bends) ** 2 / summed(bends**2)
    bends *= np.clip(1 - (points - freedom) * (1 / within - 1 / points), 0.3, 1)[pool]
    squares *= (points / freedom)[pool]
    clipped = np.minimum(abs(residuals), 3 * scale[pool]) / scale[pool]
    noise = np.nan_to_num(scale * np.sqrt(summed(weights * clipped**2) / freedom)) * np.ones(
        len(thetas)
    )
    averages = [
        (summed(cells) / points)[:, None, None] * np.eye(size) for cells in (bends, squares)
    ]

    # In the plain curvature's directions, JᵀJ is the identity, so no digits are lost.
    root = plain.directions * ~plain.is_null[..., None]
    if not problem.shared:
        basis = placeholder("directions", (size, size), FLOAT64)
        factor = np.broadcast_to(per_sigma * np.sqrt(weight), shape).reshape(-1, 1)
        rows = Traced(
            spread(
                (jacobian(problem.prediction, problem.parameters) * factor @ Traced(basis).T).node
            )
        )
        names = [
            placeholder(name, (problem.prediction.size,), FLOAT64, True)
            for name in ("bends", "squares")
        ]
        columns |= {
            name: np.where(is_live, cells, 0).reshape(-1, name.size)
            for name, cells in zip(names, (bends, squares), strict=True)
        }
        sums = [
            total(np.einsum("ki,kj->ij", rows * Traced(name)[:, None], rows).node) for name in names
        ]
        pooled = (_POOLING * size / (_POOLING * size + within))[:, None, None]
        found = by_group(sums, columns, values | {basis: root}, problem.groups, hardware)
        averages = [
            pooled * mean + (1 - pooled) * one for mean, one in zip(averages, found, strict=True)
        ]
    curvature, variance = (np.nan_to_num(matrix, posinf=0) for matrix in averages)
    sizes, vectors = np.linalg.eigh(variance)
    half = np.sqrt(np.maximum(sizes, 0))[..., None] * vectors.swapaxes(1, 2)
    # The null directions keep their rows, so the others' root is made symmetric, to keep to theirs.
    _, lengths, turn = np.linalg.svd(
        half @ np.linalg.pinv(curvature, hermitian=True) * ~plain.is_null[:, None]
    )
    directions = turn.swapaxes(1, 2) * lengths[:, None] @ turn @ root
    return np.where(plain.is_null[..., None], plain.directions, directions), noise


def _slope(loss: Criterion, residuals: Array) -> Array:
    assert loss.reweighting
    return np.nan_to_num(2 * loss.reweighting(residuals, np.zeros(())) * residuals)


def _medians(values: Array, groups: Array, counts: Array, skipped: Array) -> Array:
    """Each group's median, leaving out its few smallest."""
    ordered = np.append(values[np.lexsort([values, groups])], 0)
    places = np.cumsum(counts) - counts + np.clip((counts + skipped) // 2, 0, counts - 1)
    return ordered[places.astype(int)]
