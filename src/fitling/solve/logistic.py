"""Logistic regression, by Newton's steps: the linear model of tables with classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fitling.graph.node import Array

_MOST_PRODUCTS, _MOST_IN_A_STEP, _MOST_HALVINGS = 80, 12, 20
_FLAT = 1e-4
"""A step that gains less than this share of the loss is the last."""


def logistic(design: Any, labels: Array, weights: Array, classes: int) -> Array:
    """Coefficients for each column and class, each at a cost of half its square.

    The design may be sparse. Its last column is of ones, and its coefficients are nearly free.
    """
    rows, weights = np.arange(len(labels)), weights.astype(design.dtype)[:, None]
    costs = np.append(np.ones(design.shape[1] - 1), 1e-6).astype(design.dtype)[:, None]

    def measured(theta: Array) -> tuple[float, Array]:
        """The loss, and each row's chances."""
        scores = design @ theta
        scores -= scores.max(axis=1, keepdims=True)
        own, sums = scores[rows, labels], np.exp(scores, out=scores).sum(axis=1)
        loss = np.sum(weights[:, 0] * (np.log(sums) - own), dtype=float)
        scores /= sums[:, None]
        return float(loss + np.sum(costs * theta**2) / 2), scores

    def curvature(direction: Array) -> Array:
        changes = design @ direction
        changes -= np.einsum("rc,rc->r", changes, chances)[:, None]
        changes *= weighted
        return design.T @ changes + costs * direction

    theta = np.zeros((design.shape[1], classes), design.dtype)
    theta[-1] = np.log(np.bincount(labels, weights[:, 0], classes))
    (loss, chances), squares, products = measured(theta), design * design, 0
    while products < _MOST_PRODUCTS:
        weighted = chances * weights
        diagonal = squares.T @ (weighted * (1 - chances)) + costs
        misses = weighted.copy()
        misses[rows, labels] -= weights[:, 0]
        step, used = _solved(curvature, -(design.T @ misses + costs * theta), diagonal)
        for _ in range(_MOST_HALVINGS):
            if (new := measured(theta + step))[0] < loss:
                break
            step /= 2
        else:
            break
        theta, gain, (loss, chances) = theta + step, loss - new[0], new
        products += used + 2
        if gain < _FLAT * loss:
            break
    return theta


def _solved(times: Callable[[Array], Array], wanted: Array, diagonal: Array) -> tuple[Array, int]:
    """Conjugate gradients, until a tenth is left. With the number of products that it took."""
    found, left = np.zeros_like(wanted), wanted
    direction = left / diagonal
    size = first = np.vdot(left, direction)
    for used in range(_MOST_IN_A_STEP):
        if size <= 0.01 * first:
            return found, used
        length = size / np.vdot(direction, moved := times(direction))
        found, left = found + length * direction, left - length * moved
        size, before = np.vdot(left, left / diagonal), size
        direction = left / diagonal + size / before * direction
    return found, _MOST_IN_A_STEP
