"""`fit` and `minimize`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.api.remarks import remarks
from fitling.api.result import Fit
from fitling.api.setup import as_dicts, controls_for, given_values, with_bounds, with_fixed
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.atomic import PathLike
from fitling.graph.node import FLOAT32, FLOAT64, value_of
from fitling.losses.baseline import is_no_better_than_constant
from fitling.losses.data import Data
from fitling.losses.loss import Loss, mse_loss
from fitling.losses.objective import Objective, problem_of
from fitling.losses.problem import DataProblem, Problem
from fitling.models.examples import by_name
from fitling.models.model import Recipe
from fitling.models.parameters import Start, plain_value
from fitling.models.predictor import Predictor
from fitling.report.progress import progress_bar
from fitling.training.methods import Request, split, train
from fitling.training.outcome import Controls, Outcome
from fitling.training.scaling import scaled

_MOST_ROWS_DRAWN = 2000


def fit(
    model: Any,
    x: Any,
    y: Any,
    theta: Any = None,
    *,
    loss: Loss = mse_loss,
    optimizer: Any = None,
    weights: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    batch_size: int | None = None,
    validation: Any = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    client: Any = None,
) -> Fit:
    """Finds the θ at which `model(x, *theta)` is closest to y.

    The model is a NumPy function of one example, a block, or a formula. Fitling guesses whatever
    `theta` leaves out. With no `optimizer` it also picks the method, the batches and when to stop;
    with an optimizer and `epochs` or `updates` it does exactly that. `validation` is a pair (x, y)
    or a share of the rows; the θ that does best on it is returned. A descent that is given a
    `checkpoint` file resumes from it. With a Dask `client`, workers sum a full-batch fit's rows.
    """
    controls = controls_for(engine, threads, seed, client, checkpoint)
    bounds, fixed = as_dicts(bounds, fixed)
    recipe = Recipe.of(model, x, theta, declared=[*bounds, *fixed])
    request = Request(optimizer, epochs, updates, batch_size, None, absolute_sigma, recipe.is_block)
    is_scaled = recipe.is_block and optimizer is None and theta is None and not (fixed or bounds)
    # Scaling comes before the rounding to float32, which would lose small changes in large values.
    dtype = FLOAT64 if is_scaled and getattr(x, "dtype", None) != FLOAT32 else recipe.dtype
    data = Data.of(dtype, by_name(x, recipe.columns), y, weights, sigma)
    start, held = with_fixed(recipe.start(data.x.shape[1:], theta), fixed)
    traced = recipe.traced(data.x.shape[1:], start)
    problem = DataProblem.of(traced, loss, data, held)
    if isinstance(validation, float | np.floating):
        problem, held_out = split(problem, float(validation), controls.seed)
        validation = held_out.data
    elif validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise FitlingError("validation is a share of the rows, such as 0.2, or a pair (x, y).")
        validation = Data.of(dtype, by_name(validation[0], recipe.columns), *validation[1:])
    if is_scaled:
        problem = DataProblem.of(scaled(traced, loss, problem.data), loss, problem.data)
    problem = with_bounds(problem, start, bounds)
    if validation is not None:
        request = replace(request, validation=problem.on(validation))
    return _run(problem, start, request, controls, progress)


def minimize(
    objective: Objective | Callable[..., Any],
    theta: Any = None,
    optimizer: Any = None,
    **options: Any,
) -> Fit:
    """Improves θ on an objective, or on any plain function `f(*theta)` that returns a number.

    The options are those of `fit`, less the ones about data where there are none.
    """
    if not isinstance(objective, Objective):
        return _minimize_function(objective, theta, optimizer, **options)
    options = {
        "loss": objective.loss,
        "weights": objective.weights,
        "optimizer": optimizer,
        **options,
    }
    return fit(objective.model, objective.x, objective.y, theta, **options)


def _minimize_function(
    function: Callable[..., Any],
    theta: Any,
    optimizer: Any,
    bounds: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Fit:
    problem, start = problem_of(function, theta)
    problem = with_bounds(problem, start, as_dicts(bounds, None)[0])
    controls = controls_for(engine, threads, seed, checkpoint=checkpoint)
    return _run(problem, start, Request(optimizer, epochs, updates), controls, progress)


def _run(
    problem: Problem, start: Start, request: Request, controls: Controls, progress: bool | None
) -> Fit:
    with progress_bar(progress) as show:
        outcome = train(
            problem, given_values(problem, start), request, replace(controls, progress=show)
        )
    return result_of(problem, outcome, controls.hardware)


def result_of(problem: Problem, outcome: Outcome, hardware: Hardware) -> Fit:
    values = dict(zip(problem.parameters, outcome.theta, strict=True))
    said, converged = [outcome.message, *remarks(problem, outcome)], outcome.converged
    order, fixed, predictor, loss = list(values), [], None, None
    if isinstance(problem, DataProblem):
        values |= {parameter: value_of(value) for parameter, value in problem.fixed.items()}
        order, loss = list(problem.model.parameters.values()), problem.loss
        fixed = [parameter.attrs[0] for parameter in problem.fixed]
        predictor = Predictor(problem.model, {p.attrs[0]: values[p] for p in order}, hardware)
        if is_no_better_than_constant(problem, outcome.loss):
            said.append("This fit is no better than the constant guess, which ignores x.")
            is_blind = outcome.uncertainty is not None and outcome.uncertainty.undetermined.any()
            converged = converged and not is_blind
    return Fit(
        {parameter.attrs[0]: plain_value(values[parameter]) for parameter in order},
        outcome.loss,
        outcome.history,
        bool(converged),
        "\n".join(said),
        outcome.engine,
        loss.name if loss else "minimum",
        problem.rows,
        fixed,
        predictor,
        outcome.uncertainty,
        loss.targets if loss else "any",
        outcome.path,
        replace(problem, data=problem.data[:: -(-problem.rows // _MOST_ROWS_DRAWN) | 1].copy())
        if isinstance(problem, DataProblem)
        else None,
    )
