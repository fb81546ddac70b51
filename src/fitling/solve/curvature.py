"""What the Jacobian at an optimum says of the directions in which θ could move."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.graph.node import Array
from fitling.solve.marquardt import NULL_BELOW


@dataclass
class Curvature:
    """For each group, a basis of θ's space, with a direction in each row."""

    directions: Array
    """Those that the data see are a square root of the inverse of JᵀJ."""
    is_null: Array
    """Which directions the data do not see."""
    norm: Array
    """The length of the vector of weighted residuals."""
    freedom: Array
    """How many more points there are than directions that they see."""

    @property
    def undetermined(self) -> Array:
        return involved(self.directions, self.is_null)


def involved(directions: Array, is_null: Array) -> Array:
    """Which parameters take part in a null direction."""
    if not is_null.any():
        return np.zeros(directions.shape[:-2] + directions.shape[-1:], bool)
    return ((directions != 0) & is_null[..., None]).any(axis=-2)


def of_triangular(factor: Array, null_below: float) -> tuple[Array, Array, Array]:
    """The directions, which are null, and the singular values, from the Jacobian's QR factor."""
    lengths = np.linalg.norm(factor, axis=0)
    scale = 1 / np.where(lengths > 1e-150, lengths, 1)
    _, sizes, directions = np.linalg.svd(factor * scale, full_matrices=False)
    is_null = sizes <= max(null_below * sizes[0], 1e-100)
    return _in_units(directions, sizes, is_null) * scale, is_null, sizes


def of_normal(normals: Array, lengths: Array) -> tuple[Array, Array]:
    """The same from a batch of JᵀJ, given the lengths of J's columns, with half the digits."""
    scale = 1 / np.where(lengths > 0, lengths, 1)
    squares, vectors = np.linalg.eigh(np.nan_to_num(normals * scale[:, None] * scale[..., None]))
    is_null = squares <= NULL_BELOW
    directions = _in_units(vectors.swapaxes(1, 2), np.sqrt(abs(squares)), is_null)
    return directions * scale[:, None], is_null


def _in_units(directions: Array, sizes: Array, is_null: Array) -> Array:
    takes_part = np.linalg.norm(directions * is_null[..., None], axis=-2, keepdims=True) > 1e-5
    seen = directions / np.where(is_null, 1, sizes)[..., None]
    return np.where(is_null[..., None], directions * takes_part, seen)
