"""The objective that users hold: a loss, a model and data, as a function of θ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import by_name, check_indexes
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace
from fitling.graph.views import reshape
from fitling.losses.criterion import Criterion
from fitling.losses.evaluator import Evaluator
from fitling.losses.landscape import plot_landscape
from fitling.losses.problem import DataProblem, Problem
from fitling.models.model import Recipe
from fitling.models.parameters import (
    Start,
    Theta,
    Unknown,
    parameters_of,
    plain_value,
    positional,
    start_from,
)


@dataclass(frozen=True, eq=False)
class Objective:
    """`objective(theta)` is the loss of θ on the data."""

    loss: Criterion
    model: Any
    x: Any
    y: Any
    weights: Any = None

    def __call__(self, theta: Any) -> float:
        problem, start = problem_of(self, theta)
        return Evaluator(problem, Hardware()).loss(all_values(start))

    def gradient(self, theta: Any) -> Any:
        """The slope of the loss along each parameter, in the form in which θ was given."""
        return gradient(self, theta)

    def plot(self, fit: Any, vary: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """The loss along one parameter, or the error surface over two, with the path of the fit.

        `fit` may also be a plain θ. An element of an array is named as in "w[0]".
        """
        problem, start = problem_of(self, getattr(fit, "params", fit))
        return plot_landscape(
            problem, problem.flattened(all_values(start)), getattr(fit, "_path", None), vary, ax
        )


def problem_of(
    function: Objective | Callable[..., Tensor],
    theta: Theta,
    fixed: Mapping[str, ArrayLike] | None = None,
) -> tuple[Problem, Start]:
    """`fixed` values give their parameters a shape, where θ does not."""
    if isinstance(function, Objective):
        recipe = Recipe.of(function.model, function.x, theta)
        check_indexes({"x": function.x, "y": function.y, "weights": function.weights})
        x = by_name(function.x, recipe.columns)
        data = Data.of(recipe.dtype, x, function.y, function.weights)
        start = recipe.start(data.x.shape[1:], theta)
        return DataProblem.of(recipe.traced(data.x.shape[1:], start), function.loss, data), start
    function = positional(function, theta if isinstance(theta, Mapping) else ())
    start = start_from(parameters_of(function, theta, inputs=0), theta, FLOAT64)
    parameters = tuple(
        placeholder(name, value.shape or np.shape((fixed or {}).get(name, 0)), FLOAT64)
        for name, value in start.items()
    )
    term = trace(function, parameters)
    if term.size != 1:
        raise FitlingError(f"The function must return one number, not shape {term.shape}. Sum it.")
    return Problem(parameters, reshape(term, ())), start


def all_values(start: Start) -> list[Array]:
    if missing := [name for name, value in start.items() if isinstance(value, Unknown)]:
        raise FitlingError(f"theta needs a value for {', '.join(missing)}.")
    return list(start.values())  # type: ignore[arg-type]


def gradient(function: Objective | Callable[..., Any], theta: Any) -> Any:
    """The gradient at θ of an objective, or of a plain function `f(*theta)` that gives a number."""
    problem, start = problem_of(function, theta)
    _, slopes = Evaluator(problem, Hardware(), with_gradient=True).loss_and_gradient(
        all_values(start)
    )
    values = [plain_value(slope) for slope in slopes]
    return dict(zip(start, values, strict=True)) if isinstance(theta, Mapping) else values
