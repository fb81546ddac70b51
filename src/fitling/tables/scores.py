"""How a table's model does on some rows, beside the constant guess and the linear model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.graph.node import Array
from fitling.report import text
from fitling.report.importance import importances
from fitling.report.page import Page
from fitling.tables.model import TableModel

_MOST_ROWS_SHUFFLED = 2000


@dataclass(frozen=True)
class Scores:
    matrix: Array
    y: Array
    classes: Array | None
    outputs: dict[str, Array]

    @classmethod
    def of(cls, model: TableModel, matrix: Array, y: Array, classes: Array | None) -> Scores:
        constant = np.broadcast_to(model.constant, (len(y), *np.shape(model.constant)))
        outputs = {
            "constant guess": constant,
            "linear model": model.linear(matrix),
            "network": model.predictor(matrix),
        }
        return cls(matrix, y, classes, outputs)

    @property
    def metric(self) -> str:
        return "RMSE" if self.classes is None else "log loss"

    def _error(self, outputs: Array, y: Array) -> float:
        if self.classes is None:
            return float(np.sqrt(np.mean((outputs - y.reshape(outputs.shape)) ** 2)))
        return float(-np.mean(np.log(np.maximum(outputs[np.arange(len(y)), y], 1e-15))))

    def error(self, name: str) -> float:
        return self._error(self.outputs[name], self.y)

    def accuracy(self, name: str) -> float:
        return float(np.mean(self.outputs[name].argmax(axis=1) == self.y))

    def importances(self, model: TableModel) -> dict[str, float]:
        some = np.random.default_rng(0).permutation(len(self.y))[:_MOST_ROWS_SHUFFLED]
        return importances(
            lambda x: self._error(model.predictor(x), self.y[some]),
            self.matrix[some],
            model.encoding.origins,
        )


def comparison(scores: Mapping[str, Scores]) -> list[list[str]]:
    """A row for each model, and a column for each set of rows."""
    last_name, last = list(scores.items())[-1]
    rows = [[last.metric, *scores, *[f"{last_name} accuracy"] * (last.classes is not None)]]
    for name in last.outputs:
        accuracy = [] if last.classes is None else [f"{last.accuracy(name):.1%}"]
        rows.append([name, *(text.figure(one.error(name)) for one in scores.values()), *accuracy])
    return rows


def table_page(
    model: TableModel, scores: Mapping[str, Scores], target: str, notes: Any = ()
) -> Page:
    from fitling.report import plots

    name, last = list(scores.items())[-1]
    page = Page(f"A model of {target}", [*(notes or [f"Model: {model.description}."])])
    page.tables["Beside the constant guess and the linear model"] = comparison(scores)
    outputs = last.outputs["network"]
    if last.classes is None:
        page.pictures[f"Predicted against actual ({name})"] = lambda ax: plots.actual(
            ax, last.y, outputs, target
        )
        page.pictures[f"Residuals ({name})"] = lambda ax: plots.residuals(
            ax, outputs, last.y.reshape(outputs.shape) - outputs, "predicted"
        )
    else:
        page.pictures[f"Confusion matrix ({name})"] = lambda ax: plots.confusion(
            ax, last.y, outputs.argmax(axis=1), last.classes
        )
    page.pictures["Loss in training"] = lambda ax: plots.losses(
        ax, model.history, "loss, with y standardized" if last.classes is None else "cross-entropy"
    )
    if model.encoding.sources:
        page.pictures["Which columns matter"] = lambda ax: plots.importance(
            ax, last.importances(model), last.metric
        )
    if model.encoding.dropped and not notes:
        page.tables["Columns left out"] = [
            ["column", "reason"],
            *map(list, model.encoding.dropped.items()),
        ]
    return page
