"""How a table's model does on some rows, beside the constant guess and the linear model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fitling.graph.node import Array
from fitling.report import text
from fitling.tables.calibration import Calibration
from fitling.tables.model import TableModel

LEVEL = 0.9
"""Of the intervals that are checked."""


@dataclass(frozen=True)
class Scores:
    matrix: Array
    y: Array
    classes: Array | None
    outputs: dict[str, Array]
    coverage: float | None
    """The share of the rows whose interval holds their y."""

    @classmethod
    def of(cls, model: TableModel, matrix: Array, y: Array, classes: Array | None) -> Scores:
        constant = np.broadcast_to(model.constant, (len(y), *np.shape(model.constant)))
        models = {"linear model": model.linear, "network": model.predictor}
        outputs = {"constant guess": constant} | {name: one(matrix) for name, one in models.items()}
        coverage = None
        if classes is None and model.calibration:
            low, high = model.calibration.interval(outputs["network"], LEVEL)
            coverage = float(
                np.mean((low <= y.reshape(low.shape)) & (y.reshape(low.shape) <= high))
            )
        return cls(matrix, y, classes, outputs, coverage)

    def calibration(self) -> Calibration:
        return Calibration.of(self.outputs["network"], self.y, self.classes is not None)

    @property
    def metric(self) -> str:
        return "RMSE" if self.classes is None else "log loss"

    def error_of(self, outputs: Array, y: Array) -> float:
        if self.classes is None:
            return float(np.sqrt(np.mean((outputs - y.reshape(outputs.shape)) ** 2)))
        return float(-np.mean(np.log(np.maximum(outputs[np.arange(len(y)), y], 1e-15))))

    def error(self, name: str) -> float:
        return self.error_of(self.outputs[name], self.y)

    def accuracy(self, name: str) -> float:
        return float(np.mean(self.outputs[name].argmax(axis=1) == self.y))

    def by_class(self) -> dict[str, dict[str, float]]:
        """Each class against the rest. What has no rows to be measured on is NaN."""
        chances, found = self.outputs["network"], {}
        predicted = chances.argmax(axis=1)
        for k, label in enumerate(() if self.classes is None else self.classes):
            is_actual, is_said = self.y == k, predicted == k
            rows, right = np.sum(is_actual), np.sum(is_actual & is_said)
            wins = (
                pd.Series(chances[:, k]).rank().to_numpy()[is_actual].sum() - rows * (rows + 1) / 2
            )
            with np.errstate(invalid="ignore"):
                shares = {"precision": right / is_said.sum(), "recall": right / rows}
                found[str(label)] = {
                    "rows": rows,
                    **shares,
                    "auc": wins / (rows * np.sum(~is_actual)),
                }
        return found

    def class_table(self) -> list[list[str]]:
        rows = [["class", "rows", "precision", "recall", "AUC"]]
        for label, own in self.by_class().items():
            cells = f"{own['precision']:.1%}", f"{own['recall']:.1%}", f"{own['auc']:.3f}"
            rows.append([label, f"{own['rows']:,}", *("-" if "nan" in c else c for c in cells)])
        return rows


def comparison(scores: Mapping[str, Scores]) -> list[list[str]]:
    """A row for each model, and a column for each set of rows."""
    last_name, last = list(scores.items())[-1]
    rows = [[last.metric, *scores, *[f"{last_name} accuracy"] * (last.classes is not None)]]
    for name in last.outputs:
        accuracy = [] if last.classes is None else [f"{last.accuracy(name):.1%}"]
        rows.append([name, *(text.figure(one.error(name)) for one in scores.values()), *accuracy])
    return rows
