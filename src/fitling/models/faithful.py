"""Checking a graph against real calls of the function that it was traced from."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node
from fitling.graph.traced import Tensor

_ROWS_COMPARED = 6


def nudged(theta: Array) -> Array:
    return np.where(theta == 0, 1e-3, theta * 1.001)


def rows_to_compare(values: Array) -> Array:
    """The numbers of a few rows from all over, and of those with the extremes."""
    step = -(-len(values) // 4096)
    first = values[::step].reshape(len(values[::step]), -1)[:, 0]
    evenly = np.linspace(0, len(values) - 1, _ROWS_COMPARED - 2).astype(int)
    return np.array([*evenly, step * first.argmin(), step * first.argmax()])


@np.errstate(all="ignore")
def check_faithful(
    function: Callable[..., Tensor], output: Node, inputs: Mapping[Node, Array]
) -> None:
    """Refuses a graph that gives other values. Per-example inputs have a leading axis of rows."""
    try:
        traced = evaluate([output], inputs)[0].reshape(-1, output.size)
    except FitlingError:
        return  # A parameter that serves as an index has been nudged off its whole number.
    eps = np.finfo(output.dtype).eps
    usual = eps**0.45 * _size(traced)
    for row, found in enumerate(traced):
        arguments = [v[row] if node.per_example else v for node, v in inputs.items()]
        if (real := _called(function, arguments, output.size)) is None:
            continue
        if (abs(real - found) <= usual).all():
            continue
        is_alike = (real == found) | (np.isnan(real) & np.isnan(found))
        # Where terms cancel, or a step is near, rounding alone may move the result far.
        allowed = usual + 4 * _sensitivity(function, arguments, real, 64 * eps)
        gap = np.where(is_alike, 0, abs(real - found))
        if not (gap <= allowed).all():
            worst = int(np.argmax(~(gap <= allowed)))
            raise FitlingError(
                f"{getattr(function, '__name__', 'The function')} gives {real[worst]:.7g} when it "
                f"is called, but {found[worst]:.7g} as Fitling traced it, so a fit would be "
                "wrong. Look for what tracing cannot see: a test of a value's type, an array that "
                "is changed through a slice or a view, or a global that changes between calls."
            )


def _size(values: Array) -> float:
    return float(np.max(abs(values), where=np.isfinite(values), initial=0))


def _called(function: Callable[..., Tensor], arguments: list[Array], size: int) -> Array | None:
    """None where the function raises, as it does if it takes an index from a row of floats."""
    for whole in (0, 1, len(arguments)):
        attempt = [_as_whole(a) if k < whole else a for k, a in enumerate(arguments)]
        try:
            with warnings.catch_warnings(action="ignore"):
                result = np.asarray(function(*(np.copy(a)[()] for a in attempt)), float)
            return result.reshape(size)
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
            continue
    return None


def _as_whole(values: Array) -> Array:
    return values.astype(int) if np.array_equal(values, np.trunc(values)) else values


def _sensitivity(
    function: Callable[..., Tensor], arguments: list[Array], result: Array, nudge: float
) -> Array:
    """How far the result moves when each argument does, by this share of itself."""
    moved, rng = np.zeros_like(result), np.random.default_rng(0)
    for k, argument in enumerate(arguments):
        change = argument * nudge * rng.choice([-1, 1], np.shape(argument))
        for nudged in (argument + change, argument - change):
            other = _called(function, [*arguments[:k], nudged, *arguments[k + 1 :]], result.size)
            moved += 0 if other is None else np.nan_to_num(abs(other - result), nan=0)
    return moved
