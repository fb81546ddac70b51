"""What goes into the HTML page of a table's model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from fitling.data.encoding import date_features
from fitling.data.meaning import Meaning
from fitling.graph.node import Array
from fitling.report import plots, table_plots
from fitling.report.importance import importances
from fitling.report.page import Page
from fitling.tables.model import TableModel
from fitling.tables.scores import Scores, comparison

_MOST_ROWS_SHUFFLED, _MOST_CELLS_SHUFFLED, _ROWS_AVERAGED = 2000, 500_000, 200
_MOST_EFFECTS, _POINTS, _MOST_LEVELS, _MOST_CLASSES = 6, 24, 12, 5


def table_page(
    model: TableModel, scores: Mapping[str, Scores], target: str, notes: Sequence[str] = ()
) -> Page:
    name, last = list(scores.items())[-1]
    page = Page(f"A model of {target}", [*(notes or [f"Model: {model.description}."])])
    page.tables["Beside the constant guess and the linear model"] = comparison(scores)
    y, outputs, add = last.y, last.outputs["network"], page.pictures
    if last.classes is None:
        errors = y.reshape(outputs.shape) - outputs
        add[f"Predicted against actual ({name})"] = lambda ax: plots.actual(ax, y, outputs, target)
        add[f"Residuals ({name})"] = lambda ax: plots.residuals(ax, outputs, errors, "predicted")
    else:
        classes = last.classes
        page.tables[f"Each class ({name})"] = last.class_table()
        labels = y, outputs.argmax(axis=1), classes
        add[f"Confusion matrix ({name})"] = lambda ax: plots.confusion(ax, *labels)
        add[f"Calibration ({name})"] = lambda ax: table_plots.calibration(ax, y, outputs, classes)
    loss = "loss, with y standardized" if last.classes is None else "cross-entropy"
    add["Loss in training"] = lambda ax: plots.losses(ax, model.history, loss)
    rows = np.clip(
        _MOST_CELLS_SHUFFLED // last.matrix.shape[1], _ROWS_AVERAGED, _MOST_ROWS_SHUFFLED
    )
    some = np.random.default_rng(0).permutation(len(y))[:rows]
    x, origins = last.matrix[some], model.encoding.origins
    if sources := {source.name: source for source in model.encoding.sources}:
        rises = importances(lambda x: last.error_of(model.predictor(x), y[some]), x, origins)
        add["Which columns matter"] = lambda ax: plots.importance(ax, rises, last.metric)
        leading = sorted(rises, key=lambda name: -rises[name])
        drawn = [k for k in leading if rises[k] > rises[leading[0]] / 100 and not sources[k].words]
        for column in drawn[:_MOST_EFFECTS]:
            effect = functools.partial(_draw_effect, model, last, x, sources[column], target)
            add[f"The effect of {column}"] = effect
    if model.encoding.dropped and not notes:
        reasons = map(list, model.encoding.dropped.items())
        page.tables["Columns left out"] = [["column", "reason"], *reasons]
    return page


def effect_of(model: TableModel, x: Array, source: Meaning) -> tuple[Array, Array]:
    """Values of one column, and the mean prediction when every row is given each of them."""
    place = np.flatnonzero(np.array(model.encoding.origins) == source.name)
    values, counts = np.unique(x[~np.isnan(x[:, place[0]]), place[0]], return_counts=True)
    if source.kind == "category":
        values = np.sort(values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    elif len(values) > _POINTS:
        shares = np.linspace(0.01, 0.99, _POINTS)
        values = np.unique(np.quantile(values, shares, weights=counts, method="inverted_cdf"))
    rows, given = np.tile(x[:_ROWS_AVERAGED], (len(values), 1, 1)), values[:, None, None]
    if source.kind == "date":
        # A date moves by whole weeks, so that each row keeps its weekday and its hour.
        own = rows[..., place[:1]]
        given = np.concatenate(date_features(own + np.rint((given - own) / 7) * 7), axis=-1)
    rows[..., place] = given
    outputs = model.predictor(rows.reshape(-1, x.shape[1]))
    return values, outputs.reshape(*rows.shape[:2], -1).mean(axis=1)


def _draw_effect(
    model: TableModel, scores: Scores, x: Array, source: Meaning, target: str, ax: object
) -> None:
    values, means = effect_of(model, x, source)
    curves = {f"{target}[{k}]": curve for k, curve in enumerate(means.T[:_MOST_CLASSES])}
    if scores.classes is not None:
        # Every picture shows the same classes, so that each keeps its colour.
        counts = np.bincount(scores.y.astype(int), minlength=means.shape[1])
        shown = np.sort(np.argsort(-counts)[:_MOST_CLASSES]) if len(counts) > 2 else [1]
        curves = {str(scores.classes[k]): means[:, k] for k in shown}
        target = f"chance of {scores.classes[1]}" if len(shown) == 1 else "chance"
    if source.kind == "category":
        values = np.array(["(unknown)", *source.levels])[values.astype(int)]
    elif source.kind == "date":
        values = (values * 86_400).astype("M8[s]")
    name = source.name if source.kind == "date" else source.label
    table_plots.effect(ax, values, curves, name, f"mean predicted {target}")
