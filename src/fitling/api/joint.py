"""`fit_jointly`: different models, each with its own data, that share parameters."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.api.arguments import (
    Bounds,
    Constraints,
    Fixed,
    given_values,
    gives_y,
    runtime_for,
)
from fitling.api.points import Points, inputs_of
from fitling.api.result import Fit, sample_of
from fitling.data.examples import check_indexes
from fitling.data.form import shape_of
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.criterion import Criterion
from fitling.losses.evaluator import Evaluator
from fitling.losses.joined import joined
from fitling.losses.loss import mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.backed_predictor import predictor_for
from fitling.models.model import Model, Recipe
from fitling.models.parameters import Start, Value, check_names
from fitling.models.readings import Readings
from fitling.solve.misfit import Misfit
from fitling.solve.optimizers import levenberg_marquardt
from fitling.solve.path import solve
from fitling.solve.request import Request
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution


@dataclass
class _Part:
    points: Points
    start: Start
    constraints: Constraints

    @classmethod
    def of(
        cls, given: Any, theta: Mapping[str, Value], common: Constraints, loss: Criterion
    ) -> _Part:
        if not isinstance(given, tuple | list) or len(given) not in (3, 4):
            raise FitlingError(
                "Each part of a joint fit is (model, x, y), or (model, x, y, sigma)."
            )
        (model, x, y), sigma = given[:3], given[3] if given[3:] else None
        check_indexes({"x": x, "y": y, "sigma": sigma})
        recipe = Recipe.bare(model, x, theta, common.names)
        if recipe.is_block:
            raise FitlingError("A joint fit takes functions and formulas, not blocks.")
        names = recipe.names or list(inspect.signature(recipe.function).parameters)[1:]
        own: Any = [
            {name: value for name, value in by_name.items() if name in names}
            for by_name in (theta, common.bounds, common.fixed)
        ]
        recipe = recipe.suited_to(x, y, shape_of(y), gives_y(loss))
        points = Points.of(recipe, x, y, None, sigma, False)
        start = points.recipe.start(points.example_shape, own[0] | own[2])
        return cls(points, start, Constraints(*own[1:]))


def fit_jointly(
    parts: Sequence[tuple[Any, ...]],
    theta: Mapping[str, Value] | None = None,
    *,
    loss: Criterion = mse_loss,
    absolute_sigma: bool = False,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
) -> Fit:
    """Fits several models at once. Parameters of one name are one parameter.

    The result's `parts` has a fit for each model, to predict or plot with. The arguments not listed
    here are those of `fit`.

    Parameters
    ----------
    parts : list of (model, x, y) or (model, x, y, sigma)
        The noise is taken to be of one size throughout, so give sigma where it is not.
    theta : dict, optional

    Examples
    --------
    >>> fit = fl.fit_jointly([("k * x", [1, 2], [2, 4]), ("k * x + b", [0, 1], [5, 7])])
    >>> fit.vector.round(6), fit.parts[1].predict(2).round(6)
    (array([2., 5.]), np.float64(9.0))
    """
    if not (isinstance(parts, list | tuple) and parts and isinstance(theta, Mapping | None)):
        raise FitlingError(
            "fit_jointly takes a list of (model, x, y), and starting values as a dict by name."
        )
    constraints = Constraints(bounds, fixed)
    read = [_Part.of(part, theta or {}, constraints, loss) for part in parts]
    start: Start = {}
    for name, value in (item for part in read for item in part.start.items()):
        if start.setdefault(name, value).shape != value.shape:
            raise FitlingError(
                f"{name} has shape {start[name].shape} in one model, and {value.shape} in another."
            )
    check_names(theta or (), list(start), "theta")
    start = constraints.with_fixed(start)[0]
    runtime = runtime_for(read[0].points.recipe, engine, threads, None, seed)

    def with_readings(problems: list[DataProblem]) -> Fit:
        """Each function is read as `fit` would read it, and checked at the joint answer."""
        if len(problems) == len(read):
            return _fitted(problems, read, start, constraints, absolute_sigma, runtime)
        part = read[len(problems)]

        def attempt(model: Model) -> tuple[Fit, Array]:
            found = with_readings(
                [*problems, DataProblem.of(model, loss, part.points.data_for(model))]
            )
            return found, np.concatenate([found.params[name] for name in part.start], axis=None)

        subject = part.points.subject(part.start, part.constraints.limits(part.start))
        return Readings(subject, engine, functools.partial(inputs_of, [part.points])).fitted(
            attempt
        )

    return with_readings([])


def _fitted(
    problems: list[DataProblem],
    read: list[_Part],
    start: Start,
    constraints: Constraints,
    absolute_sigma: bool,
    runtime: Runtime,
) -> Fit:
    whole, is_called = joined(problems), any(problem.model.calls for problem in problems)
    problem = constraints.problem_of(whole.model, whole.loss, whole.data, start)
    runtime = replace(runtime, hardware=Hardware("numpy")) if is_called else runtime
    # Each model alone has one x and one y, from which the guess can tell its parameters' sizes.
    given, alone = given_values(problem, start), list[dict[Node, Array]]()
    for own, part in zip(problems, read, strict=True):
        if any(p in problem.parameters and p not in given for p in own.parameters):
            own = part.constraints.problem_of(own.model, own.loss, own.data, part.start)
            with contextlib.suppress(FitlingError):  # It may have too few points to stand alone.
                found = solve(own, given_values(own, start), Request(), runtime).finished()
                alone.append(own.values_of(found.thetas[0]))
    optimizer = levenberg_marquardt() if is_called else None
    request, solutions = Request(optimizer, absolute_sigma=absolute_sigma), list[Solution]()
    for trusted in alone or [{}]:
        values = {p: value for one in (*alone, trusted, given) for p, value in one.items()}
        solutions.append(solve(problem, values, request, runtime).finished())
    solution = min(solutions, key=lambda one: one.losses[0])
    if alone:
        solution.plan.choices["start"] = "guessed", "each model was first fitted alone"
    fit = Fit.of(
        problem,
        replace(solution, left_the_start=False, misfit=Misfit(solution.misfit.overall)),
        runtime,
    )
    fit.parts = [_part_of(fit, own, runtime.hardware) for own in problems]
    fit._predictor = fit._sample = None
    fit.about |= {"is_joint": True, "name": " and ".join(part.name for part in fit.parts)}
    return fit


def _part_of(fit: Fit, problem: DataProblem, hardware: Hardware) -> Fit:
    theta = {name: np.asarray(fit.params[name]) for name in problem.model.parameters}
    uncertainty = fit._uncertainty
    if uncertainty and fit._sample:
        places = fit.by_name(np.arange(fit.size), dict.fromkeys(fit.fixed, -1))
        own = np.concatenate([places[name] for name in theta], axis=None)
        noise = uncertainty.noise * problem.data.typical_error / fit._sample.data.typical_error
        uncertainty = replace(
            uncertainty,
            directions=uncertainty.directions[:, own[own >= 0]],
            noise=np.asarray(noise),
        )
    return replace(
        fit,
        params={name: fit.params[name] for name in theta},
        fixed=[name for name in fit.fixed if name in theta],
        loss=Evaluator(problem, Hardware("numpy")).loss(problem.flattened(list(theta.values()))),
        rows=problem.rows,
        about={},
        _predictor=predictor_for(problem.model, theta, hardware),
        _uncertainty=uncertainty,
        _sample=sample_of(problem),
        _evidence=None,
        _path=None,
    )
