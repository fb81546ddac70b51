"""From a frame and its targets to a model, for the estimators and the command line alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fitling.data.encoding import Encoding
from fitling.data.rows import Data
from fitling.errors import FitlingError, suggest
from fitling.files.names import find_name
from fitling.graph.node import FLOAT64, Array
from fitling.solve.runtime import Runtime
from fitling.tables.ensemble import Settings, Trainer
from fitling.tables.model import TableModel
from fitling.tables.splits import group_codes, shuffled
from fitling.tables.streaming import CELLS_IN_A_SAMPLE, MOST_CELLS_IN_MEMORY, fit_streamed

_MOST_ROWS_FROM_WEIGHTS, _FEW_ROWS = 10_000, 100_000

Pair = tuple[pd.DataFrame, Array]
"""Rows and their targets. A class is its position among the classes."""


@dataclass(frozen=True)
class Learner:
    settings: Settings
    runtime: Runtime
    keep: Sequence[str]
    classes: int
    """0 for regression."""
    class_weights: Array | None = None
    has_names: bool = True

    def fit(
        self,
        frame: pd.DataFrame,
        y: Array,
        weights: ArrayLike | None = None,
        groups: ArrayLike | str | None = None,
        validation: Pair | None = None,
    ) -> TableModel:
        is_plain = weights is None and groups is None and self.class_weights is None
        if is_plain and frame.size > MOST_CELLS_IN_MEMORY and len(y) == len(frame) > _FEW_ROWS:
            return self._fit_in_pieces(frame, y, validation)
        unused = [find_name(groups, list(frame), False)] if isinstance(groups, str) else []
        groups = frame[unused[0]] if unused else groups
        codes = None if groups is None else group_codes(groups, len(y))
        rows, weights = self._weighed(y, Data.of(FLOAT64, np.zeros(len(frame)), y, weights).weights)
        has_copies = rows is not None and len(set(rows)) < len(rows)
        if rows is not None:
            frame, y, codes = frame.iloc[rows], y[rows], None if codes is None else codes[rows]
        encoding = self._encoding(frame.drop(columns=unused), 1.0)
        encoding.dropped.update(dict.fromkeys(unused, "it names the groups"))
        trainer = self._trainer(encoding, (frame, y), weights, codes)
        model = trainer.fit(trainer.data, _held_out(trainer, validation))
        if has_copies and codes is None and validation is None:
            model.calibration = None  # The rows that were held out had copies.
        return model

    def fit_pieces(
        self, sample: Pair, pieces: Iterable[Pair], rows: int, validation: Pair | None
    ) -> TableModel:
        """Learns from about `rows` rows, which need not fit in memory.

        `sample` is a random few of them, with every class, from which the preprocessing is learnt.
        """
        if self.class_weights is not None:
            raise FitlingError("class_weight does not apply to rows that come in pieces.")
        trainer = self._trainer(self._encoding(sample[0], len(sample[0]) / rows), sample)
        encoded = (trainer.encoding.rows(*piece) for piece in pieces if len(piece[0]))
        return fit_streamed(trainer, encoded, rows, _held_out(trainer, validation))

    def _fit_in_pieces(self, frame: pd.DataFrame, y: Array, validation: Pair | None) -> TableModel:
        """Encoding a large table at once would take several times its own memory."""
        step = max(CELLS_IN_A_SAMPLE // frame.shape[1], 1)
        some = np.random.default_rng(self.runtime.seed).choice(len(y), step, replace=False)
        some = np.union1d(some, np.unique(y, return_index=True)[1] if self.classes else some)
        pieces = ((frame.iloc[k : k + step], y[k : k + step]) for k in range(0, len(y), step))
        return self.fit_pieces((frame.iloc[some], y[some]), pieces, len(y), validation)

    def _weighed(self, y: Array, weights: Array | None) -> tuple[Array | None, Array | None]:
        """The rows to learn from, if not all of them once, and their weights."""
        if self.class_weights is not None:
            weights = self.class_weights[y] * (1 if weights is None else weights)
        elif weights is None:
            return None, None
        elif np.array_equal(weights, np.rint(weights)) and weights.sum() <= _MOST_ROWS_FROM_WEIGHTS:
            # On small tables, a whole-number weight makes that many copies of the row.
            return np.arange(len(y)).repeat(weights.astype(int)), None
        return np.flatnonzero(weights), weights[weights > 0]

    def _encoding(self, frame: pd.DataFrame, share: float) -> Encoding:
        """`share` says how much of the whole table the frame is."""
        for name in set(self.keep) - set(frame.columns):
            hint = suggest(str(name), frame.columns)
            raise FitlingError(f"keep names {name!r}, but there is no such column. {hint}")
        return Encoding.learn(frame, self.keep, self.has_names, share)

    def _trainer(
        self,
        encoding: Encoding,
        pair: Pair,
        weights: Array | None = None,
        groups: Array | None = None,
    ) -> Trainer:
        data = Data(encoding.matrix(pair[0])[0], pair[1].astype(float), weights)
        data, groups = shuffled(data, groups, self.runtime.seed)
        return Trainer(encoding, data, groups, self.classes, self.settings, self.runtime)


def _held_out(trainer: Trainer, pair: Pair | None) -> Data | None:
    return None if pair is None else trainer.prepared(trainer.encoding.rows(*pair))
