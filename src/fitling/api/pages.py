"""What goes into the HTML page of a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fitling.api.pictures import Pictures
from fitling.engines import Hardware
from fitling.files.atomic import PathLike, replacing
from fitling.graph.node import FLOAT64, Array
from fitling.losses.baseline import constant_guess, constant_loss
from fitling.losses.problem import DataProblem, Meter
from fitling.models.model import Recipe
from fitling.report import plots, text
from fitling.report.importance import importances
from fitling.report.page import Page
from fitling.training.outcome import Controls
from fitling.training.quasi_newton import minimize_by_lbfgs
from fitling.training.scaling import centre_and_spread

if TYPE_CHECKING:
    from fitling.api.fits import Fits
    from fitling.api.result import Fit

_MOST_GROUPS_LISTED = 200
_HEADINGS = {
    "curve": "The data and the fit",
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


def fit_page(fit: Fit, target: str = "y") -> Page:
    page = Page(
        f"Fit of {fit.name}",
        [f"{fit.heading()}.", *fit.message.splitlines()],
        {"Parameters": fit.parameter_table()},
    )
    page.pictures = {
        _HEADINGS[kind]: draw
        for kind, draw in Pictures(fit, target).kinds().items()
        if kind in _HEADINGS
    }
    if (sample := fit._sample) is None:
        return page
    theta = [np.asarray(fit.params[parameter.attrs[0]]) for parameter in sample.parameters]

    def loss_on(x: Array) -> float:
        return Meter(
            replace(sample, data=replace(sample.data, x=x.reshape(sample.data.x.shape))),
            Hardware("numpy"),
        ).loss(theta)

    if (guess := constant_guess(sample)) is not None:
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
        page.pictures["Which inputs matter"] = lambda ax: plots.importance(
            ax, importances(loss_on, x, names), fit.loss_name
        )
    return page


def _linear_loss(sample: DataProblem, constant: Array) -> float:
    """The least loss of a model that is linear in x, starting from the constant guess."""
    centre, spread = centre_and_spread(sample.data.x.reshape(sample.rows, -1))
    per_unit, size = (
        np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0),
        float(sample.data.y.std()) or 1.0,
    )
    recipe = Recipe(
        lambda x, W, b: constant + size * (W @ ((x.flatten() - centre) * per_unit) + b),
        None,
        sample.data.x.dtype,
    )
    start = {
        "W": np.zeros((*np.shape(constant), len(centre)), FLOAT64),
        "b": np.zeros(np.shape(constant), FLOAT64),
    }
    linear = DataProblem.of(
        recipe.traced(sample.model.x.shape, dict(start)), sample.loss, sample.data
    )
    return minimize_by_lbfgs(
        linear, list(start.values()), Controls(Hardware("numpy")), updates=200
    ).loss


def fits_page(fits: Fits) -> Page:
    rows, rest = fits.first_rows(_MOST_GROUPS_LISTED)
    page = Page(
        f"Fits of {fits._template.name}", [f"{fits.heading()}."], {f"Parameters {rest}": rows}
    )
    if fits._problem is not None:
        page.pictures["The first groups"] = lambda ax: fits.plot(ax=ax)
    return page
