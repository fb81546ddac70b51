"""`Regressor` and `Classifier`: scikit-learn estimators that take raw tables."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import type_of_target

from fitling.data.examples import Table
from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array
from fitling.tables.base import TableEstimator
from fitling.tables.classes import class_weights, classes_in, codes_of


class Regressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """Predicts numbers from a raw table, with an ensemble of networks. It needs no settings.

    Parameters
    ----------
    layers, network : optional
        The hidden layers' widths; or a block that follows the encoded columns.
    loss, members, epochs : optional
        By default these follow from the table.
    keep : list of str
        Columns to use though they look like identifiers.

    Examples
    --------
    >>> table = {"size": np.arange(60.0) % 20, "town": ["north", "south"] * 30}
    >>> model = fl.Regressor(members=2).fit(table, 3 * table["size"])
    >>> model.predict({"size": [10], "town": ["north"]}).round()
    array([30.])
    """

    _kind = "regressor"
    score = TableEstimator.score

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
        if np.ma.is_masked(y):
            raise FitlingError("Some of y is masked. Drop those rows first.")
        return Data.of(FLOAT64, np.zeros(np.asarray(y).shape[:1]), y).y

    def predict(self, X: Table) -> Array:
        return self._outputs(X)

    def predict_interval(self, X: Table, level: float = 0.9) -> tuple[Array, Array]:
        """The low and high ends of intervals that hold y for this share of new rows."""
        outputs = self._outputs(X)
        return self.model_.known_calibration().interval(outputs, level)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """Predicts classes from a raw table. Its settings are a `Regressor`'s, and `class_weight`.

    Examples
    --------
    >>> size = np.arange(60.0) % 20
    >>> model = fl.Classifier(members=2).fit({"size": size}, np.where(size > 9, "big", "small"))
    >>> model.predict({"size": [1, 18]}).tolist()
    ['small', 'big']
    """

    class_weight: Mapping[Hashable, float] | str | None = None

    _kind = "classifier"
    score = TableEstimator.score

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
        labels = column_or_1d(np.asarray(y), warn=True)
        is_missing = pd.isna(labels) | (np.isinf(labels) if labels.dtype.kind == "f" else False)
        if is_missing.any():
            raise FitlingError(
                f"y is {labels[is_missing][0]} (NaN or infinite) in row {np.argmax(is_missing)}. "
                "Drop the rows with no label."
            )
        if is_first:
            if (
                len(labels)
                and type_of_target(np.unique(labels)[:20], raise_unknown=True) == "continuous"
            ):
                raise FitlingError(
                    "Unknown label type: continuous. For a quantity, use regression."
                )
            self.classes_ = classes_in(labels)
        return codes_of(labels, self.classes_)

    def _class_weights(self, y: Array) -> Array | None:
        return class_weights(self.class_weight, self.classes_, y)

    def predict_proba(self, X: Table) -> Array:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        return self._outputs(X)

    def predict_set(self, X: Table, level: float = 0.9) -> Array:
        """Which of `classes_` are in each row's set. This share of new rows' sets hold their y."""
        outputs = self._outputs(X)
        return self.model_.known_calibration().sets(outputs, level)

    def predict(self, X: Table) -> Array:
        most_likely = np.argmax(self._outputs(X), axis=1)
        return self.classes_[most_likely]
