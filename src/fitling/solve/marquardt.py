"""The Levenberg-Marquardt step, in plain NumPy.

The step is written once. Size and conditioning choose only its linear algebra: traced into the
compiled loop for few parameters, LAPACK for many, and a QR factor where digits run short.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fitling.graph.traced import Tensor

_MOST_IDLE_STEPS = 12
_LONG_SEARCH = 50
_LAST_STEP = 1e6
"""The most that the unmeasured last step may gain, in units of the tolerance."""
_MOST_INFLATION = 1e7
"""Normal equations lose about as many digits as this has. Past it, a fit goes on with QR."""
NULL_BELOW = 1e-13
"""A singular value this small, beside the largest, is rounding error."""


class Measurement(NamedTuple):
    loss: Tensor
    matrix: Tensor
    """Made from the Jacobian with the residuals as one more column."""
    y_squares: Tensor


class Search(NamedTuple):
    """The state of one search or, with a leading axis on each entry, of a batch."""

    trial: Tensor
    lower: Tensor
    upper: Tensor
    tolerance: Tensor
    """Stop when all that is left to gain is less than this share of the loss."""
    damping: Tensor = 1e-3
    growth: Tensor = 4.0
    crawl: Tensor = 0.0
    """Late in a search, a step that gains only this share of the loss is idle."""
    theta: Tensor = 0.0
    loss: Tensor = np.inf
    matrix: Tensor = 0.0
    scale: Tensor = 0.0
    predicted: Tensor = np.inf
    """The fall in the loss that the trial promises."""
    rounding: Tensor = 0.0
    """The squared length of the residuals' rounding error."""
    idle: Tensor = 0.0
    steps: Tensor = 0.0
    finished: Tensor = False
    root: Tensor = 0.0
    """Its transpose times itself is the inverse of JᵀJ. It is NaN where that lacks the digits."""
    has_arrived: Tensor = False


class Algebra(Protocol):
    def normal(self, matrix: Tensor) -> Tensor:
        """The products of all pairs of columns."""

    def step(self, matrix: Tensor, inverse_scale: Tensor, damping: Tensor) -> Tensor:
        """The damped step, in scaled parameters. Those with an inverse scale of 0 stay put."""

    def fall(self, matrix: Tensor, step: Tensor) -> Tensor:
        """By how much the step lowers the squared residuals, if they are linear."""


class NormalEquations:
    """By elimination, in operations that trace."""

    def normal(self, matrix: Tensor) -> Tensor:
        return matrix

    def step(self, matrix: Tensor, inverse_scale: Tensor, damping: Tensor) -> Tensor:
        size = len(inverse_scale)
        scaled = matrix[:-1] * inverse_scale[:, None] * np.append(inverse_scale, -1)
        diagonal = np.where(inverse_scale == 0, 1, damping)
        return self.solved(scaled + diagonal[:, None] * np.eye(size, size + 1))

    def fall(self, matrix: Tensor, step: Tensor) -> Tensor:
        return -(step @ (matrix[:-1] @ np.append(step, 2)))

    def solved(self, system: Tensor) -> Tensor:
        """A positive definite system, with its right-hand side as the last column."""
        for k in range(len(system)):
            pivot_row = system[k] / system[k, k]
            is_pivot = np.arange(len(system))[:, None] == k
            system = np.where(is_pivot, pivot_row, system - system[:, k : k + 1] * pivot_row)
        return system[:, -1]

    def inverse_root(self, normal: Tensor) -> Tensor:
        """The inverse of the Cholesky factor."""
        size = len(normal)
        system = np.concatenate([normal, np.eye(size)], axis=1)
        for k in range(size):
            row, position = system[k] / np.sqrt(system[k, k]), np.arange(size)[:, None]
            below = np.where(position > k, system - row[:size, None] * row, system)
            system = np.where(position == k, row, below)
        return system[:, size:]


class Lapack(NormalEquations):
    """Through NumPy. SciPy has a BLAS of its own, whose threads would fight NumPy's."""

    def solved(self, system: Tensor) -> Tensor:
        try:
            return np.linalg.solve(system[:, :-1], system[:, -1])
        except np.linalg.LinAlgError:
            return system[:, -1] * np.nan

    def inverse_root(self, normal: Tensor) -> Tensor:
        try:
            return np.linalg.inv(np.linalg.cholesky(normal))
        except np.linalg.LinAlgError:
            return normal * np.nan


class Triangular:
    """On the R of a QR factorization, which keeps the digits that normal equations lose."""

    def __init__(self, null_below: float) -> None:
        self.null_below = null_below

    def normal(self, matrix: Tensor) -> Tensor:
        return matrix.T @ matrix

    def step(self, matrix: Tensor, inverse_scale: Tensor, damping: Tensor) -> Tensor:
        left, sizes, right = np.linalg.svd(matrix[:, :-1] * inverse_scale, full_matrices=False)
        gains = np.where(sizes > self.null_below * sizes[0], sizes / (sizes**2 + damping), 0)
        return -(gains * (matrix[:, -1] @ left)) @ right

    def fall(self, matrix: Tensor, step: Tensor) -> Tensor:
        change = matrix[:, :-1] @ step
        return -change @ (change + 2 * matrix[:, -1])


def movable(search: Search, theta: Tensor, slope: Tensor) -> Tensor:
    """Which parameters are not pressed against a bound."""
    return ~(((theta <= search.lower) & (slope >= 0)) | ((theta >= search.upper) & (slope <= 0)))


def advanced(search: Search, measured: Measurement, algebra: Algebra, eps: float) -> Search:
    """Takes or refuses the trial, given how it measured, and makes the next one."""
    blur = 4 * np.sqrt(search.loss * search.rounding) + search.rounding + 16 * eps * search.loss
    is_first, gain = search.steps == 0, search.loss - measured.loss
    # Near the optimum the loss is too flat to judge a step, but the gradient still points well.
    is_flat = search.predicted < blur
    is_finite = abs(measured.loss) + np.sum(abs(measured.matrix)) < np.inf
    accepted = is_finite & ((gain > 0) | (is_flat & (gain > -blur)))
    theta: Tensor = np.where(accepted | is_first, search.trial, search.theta)
    loss: Tensor = np.where(accepted, measured.loss, search.loss)
    matrix = np.where(accepted, measured.matrix, search.matrix)

    kept = gain / search.predicted
    easing = np.where(kept > 0.75, np.where(kept > 0.97, 0.03, 0.2), np.where(kept < 0.25, 2, 1))
    damping = search.damping * np.where(accepted, np.where(is_flat, 0.1, easing), search.growth)
    damping = np.maximum(damping, 1e-40)

    # Measuring each parameter by its column's length makes the step independent of units.
    normal = algebra.normal(matrix)
    squares = np.diagonal(normal)[:-1]
    scale = np.maximum(np.sqrt(squares), search.scale * np.where(accepted, 0.5, 1))
    inverse_scale = np.where(movable(search, theta, normal[-1, :-1]) & (scale > 0), 1 / scale, 0)
    scaled_step = algebra.step(matrix, inverse_scale, damping)
    trial = np.clip(theta + scaled_step * inverse_scale, search.lower, search.upper)
    predicted = abs(algebra.fall(matrix, trial - theta))

    rounding = (2 * eps) ** 2 * (measured.y_squares + squares @ (theta * theta))
    least = blur + np.where(search.steps > _LONG_SEARCH, search.crawl * loss, 0)
    is_gaining = accepted & ((gain > least) | is_first)
    is_closing_in = accepted & (predicted < 0.9 * search.predicted)
    idle = np.where(is_gaining, 0, np.where(is_closing_in, search.idle, search.idle + 1))
    is_unhindered = damping * (scaled_step @ scaled_step) <= 0.1 * predicted
    # The last step is taken unmeasured. If steps shrink fast, next to nothing is left after it.
    is_steady = (is_gaining | is_closing_in) & (search.steps > 0)
    shrinking = np.where(is_steady, np.clip(search.predicted / predicted, 1, _LAST_STEP), 1)
    has_arrived = is_unhindered & ~(predicted > shrinking * search.tolerance * loss + rounding / 64)
    return search._replace(
        trial=trial,
        theta=theta,
        loss=loss,
        matrix=matrix,
        scale=scale,
        damping=damping,
        growth=np.where(accepted, 4, 2 * search.growth),
        predicted=predicted,
        rounding=rounding,
        idle=idle,
        steps=search.steps + 1,
        finished=has_arrived | (idle >= _MOST_IDLE_STEPS) | (loss == np.inf),
    )


def last_theta(search: Search) -> Tensor:
    """θ with the last step taken, if that is too small to need measuring."""
    is_small = search.predicted <= _LAST_STEP * search.tolerance * search.loss + search.rounding
    takes = search.finished & is_small & (search.idle < _MOST_IDLE_STEPS)
    return np.where(takes, search.trial, search.theta)


def concluded(search: Search, algebra: NormalEquations) -> Search:
    """The search at its end. It has arrived if the Newton step that remains is next to nothing."""
    slopes, scale = search.matrix[-1, :-1], 1 / np.sqrt(np.diagonal(search.matrix)[:-1])
    root = algebra.inverse_root(search.matrix[:-1, :-1] * np.outer(scale, scale))
    root = np.where(np.sum(root * root) < _MOST_INFLATION, root * scale, np.nan)
    # With some parameters held at bounds, this overstates what the others have left to gain.
    remaining = root @ np.where(movable(search, search.theta, slopes), slopes, 0)
    allowed = 100 * _LAST_STEP * search.tolerance * search.loss + search.rounding
    has_arrived = remaining @ remaining <= allowed
    return search._replace(theta=last_theta(search), root=root, has_arrived=has_arrived)


def iterated(
    search: Search, measure: Callable[[Search], Measurement], using: Algebra, eps: float, steps: int
) -> Iterator[Search]:
    """The loop that an engine runs when the step is compiled, here on ordinary arrays."""
    while not search.finished and search.steps < steps:
        yield (search := advanced(search, measure(search), using, eps))
