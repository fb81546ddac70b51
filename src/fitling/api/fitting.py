"""`fit` and `minimize`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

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
from fitling.api.points import Points, inputs_of
from fitling.api.result import Fit
from fitling.api.x_errors import fitted_with_x_errors
from fitling.data.examples import check_indexes
from fitling.data.form import shape_of
from fitling.engines import Hardware
from fitling.engines.spreading import is_in_a_job
from fitling.errors import FitlingError
from fitling.files.atomic import PathLike
from fitling.files.records import Record
from fitling.graph.node import FLOAT32, FLOAT64, Array, constant
from fitling.graph.traced import Tensor
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.losses.objective import Objective, problem_of
from fitling.losses.penalty import check_penalty, with_penalty
from fitling.losses.problem import Problem
from fitling.models.blocks import Block
from fitling.models.faithful import check_faithful
from fitling.models.model import Model, ModelLike, Recipe
from fitling.models.parameters import Start, Theta, plain_value, positional
from fitling.models.predictor import Predictor
from fitling.models.readings import Readings
from fitling.report.progress import progress_bar
from fitling.solve.optimizers import AnyOptimizer, LevenbergMarquardt
from fitling.solve.path import solve
from fitling.solve.request import Metric, Request
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution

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
    x_sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    epochs: int | None = None,
    updates: int | None = None,
    batch_size: int | None = None,
    validation: float | tuple[ArrayLike, ...] | None = None,
    penalty: Callable[..., Tensor] | None = None,
    metrics: Sequence[Metric] = (),
    callback: Callable[[Fit], Any] | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    client: Client | None = None,
) -> Fit:
    """Finds the θ at which `model(x, *theta)` is closest to y.

    Parameters
    ----------
    model : function, Block or str
        A function `f(x, *theta)` of one example or of the whole array, a block, or a formula.
    x, y : array_like
        One example in each row, or for x a tuple of arrays. y may be complex. What is masked is
        left out.
    theta : list or dict, optional
        Starting values. Fitling guesses what they leave out; `unknown` gives only a shape.
    loss : Loss
    optimizer, epochs, updates, batch_size : optional
        Given an optimizer and a length, Fitling does exactly that. It chooses what is left out.
    weights, sigma, absolute_sigma : optional
        A weight for each example's loss; or each point's uncertainty, as in SciPy.
    x_sigma : optional
        The uncertainty of x. A residual is then the distance to the nearest place on the curve.
    bounds, fixed : dict, optional
        By name, as in `{"k": (0, np.inf)}` and `{"c": 0}`.
    validation : float or (x, y), optional
        A share of the rows, or other rows. A descent returns the θ that does best on them.
    penalty : function, optional
        `penalty(*theta)` gives a number, which is added to the loss.
    metrics : list, optional
        Functions `f(outputs, y)`, such as `accuracy`, or losses, for the history.
    callback : function, optional
        After each epoch it is given the fit so far. If it returns True, the fit stops.
    seed, engine, threads, progress, checkpoint, client : optional
        How it runs: see docs/scale.md.

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit = fl.fit(lambda x, a, k: a * np.exp(-k * x), [0, 1, 2, 3], [8, 4, 2, 1])
    >>> round(fit.params["k"], 4), fit.converged
    (0.6931, True)
    """
    constraints = Constraints(bounds, fixed)
    check_indexes({"x": x, "y": y, "weights": weights, "sigma": sigma})
    recipe = Recipe.bare(model, x, theta, constraints.names)
    runtime = runtime_for(recipe, engine, threads, client, seed)
    request = Request(optimizer, epochs, updates, batch_size, checkpoint)
    request = replace(
        request, metrics=[metrics] if callable(metrics) else metrics or (), callback=callback
    )
    request = replace(request, absolute_sigma=absolute_sigma, is_block=recipe.is_block)
    recipe = recipe.suited_to(x, y, shape_of(y), gives_y(loss))
    # With no optimizer, a block computes in float32 only if that keeps the data's detail.
    may_widen = recipe.dtype == FLOAT32 and optimizer is None
    has_wide_x = may_widen and getattr(x, "dtype", None) != FLOAT32
    keeps_bytes = recipe.is_block and not isinstance(optimizer, LevenbergMarquardt)
    points = Points.of(recipe, x, y, weights, sigma, may_widen, keeps_bytes)
    parts = [points]
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        check_indexes({f"validation[{k}]": part for k, part in enumerate(validation)})
        parts.append(points.others(*validation))
    elif not isinstance(validation, float | np.floating | None):
        raise FitlingError("validation is a share of the rows, such as 0.2, or a pair (x, y).")
    start = constraints.with_fixed(points.recipe.start(points.example_shape, theta))[0]
    about: Record = {"target": name} if isinstance(name := getattr(y, "name", None), str) else {}
    if isinstance(block := recipe.function, Block):
        about["layers"] = [
            [n, list(shape), k] for n, shape, k in block.layers(points.example_shape)
        ]

    def attempt(traced: Model) -> tuple[Fit, Array]:
        problem = constraints.problem_of(traced, loss, points.data_for(traced), start)
        problem = problem if penalty is None else with_penalty(problem, penalty)
        held_out = problem.on(parts[1].data_for(traced)) if parts[1:] else None
        if isinstance(validation, float | np.floating):
            problem, held_out = problem.split(float(validation), seed)
        asked = replace(request, validation=held_out)
        if x_sigma is None:
            found = _fitted(problem, start, asked, suited(runtime, traced), progress, about)
        else:
            errors = points.errors_of_x(x_sigma)
            found = fitted_with_x_errors(problem, errors, start, asked, suited(runtime, traced))
            found.about |= about
        check_loss(problem, values := found.known_predictor().theta)
        if penalty is not None:
            check_penalty(problem, penalty, values)
        if has_wide_x:
            found._predictor = Predictor(problem.model.in_float64(), values, runtime.hardware)
        return found, found.vector

    subject = points.subject(start, constraints.limits(start))
    return Readings(subject, engine, functools.partial(inputs_of, parts)).fitted(attempt)


def minimize(
    objective: Objective | Callable[..., Tensor],
    theta: Theta = None,
    optimizer: AnyOptimizer | None = None,
    **options: Any,
) -> Fit:
    """Improves θ on an objective `loss(model)(x, y)`, or on a function `f(*theta)` of one value.

    The options are those of `fit`, less the ones about data where there are none.

    Examples
    --------
    >>> round(fl.minimize(lambda a, b: (a - b) ** 2, fixed={"b": 4}).params["a"], 6)
    4.0
    """
    if isinstance(objective, Objective):
        options = {"loss": objective.loss, "weights": objective.weights, **options}
        return fit(objective.model, objective.x, objective.y, theta, optimizer=optimizer, **options)
    return _minimum_of(objective, theta, optimizer, **options)


def _minimum_of(
    function: Callable[..., Tensor], theta: Theta, optimizer: AnyOptimizer | None, **options: Any
) -> Fit:
    take = options.pop
    constraints = Constraints(take("bounds", None), take("fixed", None))
    progress = take("progress", None)
    runtime = Runtime(Hardware(take("engine", "auto"), take("threads", None)), take("seed", 0))
    if unused := sorted(options.keys() - {"epochs", "updates", "checkpoint", "callback"}):
        raise FitlingError(f"minimize takes no {unused[0]} for a function that has no data.")
    function = positional(function, [*constraints.names, *(theta if type(theta) is dict else ())])
    whole, start = problem_of(function, theta, constraints.fixed)
    start, fixed = constraints.with_fixed(start)
    nodes = dict(zip(start, whole.parameters, strict=True))
    problem = whole.substituted({nodes[name]: constant(v, FLOAT64) for name, v in fixed.items()})
    problem = replace(problem, parameters=tuple(nodes[name] for name in start if name not in fixed))
    request = Request(optimizer, **options)
    found = _fitted(constraints.bounded(problem, start), start, request, runtime, progress, {})
    values = {name: np.asarray((found.params | fixed)[name]) for name in start}
    found.params, found.fixed = {name: plain_value(v) for name, v in values.items()}, list(fixed)
    check_faithful(function, whole.term, {nodes[name]: value for name, value in values.items()})
    return found


def _fitted(
    problem: Problem,
    start: Start,
    request: Request,
    runtime: Runtime,
    progress: bool | None,
    about: Record,
) -> Fit:
    def fit_of(solution: Solution) -> Fit:
        return replace(Fit.of(problem, solution, runtime), about=dict(about))

    if callback := request.callback:
        # Only True stops it, since a lambda returns whatever its last call did.
        request = replace(request, callback=lambda so_far: _is_true(callback(fit_of(so_far))))
    with progress_bar(progress) as show:
        given = given_values(problem, start)
        solution = solve(problem, given, request, replace(runtime, progress=show))
    # A search, or a forecaster, has no way to hand on a θ that is only the one reached so far.
    return fit_of(solution.finished() if is_in_a_job() else solution)


def _is_true(answer: object) -> bool:
    return isinstance(answer, bool | np.bool_) and bool(answer)
