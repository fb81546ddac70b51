"""Python's own functions of numbers: the built-ins, `math` and `cmath`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fitling.graph.special import special
from fitling.graph.symbolic import Symbolic, Untraceable, contains_traced
from fitling.graph.traced import Tensor
from fitling.standins.failures import may_raise
from fitling.standins.known import plain
from fitling.standins.registry import Function, replaces, stands_for

_AS_IN_NUMPY = [
    "exp", "exp2", "expm1", "log10", "log2", "log1p", "sqrt", "cbrt", "sin", "cos", "tan", "sinh",
    "cosh", "tanh", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "pow", "fabs",
    "floor", "ceil", "trunc", "copysign", "fmod", "degrees", "radians", "isnan", "isinf",
    "isfinite",
]  # fmt: skip


def _log(x: Tensor, base: Tensor = None) -> Tensor:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    **{name: functools.partial(special, name) for name in ("erf", "erfc", "gamma")},
    "log": _log,
    "lgamma": functools.partial(special, "gammaln"),
    "factorial": lambda n: special("gamma", n + 1),
    "hypot": lambda *sides: functools.reduce(np.hypot, sides),
    "isclose": lambda a, b, rel_tol=1e-9, abs_tol=0: (
        abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    ),
}
_DEFINED_EVERYWHERE = {"sin", "cos", "tan", "tanh", "atan", "atan2", "erf", "erfc", "fabs", "hypot"}
for _name, _function in _MATH.items():
    stands_for(f"math.{_name}")(_function if _name in _DEFINED_EVERYWHERE else may_raise(_function))
    stands_for(f"cmath.{_name}")(lambda z, function=_function: function(z + 0j))
stands_for("cmath.phase")(np.angle)
stands_for("cmath.rect")(lambda size, angle: size * np.exp(1j * angle))


@replaces("math.fsum")
def _fsum(_: Function) -> Function:
    return lambda terms: sum(terms) if contains_traced(terms := list(terms)) else math.fsum(terms)


@replaces("builtins.max", "builtins.min")
def _extreme(original: Function) -> Function:
    of_two = np.maximum if original is max else np.minimum

    def extreme(*values: Any, **options: Any) -> Any:
        if len(values) == 1 and isinstance(values[0], Symbolic) and not options:
            return of_two.reduce(values[0])
        items = list(values[0] if len(values) == 1 else values)
        # With a key, each comparison is a branch.
        is_plain = options or not contains_traced(items)
        return original(items, **options) if is_plain else functools.reduce(of_two, items)

    return extreme


class _NumberType:
    """Converts as the type does, and serves as that type for `dtype=` and `isinstance`."""

    def __init__(self, original: type) -> None:
        self._original, self.dtype = original, np.dtype(original)

    def __call__(self, *parts: Any, **options: Any) -> Any:
        if not contains_traced(parts):
            return self._original(*plain(parts), **options)
        value = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
        is_pythons = self._original.__module__ == "builtins"
        return (value.reshape(()) if is_pythons else value).astype(self.dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._original)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __or__(self, other: Any) -> Any:
        return self._original | getattr(other, "_original", other)

    __ror__ = __or__


replaces("builtins.float", "builtins.int", "builtins.complex")(_NumberType)
replaces("numpy.float64", "numpy.complex128")(_NumberType)


@replaces("builtins.isinstance")
def _isinstance(_: Function) -> Callable[[Any, Any], bool]:
    def is_like(value: Any, kinds: Any) -> bool:
        if isinstance(value, Symbolic):
            value = np.zeros((0,) * value.ndim, value.dtype)[()]
        return isinstance(plain(value), kinds)

    return is_like


@replaces("builtins.print", "warnings.warn")
def _silence(_: Function) -> Function:
    """Tracing takes every branch, and most are not the ones that the data take."""
    return lambda *arguments, **options: None


@replaces("builtins.open", "builtins.input", "os.system", "subprocess.Popen")
@replaces(*(f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output")))
def _refusal(original: Function) -> Function:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise Untraceable(f"{original.__name__} acts outside the function.")

    return refuse
