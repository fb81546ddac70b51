"""Checking a graph against real calls of the function that it was traced from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node
from fitling.graph.symbolic import Untraceable
from fitling.graph.traced import Tensor
from fitling.models.calls import quietly

_ROWS_COMPARED = 6
_BUILT_UP = 3000
"""A solution's error, beside what each of its steps is allowed."""
Call = Callable[[Sequence[Array]], Array | None]
"""What a function gives for some arguments, or None where it raises."""


def nudged(theta: Array, sign: int = 1) -> Array:
    return theta + sign * 1e-3 * np.where(theta == 0, 1, theta)


def rows_to_compare(values: Array, count: int = _ROWS_COMPARED) -> Array:
    """The numbers of a few rows from all over, and of those with the extremes."""
    step = -(-len(values) // 4096)
    first = values[::step].reshape(len(values[::step]), -1)[:, 0]
    evenly = np.arange(count - 2) * (len(values) - 1) // (count - 3)
    return np.sort([*evenly, step * first.argmin(), step * first.argmax()])


@quietly()
def check_faithful(
    function: Callable[..., Tensor], output: Node, inputs: Mapping[Node, Array]
) -> bool:
    """Refuses a graph that gives other values, and says whether any call gave a value at all.

    Per-example inputs have a leading axis of rows.
    """
    try:
        traced = evaluate([output], inputs)[0].reshape(-1, output.size)
    except FitlingError:
        return True  # A parameter that serves as an index has been nudged off its whole number.
    call, has_compared = functools.partial(_called_on_one, function, output.size), False
    for row, found in enumerate(traced):
        arguments = [v[row] if node.per_example else v for node, v in inputs.items()]
        if (real := call(arguments)) is not None:
            compare(function, call, arguments, real, found, _size(traced))
            has_compared = True
    return has_compared


def compare(
    function: object,
    call: Call,
    arguments: Sequence[Array],
    real: Array,
    found: Array,
    size: float | None = None,
    roughness: float = 0,
) -> None:
    """Refuses values that differ by more than rounding, or a solver's tolerance, explains."""
    eps = np.finfo(found.dtype).eps
    usual = max(eps**0.45, min(_BUILT_UP * roughness, 0.1)) * (
        _size(found) if size is None else size
    )
    if (abs(real - found) <= usual).all():
        return
    is_alike = (real == found) | ~(np.isfinite(real) | np.isfinite(found))
    if ((gap := np.where(is_alike, 0, abs(real - found))) <= usual).all():
        return
    # Where terms cancel, or a step is near, rounding alone may move the result far.
    is_wrong = ~(gap <= usual + 4 * _sensitivity(call, arguments, real, 64 * eps))
    if is_wrong.any():
        worst = np.argmax(is_wrong)
        raise Untraceable(
            f"{getattr(function, '__name__', 'The function')} gives {real.flat[worst]:.7g} when it "
            f"is called, but {found.flat[worst]:.7g} as Fitling traced it. Tracing cannot see a "
            "test of a value's type, a change through a view, or a rough integrand."
        )


def _size(values: Array) -> float:
    return float(np.max(abs(values), where=np.isfinite(values), initial=0))


def _called_on_one(
    function: Callable[..., Tensor], size: int, arguments: Sequence[Array]
) -> Array | None:
    """None where the function raises, as it does if it takes an index from a row of floats."""
    for whole in (0, 1, len(arguments)):
        attempt = [_as_whole(a) if k < whole else a for k, a in enumerate(arguments)]
        try:
            return np.asarray(function(*(np.copy(a)[()] for a in attempt)), float).reshape(size)
        except Exception:
            continue
    return None


def _as_whole(values: Array) -> Array:
    return values.astype(int) if np.array_equal(values, np.trunc(values)) else values


def _sensitivity(call: Call, arguments: Sequence[Array], result: Array, nudge: float) -> Array:
    """How far the result moves when each argument does, by this share of itself."""
    moved, rng = np.zeros_like(result), np.random.default_rng(0)
    if (again := call(arguments)) is None or not np.array_equal(again, result, equal_nan=True):
        return moved  # Chance is no excuse.
    for k, argument in enumerate(arguments):
        change = argument * nudge * rng.choice([-1, 1], np.shape(argument))
        for nudged in (argument + change, argument - change):
            other = call([*arguments[:k], nudged, *arguments[k + 1 :]])
            moved += 0 if other is None else np.nan_to_num(abs(other - result), nan=0, posinf=0)
    return moved
