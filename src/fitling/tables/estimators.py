"""`Regressor` and `Classifier`: scikit-learn estimators that take raw tables."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from fitling.api.pages import write_page
from fitling.data.encoding import Encoding
from fitling.data.examples import Table, check_indexes
from fitling.data.frames import as_frame, is_table
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.errors import FitlingError, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record, checked
from fitling.files.tables import MOST_COLUMNS
from fitling.graph.node import FLOAT64, Array
from fitling.losses.loss import Loss
from fitling.models.blocks import Block
from fitling.report.progress import progress_bar
from fitling.solve.runtime import Runtime
from fitling.tables.classes import classes_in, codes_of
from fitling.tables.ensemble import Settings, Trainer
from fitling.tables.model import TableModel
from fitling.tables.scores import Scores, table_page
from fitling.tables.streaming import fit_streamed

_MOST_ROWS_FROM_WEIGHTS = 10_000
_LEARNT = ("feature_names_in_", "classes_")


class UnknownCategoryWarning(UserWarning):
    """Some rows hold a category that training did not see, and which counts as missing."""


@dataclass(kw_only=True, repr=False, eq=False)
class _TableEstimator(BaseEstimator):  # type: ignore[misc]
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
    ) -> Self:
        """Learns from a table of numbers, categories, booleans and dates, which may have gaps.

        `validation` is a pair (X, y) for early stopping. Without it, each network in the ensemble
        holds out rows of its own. A fit that is given a `checkpoint` file resumes from it.
        """
        if y is None:
            raise FitlingError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        check_indexes({"X": X, "y": y, "sample_weight": sample_weight})
        with self._fitting(checkpoint) as run:
            frame, y = self._frame(X, is_first=True), self._targets(y, is_first=True)
            given = Data.of(FLOAT64, np.zeros(len(frame)), y, sample_weight).weights
            weights = self._weights(y, given)
            if weights is not None:
                # On small tables, a whole-number weight makes that many copies of the row.
                is_whole = np.array_equal(weights, np.rint(weights))
                are_copies = is_whole and weights.sum() <= _MOST_ROWS_FROM_WEIGHTS
                rows = np.arange(len(y)).repeat(weights.astype(int) if are_copies else weights > 0)
                frame, y, weights = frame.iloc[rows], y[rows], None if are_copies else weights[rows]
            trainer = self._trainer(frame, y, weights, 1.0, run)
            pair = None if validation is None else self._encoded(trainer.encoding, *validation)
            held_out = None if pair is None else trainer.prepared(pair)
            self.model_ = trainer.fit(trainer.data, held_out)
        return self

    def fit_pieces(
        self,
        sample: tuple[Table, ArrayLike],
        pieces: Iterable[tuple[Table, ArrayLike]],
        rows: int,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Learns from about `rows` rows that come as pairs (X, y), and need not fit in memory.

        `sample` is a random few of them, with every class, from which the preprocessing is learnt.
        """
        with self._fitting(checkpoint) as run:
            frame = self._frame(sample[0], is_first=True)
            y = self._targets(sample[1], is_first=True)
            if self._weights(y, None) is not None:
                raise FitlingError("class_weight does not apply to rows that come in pieces.")
            trainer = self._trainer(frame, y, None, len(frame) / rows, run)
            encoded = (self._encoded(trainer.encoding, *piece) for piece in pieces)
            self.model_ = fit_streamed(trainer, encoded, rows)
        return self

    @contextlib.contextmanager
    def _fitting(self, checkpoint: PathLike | None) -> Iterator[tuple[Settings, Runtime]]:
        """A fit that fails or is interrupted leaves the estimator as it was."""
        before, seed = dict(vars(self)), self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        chosen = self.layers, self.network, self.loss, self.members, self.epochs
        try:
            with progress_bar(self.progress) as show:
                settings = Settings(*chosen, checkpoint)
                yield settings, Runtime(Hardware(self.engine, self.threads), int(seed), show)
        except BaseException:
            self.__dict__ = before
            raise

    def _trainer(
        self,
        frame: pd.DataFrame,
        y: Array,
        weights: Array | None,
        share: float,
        run: tuple[Settings, Runtime],
    ) -> Trainer:
        """`share` says how much of the whole table the frame is."""
        keep = [self.keep] if isinstance(self.keep, str) else self.keep
        for name in set(keep) - set(frame.columns):
            hint = suggest(str(name), frame.columns)
            raise FitlingError(f"keep names {name!r}, but there is no such column. {hint}")
        encoding = Encoding.learn(frame, keep, hasattr(self, "feature_names_in_"), share)
        data = Data(encoding.matrix(frame)[0], y.astype(float), weights)
        # The order depends on the seed and on what the rows hold, not on how they came.
        cells = pd.DataFrame(np.column_stack(data.columns))
        order = np.argsort(pd.util.hash_pandas_object(cells, index=False).to_numpy(), kind="stable")
        data = data[np.random.default_rng(run[1].seed).permutation(order)]
        return Trainer(encoding, data, len(getattr(self, "classes_", ())), *run)

    def _encoded(self, encoding: Encoding, X: Table, y: ArrayLike) -> Data:
        check_indexes({"X": X, "y": y})
        matrix, targets = encoding.matrix(self._frame(X))[0], self._targets(y)
        if len(matrix) != len(targets):
            raise FitlingError(
                f"The lengths differ: X has {len(matrix)} rows, but y has {len(targets)}."
            )
        return Data(matrix, targets)

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
        raise NotImplementedError

    def _weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        return sample_weight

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

    def outputs_and_unknown(self, X: Table) -> tuple[Array, dict[str, int]]:
        """The predictions or probabilities, and `count_unknown`, in one pass."""
        check_is_fitted(self, "model_")
        matrix, unknown = self.model_.encoding.matrix(self._frame(X))
        return self.model_.predictor(matrix), unknown

    def _outputs(self, table: Table) -> Array:
        outputs, unknown = self.outputs_and_unknown(table)
        if unknown:
            warnings.warn(describe_unknown(unknown), UnknownCategoryWarning, stacklevel=3)
        return outputs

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
        rows = self._encoded(self.model_.encoding, X, y)
        return Scores.of(self.model_, rows.x, rows.y, getattr(self, "classes_", None))

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² for a regressor, and accuracy for a classifier."""
        check_indexes({"X": X, "y": y, "sample_weight": sample_weight})
        measure = accuracy_score if hasattr(self, "classes_") else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens."""
        model_file.write(path, self._kind, self.to_record())

    def to_record(self) -> Record:
        check_is_fitted(self, "model_")
        settings = self.get_params().items()
        plain = {k: value for k, value in settings if isinstance(value, int | str | list | tuple)}
        learnt = {name: getattr(self, name).tolist() for name in _LEARNT if hasattr(self, name)}
        target = getattr(self, "target_", None)
        about = {"features": self.n_features_in_, "target": target}
        return {"settings": plain, "learnt": learnt, **about, "model": self.model_.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        saved: Record = record["settings"]
        settings: Record = {k: tuple(v) if type(v) is list else v for k, v in saved.items()}
        estimator = cls(**settings)
        estimator.model_ = TableModel.from_record(record["model"])
        estimator.n_features_in_ = checked("features", record["features"], int)
        estimator.target_ = checked("target", record["target"], str | None)
        for name in record["learnt"].keys() & _LEARNT:
            values = checked(name, record["learnt"][name], list[str] | list[float])
            kind = object if isinstance(values[0], str) else None
            setattr(estimator, name, np.array(values, kind))
        classes, width = np.shape(record["learnt"].get("classes_", 0)), record["features"]
        names = record["learnt"].get("feature_names_in_", range(min(width, MOST_COLUMNS)))
        wanted = np.shape(estimator.model_.constant) if cls._kind == "classifier" else ()
        if len(names) != width or classes != wanted:
            raise FitlingError("the columns or the classes do not suit the graph")
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def describe_unknown(counts: Mapping[str, int]) -> str:
    listed = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Rows with an unknown category, which counts as missing: {listed}."


class Regressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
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
    score = _TableEstimator.score

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
        if np.ma.is_masked(y):
            raise FitlingError("Some of y is masked. Drop those rows first.")
        return Data.of(FLOAT64, np.zeros(np.asarray(y).shape[:1]), y).y

    def predict(self, X: Table) -> Array:
        return self._outputs(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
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
    score = _TableEstimator.score

    def _targets(self, y: ArrayLike, is_first: bool = False) -> Array:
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

    def predict_proba(self, X: Table) -> Array:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Table) -> Array:
        most_likely = np.argmax(self._outputs(X), axis=1)
        return self.classes_[most_likely]
