"""SciPy's `solve_ivp` and `odeint`. The solution's slopes are integrated beside it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph.branches import every_path
from fitling.graph.forward import push_forward
from fitling.graph.integrator import TOLERANCE, System, integrated
from fitling.graph.lookup import take
from fitling.graph.node import (
    BOOL,
    FLOAT64,
    Array,
    Node,
    constant,
    downstream,
    in_order,
    number_in,
    placeholder,
    substitute,
)
from fitling.graph.symbolic import Untraceable, allowance, contains_traced
from fitling.graph.traced import Tensor, Traced, lift, stop_gradient
from fitling.graph.views import detach, unviewed
from fitling.standins.arrays import as_array
from fitling.standins.known import known, plain
from fitling.standins.registry import Function, replaces

tolerances: ContextVar[list[float] | None] = ContextVar("tolerances", default=None)
"""Collects how roughly the real calls solve their equations, as shares of the solution."""

_MOST_STATES, _MOST_PARAMETERS = 24, 64
_STEPS = (ew.floor, ew.ceil, ew.rint, ew.trunc, ew.fmod, ew.copysign)
_CORNERS = (*_STEPS, ew.maximum, ew.minimum, ew.absolute, take)
_ADVICE = {"method", "jac", "jac_sparsity", "first_step", "min_step", "lband", "uband"}
_ADVICE |= {"Dfun", "col_deriv", "ml", "mu", "tcrit", "h0", "hmin", "mxstep", "printmessg"}
"""Options that say only how to get there."""


class Equation:
    """dy/dt = rates(t, y) from a start, as a graph of single numbers."""

    def __init__(
        self, rates: Function, first: Tensor, start: Tensor, rtol: Any, atol: Any, longest: float
    ):
        self.start: Tensor = np.ravel(1.0 * lift(as_array(plain(start))))
        self.first, self._limits = float(_known_times(first)), (rtol, atol, longest or np.inf)
        if self.start.size > _MOST_STATES:
            raise Untraceable(f"A system of over {_MOST_STATES} equations is not compiled.")
        self._t = placeholder("time", (), FLOAT64)
        self._y = [placeholder(f"state {k}", (), FLOAT64) for k in range(self.start.size)]

        def one_path() -> Tensor:
            given = rates(Traced(self._t), np.stack(list(map(Traced, self._y))))
            return 1.0 * lift(as_array(plain(given)))

        found = np.broadcast_to(np.ravel(every_path(one_path)), self.start.shape)
        self._rates = [lift(rate).node for rate in found]
        order, own = in_order([*self._rates, lift(self.start).node]), {self._t, *self._y}
        self.parameters = [n for n in order if n.op is placeholder and n not in own]
        if any(p.per_example for p in self.parameters):
            raise Untraceable("A differential equation is solved for the whole array.")
        if sum(p.size for p in self.parameters) > _MOST_PARAMETERS:
            raise Untraceable(
                f"An equation with over {_MOST_PARAMETERS} parameters is not compiled."
            )
        # Where a switch moves with θ, the slope has a part that no rate shows.
        moving, timed = downstream(order, [*self._y, *self.parameters]), downstream(order, own)
        if any(n.dtype == BOOL or n.op in _STEPS for n in moving & timed):
            raise Untraceable("The equation switches at a moment that depends on its parameters.")
        self._is_rough = any(n.dtype == BOOL or n.op in _CORNERS for n in timed)

    def at(self, times: Tensor) -> Tensor:
        """The states at these times, with a row for each."""
        times = _known_times(times).ravel()
        sign = -1.0 if times.max() <= self.first else 1.0
        if (sign * (times - self.first) < 0).any():
            raise Untraceable("The times lie on both sides of the equation's start.")
        later, places = np.unique([*sign * (times - self.first), 0], return_inverse=True)
        if len(later) == 1:
            return np.broadcast_to(self.start, (len(times), self.start.size))
        token = allowance.set(None)
        try:
            return Traced(_remembered(self, tuple(later), sign))[places[:-1]]
        finally:
            allowance.reset(token)

    def __hash__(self) -> int:
        return hash(self.start.node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equation) and self._identity == other._identity

    @property
    def _identity(self) -> tuple[Any, ...]:
        limits = [np.asarray(plain(limit), float).tobytes() for limit in self._limits]
        return self.start.node, self.first, *self._rates, *limits

    def solved(self, later: Array, sign: float) -> Tensor:
        seeds = [
            {p: constant(unit.reshape(p.shape), p.dtype)}
            for p in self.parameters
            for unit in np.eye(p.size)
        ]
        columns = [push_forward([self.start.node], seed)[0] for seed in seeds]
        start = np.stack([self.start, *map(Traced, columns)], axis=1)
        solution: Tensor = np.concatenate(
            [start[None], integrated(self._system(seeds, sign), start, later)]
        )
        # The loops are cut off from θ. One term that is zero carries the slopes instead.
        (node,) = substitute([solution.node], {p: detach(p) for p in self.parameters})
        theta = np.concatenate([Traced(p).flatten() for p in self.parameters])
        return Traced(node)[..., 0] + Traced(node)[..., 1:] @ (theta - stop_gradient(theta))

    def _system(self, seeds: Sequence[dict[Node, Node]], sign: float) -> System:
        by_state = [push_forward(self._rates, {y: constant(1, FLOAT64)}) for y in self._y]
        by_parameter = [push_forward(self._rates, seed) for seed in seeds]

        def at(columns: Sequence[Sequence[Node]], t: Tensor, y: Tensor) -> list[list[Node]]:
            values = dict(zip(self._y, (own.node for own in y), strict=True))
            values[self._t] = (self.first + sign * t).node
            return [substitute(row, values) for row in zip(*columns, strict=True)]

        def combined(rows: Sequence[Sequence[Node]], vectors: Sequence[Tensor]) -> Tensor:
            """A sparse matrix's product, as a sum for each row."""
            sums = [
                sum(
                    Traced(n) * v
                    for n, v in zip(row, vectors, strict=True)
                    if number_in(unviewed(n)) != 0
                )
                for row in rows
            ]
            return sign * np.stack([np.broadcast_to(lift(own), len(vectors[0])) for own in sums])

        def change(t: Tensor, Y: Tensor) -> Tensor:
            units = np.eye(Y.shape[1])
            slopes = [np.where(units[0] == 0, row, 0) for row in Y]
            return combined(
                at([self._rates, *by_parameter, *by_state], t, Y[:, 0]), [*units, *slopes]
            )

        def rates(t: Tensor, y: Tensor) -> Tensor:
            return np.stack([Traced(rate) for (rate,) in at([self._rates], t, y)])

        def jacobian(t: Tensor, y: Tensor) -> Tensor:
            return combined(at(by_state, t, y), list(np.eye(len(y))))

        rtol, atol, longest = self._limits
        tightest = float(np.clip(np.min(rtol), 1e-12, TOLERANCE))
        return System(
            change,
            jacobian,
            rates if self._is_rough else None,
            tightest,
            np.asarray(plain(atol), float),
            longest,
        )


@functools.lru_cache(maxsize=32)
def _remembered(equation: Equation, later: tuple[float, ...], sign: float) -> Node:
    """Tracing the integrator takes longer than a whole fit does."""
    return equation.solved(np.array(later), sign).node


def _known_times(times: Tensor) -> Array:
    if contains_traced(times):
        raise Untraceable("The times of a differential equation must not depend on θ.")
    return np.asarray(plain(times), float)


def _equation(
    rates: Function, first: Tensor, start: Tensor, options: dict[str, Any], *limits: Any
) -> Equation:
    if unknown := {name for name, value in options.items() if name not in _ADVICE and value}:
        raise Untraceable(f"The option {min(unknown)} cannot be traced.")
    if (noted := tolerances.get()) is not None:
        noted += [float(np.max(plain(tolerance))) for tolerance in limits[:2]]
    token = allowance.set(None)
    try:
        return Equation(rates, first, start, *limits)
    finally:
        allowance.reset(token)


class _Solution:
    """With no `t_eval`, it knows the two ends alone."""

    success, status, message = True, 0, ""

    def __init__(self, equation: Equation, ends: Tensor, times: Tensor) -> None:
        self._equation, self._ends, self._times = equation, ends, times

    @property
    def t(self) -> Tensor:
        if self._times is None:
            raise Untraceable("The times of SciPy's own steps cannot be traced. Pass t_eval.")
        return known(_known_times(self._times))

    @functools.cached_property
    def y(self) -> Tensor:
        return self._equation.at(self._ends if self._times is None else self._times).T

    def sol(self, t: Tensor) -> Tensor:
        return self._equation.at(t).T if np.ndim(t) else self._equation.at(t)[0]

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _bound(function: Function, args: Any) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda first, second: function(first, second, *(() if args is None else args))


@replaces("scipy.integrate.solve_ivp")
def _solve_ivp(original: Function) -> Function:
    def solve_ivp(
        fun: Function,
        t_span: Any,
        y0: Tensor,
        method: Any = "RK45",
        t_eval: Any = None,
        dense_output: bool = False,
        *,
        args: Any = None,
        rtol: Any = 1e-3,
        atol: Any = 1e-6,
        max_step: float = np.inf,
        **options: Any,
    ) -> Any:
        equation = _equation(_bound(fun, args), t_span[0], y0, options, rtol, atol, max_step)
        if equation.parameters:
            return _Solution(equation, t_span, t_eval)
        given = plain([t_span, y0, method, t_eval, dense_output])
        return original(fun, *given, args=args, rtol=rtol, atol=atol, max_step=max_step, **options)

    return solve_ivp


@replaces("scipy.integrate.odeint")
def _odeint(original: Function) -> Function:
    def odeint(
        func: Function,
        y0: Tensor,
        t: Tensor,
        args: Any = (),
        *,
        rtol: Any = None,
        atol: Any = None,
        hmax: float = 0,
        tfirst: bool = False,
        **options: Any,
    ) -> Tensor:
        bound = _bound(func, args)
        rates = bound if tfirst else lambda t, y: bound(y, t)
        limits = [1.5e-8 if own is None else own for own in (rtol, atol)]
        equation = _equation(rates, t[0], y0, options, *limits, hmax)
        if equation.parameters:
            return equation.at(t)
        options |= {"rtol": rtol, "atol": atol, "hmax": hmax, "tfirst": tfirst}
        return known(original(func, *plain([y0, t]), args, **options))

    return odeint
