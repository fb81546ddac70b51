"""From the arguments that `fit`, `fit_many` and `minimize` share to a problem and its start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import as_numbers
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, Shape
from fitling.losses.criterion import Criterion
from fitling.losses.problem import AnyProblem, DataProblem, Problem
from fitling.losses.terms import check_loss_is_faithful
from fitling.models.faithful import rows_to_compare
from fitling.models.model import Model, Recipe
from fitling.models.parameters import Start, Unknown, check_names
from fitling.solve.runtime import Runtime

Bounds = Mapping[str, Sequence[ArrayLike | None]]
Fixed = Mapping[str, ArrayLike]


class Constraints:
    def __init__(self, bounds: Bounds | None, fixed: Fixed | None) -> None:
        if not (isinstance(bounds, Mapping | None) and isinstance(fixed, Mapping | None)):
            raise FitlingError(
                "bounds and fixed are dicts by parameter name: {'k': (0, np.inf)} and {'c': 0}."
            )
        self.bounds, self.fixed = bounds or {}, fixed or {}
        self.names = [*self.bounds, *self.fixed]

    def problem_of(self, model: Model, loss: Criterion, data: Data, start: Start) -> DataProblem:
        fixed: Any = {name: start[name] for name in self.fixed}
        return self.bounded(DataProblem.of(model, loss, data, fixed), start)

    def limits(self, start: Start) -> Array:
        """The lower and upper ends for all of θ, as two rows. They meet where a value is fixed."""
        check_names(self.bounds, list(start), "bounds")
        pairs: dict[str, Any] = {name: [start[name]] * 2 for name in self.fixed}
        for name in self.bounds.keys() - self.fixed.keys():
            pairs[name] = _limits(name, self.bounds[name], start[name])
        ends = np.array([[-np.inf], [np.inf]])
        return np.hstack(
            [
                np.reshape(pairs[name], (2, -1))
                if name in pairs
                else ends.repeat(math.prod(v.shape), 1)
                for name, v in start.items()
            ]
        )

    def with_fixed(self, start: Start) -> tuple[Start, dict[str, Array]]:
        """The start with the fixed values in it, and those values."""
        check_names(self.fixed, list(start), "fixed")
        values = {}
        for name, value in self.fixed.items():
            shape = start[name].shape or np.shape(value)
            values[name] = _numbers(value, shape, f"The fixed value of {name}")
            if not np.isfinite(values[name]).all():
                raise FitlingError(f"The fixed value of {name} is not finite.")
        if len(values) == len(start):
            raise FitlingError("Every parameter is fixed, so there is nothing to fit.")
        return {**start, **values}, values

    def bounded(self, problem: AnyProblem, start: Start) -> AnyProblem:
        check_names(self.bounds, list(start), "bounds")
        limits = {name: _limits(name, pair, start[name]) for name, pair in self.bounds.items()}
        by_node = {p: limits[p.attrs[0]] for p in problem.parameters if p.attrs[0] in limits}
        return replace(problem, bounds=by_node) if by_node else problem


def given_values(problem: Problem, start: Start) -> dict[Node, Array]:
    values = {parameter: start[parameter.attrs[0]] for parameter in problem.parameters}
    return {node: value for node, value in values.items() if not isinstance(value, Unknown)}


def check_loss(problem: DataProblem, theta: Mapping[str, Array]) -> None:
    """Refuses an answer at which the graph of a user's own loss differs from real calls of it."""
    if problem.loss.targets == "any":
        model, data = problem.model, problem.data[rows_to_compare(problem.data.x)]
        inputs = {model.x: data.x} | {p: theta[name] for name, p in model.parameters.items()}
        check_loss_is_faithful(problem.loss, evaluate([model.output], inputs)[0], data.y)


def gives_y(loss: Criterion) -> bool:
    return getattr(loss, "targets", None) in ("numbers", "counts", "shares")


def runtime_for(
    recipe: Recipe, engine: str, threads: int | None, client: Any, seed: int
) -> Runtime:
    """The engine "python" is a way to read a function. NumPy does the rest of the work."""
    if engine == "python" and not recipe.is_function:
        raise FitlingError(
            "engine='python' calls a function as it is. Formulas and blocks compile."
        )
    return Runtime(Hardware("numpy" if engine == "python" else engine, threads, client), seed)


def suited(runtime: Runtime, model: Model) -> Runtime:
    return replace(runtime, hardware=Hardware("numpy")) if model.calls else runtime


def _limits(
    name: str, pair: Sequence[ArrayLike | None], start: Array | Unknown
) -> tuple[Array, Array]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise FitlingError(f"The bounds of {name} are a pair (lower, upper), not {pair!r}.")
    given = -np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]
    lower, upper = (_numbers(limit, start.shape, f"A bound of {name}") for limit in given)
    if not np.all(lower < upper):
        raise FitlingError(
            f"The lower bound of {name} must be below its upper one. To hold it, use fixed."
        )
    if not isinstance(start, Unknown) and np.any((start < lower) | (start > upper)):
        raise FitlingError(
            f"The value given for {name}, {start}, is outside its bounds {tuple(pair)}. Move it "
            "inside, or leave it out to have it guessed."
        )
    return lower, upper


def _numbers(value: ArrayLike, shape: Shape, what: str) -> Array:
    numbers = as_numbers(value, what)
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        raise FitlingError(
            f"{what} has shape {numbers.shape}, but the parameter has {shape}."
        ) from None
