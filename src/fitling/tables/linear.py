"""The linear model of a table: a yardstick for the network, and its partner where data are few."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn import linear_model

from fitling.data.encoding import Codes
from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.solve.ridge import Ridge
from fitling.tables.network import looked_up, word_shares

_MOST_DENSE_COLUMNS, _MOST_ROWS = 500, 50_000


@dataclass(frozen=True)
class Linear:
    """A weight for each scaled number and each category, for each output."""

    weights: Array
    intercept: Array
    codes: Sequence[Codes]

    def __call__(self, row: Tensor) -> Tensor:
        start = numbers = len(self.weights) - sum(own.size for own in self.codes)
        total = self.intercept + (row[:numbers] @ self.weights[:numbers] if numbers else 0)
        for own in self.codes:
            total = total + looked_up(self.weights[start : start + own.size], row[numbers:], own)
            start += own.size
        return total

    def on_rows(self, x: Array) -> Array:
        numbers, coded = _design(x, self.codes)
        return self.intercept + sparse.hstack([sparse.csr_array(numbers), coded]) @ self.weights

    @classmethod
    def fit(cls, data: Data, codes: Sequence[Codes], classes: int) -> Linear:
        """Ridge regression, or logistic regression."""
        data = data.sample(_MOST_ROWS)
        numbers, coded = _design(data.x, codes)
        y, scale = data.y.astype(float), Standardizer.of(numbers).factor
        factors = np.append(scale, np.ones(coded.shape[1]))[:, None]
        if is_dense := coded.shape[1] <= _MOST_DENSE_COLUMNS:
            design = np.hstack([numbers * scale, coded.toarray()])
        else:
            design = sparse.hstack([sparse.csr_array(numbers * scale), coded], "csr")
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
        return cls(weights * factors, intercept, codes)


def _design(x: Array, codes: Sequence[Codes]) -> tuple[Array, sparse.csr_array]:
    """The numbers, and a column for each code."""
    numbers, coded = np.split(x, [x.shape[1] - (codes[-1].place.stop if codes else 0)], axis=1)
    parts = [sparse.csr_array((len(x), 0))]
    for own in codes:
        cells = coded[:, own.place]
        shares = word_shares(cells) if own.are_words else np.ones(cells.shape)
        where = np.indices(cells.shape)[0].ravel(), cells.astype(int).ravel()
        parts.append(sparse.csr_array((shares.ravel(), where), (len(x), own.size)))
    return numbers, sparse.hstack(parts, "csr")
