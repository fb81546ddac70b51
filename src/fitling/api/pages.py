"""What goes into the HTML page of a fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.api.inference import Inference
from fitling.api.pictures import Pictures
from fitling.api.printout import Printout
from fitling.engines import Hardware
from fitling.files.atomic import PathLike, replacing
from fitling.graph.node import Array
from fitling.losses.baseline import constant_guess, constant_loss
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem
from fitling.losses.terms import columns_of
from fitling.models.model import Recipe
from fitling.report import plots, text
from fitling.report.importance import importances
from fitling.report.page import Page
from fitling.solve.optimizers import lbfgs
from fitling.solve.path import solve
from fitling.solve.request import Request
from fitling.solve.runtime import Runtime

_MOST_ROWS_SCORED = 2000
_HEADINGS = {
    "peaks": "Each peak over the background",
    "curve": "The data and the fit",
    "parts": "Each model and its data",
    "nyquist": "Nyquist plot",
    "bode": "Bode plot",
    "image": "The data, the model and the residuals",
    "profile": "How the fit worsens as each parameter moves",
    "terms": "The terms that add up to it",
    "residuals": "Residuals",
    "actual": "Predicted against actual",
    "confusion": "Confusion matrix",
    "loss": "Loss in training",
}


def write_page(path: PathLike, page: Page) -> None:
    html = page.html()
    with replacing(path) as temporary:
        temporary.write_text(html, encoding="utf-8", errors="replace")


def fit_page(fit: Inference, target: str | None = None, shown: Printout | None = None) -> Page:
    shown, kinds = shown or Printout(fit), Pictures(fit, target).kinds()
    page = Page(f"Fit of {fit.name}", [f"{fit.heading()}.", *shown.remarks])
    page.tables["Parameters"] = shown.table
    # A curve has its residuals below it, and only a descent has a course worth seeing.
    left_out = ["residuals", "actual"] * bool(kinds.keys() & {"curve", "image", "parts"})
    left_out += ["loss"] * ("updates" not in fit.plan.choices and len(kinds) > 2)
    left_out += ["profile"] * (shown.method != "profile") + ["loss by update"]
    page.pictures = {_HEADINGS[kind]: draw for kind, draw in kinds.items() if kind not in left_out}
    if (sample := fit._sample) is None:
        return page
    sample = sample.sample(_MOST_ROWS_SCORED)
    theta = sample.flattened([np.asarray(fit.params[p.attrs[0]]) for p in sample.parameters])

    def loss_on(x: Array) -> float:
        data = replace(sample.data, x=x.reshape(sample.data.x.shape))
        return Evaluator(replace(sample, data=data), Hardware("numpy")).loss(theta)

    if sample.loss.targets != "shares" and (guess := constant_guess(sample)) is not None:
        losses = {
            "constant guess": constant_loss(sample, guess) or 0,
            "linear model": _linear_loss(sample, guess),
            "this model": loss_on(sample.data.x),
        }
        on = f", on {sample.rows:,} of the rows" * (sample.rows < fit.rows)
        page.tables[f"Beside the constant guess and the linear model{on}"] = [
            ["", fit.loss_name],
            *([name, text.figure(loss)] for name, loss in losses.items()),
        ]
    if (x := sample.data.x).ndim == 2 and x.shape[1] > 1:
        names = sample.model.columns or [f"x[{k}]" for k in range(x.shape[1])]
        rises = importances(loss_on, x, names)
        page.pictures["Which inputs matter"] = lambda ax: plots.importance(ax, rises, fit.loss_name)
    return page


def _linear_loss(sample: DataProblem, constant: Array) -> float:
    """The least loss of a model that is linear in x, starting from the constant guess."""
    points = sample.model.points(sample.data.x).astype(sample.data.y.dtype)
    sample = replace(sample, data=replace(sample.data, x=points))
    x = columns_of(sample.data)["x"]
    start = {"W": np.zeros((*np.shape(constant), x.size)), "b": np.asarray(constant)}
    model = Recipe(lambda x, W, b: W @ x.flatten() + b, None, x.dtype).traced(x.shape, dict(start))
    linear = DataProblem.of(model, sample.loss, sample.data)
    given = dict(zip(linear.parameters, start.values(), strict=True))
    solution = solve(linear, given, Request(lbfgs(), updates=200), Runtime(Hardware("numpy")))
    return solution.finished().losses[0]
