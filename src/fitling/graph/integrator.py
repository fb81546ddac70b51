"""The solution of a differential equation, with its sensitivities, in plain NumPy.

A step is taken as 1, 2, 3... linearly implicit Euler steps, and the results are extrapolated to
infinitely many (Deuflhard, 1985). That is of high order and stable on stiff systems, so one method
serves all. It needs no inner iteration, and keeps its order with a rough Jacobian, so the states'
own Jacobian does for the sensitivities too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitling.graph.node import Array
from fitling.graph.scanning import repeat_while, scan
from fitling.graph.traced import Tensor, lift

TOLERANCE = 1e-8
"""The loosest that is used. A rougher solution would jump about as θ moves."""
_OF_SENSITIVITIES = 1e-5
_ORDER, _MOST_STEPS = 7, 3000
_COUNTS = np.arange(1.0, _ORDER + 1)


@dataclass(frozen=True)
class System:
    """Y has a row for each state: its value, and then its slope by each parameter."""

    change: Callable[[Tensor, Tensor], Tensor]
    """dY/dt, from t and Y."""
    jacobian: Callable[[Tensor, Tensor], Tensor]
    """Of the values' rates by the values, from t and the values."""
    rough_rates: Callable[[Tensor, Tensor], Tensor] | None
    """The values' rates, if those may have jumps or corners."""
    rtol: float
    atol: Array
    longest_step: float


def _weights(counts: Array) -> Array:
    """Of results from so many steps each, for the value at a step length of 0."""
    return np.array([np.prod([n / (n - m) for m in counts if m != n]) for n in counts])


def _inverse(matrix: Tensor) -> Tensor:
    """With no pivoting. Where that loses digits the step is refused, and a shorter one has none."""
    size = len(matrix)
    system = np.concatenate([matrix, np.eye(size)], axis=1)
    for k in range(size):
        row = system[k] * (1 / system[k, k])
        system = np.where(np.arange(size)[:, None] == k, row, system - system[:, k : k + 1] * row)
    return system[:, size:]


def _attempted(system: System, t: Tensor, Y: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """The change in Y over the step, and its error."""
    jacobian, none = system.jacobian(t, Y[:, 0]), np.zeros(Y.shape)

    def with_more_steps(sums: Tensor, column: Tensor) -> tuple[Tensor, None]:
        count, weight, error_weight = column
        small = step / count
        damped = small * _inverse(np.eye(len(Y)) - small * jacobian)

        def euler(left: Tensor, moved: Tensor) -> tuple[Tensor, Tensor]:
            end = t + step - (left - 1) * small
            return left - 1, moved + damped @ system.change(end, Y + moved)

        _, moved = repeat_while(euler, (count, none), _ORDER)
        return (sums[0] + weight * moved, sums[1] + error_weight * moved), None

    best, second = _weights(_COUNTS), np.append(0, _weights(_COUNTS[1:]))
    return scan(with_more_steps, (none, none), (lift(_COUNTS), best, best - second))[0]


def _roughness(
    rates: Callable[..., Tensor], t: Tensor, y: Tensor, step: Tensor, moved: Tensor
) -> Tensor:
    """A high difference along the step. Extrapolation alone misses a jump near either end."""
    signs = np.diff(np.eye(_ORDER + 1), _ORDER, axis=0)[0]

    def add(total: Tensor, place: Tensor) -> tuple[Tensor, None]:
        return total + place[1] * rates(t + place[0] * step, y + place[0] * moved), None

    shares = lift(np.linspace(0, 1, _ORDER + 1))
    return abs(scan(add, np.zeros(len(y)), (shares, signs))[0]) * (step / _ORDER**2)


def _error_in_tolerances(
    system: System, t: Tensor, Y: Tensor, step: Tensor, moved: Tensor, error: Tensor
) -> Tensor:
    sizes, own = np.maximum(abs(Y), abs(Y + moved)), abs(error[:, 0])
    if system.rough_rates:
        own = own + _roughness(system.rough_rates, t, Y[:, 0], step, moved[:, 0])
    largest = np.max(sizes, axis=0) + 1e-290
    allowed = system.rtol * sizes[:, 0] + np.minimum(system.atol + 1e-300, system.rtol * largest[0])
    of_slopes = np.max(np.max(abs(error), axis=0) / largest) / _OF_SENSITIVITIES
    return np.maximum(np.max(own / allowed), of_slopes)


def integrated(system: System, start: Tensor, times: Array) -> Tensor:
    """Y at each later time, from its start at the first. NaN from where the steps give out."""

    def advance(state: Tensor, interval: Tensor) -> tuple[Tensor, Tensor]:
        first, last = interval

        def try_a_step(_: Tensor, t: Tensor, Y: Tensor, wish: Tensor, left: Tensor) -> Tensor:
            step = np.minimum(np.minimum(wish, system.longest_step), last - t)
            moved, error = _attempted(system, t, Y, step)
            excess = _error_in_tolerances(system, t, Y, step, moved, error)
            is_taken = excess <= 1
            arrives = is_taken & (step == last - t)
            factor = np.where(
                excess < np.inf, np.clip(0.85 * excess ** (-1 / _ORDER), 0.15, 5), 0.15
            )
            wish = np.where(arrives, np.maximum(wish, factor * step), factor * step)
            left = np.where(arrives, left, left - 1) * (arrives | (t + wish > t))
            t = np.where(arrives, last, np.where(is_taken, t + step, t))
            return left * ~arrives, t, np.where(is_taken, Y + moved, Y), wish, left

        _, t, *state = repeat_while(try_a_step, (1, first, *state), most)
        state[0] = np.where(t == last, state[0], np.nan)
        return tuple(state), state[0]

    span = times[-1] - times[0]
    most = _MOST_STEPS + int(min(span / system.longest_step, 1e6))
    return scan(advance, (start, span / 100, most), (times[:-1], times[1:]))[1]
