"""NumPy's elementwise functions that are a line of other ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph import transcendental
from fitling.graph.node import number_in
from fitling.graph.symbolic import REWRITES, rewrites
from fitling.graph.traced import LIFTED_FIRST, apply, as_floats, lifted, stop_gradient

_LARGEST_MULTIPLIED_POWER, _FINE_DECIMALS = 6, 5


@rewrites("power", "float_power")
def _power(base: Any, exponent: Any) -> Any:
    base, exponent = as_floats([base, exponent])
    known = number_in(exponent.node) if exponent.ndim <= base.ndim else None
    if known == 0.5:
        return np.sqrt(base)
    if known is None or not known.is_integer() or abs(known) > _LARGEST_MULTIPLIED_POWER:
        return apply(transcendental.power, base, exponent)
    if known == 0:
        return lifted([np.ones(base.shape), base])[0]
    if known < 0:
        return 1 / base**-known
    if known == 1:
        return base
    half = base ** (known // 2)
    return half * half * base if known % 2 else half * half


@rewrites("where")
def _where(condition: Any, *both: Any) -> Any:
    if not both:
        return np.nonzero(condition)
    if any(type(side) is np.ndarray and not side.size for side in both):
        return np.empty(0)
    if_true, if_false = both
    condition = lifted([condition, if_true, if_false])[0].astype(bool)
    choices = lifted([if_true, if_false, condition])[:2]
    if choices[0].dtype != choices[1].dtype:
        choices = as_floats(choices)
    return choices[0].like(ew.where(condition.node, choices[0].node, choices[1].node))


@rewrites("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


@rewrites("piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *arguments: Any) -> Any:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    pieces = [piece(x, *arguments) if callable(piece) else piece for piece in funclist]
    default = pieces[-1] if len(pieces) > len(conditions) else 0
    return _select(conditions[::-1], pieces[: len(conditions)][::-1], default)


@rewrites("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@rewrites("remainder")
def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@rewrites("round", "around")
def _round(a: Any, decimals: int = 0) -> Any:
    rounded = np.rint(a * 10.0**decimals) / 10.0**decimals
    # So fine a rounding tidies a number, or makes it a key. It is not meant as a staircase.
    return a + stop_gradient(rounded - a) if decimals >= _FINE_DECIMALS else rounded


@rewrites("nan_to_num")
def _nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    largest = np.finfo(x.precision).max
    x = np.where(x == np.inf, largest if posinf is None else posinf, x)
    return np.where(x != x, nan, np.where(x == -np.inf, -largest if neginf is None else neginf, x))


@rewrites("polyval")
def _polyval(p: Any, x: Any) -> Any:
    result: Any = np.zeros(np.shape(x))
    for coefficient in p:
        result = result * x + coefficient
    return result


def _arccosh(x: Any) -> Any:
    moderate = np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))
    return np.where(x > 1e9, np.log(x) + math.log(2), moderate)


def _cosh(x: Any) -> Any:
    grown, root = np.exp(abs(x)), np.exp(abs(x) / 2)
    return np.where(abs(x) > 40, root / 2 * root, (grown + 1 / grown) / 2)


_ONE_LINERS: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "conj": lambda x: x,
    "fix": lambda x: np.trunc(x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": lambda x: abs(x),
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, np.where(x == 0, 0, np.nan))),
    "signbit": lambda x: np.copysign(1, x) < 0,
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    "floor_divide": lambda a, b: np.rint((a - a % b) / b),
    "fmax": lambda a, b: np.where((a < b) | (a != a), b, a),
    "fmin": lambda a, b: np.where((a > b) | (a != a), b, a),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_and": lambda a, b: a.astype(bool) & b.astype(bool),
    "logical_or": lambda a, b: a.astype(bool) | b.astype(bool),
    "logical_xor": lambda a, b: a.astype(bool) ^ b.astype(bool),
    "logical_not": lambda x: ~x.astype(bool),
    "exp2": lambda x: 2.0**x,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "cosh": _cosh,
    "arccosh": _arccosh,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "sinc": lambda x: np.where(x == 0, 1, np.sin(math.pi * x) / (math.pi * x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
}
REWRITES.update(_ONE_LINERS)
LIFTED_FIRST.update(_ONE_LINERS, ["power", "float_power", "remainder", "matmul"])
REWRITES.update(
    real=lambda a: a,
    imag=lambda a: np.zeros_like(a),
    angle=lambda z, deg=False: np.angle(z + 0j, deg),
    real_if_close=lambda a, tol=100: a,
    iscomplexobj=lambda a: False,
    isrealobj=lambda a: True,
    isclose=lambda a, b, rtol=1e-5, atol=1e-8: abs(a - b) <= atol + rtol * abs(b),
    allclose=lambda *pair, **tolerances: np.all(np.isclose(*pair, **tolerances)),
)
