"""The objective that users hold: a loss, a model and data, as a function of θ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import check_indexes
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
from fitling.models.model import ModelLike, Recipe
from fitling.models.parameters import (
    Start,
    Theta,
    Unknown,
    parameters_of,
    plain_value,
    positional,
    start_from,
)
from fitling.standins.copies import tracing_copy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Objective:
    """`objective(theta)` is the loss of θ on the data."""

    loss: Criterion
    model: ModelLike
    x: ArrayLike
    y: ArrayLike
    weights: ArrayLike | None = None

    def __call__(self, theta: Theta) -> float:
        problem, start = problem_of(self, theta)
        return Evaluator(problem, Hardware()).loss(_vector(start))

    def gradient(self, theta: Theta) -> Any:
        """The slope of the loss along each parameter, in the form in which θ was given."""
        return gradient(self, theta)

    def plot(
        self, fit: Any, vary: str | Sequence[str] | None = None, ax: Axes | None = None
    ) -> Axes:
        """The loss along one parameter, or the error surface over two, with the path of the fit.

        `fit` may also be a plain θ. An element of an array is named as in "w[0]".
        """
        problem, start = problem_of(self, getattr(fit, "params", fit))
        return plot_landscape(problem, _vector(start), getattr(fit, "_path", None), vary, ax)


def problem_of(
    function: Objective | Callable[..., Tensor],
    theta: Theta,
    fixed: Mapping[str, ArrayLike] | None = None,
) -> tuple[Problem, Start]:
    """`fixed` values give their parameters a shape, where θ does not."""
    if isinstance(function, Objective):
        recipe = Recipe.of(function.model, function.x, theta)
        check_indexes({"x": function.x, "y": function.y, "weights": function.weights})
        x = recipe.inputs_in(function.x)
        data = Data.of(recipe.dtype, x, function.y, function.weights)
        start = recipe.start(data.x.shape[1:], theta)
        return DataProblem.of(recipe.traced(data.x.shape[1:], start), function.loss, data), start
    function = positional(function, theta if isinstance(theta, Mapping) else ())
    start = start_from(parameters_of(function, theta, inputs=0), theta, FLOAT64)
    parameters = tuple(
        placeholder(name, value.shape or np.shape((fixed or {}).get(name, 0)), FLOAT64)
        for name, value in start.items()
    )
    term = trace(tracing_copy(function), parameters)
    if term.size != 1:
        raise FitlingError(f"The function must return one number, not shape {term.shape}. Sum it.")
    return Problem(parameters, reshape(term, ())), start


def _vector(start: Start) -> Array:
    if missing := [name for name, value in start.items() if isinstance(value, Unknown)]:
        raise FitlingError(f"theta needs a value for {', '.join(missing)}.")
    return np.concatenate(list(start.values()), axis=None, dtype=float)  # type: ignore[arg-type]


def gradient(function: Objective | Callable[..., Tensor], theta: Theta) -> Any:
    """The gradient at θ of an objective, or of a plain function `f(*theta)` that gives a number.

    Examples
    --------
    >>> fl.gradient(lambda a, b: a * a * b, {"a": 3, "b": 2})
    {'a': 12.0, 'b': 9.0}
    """
    problem, start = problem_of(function, theta)
    _, slopes = Evaluator(problem, Hardware(), with_gradient=True).loss_and_gradient(_vector(start))
    values = list(map(plain_value, problem.unflattened(slopes)))
    return dict(zip(start, values, strict=True)) if isinstance(theta, Mapping) else values
