"""Fitting with errors in x: the ordinary fit is the start for that of the distances."""

from __future__ import annotations

from dataclasses import replace

from fitling.api.arguments import given_values, suited
from fitling.api.result import Fit, sample_of
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.losses.x_errors import with_x_errors
from fitling.models.backed_predictor import predictor_for
from fitling.models.parameters import Start
from fitling.solve.least_squares import LeastSquares
from fitling.solve.path import Given, solve
from fitling.solve.plan import Method
from fitling.solve.request import Request
from fitling.solve.runtime import Runtime
from fitling.solve.shared import Sharing
from fitling.solve.solution import Solution


def solved_with_x_errors(
    problem: DataProblem, x_sigma: Array, given: Given, request: Request, runtime: Runtime
) -> tuple[DataProblem, Solution]:
    distances = with_x_errors(problem, x_sigma)
    first = solve(problem, given, replace(request, absolute_sigma=False), runtime).finished()
    if first.plan.method is not Method.LEAST_SQUARES or request.validation or request.metrics:
        raise FitlingError("x_sigma is for least squares on all the rows, with no metrics.")
    solver = LeastSquares(distances, suited(runtime, distances.model), request.updates)
    solution = (Sharing(solver) if problem.shared else solver).solve(first.thetas)
    solution.plan = replace(first.plan, request=request)
    solution.plan.choices["residuals"] = "distances to the curve", "you gave x_sigma"
    return distances, solution


def fitted_with_x_errors(
    problem: DataProblem, x_sigma: Array, start: Start, request: Request, runtime: Runtime
) -> Fit:
    given = given_values(problem, start)
    distances, solution = solved_with_x_errors(problem, x_sigma, given, request, runtime)
    found = Fit.of(distances, solution, suited(runtime, distances.model))
    theta = found.known_predictor().theta
    found._predictor = predictor_for(problem.model, theta, runtime.hardware)
    found._sample = sample_of(problem)
    found._x_sigma = sample_of(replace(problem, data=replace(problem.data, x=x_sigma))).data.x
    return found
