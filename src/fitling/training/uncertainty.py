"""What the Jacobian at the end of a least-squares fit says: has it arrived, and how sure is θ?"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.losses.data import Data
from fitling.losses.loss import Loss, is_squared
from fitling.training.marquardt import (
    BLIND_BELOW,
    LAST_STEP,
    Search,
    Triangular,
    eliminated,
    movable,
)
from fitling.training.outcome import Uncertainty

_MOST_INFLATION = 1e7
"""Normal equations lose about as many digits as this has. Past it, a fit goes on with QR."""


class Curvature(NamedTuple):
    spread: Array
    """Its product with itself is the inverse of JᵀJ."""
    blind_directions: Array
    undetermined: Array
    remaining: Array
    """By how much one undamped step would still lower the loss."""

    @classmethod
    def of_inverse(cls, inverse: Array) -> Curvature:
        """At an optimum where every parameter is determined."""
        size = len(inverse)
        return cls(
            np.linalg.cholesky(inverse).T, np.empty((0, size)), np.zeros(size, bool), np.zeros(())
        )


def from_normal_equations(search: Search) -> tuple[Any, Any]:
    """The inverse of JᵀJ, and whether the search has arrived and the inverse can be trusted."""
    size, slopes = len(search.theta), search.matrix[-1, :-1]
    scale = 1 / np.sqrt(np.diagonal(search.matrix)[:-1])
    scales = np.outer(scale, scale)
    system = np.concatenate([search.matrix[:-1, :-1] * scales, np.eye(size)], axis=1)
    inverse = eliminated(system)[:, size:]
    is_sound = np.all((np.diagonal(inverse) > 0) & (np.diagonal(inverse) < _MOST_INFLATION))
    # With some parameters held at bounds, this overstates what the others have left to gain.
    slopes = np.where(movable(search, search.theta, slopes), slopes * scale, 0)
    allowed = 100 * LAST_STEP * search.tolerance * search.loss + search.rounding
    return inverse * scales, is_sound & (slopes @ inverse @ slopes <= allowed)


@np.errstate(all="ignore")
def from_triangular(search: Search) -> Curvature:
    factor = search.matrix
    lengths = np.linalg.norm(factor[:, :-1], axis=0)
    inverse_scale = 1 / np.where(lengths > 1e-150, lengths, 1)
    _, sizes, directions = np.linalg.svd(factor[:, :-1] * inverse_scale, full_matrices=False)
    seen = sizes > max(BLIND_BELOW * sizes[0], 1e-100)
    spread = directions[seen] / sizes[seen, None] * inverse_scale
    free = movable(search, search.theta, factor[:, -1] @ factor[:, :-1]) * inverse_scale
    step = Triangular().step(factor, free, 0) * free
    undetermined = np.linalg.norm(directions[~seen], axis=0) > 1e-6
    blind = np.where(undetermined, directions[~seen], 0) * inverse_scale
    return Curvature(spread, blind, undetermined, Triangular().fall(factor, step))


def has_errors(loss: Loss) -> bool:
    return loss.stiffness is not None and loss.is_smooth


def noise_variance(
    loss: Loss, squares: Array, freedom: Array, absolute_sigma: bool
) -> tuple[Array, Array]:
    """The variance of a weighted residual, and the degrees of freedom behind that figure."""
    if loss.targets == "counts" or (absolute_sigma and is_squared(loss)):
        # A count's variance is its mean, and the Poisson stiffness is half of one over that.
        return np.full_like(squares, 0.5 if loss.targets == "counts" else 1), np.full_like(
            squares, np.inf
        )
    return np.where(freedom > 0, squares / np.maximum(freedom, 1), np.inf), freedom


def typical_variance(loss: Loss, data: Data) -> float:
    """That of a typical observation, in units of a weighted residual's."""
    variance = 1.0 if is_squared(loss) else 2.0
    if data.sigma is not None:
        variance *= float(data.sigma.mean()) ** 2
    if data.weights is not None:
        variance *= np.count_nonzero(data.weights) / float(data.weights.sum())
    return variance


def uncertainty_of(
    curvature: Curvature, variance: float, freedom: float, typical: float
) -> Uncertainty:
    is_known = np.isfinite(variance)
    return Uncertainty(
        curvature.spread * (variance**0.5 if is_known else 0),
        curvature.blind_directions if is_known else np.eye(len(curvature.undetermined)),
        variance * typical,
        freedom,
        curvature.undetermined | (not is_known),
    )
