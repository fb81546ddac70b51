"""The linear model of a table: a yardstick for the network, and its partner where data are few."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn import linear_model

from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.models.blocks import lookup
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
        data, numbers = data.sample(_MOST_ROWS), data.x.shape[1] - len(category_counts)
        y, scale = data.y.astype(float), Standardizer.of(data.x[:, :numbers]).factor
        codes = data.x[:, numbers:].T.astype(int)
        tables = [sparse.eye_array(count, format="csr") for count in category_counts]
        one_hots = [table[own] for table, own in zip(tables, codes, strict=True)]
        scaled = data.x[:, :numbers] * scale
        factors = np.append(scale, np.ones(sum(category_counts)))[:, None]
        if is_dense := sum(category_counts) <= _MOST_DENSE_COLUMNS:
            design = np.hstack([scaled, *(part.toarray() for part in one_hots)])
        else:
            design = sparse.hstack([sparse.csr_array(scaled), *one_hots], "csr")
        # A class that these rows lack gets no weights, and next to no chance.
        weights = np.zeros((len(factors), classes))
        intercept = np.where(np.isin(range(classes), y), 0, -10.0)
        if not classes and is_dense:
            ridges = [Ridge.fit(design, one, 1.0, data.weights) for one in y.reshape(len(y), -1).T]
            weights = np.array([ridge.weights for ridge in ridges]).T
            intercept = np.array([ridge.intercept for ridge in ridges])
        elif not classes:
            model = linear_model.Ridge().fit(design, y, data.weights)
            weights, intercept = np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)
        elif len(present := np.unique(y).astype(int)) > 1:
            with warnings.catch_warnings(action="ignore"):
                model = linear_model.LogisticRegression(max_iter=60, tol=1e-3)
                model.fit(design, y, data.weights)
            scored = present[-len(model.coef_) :]
            weights[:, scored], intercept[scored] = model.coef_.T, model.intercept_
        return cls(weights * factors, intercept, category_counts)
