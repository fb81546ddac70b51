"""What the Jacobian at the end of a least-squares fit says: has it arrived, and how sure is θ?"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.losses.loss import Loss, is_squared
from fitling.training.marquardt import BLIND_BELOW, Search, Triangular, eliminated, movable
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


@np.errstate(all="ignore")
def inverses(normal: Array) -> tuple[Array, Array]:
    """The inverse of each normal matrix in a stack, and whether its digits can be trusted."""
    size = normal.shape[-1]
    scale = np.diagonal(normal, 0, -2, -1) ** -0.5
    scales = scale[..., None] * scale[..., None, :]
    # With the problems as the last axis in memory, NumPy's inner loops are long.
    system = np.zeros((size, 2 * size, len(normal))).transpose(2, 0, 1)
    system[..., :size], system[..., size:] = normal * scales, np.eye(size)
    inverse = eliminated(system)[..., size:]
    inflation = np.diagonal(inverse, 0, -2, -1)
    return inverse * scales, ((inflation > 0) & (inflation < _MOST_INFLATION)).all(axis=-1)


@np.errstate(all="ignore")
def from_normal_equations(searches: Search) -> tuple[Array, Array]:
    """For many searches at once: the inverses, and which of them need no closer look."""
    normal, slopes = searches.matrix[:, :-1, :-1], searches.matrix[:, -1, :-1]
    inverse, is_sound = inverses(normal)
    of_free, free = inverse, movable(searches, searches.theta, slopes) | (slopes == 0)
    if not free.all():
        slopes = slopes * free
        of_free, _ = inverses(
            np.where(free[:, None] & free[..., None], normal, np.eye(free.shape[1]))
        )
    remaining = np.einsum("ki,kij,kj->k", slopes, of_free, slopes)
    return inverse, is_sound & (
        remaining <= 100 * searches.tolerance * searches.loss + searches.rounding
    )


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


def uncertainty_of(
    curvature: Curvature, variance: float, freedom: float, typical: float
) -> Uncertainty:
    """`typical` is the variance of a typical observation, in units of a weighted residual's."""
    is_known = np.isfinite(variance)
    return Uncertainty(
        curvature.spread * (variance**0.5 if is_known else 0),
        curvature.blind_directions if is_known else np.eye(len(curvature.undetermined)),
        variance * typical,
        freedom,
        curvature.undetermined | (not is_known),
    )
