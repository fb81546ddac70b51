"""From a table file to a fitted model, scored on rows that it never saw."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fitling.data.frames import column, finite_numbers
from fitling.errors import FitlingError
from fitling.files.cells import label_of
from fitling.files.tables import TableFile, find_column
from fitling.graph.node import Array
from fitling.tables.classes import classes_in, codes_of
from fitling.tables.estimators import Classifier, Regressor, describe_unknown
from fitling.tables.scores import Scores

MOST_CELLS_IN_MEMORY = 10_000_000
CELLS_IN_A_PIECE = 2_000_000
_HELD_OUT, _MOST_ROWS_SCORED, _LEAST_ROWS = 0.2, 50_000, 5

Rows = tuple[pd.DataFrame, Array]


@dataclass
class TableRun:
    estimator: Regressor | Classifier
    task: str
    rows: int
    """Those with a target."""
    held_out_rows: int
    rows_without_target: int
    scores: dict[str, Scores]
    dropped: dict[str, str]
    notes: list[str]


def _usual_spellings(labels: Array) -> dict[str, str]:
    """Yes, yes and YES are one class. In a short code, such as a genotype, case may matter."""
    rarest_first = pd.Series(labels).value_counts().index[::-1]
    words = [label for label in rarest_first if len(label) > 2 or label.casefold() == "no"]
    return {label.casefold(): label for label in words}


class TableJob:
    def __init__(
        self, file: TableFile, target: str, drop: Sequence[str], task: str | None, seed: int
    ) -> None:
        self.file, self.target, self.seed = file, find_column(target, file.names), seed
        self.dropped = {find_column(name, file.names): "asked for with --drop" for name in drop}
        if self.target in self.dropped:
            raise FitlingError(f"{self.target!r} is the target, so it cannot be dropped.")
        self.features = [name for name in file.names if name not in (self.target, *self.dropped)]
        if not self.features:
            raise FitlingError(
                f"There is no column besides {self.target!r} to predict it from. Check the file's "
                "separator."
            )
        self.is_streamed = file.rows * len(file.names) > MOST_CELLS_IN_MEMORY
        self.piece_rows = CELLS_IN_A_PIECE // len(file.names) if self.is_streamed else file.rows
        sample = self._sample(file, self.piece_rows)
        cells = column(sample, self.target)
        if cells.kind() == "date":
            raise FitlingError(
                f"The target {self.target!r} holds dates, but must hold numbers or classes."
            )
        self.is_numeric = cells.kind() == "number" or task == "regression"
        self.task = task or "regression"
        self.spellings = {} if self.is_numeric else _usual_spellings(cells.labels())
        distinct = np.unique(self._split(sample)[1])
        if task is None and (not self.is_numeric or len(distinct) <= 2):
            self.task = "classification"
        self.are_whole = self.is_numeric and np.array_equal(distinct, np.rint(distinct))
        self.sample = self._rows(sample)
        if len(self.sample[1]) < _LEAST_ROWS:
            raise FitlingError(
                f"Only {len(self.sample[1])} rows have a value for {self.target!r}, and a model "
                f"needs at least {_LEAST_ROWS}."
            )

    def _sample(self, file: TableFile, rows: int) -> pd.DataFrame:
        """All of a table, or about this many rows from all over it."""
        if file.rows <= rows:
            return file.frame()
        rng = np.random.default_rng(self.seed)
        pieces = file.chunks(CELLS_IN_A_PIECE // len(file.names))
        return pd.concat([piece[rng.random(len(piece)) < rows / file.rows] for piece in pieces])

    def _split(self, frame: pd.DataFrame) -> Rows:
        cells = column(frame, self.target)
        y = finite_numbers(cells) if self.is_numeric else cells.labels()
        frame, y = frame.loc[pd.notna(y)], y[pd.notna(y)]
        if self.spellings:
            y = np.array([self.spellings.get(label.casefold(), label) for label in y], object)
        return frame, y

    def _rows(self, frame: pd.DataFrame) -> Rows:
        """The rows that have a target, and their targets."""
        frame, y = self._split(frame)
        if self.task == "classification" and self.is_numeric:
            is_whole = self.are_whole and np.array_equal(y, np.rint(y))
            y = y.astype(np.int64) if is_whole else np.array([*map(label_of, y.tolist())], object)
        return frame.drop(columns=[self.target, *self.dropped], errors="ignore"), y

    def run(self, test: TableFile | None, checkpoint: Any, **settings: Any) -> TableRun:
        kind = Regressor if self.task == "regression" else Classifier
        estimator = kind(random_state=self.seed, **settings)
        most_rows = MOST_CELLS_IN_MEMORY // len((test or self.file).names)
        held_out = self._rows(self._sample(test, most_rows)) if test else None
        if held_out is not None:
            self._check_suits(held_out)
        fit = self._fit_streamed if self.is_streamed else self._fit_in_memory
        training, held_out, rows = fit(estimator, held_out, checkpoint)
        estimator.target_ = self.target
        some = np.random.default_rng(self.seed).permutation(len(training[1]))[:_MOST_ROWS_SCORED]
        parts = {"training": (training[0].iloc[some], training[1][some]), "held out": held_out}
        scores = {name: estimator.scored(*part) for name, part in parts.items()}
        unknown = estimator.count_unknown(held_out[0]) if test else {}
        notes = [describe_unknown(unknown)] if unknown else []
        if test and len(held_out[1]) < test.rows:
            scored = f"{len(held_out[1]):,} of the {test.rows:,}"
            notes.append(f"Scored {scored} rows in {test.path.name}.")
        dropped = self.dropped | estimator.dropped_
        counts = rows, len(held_out[1]), self.file.rows - rows
        return TableRun(estimator, self.task, *counts, scores, dropped, notes)

    def _check_suits(self, test: Rows) -> None:
        """Finds what is wrong with the test rows before the fit, rather than after it."""
        if not len(test[1]):
            raise FitlingError(f"No row of the test table has a value for {self.target!r}.")
        if self.task == "classification" and not self.is_streamed:
            codes_of(test[1], classes_in(self.sample[1]))

    def _fit_in_memory(
        self, estimator: Any, held_out: Rows | None, checkpoint: Any
    ) -> tuple[Rows, Rows, int]:
        training = frame, y = self.sample
        if held_out is None:
            order = np.random.default_rng(self.seed).permutation(len(y))
            if self.task == "classification":
                classes_in(y)
                order = order[np.argsort(y[order], kind="stable")]
                # Each class keeps a row.
                order = order[np.append(False, y[order][1:] == y[order][:-1])]
            is_held_out = np.isin(np.arange(len(y)), order[:: round(1 / _HELD_OUT)])
            if len(order) < len(y) / 2:
                raise FitlingError(
                    f"Most rows have their own value of {self.target!r}, so it is no set of "
                    "classes."
                )
            training, held_out = ((frame[part], y[part]) for part in (~is_held_out, is_held_out))
        estimator.fit(*training, checkpoint=checkpoint)
        return training, held_out, len(y)

    def _fit_streamed(
        self, estimator: Any, held_out: Rows | None, checkpoint: Any
    ) -> tuple[Rows, Rows, int]:
        share = 0 if held_out else min(_HELD_OUT, _MOST_ROWS_SCORED / self.file.rows)
        set_aside: list[Rows] = []
        rows = 0

        def is_held_out(frame: pd.DataFrame) -> Array:
            # By a hash of the row's number, so that the sample and the stream agree.
            hashes = pd.util.hash_array(frame.index.to_numpy() + self.seed * self.file.rows)
            return hashes < share * 2.0**64

        def pieces() -> Iterator[Rows]:
            nonlocal rows
            for frame, y in map(self._rows, self.file.chunks(self.piece_rows)):
                rows, aside = rows + len(y), is_held_out(frame)
                set_aside.append((frame[aside], y[aside]))
                yield frame[~aside], y[~aside]

        aside = is_held_out(self.sample[0])
        training = self.sample[0][~aside], self.sample[1][~aside]
        if self.task == "classification":
            training = _joined([training, *self._rows_of_missing_classes(training[1])])
        estimator.fit_pieces(training, pieces(), self.file.rows, checkpoint)
        return training, held_out or _joined(set_aside), rows

    def _rows_of_missing_classes(self, seen: Array) -> Iterator[Rows]:
        """One row of each class that is too rare to be in the sample."""
        for frame, y in map(self._rows, self.file.chunks(self.piece_rows)):
            is_new = ~pd.Series(y).isin(seen).to_numpy() & ~pd.Series(y).duplicated().to_numpy()
            seen = classes_in(np.append(seen, y[is_new]))
            yield frame[is_new], y[is_new]


def _joined(parts: Sequence[Rows]) -> Rows:
    return pd.concat([frame for frame, _ in parts]), np.concatenate([y for _, y in parts])
