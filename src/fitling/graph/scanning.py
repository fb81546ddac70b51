"""`scan`, for writing a recurrence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.branches import every_path
from fitling.graph.node import FLOAT64, constant
from fitling.graph.recurrence import Nodes, scanned
from fitling.graph.symbolic import contains_traced
from fitling.graph.traced import Tensor, Traced, converted, lift, lifted
from fitling.graph.views import broadcast


def _parts(value: Tensor) -> tuple[Tensor, ...]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


def _like(pattern: Tensor, parts: Tensor) -> Tensor:
    return None if pattern is None else tuple(parts) if isinstance(pattern, tuple) else parts[0]


def _copied(value: Tensor) -> Tensor:
    """A step may work in place, as in `h += x`, on values that are still needed."""
    return _like(value, [np.copy(part) if np.ndim(part) else part for part in _parts(value)])


def scan(
    step: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    carry: Tensor,
    xs: Tensor,
    *,
    length: Tensor = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """Runs `carry, y = step(carry, x)` for each x along the first axis of xs.

    Parameters
    ----------
    carry, xs : array, or tuple of arrays
        So is y, which may also be None.
    length : optional
        Steps from here on leave the carry alone, and give zeros.

    Returns
    -------
    The last carry, and the stacked ys.

    Examples
    --------
    >>> fl.scan(lambda total, x: (total + x, total), 0, np.array([1, 2, 3]))[1]
    array([0, 1, 3])
    """
    if length is not None:
        positions = np.arange(len(_parts(xs)[0]))
        return scan(_until(step, length, xs), carry, (positions, *_parts(xs)), reverse=reverse)
    if not contains_traced([carry, xs]):
        return _unrolled(step, carry, xs, reverse)
    values = lifted([*_parts(carry), *_parts(xs)])
    real = max((value.precision for value in values), key=lambda dtype: dtype.itemsize)
    starts, arrays = (
        [converted(v, real) for v in values[: len(_parts(carry))]],
        values[len(_parts(carry)) :],
    )
    y = None

    def on_nodes(carried: Nodes, sliced: Nodes) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        partner = Traced(sliced[0], real)

        def one_path() -> list[list[Tensor]]:
            nonlocal y
            current, x = ([Traced(node, real) for node in nodes] for nodes in (carried, sliced))
            new, y = _checked(step(_like(carry, current), _like(xs, x)), carry)
            return [[lift(part, partner) for part in _parts(side)] for side in (new, y)]

        new, made = every_path(one_path)
        new = [converted(part, real).node for part in new]
        if [node.shape for node in new] != [node.shape for node in carried]:
            raise FitlingError(
                f"The step turns a carry of shapes {[n.shape for n in carried]} into "
                f"{[n.shape for n in new]}. Start it in its final shape, as in np.zeros(width)."
            )
        return new, [part.node for part in made], []

    results = [
        Traced(n, real)
        for n in scanned(on_nodes, [v.node for v in starts], [a.node for a in arrays], reverse)
    ]
    return _like(carry, results[: len(starts)]), _like(y, results[len(starts) :])


def repeat_while(step: Callable[..., Tensor], state: Tensor, most: int) -> list[Tensor]:
    """Runs `state = step(*state)` once, and again while the state's first number is positive.

    It is for traced float64 values that are shared, and it has no derivative.
    """

    def on_nodes(carried: Nodes, _: Nodes) -> tuple[list[Tensor], ...]:
        return [converted(lift(new), FLOAT64).node for new in step(*map(Traced, carried))], [], []

    starts, turns = [lift(value).node for value in state], broadcast(constant(0, FLOAT64), (most,))
    return list(map(Traced, scanned(on_nodes, starts, [turns], False, may_stop=True)))  # type: ignore[arg-type]


def _checked(result: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
    if (
        not isinstance(result, tuple)
        or len(result) != 2
        or len(_parts(result[0])) != len(_parts(carry))
    ):
        raise FitlingError(
            "A scan's step returns (carry, y), with a carry like the first; y may be None."
        )
    return result


def _unrolled(
    step: Callable[..., Tensor], carry: Tensor, xs: Tensor, reverse: bool
) -> tuple[Tensor, Tensor]:
    rows, direction = list(zip(*_parts(xs), strict=True)), -1 if reverse else 1
    ys = []
    for row in rows[::direction]:
        carry, y = _checked(step(_copied(carry), _copied(_like(xs, row))), carry)
        ys.append(y)
    stacks = [np.stack(column) for column in zip(*map(_parts, ys[::direction]), strict=True)]
    return carry, _like(ys[0] if ys else None, stacks)


def _until(step: Callable[..., Tensor], length: Tensor, xs: Tensor) -> Callable[..., Tensor]:
    def masked(carry: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        is_live = row[0] < length
        new, y = _checked(step(_copied(carry), _like(xs, row[1:])), carry)
        kept = [np.where(is_live, *pair) for pair in zip(_parts(new), _parts(carry), strict=True)]
        return _like(carry, kept), _like(y, [np.where(is_live, part, 0) for part in _parts(y)])

    return masked
