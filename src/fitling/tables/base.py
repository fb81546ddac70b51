"""What `Regressor` and `Classifier` share: taking tables, fitting, scoring and saving."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_random_state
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
from fitling.files.names import find_name
from fitling.files.records import Record
from fitling.graph.node import FLOAT64, Array
from fitling.losses.loss import Loss
from fitling.models.blocks import Block
from fitling.report.progress import progress_bar
from fitling.solve.runtime import Runtime
from fitling.tables.ensemble import Settings, Trainer
from fitling.tables.pages import table_page
from fitling.tables.saved import LEARNT, SavedTable
from fitling.tables.scores import Scores
from fitling.tables.splits import group_codes, shuffled
from fitling.tables.streaming import CELLS_IN_A_SAMPLE, MOST_CELLS_IN_MEMORY, fit_streamed

_MOST_ROWS_FROM_WEIGHTS, _FEW_ROWS = 10_000, 100_000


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
        with self._fitting(checkpoint) as run:
            frame, y = self._frame(X, is_first=True), self._targets(y, is_first=True)
            is_plain = sample_weight is None and groups is None and self._class_weights(y) is None
            if is_plain and frame.size > MOST_CELLS_IN_MEMORY and len(y) == len(frame) > _FEW_ROWS:
                self._stream(frame, y, validation, *run)
                return self
            unused = [find_name(groups, list(frame), False)] if isinstance(groups, str) else []
            codes = (
                None
                if groups is None
                else group_codes(frame[unused[0]] if unused else groups, len(y))
            )
            weights = Data.of(FLOAT64, np.zeros(len(frame)), y, sample_weight).weights
            are_copies = False
            if (by_class := self._class_weights(y)) is not None:
                weights = by_class if weights is None else by_class * weights
            if weights is not None:
                # On small tables, a whole-number weight makes that many copies of the row.
                is_whole = by_class is None and np.array_equal(weights, np.rint(weights))
                are_copies = is_whole and weights.sum() <= _MOST_ROWS_FROM_WEIGHTS
                rows = np.arange(len(y)).repeat(weights.astype(int) if are_copies else weights > 0)
                frame, y, weights = frame.iloc[rows], y[rows], None if are_copies else weights[rows]
                are_copies, codes = (
                    len(set(rows)) < len(rows),
                    None if codes is None else codes[rows],
                )
            encoding = self._encoding(frame.drop(columns=unused), 1.0)
            encoding.dropped.update(dict.fromkeys(unused, "it names the groups"))
            data = Data(encoding.matrix(frame)[0], y.astype(float), weights)
            data, codes = shuffled(data, codes, run[1].seed)
            trainer = Trainer(encoding, data, codes, len(getattr(self, "classes_", ())), *run)
            self.model_ = trainer.fit(trainer.data, self._held_out(trainer, validation))
            if are_copies and codes is None and validation is None:
                self.model_.calibration = None  # The rows that were held out had copies.
        return self

    def fit_pieces(
        self,
        sample: tuple[Table, ArrayLike],
        pieces: Iterable[tuple[Table, ArrayLike]],
        rows: int,
        checkpoint: PathLike | None = None,
        validation: tuple[Table, ArrayLike] | None = None,
    ) -> Self:
        """Learns from about `rows` rows that come as pairs (X, y), and need not fit in memory.

        `sample` is a random few of them, with every class, from which the preprocessing is learnt.
        """
        with self._fitting(checkpoint) as run:
            frame = self._frame(sample[0], is_first=True)
            y = self._targets(sample[1], is_first=True)
            if self._class_weights(y) is not None:
                raise FitlingError("class_weight does not apply to rows that come in pieces.")
            trainer = self._trainer(frame, y, rows, *run)
            encoded = (self._encoded(trainer.encoding, *p) for p in pieces if len(p[0]))
            self.model_ = fit_streamed(trainer, encoded, rows, self._held_out(trainer, validation))
        return self

    def _stream(
        self,
        frame: pd.DataFrame,
        y: Array,
        validation: tuple[Table, ArrayLike] | None,
        settings: Settings,
        runtime: Runtime,
    ) -> None:
        """Encoding a large table at once would take several times its own memory."""
        step = max(CELLS_IN_A_SAMPLE // frame.shape[1], 1)
        some = np.random.default_rng(runtime.seed).choice(len(y), step, replace=False)
        each_class = np.unique(y, return_index=True)[1] if hasattr(self, "classes_") else some
        some = np.union1d(some, each_class)
        trainer = self._trainer(frame.iloc[some], y[some], len(y), settings, runtime)
        pieces = (
            Data(trainer.encoding.matrix(frame.iloc[k : k + step])[0], y[k : k + step])
            for k in range(0, len(y), step)
        )
        self.model_ = fit_streamed(trainer, pieces, len(y), self._held_out(trainer, validation))

    def _trainer(
        self, sample: pd.DataFrame, y: Array, rows: int, settings: Settings, runtime: Runtime
    ) -> Trainer:
        """From a sample of this many rows."""
        encoding = self._encoding(sample, len(sample) / rows)
        data = shuffled(Data(encoding.matrix(sample)[0], y.astype(float)), None, runtime.seed)[0]
        return Trainer(encoding, data, None, len(getattr(self, "classes_", ())), settings, runtime)

    def _held_out(self, trainer: Trainer, pair: tuple[Table, ArrayLike] | None) -> Data | None:
        return None if pair is None else trainer.prepared(self._encoded(trainer.encoding, *pair))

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

    def _encoding(self, frame: pd.DataFrame, share: float) -> Encoding:
        """`share` says how much of the whole table the frame is."""
        keep = [self.keep] if isinstance(self.keep, str) else self.keep
        for name in set(keep) - set(frame.columns):
            hint = suggest(str(name), frame.columns)
            raise FitlingError(f"keep names {name!r}, but there is no such column. {hint}")
        return Encoding.learn(frame, keep, hasattr(self, "feature_names_in_"), share)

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
        learnt = {name: getattr(self, name).tolist() for name in LEARNT if hasattr(self, name)}
        target = getattr(self, "target_", None)
        about = {"features": self.n_features_in_, "target": target}
        return {"settings": plain, "learnt": learnt, **about, "model": self.model_.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        saved: Record = record["settings"]
        settings: Record = {k: tuple(v) if type(v) is list else v for k, v in saved.items()}
        estimator = cls(**settings)
        table = SavedTable.from_record(cls._kind, record)
        estimator.model_, estimator.target_ = table.model, table.target
        estimator.__dict__.update(table.learnt, n_features_in_=table.features)
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def describe_unknown(counts: Mapping[str, int]) -> str:
    listed = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Rows with an unknown category, which counts as missing: {listed}."
