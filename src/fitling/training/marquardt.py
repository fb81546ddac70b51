"""The Levenberg-Marquardt step, in plain NumPy.

It is traced into the compiled loop with normal equations, and called on ordinary arrays with a QR
factor where those would lose too many digits.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

_MOST_IDLE_STEPS = 12
LAST_STEP = 1e6
"""The most that the unmeasured last step may gain, in units of the tolerance."""
BLIND_BELOW = 1e-13
"""A singular value this small, beside the largest, is rounding error."""


class Measurement(NamedTuple):
    loss: Any
    matrix: Any
    """Made from the Jacobian with the residuals as one more column."""
    y_squares: Any


class Search(NamedTuple):
    trial: Any
    lower: Any
    upper: Any
    tolerance: Any
    """Stop when all that is left to gain is less than this share of the loss."""
    damping: Any = 1e-3
    growth: Any = 4.0
    theta: Any = 0.0
    loss: Any = np.inf
    matrix: Any = 0.0
    scale: Any = 0.0
    predicted: Any = np.inf
    """The fall in the loss that the trial promises."""
    rounding: Any = 0.0
    """The squared length of the residuals' rounding error."""
    idle: Any = 0.0
    steps: Any = 0.0
    finished: Any = False
    inverse: Any = 0.0
    has_arrived: Any = False
    """This and the inverse of JᵀJ are set only when a compiled search ends."""


class Algebra(Protocol):
    def normal(self, matrix: Any) -> Any:
        """The products of all pairs of columns."""

    def step(self, matrix: Any, inverse_scale: Any, damping: Any) -> Any:
        """The damped step, in scaled parameters. Those with an inverse scale of 0 stay put."""

    def fall(self, matrix: Any, step: Any) -> Any:
        """By how much the step lowers the squared residuals, if they are linear."""


def eliminated(matrix: Any) -> Any:
    """Gauss-Jordan elimination of positive definite systems, with right-hand sides attached."""
    for k in range(len(matrix)):
        pivot_row = matrix[k] / matrix[k, k]
        is_pivot = np.arange(len(matrix))[:, None] == k
        matrix = np.where(is_pivot, pivot_row, matrix - matrix[:, k : k + 1] * pivot_row)
    return matrix


class NormalEquations:
    def normal(self, matrix: Any) -> Any:
        return matrix

    def step(self, matrix: Any, inverse_scale: Any, damping: Any) -> Any:
        size = len(inverse_scale)
        scaled = matrix[:-1] * inverse_scale[:, None] * np.append(inverse_scale, -1)
        diagonal = np.where(inverse_scale == 0, 1, damping)
        return eliminated(scaled + diagonal[:, None] * np.eye(size, size + 1))[:, -1]

    def fall(self, matrix: Any, step: Any) -> Any:
        return -(step @ (matrix[:-1] @ np.append(step, 2)))


class Triangular:
    def normal(self, matrix: Any) -> Any:
        return matrix.T @ matrix

    def step(self, matrix: Any, inverse_scale: Any, damping: Any) -> Any:
        left, sizes, right = np.linalg.svd(matrix[:, :-1] * inverse_scale, full_matrices=False)
        gains = np.where(sizes > BLIND_BELOW * sizes[0], sizes / (sizes**2 + damping), 0)
        return -(gains * (matrix[:, -1] @ left)) @ right

    def fall(self, matrix: Any, step: Any) -> Any:
        change = matrix[:, :-1] @ step
        return -change @ (change + 2 * matrix[:, -1])


def movable(search: Search, theta: Any, slope: Any) -> Any:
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
    theta = np.where(accepted | is_first, search.trial, search.theta)
    loss = np.where(accepted, measured.loss, search.loss)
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
    is_gaining = accepted & ((gain > blur) | is_first)
    is_closing_in = accepted & (predicted < 0.9 * search.predicted)
    idle = np.where(is_gaining, 0, np.where(is_closing_in, search.idle, search.idle + 1))
    is_unhindered = damping * (scaled_step @ scaled_step) <= 0.1 * predicted
    # The last step is taken unmeasured. If steps shrink fast, next to nothing is left after it.
    is_steady = (is_gaining | is_closing_in) & (search.steps > 0)
    shrinking = np.where(is_steady, np.clip(search.predicted / predicted, 1, LAST_STEP), 1)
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


def concluded(search: Search) -> Search:
    """The search with its last step taken, if that is too small to need measuring."""
    is_small = search.predicted <= LAST_STEP * search.tolerance * search.loss + search.rounding
    takes = search.finished & is_small & (search.idle < _MOST_IDLE_STEPS)
    return search._replace(theta=np.where(takes, search.trial, search.theta))
