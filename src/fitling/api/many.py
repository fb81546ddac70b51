"""`fit_many`: one model, fitted to each of many groups of points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.arguments import (
    Bounds,
    Constraints,
    Fixed,
    check_loss,
    given_values,
    gives_y,
    runtime_for,
    suited,
)
from fitling.api.fits import Fits
from fitling.api.many_inputs import GroupInputs
from fitling.api.points import spread_over
from fitling.api.result import Fit
from fitling.api.x_errors import solved_with_x_errors
from fitling.data.examples import as_numbers
from fitling.data.form import shape_of
from fitling.data.groups import GroupedPoints, grouped_points
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.evidence import Evidence
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.model import Model, ModelLike, Recipe
from fitling.models.parameters import Theta, check_names
from fitling.models.readings import Readings
from fitling.models.subject import Subject
from fitling.solve.path import Given, solve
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
    x_sigma: ArrayLike | None = None,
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
    constraints, request = Constraints(bounds, fixed), Request(absolute_sigma=absolute_sigma)
    shared = [shared] if isinstance(shared, str) else list(shared or ())
    recipe = Recipe.bare(model, x, theta, [*constraints.names, *shared])
    runtime, leading = runtime_for(recipe, engine, threads, client, seed), int(by is None)
    is_own_x = by is None and not isinstance(x, tuple) and shape_of(x)[:2] == shape_of(y)[:2]
    recipe = recipe.suited_to(None if is_own_x else x, y, shape_of(y)[leading:], gives_y(loss))
    recipe = recipe.with_meanings(x, by)
    y, weights, sigma = (recipe.form.y_rows(values, leading) for values in (y, weights, sigma))
    rows = recipe.inputs_in(x)
    points = grouped_points(x, rows, y, by, weights, sigma, recipe.dtype)
    start = constraints.with_fixed(recipe.start(points.data.x.shape[1:], theta))[0]
    check_names(shared, list(start), "shared")
    errors = None
    if x_sigma is not None:
        beside = np.where(
            np.isnan(as_numbers(rows, "x")), np.nan, spread_over(x_sigma, rows, recipe)
        )
        errors = grouped_points(x, beside, y, by, weights, sigma, recipe.dtype).data.x
        if errors.shape != points.data.x.shape:
            raise FitlingError("x_sigma needs a number wherever x and y have one.")
    groups = GroupInputs(recipe, x, rows, shape_of(y), by)

    def attempt(traced: Model) -> tuple[Fits, Array | None]:
        own = points
        if traced.whole:
            own = grouped_points(x, groups.positions(), y, by, weights, sigma, recipe.dtype)
        whole = constraints.problem_of(traced, loss, own.data, start)
        nodes = [parameter for parameter in whole.parameters if parameter.attrs[0] in shared]
        whole = replace(whole, spans=own.spans, shared=nodes)
        given = given_values(whole, start)
        fits = _fits(whole, own, given, request, suited(runtime, traced), errors)
        fits.about["shared"] = shared
        fits.about["by"] = by if isinstance(by, str) else None
        if not len(finite := np.flatnonzero(np.isfinite(fits.loss))):
            return fits, None
        values = fits._template.by_name(fits._thetas[finite[0]], fits._template.params)
        check_loss(whole.group(finite[0]), values)
        return fits, np.concatenate(list(values.values()), axis=None)

    one_x, one_rows = groups.largest if recipe.is_function else (None, points.data.x)
    y_shape = len(one_rows), *points.data.y.shape[1:]
    subject = Subject(recipe, one_x, one_rows, y_shape, start, constraints.limits(start))
    return Readings(subject, engine, groups.inputs, is_repeated=True).fitted(attempt)


def _fits(
    whole: DataProblem,
    points: GroupedPoints,
    given: Given,
    request: Request,
    runtime: Runtime,
    x_sigma: Array | None,
) -> Fits:
    statuses = statuses_of(len(points.labels), Status.CONVERGED)
    statuses[points.cells < np.sum(~whole.is_among(whole.shared))] = Status.TOO_FEW_POINTS
    statuses[points.is_faulty] = Status.BAD_SIGMA_OR_WEIGHT
    statuses[points.cells == 0] = Status.NO_POINTS
    fitted = np.flatnonzero(statuses == Status.CONVERGED)
    problem = whole.of_groups(fitted) if 0 < len(fitted) < len(statuses) else whole
    solution = Solution(np.zeros((1, whole.size)), np.zeros(1), statuses, runtime.hardware.engine)
    measured = problem
    if len(fitted) and x_sigma is None:
        solution = solve(problem, given, request, runtime)
    elif len(fitted) and x_sigma is not None:
        own = x_sigma[np.repeat(statuses == Status.CONVERGED, points.counts)]
        measured, solution = solved_with_x_errors(problem, own, given, request, runtime)
        runtime = suited(runtime, measured.model)
    statuses[fitted] = solution.statuses[: len(fitted)]
    template = replace(Fit.of(problem, solution, runtime), _sample=None)
    finite = np.flatnonzero(statuses[fitted] != Status.NOT_FINITE)

    def for_all(values: Array) -> Array:
        """With NaN for the groups that have no θ."""
        if len(finite) == len(statuses):
            return values
        shape = len(statuses), *values.shape[1:]
        padded = np.full(shape, False if values.dtype == bool else np.nan)
        padded[fitted[finite]] = values[finite]
        return padded

    uncertainty = Uncertainty.of(measured, solution, runtime.hardware)
    ending = solution.thetas, solution.losses
    evidence = Evidence(measured, *ending, uncertainty, runtime.aside()) if uncertainty else None
    uncertainty = uncertainty and Uncertainty(*map(for_all, vars(uncertainty).values()))
    if uncertainty:
        is_open = (statuses == Status.CONVERGED) & uncertainty.is_null.any(axis=1)
        statuses[is_open] = Status.UNDETERMINED
    found = statuses, for_all(solution.thetas), for_all(solution.losses), uncertainty
    return Fits(points.labels, points.spans[:, 1], *found, template, whole, evidence, fitted)
