"""Conformal prediction: how far the model missed on rows that it did not train on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array

_ROWS_IN_A_BAND, _MOST_BANDS, _MOST_ROWS = 400, 8, 40_000


@dataclass(frozen=True)
class Calibration:
    """Errors often grow with the prediction, so rows are split into bands by it."""

    edges: Array
    """For each output, the predictions at which one band gives way to the next."""
    misses: Array
    """In order, for each output and band: y less its prediction, or the true class's chance."""

    def __post_init__(self) -> None:
        outputs, bands, _ = self.misses.shape
        if self.edges.shape != (outputs, bands - 1):
            raise FitlingError("the bands do not suit the residuals")

    @classmethod
    def of(cls, outputs: Array, y: Array, has_classes: bool) -> Calibration:
        some = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
        if has_classes:
            return cls(np.zeros((1, 0)), np.sort(outputs[some, y[some].astype(int)])[None, None])
        bands = int(np.clip(len(some) // _ROWS_IN_A_BAND, 1, _MOST_BANDS))
        some = some[len(some) % bands :]
        predicted, actual = (values[some].reshape(len(some), -1).T for values in (outputs, y))
        order, shape = np.argsort(predicted, kind="stable"), (len(predicted), bands, -1)
        edges = np.take_along_axis(predicted, order, 1).reshape(shape)[:, 1:, 0]
        return cls(edges, np.sort(np.take_along_axis(actual - predicted, order, 1).reshape(shape)))

    def _rank(self, level: float, tails: int) -> int:
        """How many misses lie in a tail or at its edge. With 0, too few rows were seen to say."""
        if not 0 < level < 1:
            raise FitlingError(f"level is a probability such as 0.9, not {level}.")
        return int((self.misses.shape[-1] + 1) * (1 - level) / tails + 1e-9)

    def interval(self, outputs: Array, level: float) -> tuple[Array, Array]:
        rank, predicted = self._rank(level, tails=2), outputs.reshape(len(outputs), len(self.edges))
        padded = np.pad(self.misses, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        where = np.arange(len(self.edges)), np.sum(predicted[..., None] >= self.edges, axis=-1)
        low, high = (padded[..., k][where].reshape(outputs.shape) for k in (rank, -1 - rank))
        return outputs + np.minimum(low, 0), outputs + np.maximum(high, 0)

    def sets(self, chances: Array, level: float) -> Array:
        return chances >= np.append(0, self.misses)[self._rank(level, tails=1)]
