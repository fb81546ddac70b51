"""From the arguments that `fit`, `fit_many` and `minimize` share to a problem and its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import as_numbers
from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, Shape
from fitling.losses.criterion import Criterion
from fitling.losses.problem import AnyProblem, DataProblem, Problem
from fitling.losses.terms import check_loss_is_faithful
from fitling.models.faithful import check_faithful, nudged, rows_to_compare
from fitling.models.model import Recipe
from fitling.models.parameters import Start, Theta, Unknown, check_names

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

    def problem_of(
        self, recipe: Recipe, theta: Theta, loss: Criterion, data: Data
    ) -> tuple[DataProblem, Start]:
        start, fixed = self.with_fixed(recipe.start(data.x.shape[1:], theta))
        model = recipe.traced(data.x.shape[1:], start)
        return self.bounded(DataProblem.of(model, loss, data, fixed), start), start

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


def check_traced(recipe: Recipe, problem: DataProblem, theta: Mapping[str, Array]) -> None:
    """Refuses an answer at which the graphs differ from real calls of the user's functions."""
    model, data = problem.model, problem.data[rows_to_compare(problem.data.x)]
    inputs = {model.x: data.x} | {p: theta[name] for name, p in model.parameters.items()}
    if recipe.text is None:
        # A slip can hide at the answer, where it leaves a parameter at 0 or its start.
        nearby = {p: np.asarray(nudged(inputs[p]), p.dtype) for p in problem.parameters}
        for values in (inputs, inputs | nearby)[: 1 if recipe.is_block else 2]:
            check_faithful(recipe.function, model.output, values)
    if problem.loss.targets == "any":
        check_loss_is_faithful(problem.loss, evaluate([model.output], inputs)[0], data.y)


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
