"""The linear model of a table: a yardstick for the network, and its partner where data are few."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.graph.node import Array
from fitling.models.blocks import lookup

_MOST_DENSE_COLUMNS = 500
_MOST_ROWS = 50_000


@dataclass(frozen=True)
class Linear:
    """A weight for each scaled number and each category, for each output."""

    weights: Array
    intercept: Array
    category_counts: Sequence[int]

    def __call__(self, row: Any) -> Any:
        start = numbers = len(self.weights) - sum(self.category_counts)
        total = self.intercept + (row[..., :numbers] @ self.weights[:numbers] if numbers else 0)
        for k, count in enumerate(self.category_counts):
            total = total + lookup(self.weights[start : start + count], row[..., numbers + k])
            start += count
        return total

    @classmethod
    def fit(
        cls,
        rows: Array,
        y: Array,
        weights: Array | None,
        category_counts: Sequence[int],
        classes: int,
    ) -> Linear:
        """Ridge regression with its penalty chosen by leaving one out, or logistic regression."""
        from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

        rows, y, weights = (
            rows[:_MOST_ROWS],
            y[:_MOST_ROWS],
            None if weights is None else weights[:_MOST_ROWS],
        )
        design, units = _design(rows, category_counts)
        if not classes:
            is_small = isinstance(design, np.ndarray) and len(y) > 2
            model = RidgeCV(np.logspace(-6, 4, 21)) if is_small else Ridge(1.0)
            model.fit(design, y, weights)
            return cls(
                model.coef_.reshape(-1, len(units)).T / units[:, None],
                np.atleast_1d(model.intercept_),
                category_counts,
            )
        # A class that these rows lack gets no weights, and next to no chance.
        coefficients, intercept = np.zeros((len(units), classes)), np.full(classes, -10.0)
        present = np.unique(y).astype(int)
        intercept[present] = 0
        if len(present) > 1:
            with warnings.catch_warnings(action="ignore"):
                model = LogisticRegression(max_iter=60, tol=1e-3).fit(design, y, weights)
            scored = present[-len(model.coef_) :]
            coefficients[:, scored], intercept[scored] = (
                model.coef_.T / units[:, None],
                model.intercept_,
            )
        return cls(coefficients, intercept, category_counts)


def _design(rows: Array, category_counts: Sequence[int]) -> tuple[Any, Array]:
    """Standardized numbers beside one column for each category, and what each was divided by."""
    from scipy import sparse

    numbers = rows.shape[1] - len(category_counts)
    units = rows[:, :numbers].std(axis=0, dtype=float)
    units[units == 0] = 1
    parts = [rows[:, :numbers] / units]
    parts += [
        sparse.eye_array(count, format="csr")[rows[:, numbers + k].astype(int)]
        for k, count in enumerate(category_counts)
    ]
    units = np.concatenate([units, np.ones(sum(category_counts))])
    if sum(category_counts) > _MOST_DENSE_COLUMNS:
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr"), units
    return np.hstack([parts[0], *(part.toarray() for part in parts[1:])]), units
