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
        models = {"linear model": model.linear, "network": model.predictor}
        outputs = {"constant guess": constant} | {name: one(matrix) for name, one in models.items()}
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
        x, y, names = self.matrix[some], self.y[some], model.encoding.origins
        return importances(lambda shuffled: self._error(model.predictor(shuffled), y), x, names)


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
    outputs, add = last.outputs["network"], page.pictures
    if last.classes is None:
        y, errors = last.y, last.y.reshape(outputs.shape) - outputs
        add[f"Predicted against actual ({name})"] = lambda ax: plots.actual(ax, y, outputs, target)
        add[f"Residuals ({name})"] = lambda ax: plots.residuals(ax, outputs, errors, "predicted")
    else:
        labels = last.y, outputs.argmax(axis=1), last.classes
        add[f"Confusion matrix ({name})"] = lambda ax: plots.confusion(ax, *labels)
    loss = "loss, with y standardized" if last.classes is None else "cross-entropy"
    add["Loss in training"] = lambda ax: plots.losses(ax, model.history, loss)
    if model.encoding.sources:
        rises = last.importances(model)
        add["Which columns matter"] = lambda ax: plots.importance(ax, rises, last.metric)
    if model.encoding.dropped and not notes:
        reasons = map(list, model.encoding.dropped.items())
        page.tables["Columns left out"] = [["column", "reason"], *reasons]
    return page
