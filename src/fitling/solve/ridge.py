"""Ridge regression, which needs no iteration: the linear model of tables and of series."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.graph.node import Array

_PENALTIES = np.append(1e-14, np.logspace(-9, 1.5, 22))


@dataclass(frozen=True)
class Ridge:
    weights: Array
    intercept: float

    def __call__(self, features: Array) -> Array:
        return features @ self.weights + self.intercept

    @classmethod
    def fit(
        cls, features: Array, y: Array, factors: Array | float, weights: Array | None = None
    ) -> Ridge:
        """The penalty falls on the weights of the features times their `factors`.

        Generalized cross-validation chooses it, so an exact rule is found exactly.
        """
        centre, level = np.average(features, 0, weights), np.average(y, 0, weights)
        roots = np.ones(len(y)) if weights is None else np.sqrt(weights / weights.mean())
        scaled, deviations = (features - centre) * factors * roots[:, None], (y - level) * roots
        sizes, directions = np.linalg.eigh(scaled.T @ scaled)
        along = directions.T @ (scaled.T @ deviations)
        gains = 1 / (np.maximum(sizes, 0) + len(y) * _PENALTIES[:, None])
        squares = deviations @ deviations - (along**2 * gains * (2 - sizes * gains)).sum(axis=1)
        freedom = np.maximum(len(y) - 1 - 1.4 * (sizes * gains).sum(axis=1), 1e-3)
        best = np.argmin(np.maximum(squares, 1e-12 * (deviations @ deviations)) / freedom**2)
        found = directions @ (gains[best] * along) * factors
        return cls(found, float(level - centre @ found))
