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
from fitling.data.groups import grouped_points
from fitling.engines import Hardware
from fitling.graph.node import Array
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.models.model import ModelLike, Recipe
from fitling.models.parameters import Theta, check_names
from fitling.solve.path import solve
from fitling.solve.request import Request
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
    """Fits the model to each row of y or, with `by`, to each group of rows of a long table.

    Cells that are NaN or masked are left out. A group that cannot be fitted gets NaN and a
    status, and stops nothing. The arguments not listed here are those of `fit`.

    Parameters
    ----------
    by : array_like or str, optional
        Each row's group, or the name of the column of x that holds it.
    shared : list of str
        The parameters that take one value for all groups.

    Examples
    --------
    >>> fl.fit_many("k * x", [1, 2, 3], [[2, 4, 6], [5, 10, 15]]).params["k"].round(6)
    array([2., 5.])
    """
    runtime = Runtime(Hardware(engine, threads, client), seed)
    constraints, request = Constraints(bounds, fixed), Request(absolute_sigma=absolute_sigma)
    shared = [shared] if isinstance(shared, str) else list(shared or ())
    recipe = Recipe.of(model, x, theta, [*constraints.names, *shared], by)
    points = grouped_points(x, recipe.inputs_in(x), y, by, weights, sigma, recipe.dtype)
    whole, start = constraints.problem_of(recipe, theta, loss, points.data)
    check_names(shared, list(start), "shared")
    nodes = [parameter for parameter in whole.parameters if parameter.attrs[0] in shared]
    whole, given = replace(whole, spans=points.spans, shared=nodes), given_values(whole, start)

    statuses = statuses_of(len(points.labels), Status.CONVERGED)
    statuses[points.cells < np.sum(~whole.is_among(nodes))] = Status.TOO_FEW_POINTS
    statuses[points.is_faulty] = Status.BAD_SIGMA_OR_WEIGHT
    statuses[points.cells == 0] = Status.NO_POINTS
    fitted = np.flatnonzero(statuses == Status.CONVERGED)
    problem = whole.of_groups(fitted) if 0 < len(fitted) < len(statuses) else whole
    solution = Solution(np.zeros((1, whole.size)), np.zeros(1), statuses, runtime.hardware.engine)
    if len(fitted):
        solution = solve(problem, given, request, runtime)
        statuses[fitted] = solution.statuses
    template = replace(Fit.of(problem, solution, runtime.hardware), _sample=None)
    template.about["by"] = by if isinstance(by, str) else None
    if len(finite := np.flatnonzero(statuses[fitted] != Status.NOT_FINITE)):
        values = template.by_name(solution.thetas[finite[0]], template.params)
        check_traced(recipe, problem.group(finite[0]), values)

    def for_all(values: Array) -> Array:
        """With NaN for the groups that have no θ."""
        if len(finite) == len(statuses):
            return values
        shape = len(statuses), *values.shape[1:]
        padded = np.full(shape, False if values.dtype == bool else np.nan)
        padded[fitted[finite]] = values[finite]
        return padded

    uncertainty = Uncertainty.of(problem, solution, runtime.hardware)
    uncertainty = uncertainty and Uncertainty(*map(for_all, vars(uncertainty).values()))
    if uncertainty:
        is_open = (statuses == Status.CONVERGED) & uncertainty.is_null.any(axis=1)
        statuses[is_open] = Status.UNDETERMINED
    found = statuses, for_all(solution.thetas), for_all(solution.losses), uncertainty
    return Fits(points.labels, points.spans[:, 1], *found, template, whole)
