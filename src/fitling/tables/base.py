"""What `Regressor` and `Classifier` share: taking tables, fitting, scoring and saving."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from fitling.api.pages import write_page
from fitling.data.encoding import describe_unknown
from fitling.data.examples import Table, check_indexes
from fitling.data.frames import as_frame, is_table
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record
from fitling.graph.node import Array
from fitling.losses.loss import Loss
from fitling.models.blocks import Block
from fitling.report.progress import progress_bar
from fitling.solve.runtime import Runtime
from fitling.tables.classes import matched
from fitling.tables.ensemble import Settings
from fitling.tables.learner import Learner, Pair
from fitling.tables.pages import table_page
from fitling.tables.saved import LEARNT, SavedTable
from fitling.tables.scores import Scores


class UnknownCategoryWarning(UserWarning):
    """Some rows hold a category that training did not see, and which counts as missing."""


@dataclass(kw_only=True, repr=False, eq=False)
class TableEstimator(BaseEstimator):  # type: ignore[misc]
    layers: Sequence[int] | None = None
    network: Block | None = None
    loss: Loss | None = None
    members: int | None = None
    epochs: int | None = None
    keep: Sequence[str] = ()
    random_state: int | np.random.RandomState | None = 0
    engine: str = "auto"
    threads: int | None = None
    progress: bool | None = None

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Table, ArrayLike] | None = None,
        checkpoint: PathLike | None = None,
        groups: ArrayLike | str | None = None,
    ) -> Self:
        """Learns from a table of numbers, categories, dates and free text, which may have gaps.

        `validation` is a pair (X, y) for early stopping. Without it, each network in the ensemble
        holds out rows of its own, or whole `groups`: each row's group, or the name of a column of
        X, which is then no input. A fit that is given a `checkpoint` file resumes from it.
        """
        if y is None:
            raise FitlingError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        check_indexes({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
        chosen = self.layers, self.network, self.loss, self.members, self.epochs
        with self._fitting() as runtime:
            settings = Settings(*chosen, checkpoint)
            frame, y = self._frame(X, is_first=True), self._targets(y, is_first=True)
            keep = [self.keep] if isinstance(self.keep, str) else self.keep
            classes = len(getattr(self, "classes_", ())), self._class_weights(y)
            learner = Learner(settings, runtime, keep, *classes, hasattr(self, "feature_names_in_"))
            held_out = None if validation is None else self._pair(*validation)
            self.model_ = learner.fit(frame, y, sample_weight, groups, held_out)
        return self

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[Runtime]:
        """A fit that fails or is interrupted leaves the estimator as it was."""
        before, seed = dict(vars(self)), self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        try:
            with progress_bar(self.progress) as show:
                yield Runtime(Hardware(self.engine, self.threads), int(seed), show)
        except BaseException:
            self.__dict__ = before
            raise

    def _pair(self, X: Table, y: ArrayLike) -> Pair:
        check_indexes({"X": X, "y": y})
        return self._frame(X), self._targets(y)

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
        raise NotImplementedError

    def _class_weights(self, y: Array) -> Array | None:
        return None

    def _frame(self, table: Table, is_first: bool = False) -> pd.DataFrame:
        names: Table = getattr(table, "column_names", None) or getattr(table, "columns", table)
        has_names = is_table(table) and all(isinstance(name, str) for name in names)
        if not is_table(table):
            # Rows that mix text and numbers must not have their numbers turned into text.
            table = np.array(table, object) if isinstance(table, list) else table
            try:
                table = check_array(table, dtype=None, ensure_all_finite=False, estimator=self)
            except ValueError as error:
                raise FitlingError(str(error)) from error
        frame = as_frame(table)
        if is_first:
            if frame.empty:
                raise FitlingError(
                    f"The table is empty: it has {len(frame)} rows and {frame.shape[1]} columns."
                )
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = frame.shape[1]
            if has_names:
                self.feature_names_in_ = np.array(frame.columns, object)
        known = getattr(self, "feature_names_in_", None)
        if has_names and known is not None:
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise FitlingError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        names = range(frame.shape[1]) if known is None else known
        return frame.set_axis(list(map(str, names)), axis=1)

    def _outputs(self, table: Table) -> Array:
        check_is_fitted(self, "model_")
        matrix, unknown = self.model_.encoding.matrix(self._frame(table))
        if unknown:
            warnings.warn(describe_unknown(unknown), UnknownCategoryWarning, stacklevel=3)
        return self.model_.predictor(matrix)

    def count_unknown(self, X: Table) -> dict[str, int]:
        """For each column, how many rows hold a category that the model does not know."""
        return self.model_.encoding.matrix(self._frame(X))[1]

    @property
    def dropped_(self) -> dict[str, str]:
        """The columns that were left out, each with the reason."""
        return self.model_.encoding.dropped

    @property
    def history_(self) -> dict[str, Array]:
        return self.model_.history

    def report(self, path: PathLike, X: Table, y: ArrayLike) -> None:
        """Writes an HTML page on how the model does on these rows, and which columns matter."""
        scores = {"these rows": self.scored(X, y)}
        write_page(path, table_page(self.model_, scores, getattr(self, "target_", None) or "y"))

    def scored(self, X: Table, y: ArrayLike) -> Scores:
        """How the constant guess, the linear model and the network do on these rows."""
        check_is_fitted(self, "model_")
        rows = self.model_.encoding.rows(*self._pair(X, y))
        return Scores.of(self.model_, rows.x, rows.y, getattr(self, "classes_", None))

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² for a regressor, and accuracy for a classifier."""
        check_indexes({"X": X, "y": y, "sample_weight": sample_weight})
        predicted = self.predict(X)
        if not hasattr(self, "classes_"):
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        codes = (matched(column_or_1d(labels), self.classes_) for labels in (y, predicted))
        return float(accuracy_score(*codes, sample_weight=sample_weight))

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens."""
        model_file.write(path, self._kind, self.to_record())

    def to_record(self) -> Record:
        check_is_fitted(self, "model_")
        learnt = {name: getattr(self, name) for name in LEARNT if hasattr(self, name)}
        about = self.n_features_in_, getattr(self, "target_", None), learnt, self.get_params()
        return SavedTable(self.model_, *about).to_record()

    @classmethod
    def from_record(cls, record: Record) -> Self:
        table = SavedTable.from_record(cls._kind, record)
        estimator = cls(**table.settings)
        estimator.model_, estimator.target_ = table.model, table.target
        estimator.__dict__.update(table.learnt, n_features_in_=table.features)
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
