"""`fit_many`: one model, fitted to each of many groups of points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.arguments import Bounds, Constraints, Fixed, check_traced, given_values
from fitling.api.fits import Fits
from fitling.api.result import Fit
from fitling.data.examples import by_name
from fitling.data.groups import grouped_points
from fitling.engines import Hardware
from fitling.graph.node import Array
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.models.model import ModelLike, Recipe
from fitling.models.parameters import Theta, check_names
from fitling.solve.path import solve
from fitling.solve.plan import Request, plan_for
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, statuses_of

if TYPE_CHECKING:
    from distributed import Client


def fit_many(
    model: ModelLike,
    x: ArrayLike,
    y: ArrayLike,
    theta: Theta = None,
    *,
    by: ArrayLike | str | None = None,
    shared: Sequence[str] = (),
    loss: Criterion = mse_loss,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    client: Client | None = None,
) -> Fits:
    """Fits the model to each row of y or, with `by`, to each group of rows of a long table."""
    runtime, constraints = (
        Runtime(Hardware(engine, threads, client), seed),
        Constraints(bounds, fixed),
    )
    shared = [shared] if isinstance(shared, str) else list(shared or ())
    recipe = Recipe.of(model, x, theta, [*constraints.names, *shared])
    column = by if isinstance(by, str) else None
    if column is not None and recipe.text is None and recipe.columns:
        recipe = replace(recipe, columns=tuple(name for name in recipe.columns if name != column))
    labels, data, counts, is_faulty = grouped_points(
        x, by_name(x, recipe.columns), y, by, weights, sigma, recipe.dtype
    )
    problem, start = constraints.problem_of(recipe, theta, loss, data)
    check_names(shared, list(start), "shared")
    problem = replace(problem, shared=[p for p in problem.parameters if p.attrs[0] in shared])

    statuses, own_size = (
        statuses_of(len(labels), Status.CONVERGED),
        np.sum(~problem.is_among(problem.shared)),
    )
    cells = counts * problem.prediction.size
    if data.observed is not None:
        cells = np.bincount(
            np.repeat(np.arange(len(counts)), counts),
            data.observed.reshape(len(data), -1).sum(axis=1),
            len(counts),
        )
    statuses[cells < own_size] = Status.TOO_FEW_POINTS
    statuses[is_faulty], statuses[counts == 0] = Status.BAD_SIGMA_OR_WEIGHT, Status.NO_POINTS
    is_fitted = statuses == Status.CONVERGED
    if not is_fitted.all() and is_fitted.any():
        problem = replace(problem, data=problem.data[np.repeat(is_fitted, counts)])
    spans = np.stack(
        [np.cumsum(counts * is_fitted) - counts * is_fitted, counts * is_fitted], axis=1
    )
    problem, given = (
        replace(problem, spans=spans[is_fitted] if is_fitted.any() else spans),
        given_values(problem, start),
    )
    request = Request(absolute_sigma=absolute_sigma)
    plan, solution, uncertainty = (
        plan_for(problem, given, request),
        Solution(np.zeros((1, problem.size)), np.zeros(1), statuses[:1], engine),
        None,
    )
    if is_fitted.any():
        plan, solution = solve(problem, given, request, runtime)
        uncertainty = Uncertainty.of(problem, solution, absolute_sigma, runtime.hardware)
        statuses[is_fitted] = solution.statuses
    template = Fit.of(problem, plan, solution, None, runtime.hardware)
    if is_fitted.any():
        check_traced(recipe, problem.group(0), template.known_predictor().theta)
    has_theta = is_fitted & (statuses != Status.NOT_FINITE)

    def for_all(values: Array) -> Array:
        """With NaN for the groups that have no θ."""
        if has_theta.all():
            return values
        padded = np.full(
            (len(labels), *values.shape[1:]),
            np.nan if values.dtype.kind == "f" else 0,
            values.dtype,
        )
        padded[has_theta] = values[has_theta[is_fitted]] if is_fitted.any() else values[:0]
        return padded

    uncertainty = uncertainty and Uncertainty(*map(for_all, vars(uncertainty).values()))
    template.about["by"], template._sample = column, None
    thetas, losses = for_all(solution.thetas), for_all(solution.losses)
    return Fits(
        labels,
        counts,
        statuses,
        thetas,
        losses,
        uncertainty,
        template,
        replace(problem, spans=spans),
    )
