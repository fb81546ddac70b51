"""`fit` and `minimize`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.arguments import Bounds, Constraints, Fixed, check_traced, given_values
from fitling.api.result import Fit
from fitling.data.examples import as_numbers, by_name, check_indexes
from fitling.data.rows import Data
from fitling.data.standardize import needs_float64
from fitling.engines import Hardware
from fitling.engines.spreading import is_in_a_job
from fitling.errors import FitlingError
from fitling.files.atomic import PathLike
from fitling.graph.node import FLOAT32, FLOAT64, constant
from fitling.graph.traced import Tensor
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.losses.objective import Objective, problem_of
from fitling.losses.problem import DataProblem, Problem
from fitling.models.faithful import check_faithful
from fitling.models.model import ModelLike, Recipe
from fitling.models.parameters import Start, Theta, plain_value, positional
from fitling.models.predictor import Predictor
from fitling.report.progress import progress_bar
from fitling.solve.optimizers import AnyOptimizer
from fitling.solve.path import solve
from fitling.solve.plan import Request
from fitling.solve.runtime import Runtime

if TYPE_CHECKING:
    from distributed import Client


def fit(
    model: ModelLike,
    x: ArrayLike,
    y: ArrayLike,
    theta: Theta = None,
    *,
    loss: Criterion = mse_loss,
    optimizer: AnyOptimizer | None = None,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    batch_size: int | None = None,
    validation: float | tuple[ArrayLike, ...] | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    client: Client | None = None,
) -> Fit:
    """Finds the θ at which `model(x, *theta)` is closest to y."""
    runtime = Runtime(Hardware(engine, threads, client), seed, checkpoint)
    constraints = Constraints(bounds, fixed)
    recipe = Recipe.of(model, x, theta, constraints.names)
    request = Request(optimizer, epochs, updates, batch_size, None, absolute_sigma, recipe.is_block)
    check_indexes({"x": x, "y": y, "weights": weights, "sigma": sigma})
    inputs = by_name(x, recipe.columns)
    is_precision_free = recipe.dtype == FLOAT32 and optimizer is None
    if is_precision_free:
        inputs = (
            as_numbers(inputs, "x", FLOAT32 if getattr(x, "dtype", None) == FLOAT32 else FLOAT64)
            if not np.ma.isMaskedArray(inputs)
            else inputs
        )
        if needs_float64(as_numbers(y, "y")) or needs_float64(
            np.ma.filled(inputs, np.nan) if inputs.dtype.kind == "f" else as_numbers(inputs, "x")
        ):
            recipe = replace(recipe, dtype=FLOAT64)
    data = Data.of(recipe.dtype, inputs, y, weights, sigma)
    problem, start = constraints.problem_of(recipe, theta, loss, data)
    if isinstance(validation, float | np.floating):
        problem, held_out = problem.split(float(validation), seed)
        request = replace(request, validation=held_out)
    elif isinstance(validation, tuple | list) and len(validation) in (2, 3):
        check_indexes({f"validation[{k}]": part for k, part in enumerate(validation)})
        rows = Data.of(recipe.dtype, by_name(validation[0], recipe.columns), *validation[1:])
        request = replace(request, validation=problem.on(rows))
    elif validation is not None:
        raise FitlingError("validation is a share of the rows, such as 0.2, or a pair (x, y).")
    found = _fitted(problem, start, request, runtime, progress)
    check_traced(recipe, problem, found.known_predictor().theta)
    if is_precision_free and getattr(x, "dtype", None) != FLOAT32:
        found._predictor = Predictor(
            problem.model.in_float64(), found.known_predictor().theta, runtime.hardware
        )
    return found


def minimize(
    objective: Objective | Callable[..., Tensor],
    theta: Theta = None,
    optimizer: AnyOptimizer | None = None,
    **options: Any,
) -> Fit:
    """Improves θ on an objective, or on any plain function `f(*theta)` that returns a number."""
    if isinstance(objective, Objective):
        options = {"loss": objective.loss, "weights": objective.weights, **options}
        return fit(objective.model, objective.x, objective.y, theta, optimizer=optimizer, **options)
    if unused := sorted(options.keys() - {*_RUNNING, "bounds", "fixed", "epochs", "updates"}):
        raise FitlingError(
            f"minimize takes no {unused[0]} for a plain function, which has no data."
        )
    engine, threads, seed, checkpoint, progress = map(options.get, _RUNNING, _RUNNING.values())
    constraints = Constraints(options.get("bounds"), options.get("fixed"))
    function = positional(
        objective, [*constraints.names, *(theta if isinstance(theta, dict) else ())]
    )
    whole, start = problem_of(function, theta, constraints.fixed)
    start, fixed = constraints.with_fixed(start)
    constants = {
        p: constant(fixed[p.attrs[0]], p.dtype) for p in whole.parameters if p.attrs[0] in fixed
    }
    free = tuple(p for p in whole.parameters if p not in constants)
    problem = constraints.bounded(replace(whole.substituted(constants), parameters=free), start)
    request = Request(optimizer, options.get("epochs"), options.get("updates"))
    found = _fitted(
        problem, start, request, Runtime(Hardware(engine, threads), seed, checkpoint), progress
    )
    found.params = {
        name: found.params[name] if name not in fixed else plain_value(fixed[name])
        for name in start
    }
    found.fixed = list(fixed)
    check_faithful(
        function, whole.term, dict(zip(whole.parameters, map(np.asarray, found.theta), strict=True))
    )
    return found


_RUNNING = {"engine": "auto", "threads": None, "seed": 0, "checkpoint": None, "progress": None}


def _fitted(
    problem: Problem, start: Start, request: Request, runtime: Runtime, progress: bool | None
) -> Fit:
    with progress_bar(progress) as show:
        plan, solution = solve(
            problem, given_values(problem, start), request, replace(runtime, progress=show)
        )
    if is_in_a_job():
        solution.finished()
    uncertainty = None
    if isinstance(problem, DataProblem):
        uncertainty = Uncertainty.of(problem, solution, request.absolute_sigma, runtime.hardware)
    return Fit.of(problem, plan, solution, uncertainty and uncertainty[0], runtime.hardware)
