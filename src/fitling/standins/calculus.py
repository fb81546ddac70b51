"""SciPy's integrals and roots, as fixed rules. A root's slope comes from its equation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fitling.graph.branches import every_path
from fitling.graph.forward import push_forward
from fitling.graph.node import Array
from fitling.graph.scanning import scan
from fitling.graph.symbolic import Untraceable, contains_traced
from fitling.graph.traced import Tensor, lift, stop_gradient
from fitling.standins.arrays import as_array, mapped
from fitling.standins.failures import may_raise
from fitling.standins.registry import Function, replaces

_NODES, _HALVINGS, _NEWTON_STEPS = 64, 36, 40
_ROUGHEST = 1e-5
"""The rule's error is about the square of the share that its highest polynomials hold."""
_TOLERANCES = {"epsabs", "epsrel", "limit", "xtol", "rtol", "tol", "maxiter", "maxfev", "disp"}
_TOLERANCES |= {"fprime", "fprime2", "x1", "method"}


def _of_one_number(function: Function, args: Any, options: dict[str, Any]) -> Callable[..., Tensor]:
    if unknown := options.keys() - _TOLERANCES:
        raise Untraceable(f"The option {min(unknown)} cannot be traced.")
    more = args if isinstance(args, tuple) else (args,)
    return lambda u: every_path(lambda: 1.0 * as_array(function(u, *more)))


@functools.cache
def _rule(count: int) -> tuple[Array, Array, Array]:
    """Gauss's nodes and weights on (0, 1), and weights that measure what they cannot resolve.

    The nodes are drawn towards the ends, where a root's singularity then does no harm.
    """
    t, weights = np.polynomial.legendre.leggauss(count)
    highest = np.polynomial.legendre.legvander(t, count - 1)[:, -2:]
    weights = weights * 0.75 * (1 - t * t)
    return (1 + t) ** 2 * (2 - t) / 4, weights, weights[:, None] * highest


def _integral(integrand: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """NaN where the integrand is too rough for the rule."""
    is_open = [not contains_traced(end) and bool(np.isinf(end)) for end in (a, b)]
    t, weights, roughness = _rule(_NODES * (1 + sum(is_open)))
    if all(is_open):
        at, stretch = (
            np.sign(b) * np.tan(np.pi * (t - 0.5)),
            np.sign(b) * np.pi / np.sin(np.pi * t) ** 2,
        )
    elif any(is_open):
        start, direction = (b, np.sign(a)) if is_open[0] else (a, np.sign(b))
        at, stretch = start + direction * t / (1 - t), direction * (-1) ** is_open[0] / (1 - t) ** 2
    else:
        a, b = (np.reshape(end, ()) for end in (a, b))
        at, stretch = a + (b - a) * t, b - a
    values = mapped(lambda u: np.reshape(integrand(u), ()), [at]) * stretch
    is_rough = np.sum(abs(values @ roughness)) > _ROUGHEST * (abs(values) @ weights)
    return np.where(is_rough, np.nan, values @ weights)


@replaces("scipy.integrate.quad")
def _quad(original: Function) -> Function:
    def quad(func: Function, a: Tensor, b: Tensor, args: Any = (), **options: Any) -> Any:
        integrand = _of_one_number(func, args, {})
        if not contains_traced([a, b, args]):
            inside = np.clip(np.mean(np.clip([a, b], -1.3, 1.7)), min(a, b), max(a, b))
            if not contains_traced(integrand(inside)):
                return original(func, a, b, args, **options)
        return _integral(_of_one_number(func, args, options), a, b), 0.0

    return quad


def _newton_step(function: Callable[..., Tensor], near: Tensor) -> Tensor:
    """Its slope along any parameter is that of the root, since `near` counts as a constant."""
    near = stop_gradient(near)
    value = lift(function(near))
    (slope,) = push_forward([value.node], {near.node: np.ones_like(near).node})
    return -value.reshape(near.shape) / stop_gradient(near.like(slope).reshape(near.shape))


@may_raise
def _root_between(function: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """By bisection, and then two of Newton's steps. NaN where the ends have one sign."""
    at_a, at_b = (np.sign(np.reshape(function(end), ())) for end in (a, b))
    a, width = lift(a).reshape(()), lift(b - a).reshape(())

    def halved(low: Tensor, share: Tensor) -> tuple[Tensor, None]:
        middle = low + share * width
        return np.where(np.reshape(function(middle), ()) * at_a > 0, middle, low), None

    root = scan(halved, a, 0.5 ** np.arange(1, _HALVINGS + 1))[0]
    for _ in range(2):
        step = _newton_step(function, root)
        is_near = abs(step) < 0.5 ** (_HALVINGS - 2) * abs(width)
        root = stop_gradient(root) + np.where(is_near, step, 0)
    return np.where(at_a * at_b > 0, np.nan, root)


def _root_near(function: Callable[..., Tensor], start: Tensor) -> Tensor:
    """By Newton's method, on each element alone. NaN where that has not settled."""
    steps = np.arange(float(_NEWTON_STEPS))
    root = scan(lambda at, _: (at + _newton_step(function, at), None), lift(start), steps)[0]
    step = _newton_step(function, root)
    return np.where(abs(step) <= 1e-9 * abs(root), stop_gradient(root) + step, np.nan)


@replaces(*(f"scipy.optimize.{n}" for n in ("brentq", "brenth", "bisect", "ridder", "toms748")))
def _bracketing(original: Function) -> Function:
    def solve(f: Function, a: Tensor, b: Tensor, args: Any = (), **options: Any) -> Tensor:
        function = _of_one_number(f, args, options)
        if not contains_traced([a, b, function(a), function(b)]):
            return original(f, a, b, args=args, **options)
        return _root_between(function, a, b)

    return solve


@replaces("scipy.optimize.newton", "scipy.optimize.fsolve")
def _iterating(original: Function) -> Function:
    def solve(func: Function, x0: Tensor, args: Any = (), **options: Any) -> Tensor:
        function, start = _of_one_number(func, args, options), as_array(x0)
        start = np.atleast_1d(start) if original.__name__ == "fsolve" else start
        if not contains_traced([start, function(start)]):
            return original(func, x0, args=args, **options)
        if np.size(start) > 1:
            raise Untraceable("A system of equations cannot be traced.")
        return _root_near(function, start)

    return solve


@replaces("scipy.optimize.root_scalar")
def _root_scalar(original: Function) -> Function:
    def solve(f: Function, args: Any = (), bracket: Any = None, x0: Any = None, **rest: Any) -> Any:
        function = _of_one_number(f, args, rest)
        root = _root_near(function, x0) if bracket is None else _root_between(function, *bracket)
        return SimpleNamespace(root=root, converged=True)

    return solve
