"""A fitted model of a raw table: its encoding, its ensemble, and how to save the two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.data import Data
from fitling.models.predictor import Predictor
from fitling.tasks.encoding import Encoding
from fitling.tasks.ensemble import Ensemble, Settings, Trainer
from fitling.training.outcome import INTERRUPTED, Controls

_MOST_ROWS_FROM_WEIGHTS = 10_000


@dataclass
class TableModel:
    encoding: Encoding
    predictor: Predictor
    linear: Predictor
    constant: Array
    """The mean target, or each class's share."""
    description: str
    engine: str
    history: dict[str, Array]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        y: Array,
        weights: Array | None,
        classes: int,
        settings: Settings,
        controls: Controls,
        validation: tuple[pd.DataFrame, Array] | None = None,
        keep: Sequence[str] = (),
        has_names: bool = True,
    ) -> TableModel:
        """y holds numbers, or each row's class as a number below `classes`."""
        if weights is not None:
            # A whole-number weight means that many copies of the row, and on small tables is made
            # so.
            are_copies = (
                np.array_equal(weights, np.rint(weights))
                and weights.sum() <= _MOST_ROWS_FROM_WEIGHTS
            )
            rows = np.repeat(np.arange(len(y)), weights.astype(int) if are_copies else weights > 0)
            frame, y, weights = frame.iloc[rows], y[rows], None if are_copies else weights[rows]
        encoding = Encoding.learn(frame, keep, has_names)
        data = shuffled(Data(encoding.matrix(frame)[0], y.astype(float), weights), controls.seed)
        held_out = validation and Data(
            encoding.matrix(validation[0])[0], validation[1].astype(float)
        )
        return cls.of(
            encoding,
            Trainer(data, encoding.category_counts, classes, settings, controls).fit(held_out),
        )

    @classmethod
    def of(cls, encoding: Encoding, ensemble: Ensemble) -> TableModel:
        first = ensemble.members[0]
        layers = (
            "-".join(map(str, ensemble.layers)) + " hidden units" if ensemble.layers else "your own"
        )
        epochs = first.history["epoch"].max(initial=0)
        description = f"{len(ensemble.members)} networks ({layers}), {epochs:.3g} epochs"
        description += f", blended with {ensemble.linear_share:.0%} of the linear model" * bool(
            ensemble.linear_share
        )
        description += " (interrupted)" * (first.message == INTERRUPTED)
        history = first.history | {
            name: np.mean([member.history[name] for member in ensemble.members], axis=0)
            for name in ("loss", "validation")
        }
        return cls(
            encoding,
            ensemble.predictor,
            ensemble.linear,
            ensemble.constant,
            description,
            first.engine,
            history,
        )

    def to_record(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name).to_record() for name in ("encoding", "predictor", "linear")
        }
        return vars(self) | parts

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> TableModel:
        encoding = Encoding.from_record(record["encoding"])
        predictors = {name: Predictor.from_record(record[name]) for name in ("predictor", "linear")}
        if any(p.model.x.shape != (max(len(encoding.origins), 1),) for p in predictors.values()):
            raise FitlingError("the columns do not suit the graph")
        return cls(**{**record, **predictors, "encoding": encoding})


def shuffled(data: Data, seed: int) -> Data:
    """The rows in an order that depends on the seed and on what they hold, not on how they came."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(np.column_stack(data.columns)), index=False)
    return data[
        np.random.default_rng(seed).permutation(np.argsort(hashes.to_numpy(), kind="stable"))
    ]
