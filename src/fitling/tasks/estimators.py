"""`Regressor` and `Classifier`: scikit-learn estimators that take raw tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from fitling.api.pages import write_page
from fitling.api.setup import controls_for
from fitling.errors import FitlingError, check_count
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.graph.node import FLOAT64, Array
from fitling.losses.data import Data
from fitling.losses.loss import Loss
from fitling.models.blocks import Block
from fitling.report.progress import progress_bar
from fitling.tasks.classes import classes_in, codes_of
from fitling.tasks.ensemble import Settings
from fitling.tasks.frames import as_frame, is_table
from fitling.tasks.scores import Scores, table_page
from fitling.tasks.streaming import fit_streamed
from fitling.tasks.table_model import TableModel
from fitling.training.outcome import Controls


class UnknownCategoryWarning(UserWarning):
    """Some rows hold a category that training did not see, and which counts as missing."""


class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    _kind: str

    def __init__(
        self,
        *,
        layers: Sequence[int] | None = None,
        network: Block | None = None,
        loss: Loss | None = None,
        members: int | None = None,
        epochs: int | None = None,
        keep: Sequence[str] = (),
        random_state: Any = 0,
        engine: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.layers, self.network, self.loss = layers, network, loss
        self.members, self.epochs, self.keep = members, epochs, keep
        self.random_state, self.engine, self.threads, self.progress = (
            random_state,
            engine,
            threads,
            progress,
        )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        validation: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Learns from a table of numbers, categories, booleans and dates, which may have gaps.

        `validation` is a pair (X, y) for early stopping. Without it, each network in the ensemble
        holds out rows of its own. A fit that is given a `checkpoint` file resumes from it.
        """
        if y is None:
            raise FitlingError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        frame = self._frame(X, is_first=True)
        y = self._targets(y, is_first=True)
        checked = Data.of(FLOAT64, np.zeros(len(frame)), y, sample_weight)
        if len(checked) < len(frame):
            raise FitlingError("Some of y is masked. Drop those rows first.")
        if validation is not None:
            rows = self._frame(validation[0])
            validation = rows, Data.of(FLOAT64, np.zeros(len(rows)), self._targets(validation[1])).y
        weights = self._weights(y, checked.weights)
        with progress_bar(self.progress) as show:
            self.model_ = TableModel.fit(
                frame,
                y,
                weights,
                len(getattr(self, "classes_", ())),
                self._settings(),
                replace(self._controls(checkpoint), progress=show),
                validation,
                self.keep,
                hasattr(self, "feature_names_in_"),
            )
        return self

    def fit_pieces(
        self,
        sample: tuple[Any, Any],
        pieces: Iterable[tuple[Any, Any]],
        rows: int,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Learns from about `rows` rows that come as pairs (X, y), and need not fit in memory.

        `sample` is a random few of them, with every class, from which the preprocessing is learnt.
        """
        frame, y = self._frame(sample[0], is_first=True), self._targets(sample[1], is_first=True)
        checked = ((self._frame(table), self._targets(targets)) for table, targets in pieces)
        with progress_bar(self.progress) as show:
            controls = replace(self._controls(checkpoint), progress=show)
            self.model_ = fit_streamed(
                frame,
                y,
                checked,
                rows,
                len(getattr(self, "classes_", ())),
                self._settings(),
                controls,
                self.keep,
            )
        return self

    def _settings(self) -> Settings:
        for name in ("members", "epochs"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        if not isinstance(self.network, Block | None):
            raise FitlingError(
                "network is a block, such as fl.stack(fl.dense(64, fl.relu), fl.dense(1))."
            )
        return Settings(self.layers, self.network, self.loss, self.members, self.epochs)

    def _controls(self, checkpoint: PathLike | None) -> Controls:
        state = self.random_state
        seed = (
            state
            if isinstance(state, int | np.integer)
            else check_random_state(state).randint(2**31)
        )
        return controls_for(self.engine, self.threads, int(seed), checkpoint=checkpoint)

    def _targets(self, y: Any, is_first: bool = False) -> Array:
        raise NotImplementedError

    def _weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        return sample_weight

    def _frame(self, table: Any, is_first: bool = False) -> pd.DataFrame:
        has_names = is_table(table) and all(
            isinstance(name, str)
            for name in getattr(table, "column_names", None) or getattr(table, "columns", table)
        )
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
        return frame.set_axis(
            [str(k) for k in range(frame.shape[1])] if known is None else list(known), axis=1
        )

    def outputs_and_unknown(self, X: Any) -> tuple[Array, dict[str, int]]:
        """The predictions or probabilities, and `count_unknown`, in one pass."""
        check_is_fitted(self, "model_")
        matrix, unknown = self.model_.encoding.matrix(self._frame(X))
        return self.model_.predictor(matrix), unknown

    def _outputs(self, table: Any) -> Array:
        outputs, unknown = self.outputs_and_unknown(table)
        if unknown:
            warnings.warn(describe_unknown(unknown), UnknownCategoryWarning, stacklevel=3)
        return outputs

    def count_unknown(self, X: Any) -> dict[str, int]:
        """For each column, how many rows hold a category that the model does not know."""
        return self.model_.encoding.matrix(self._frame(X))[1]

    @property
    def dropped_(self) -> dict[str, str]:
        """The columns that were left out, each with the reason."""
        return self.model_.encoding.dropped

    @property
    def history_(self) -> dict[str, Array]:
        return self.model_.history

    def report(self, path: PathLike, X: Any, y: Any) -> None:
        """Writes an HTML page on how the model does on these rows, and which columns matter."""
        write_page(
            path,
            table_page(
                self.model_,
                {"these rows": self.scored(X, y)},
                getattr(self, "target_", None) or "y",
            ),
        )

    def scored(self, X: Any, y: Any) -> Scores:
        """How the constant guess, the linear model and the network do on these rows."""
        check_is_fitted(self, "model_")
        return Scores.of(
            self.model_,
            self.model_.encoding.matrix(self._frame(X))[0],
            self._targets(y),
            getattr(self, "classes_", None),
        )

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens."""
        model_file.write(path, self._kind, self.to_record())

    def to_record(self) -> dict[str, Any]:
        check_is_fitted(self, "model_")
        plain = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self.get_params().items()
            if isinstance(value, int | str | list | tuple)
        }
        learnt = {
            name: getattr(self, name).tolist()
            for name in ("feature_names_in_", "classes_")
            if hasattr(self, name)
        }
        target = getattr(self, "target_", None)
        return {
            "settings": plain,
            "learnt": learnt,
            "features": self.n_features_in_,
            "target": target,
            "model": self.model_.to_record(),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        settings: Any = {
            k: tuple(v) if isinstance(v, list) else v for k, v in record["settings"].items()
        }
        estimator = cls(**settings)
        estimator.model_, estimator.n_features_in_ = (
            TableModel.from_record(record["model"]),
            record["features"],
        )
        estimator.target_ = record["target"]
        for name in {"feature_names_in_", "classes_"} & set(record["learnt"]):
            values = record["learnt"][name]
            setattr(
                estimator, name, np.array(values, object if isinstance(values[0], str) else None)
            )
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def describe_unknown(counts: Mapping[str, int]) -> str:
    listed = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Rows with an unknown category, which counts as missing: {listed}."


class Regressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts numbers from a raw table, with an ensemble of networks. It needs no settings."""

    _kind = "regressor"

    def _targets(self, y: Any, is_first: bool = False) -> Array:
        return Data.of(FLOAT64, np.zeros(np.asarray(y).shape[:1]), y).y

    def predict(self, X: Any) -> Array:
        return self._outputs(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts classes from a raw table, with an ensemble of networks. It needs no settings."""

    _kind = "classifier"

    def __init__(
        self,
        *,
        layers: Sequence[int] | None = None,
        network: Block | None = None,
        loss: Loss | None = None,
        members: int | None = None,
        epochs: int | None = None,
        keep: Sequence[str] = (),
        class_weight: Any = None,
        random_state: Any = 0,
        engine: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            layers=layers,
            network=network,
            loss=loss,
            members=members,
            epochs=epochs,
            keep=keep,
            random_state=random_state,
            engine=engine,
            threads=threads,
            progress=progress,
        )
        self.class_weight = class_weight

    def _targets(self, y: Any, is_first: bool = False) -> Array:
        labels = column_or_1d(np.asarray(y), warn=True)
        is_missing = pd.isna(labels) | (np.isinf(labels) if labels.dtype.kind == "f" else False)
        if is_missing.any():
            raise FitlingError(
                f"y is {labels[is_missing][0]} (NaN or infinite) in row {np.argmax(is_missing)}. "
                "Drop the rows with no label."
            )
        if is_first:
            self.classes_ = classes_in(labels)
        return codes_of(labels, self.classes_)

    def _weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        if self.class_weight is None:
            return sample_weight
        try:
            weights = compute_sample_weight(self.class_weight, self.classes_[y])
        except ValueError as error:
            raise FitlingError(f"class_weight does not suit the classes: {error}") from error
        return weights if sample_weight is None else weights * sample_weight

    def predict_proba(self, X: Any) -> Array:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        most_likely = np.argmax(self._outputs(X), axis=1)
        return self.classes_[most_likely]
