"""From the arguments of `fit` and `minimize` to a problem and its start, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError, check_count
from fitling.files.atomic import PathLike
from fitling.files.model_file import CheckpointFile
from fitling.graph.node import Array, Node
from fitling.losses.problem import Problem
from fitling.models.examples import as_numbers
from fitling.models.parameters import Start, Unknown, check_names
from fitling.training.outcome import Controls

AnyProblem = TypeVar("AnyProblem", bound=Problem)


def controls_for(
    engine: str,
    threads: int | None,
    seed: int,
    client: Any = None,
    checkpoint: PathLike | None = None,
) -> Controls:
    check_count("seed", seed, least=0)
    return Controls(
        Hardware(engine, threads, client),
        int(seed),
        checkpoint=None if checkpoint is None else CheckpointFile(checkpoint),
    )


def as_dicts(bounds: Any, fixed: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    if not (isinstance(bounds, Mapping | None) and isinstance(fixed, Mapping | None)):
        raise FitlingError(
            "bounds and fixed are dicts by parameter name: {'k': (0, np.inf)} and {'c': 0}."
        )
    return bounds or {}, fixed or {}


def with_fixed(start: Start, fixed: Mapping[str, Any]) -> tuple[Start, dict[str, Array]]:
    """The start with the fixed values in it, and those values."""
    check_names(fixed, list(start), "fixed")
    values = {
        name: as_numbers(value, f"The fixed value of {name}") for name, value in fixed.items()
    }
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise FitlingError(f"The fixed value of {name} is not finite.")
        if start[name].shape:
            values[name] = _spread_over(value, start[name].shape, f"The fixed value of {name}")
    if len(values) == len(start):
        raise FitlingError("Every parameter is fixed, so there is nothing to fit.")
    return {**start, **values}, values


def given_values(problem: Problem, start: Start) -> dict[Node, Array]:
    values = {parameter: start[parameter.attrs[0]] for parameter in problem.parameters}
    return {node: value for node, value in values.items() if not isinstance(value, Unknown)}


def with_bounds(problem: AnyProblem, start: Start, bounds: Mapping[str, Any]) -> AnyProblem:
    check_names(bounds, list(start), "bounds")
    limits = {name: _limits(name, pair, start[name]) for name, pair in bounds.items()}
    by_node = {p: limits[p.attrs[0]] for p in problem.parameters if p.attrs[0] in limits}
    return replace(problem, bounds=by_node) if by_node else problem


def _limits(name: str, pair: Any, start: Array | Unknown) -> tuple[Array, Array]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise FitlingError(f"The bounds of {name} are a pair (lower, upper), not {pair!r}.")
    what = f"A bound of {name}"
    lower, upper = (
        _spread_over(as_numbers(none if limit is None else limit, what), start.shape, what)
        for limit, none in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if not np.all(lower < upper):
        raise FitlingError(
            f"The lower bound of {name} must be below its upper one. To hold it, use fixed."
        )
    if not isinstance(start, Unknown) and np.any((start < lower) | (start > upper)):
        raise FitlingError(
            f"The start of {name}, {start}, is outside its bounds {tuple(pair)}. Move it inside, "
            "or leave it out to have it guessed."
        )
    return lower, upper


def _spread_over(value: Array, shape: tuple[int, ...], what: str) -> Array:
    try:
        return np.broadcast_to(value, shape)
    except ValueError:
        raise FitlingError(
            f"{what} has shape {value.shape}, but the parameter has {shape}."
        ) from None
