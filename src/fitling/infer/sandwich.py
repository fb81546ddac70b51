"""Errors for robust losses: A⁻¹BA⁻¹, with A the loss's curvature and B its slopes' variance."""

from __future__ import annotations

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import by_group
from fitling.graph.jacobian import jacobian
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.reductions import total
from fitling.graph.traced import Traced, converted
from fitling.graph.views import broadcast, spread
from fitling.losses.criterion import Criterion
from fitling.losses.problem import DataProblem
from fitling.solve.curvature import Curvature
from fitling.solve.residuals import cell_factors

_MAD_TO_DEVIATION = 1.4826
_BANDWIDTH = 2.6
"""Hall and Sheather's, in deviations, times the cube root of the number of points."""
_POOLING = 3
"""A and B lean on their averages until they rest on about this many points for each parameter."""


def sandwich(
    problem: DataProblem, thetas: Array, plain: Curvature, hardware: Hardware
) -> tuple[Array, Array]:
    """The directions of each group's uncertainty, and the deviation of its inlying points.

    `plain` is the curvature that squared errors would have at these θ.
    """
    shape, size = problem.prediction.shape, problem.size
    columns = dict(zip(problem.columns, problem.arrays, strict=True))
    (per_sigma, weight), values = cell_factors(problem.columns), problem.values_of(thetas)
    errors = converted(Traced(problem.prediction) - Traced(problem.columns[1]), FLOAT64) * per_sigma
    wanted = [spread(broadcast(part.node, shape)) for part in (errors, weight)]
    residuals, weights = map(np.ravel, by_group(wanted, columns, values, problem.groups, hardware))
    is_live = (weights > 0) & np.isfinite(residuals)
    residuals, weights = np.where(is_live, residuals, 0), np.where(is_live, weights, 0)
    y_unit = float(abs(residuals).max()) or 1.0  # In which no square overflows.
    residuals, loss = residuals / y_unit, problem.loss.in_units_of(y_unit)
    # Where parameters are shared, the noise is taken to be of one kind throughout.
    counts = problem.groups[:, 1] * problem.prediction.size
    counts = counts.sum(keepdims=True) if problem.shared else counts
    freedom = plain.freedom.max() if problem.shared else plain.freedom

    def summed(cells: Array) -> Array:
        return np.add.reduceat(cells, np.cumsum(counts) - counts, dtype=float)

    points, sizes = summed(is_live), abs(residuals)
    mean = np.maximum(summed(sizes) / points, 1e-300)
    scale = _MAD_TO_DEVIATION * mean * _ranked(sizes / mean.repeat(counts), counts, freedom // 2)
    # Most points may lie on the curve itself, as whole numbers can.
    scale = np.where(scale > 1e-6 * mean, scale, 1.25 * mean)
    inlying = weights * np.minimum(sizes / scale.repeat(counts), 3) ** 2
    noise = np.nan_to_num(scale * np.sqrt(summed(inlying) / freedom)) * np.ones(len(thetas))

    reach = np.repeat(_BANDWIDTH * scale / np.cbrt(points), counts)
    below, at, above = (_slope(loss, residuals + shift) for shift in (-reach, 0, reach))
    unit = np.where(loss.is_smooth, np.ones_like(scale), scale)
    cells = [(above - below) * is_live * (unit.repeat(counts) / (2 * reach)), weights * at**2]
    within = summed(cells[0]) ** 2 / summed(cells[0] ** 2)
    # In the plain curvature's directions, JᵀJ is the identity, so no digits are lost.
    root = plain.directions * ~plain.is_null[..., None]
    matrices = np.array([summed(one) / points for one in cells])[..., None, None] * np.eye(size)
    if not problem.shared:
        basis = placeholder("directions", (size, size), FLOAT64)
        factor = np.broadcast_to(per_sigma * np.sqrt(weight), shape).reshape(-1, 1)
        rows = jacobian(problem.prediction, problem.parameters) * factor @ Traced(basis).T
        names = [placeholder(f"cells {k}", (len(rows), 1), FLOAT64, True) for k in (0, 1)]
        columns |= {n: one.reshape(-1, *n.shape) for n, one in zip(names, cells, strict=True)}
        sums = [total(np.einsum("ki,kj->ij", rows * Traced(name), rows).node) for name in names]
        found = by_group(sums, columns, values | {basis: root}, problem.groups, hardware)
        matrices += (found - matrices) * (within / (_POOLING * size + within))[:, None, None]
    curvature, variance = np.nan_to_num(matrices, posinf=0) + 1e-300 * np.eye(size)
    directions = np.linalg.cholesky(variance).swapaxes(1, 2) @ np.linalg.solve(curvature, root)
    # The fit draws as many points as it has parameters into the bend, where they tell nothing.
    telling = np.clip(1 - (points - freedom) * (1 / within - 1 / points), 0.3, 1)
    directions *= (y_unit * unit * np.sqrt(points / freedom) / telling)[:, None, None]
    return np.where(plain.is_null[..., None], plain.directions, directions), y_unit * noise


def _slope(loss: Criterion, residuals: Array) -> Array:
    assert loss.reweighting
    return np.where(residuals == 0, 0, 2 * loss.reweighting(residuals, np.zeros(())) * residuals)


def _ranked(values: Array, counts: Array, larger: Array) -> Array:
    """For each run of positive values near 1, the one that this many others are larger than."""
    runs = np.arange(len(counts))
    ordered = np.sort(np.repeat(runs, counts) + np.nan_to_num(values / (1 + values)))
    share = ordered[np.cumsum(counts) - 1 - np.clip(larger, 0, counts - 1).astype(int)] - runs
    return share / (1 - share)
