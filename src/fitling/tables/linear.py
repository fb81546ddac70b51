"""The linear model of a table: a yardstick for the network, and its partner where data are few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.models.blocks import lookup
from fitling.solve.logistic import logistic
from fitling.solve.ridge import Ridge

_MOST_DENSE_COLUMNS, _MOST_ROWS = 500, 50_000


@dataclass(frozen=True)
class Linear:
    """A weight for each scaled number and each category, for each output."""

    weights: Array
    intercept: Array
    category_counts: Sequence[int]

    def __call__(self, row: Tensor) -> Tensor:
        start = numbers = len(self.weights) - sum(self.category_counts)
        total = self.intercept + (row[..., :numbers] @ self.weights[:numbers] if numbers else 0)
        for k, count in enumerate(self.category_counts):
            total = total + lookup(self.weights[start : start + count], row[..., numbers + k])
            start += count
        return total

    @classmethod
    def fit(cls, data: Data, category_counts: Sequence[int], classes: int) -> Linear:
        """Ridge regression, or logistic regression."""
        numbers = data.x.shape[1] - len(category_counts)
        data = _with_rare_classes(data) if classes else data.sample(_MOST_ROWS)
        y, scale = data.y.astype(float), Standardizer.of(data.x[:, :numbers]).factor
        design = _design(data.x[:, :numbers] * scale, data.x[:, numbers:], category_counts)
        factors = np.append(scale, np.ones(sum(category_counts)))[:, None]
        if classes:
            # A class that these rows lack gets no weights, and next to no chance.
            found = np.zeros((design.shape[1], classes))
            present, labels = np.unique(y.astype(int), return_inverse=True)
            sizes = np.ones(len(y)) if data.weights is None else data.weights
            own = logistic(design.astype(np.float32), labels, sizes, len(present))
            found[-1], found[:, present] = own[-1].max() - 10, own
        elif isinstance(design, np.ndarray):
            targets = y.reshape(len(y), -1).T
            ridges = [Ridge.fit(design[:, :-1], one, 1.0, data.weights) for one in targets]
            found = np.array([[*ridge.weights, ridge.intercept] for ridge in ridges]).T
        else:
            from sklearn import linear_model

            model = linear_model.Ridge().fit(design[:, :-1], y, data.weights)
            found = np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])
        return cls(found[:-1] * factors, found[-1], category_counts)


def _with_rare_classes(data: Data) -> Data:
    """A sample that keeps all of a small class, and is weighted to stand for all the rows."""
    if len(data) <= _MOST_ROWS:
        return data
    counts = np.bincount(labels := data.y.astype(int))
    chances = np.minimum(_MOST_ROWS / np.minimum(len(counts) * counts[labels], len(data)), 1)
    is_kept = np.random.default_rng(0).random(len(data)) < chances
    weights = (1 if data.weights is None else data.weights) / chances
    return replace(data, weights=weights)[is_kept]


def _design(numbers: Array, codes: Array, category_counts: Sequence[int]) -> Any:
    """The numbers, a column for each category, and ones. With many categories it is sparse."""
    pairs, ones = zip(codes.T.astype(int), category_counts, strict=True), np.ones((len(codes), 1))
    if sum(category_counts) <= _MOST_DENSE_COLUMNS:
        return np.hstack([numbers, *(np.eye(count)[own] for own, count in pairs), ones])
    from scipy import sparse

    one_hots = [sparse.eye_array(count, format="csr")[own] for own, count in pairs]
    return sparse.hstack([sparse.csr_array(numbers), *one_hots, sparse.csr_array(ones)], "csr")
