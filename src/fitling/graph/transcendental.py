"""exp, log, sin and their kin: each one's derivative, and its expansion into plain arithmetic.

LLVM would turn a vector `exp` into one library call for each lane, so these are series that stay
within 4 units in the last place. Each shrinks its argument to a small range first, and takes as
many Taylor terms as the float type needs there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph.elementwise import Elementwise
from fitling.graph.node import FLOAT32, FLOAT64, Node
from fitling.graph.traced import Traced, apply, converted

# Each constant as a sum of floats, the later ones being what the earlier ones round away.
_LN2 = (math.log(2), 2.3190468138462996e-17)
_PER_LN10 = (0.4342944819032518, 1.098319650216765e-17)
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_TWO_THIRDS = (2 / 3, 3.700743415417188e-17)


def _by_type(x: Traced, single: Any, double: Any) -> Any:
    return single if x.dtype == FLOAT32 else double


def _in_parts(constant: Sequence[float], x: Traced) -> list[float]:
    """The constant split again, into as many parts, for the type of x."""
    parts: list[float] = []
    for _ in constant:
        parts.append(float(x.dtype.type(math.fsum([*constant, *(-part for part in parts)]))))
    return parts


def _fma(a: Any, b: Any, c: Any) -> Any:
    return apply(ew.exact_multiply_add, a, b, c)


def series(x: Any, coefficients: Sequence[float]) -> Any:
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = apply(ew.multiply_add, x, result, coefficient)
    return result


def _bits(x: Any) -> Any:
    return x.like(ew.reinterpret(x.node, f"i{x.dtype.itemsize}"))


def _from_bits(bits: Traced) -> Any:
    return bits.like(ew.reinterpret(bits.node, f"f{bits.dtype.itemsize}"))


def _nearest_whole(x: Traced, factor: float) -> tuple[Any, Any]:
    """x * factor, rounded, as a float and as an integer.

    Adding a huge number pushes the fraction off the end, which leaves the integer in the low bits.
    """
    huge = x.dtype.type(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = apply(ew.multiply_add, x, factor, huge)
    return shifted - huge, _bits(shifted) - int(huge.view(f"i{x.dtype.itemsize}"))


def _two_to_the(power: Traced) -> Any:
    info = np.finfo(power.precision)
    return _from_bits((power + (info.maxexp - 1)) << info.nmant)


def _split_exp(x: Any, tail: Any = 0) -> tuple[Any, Any]:
    """n and f such that exp(x + tail) = 2ⁿ (1 + f)."""
    whole, power = _nearest_whole(x, 1 / _LN2[0])
    high, low = _in_parts(_LN2, x)
    r = _fma(whole, -low, _fma(whole, -high, x)) + tail
    terms = [1 / math.factorial(k) for k in range(2, _by_type(x, 8, 14))]
    return power, apply(ew.multiply_add, r * r, series(r, terms), r)


def _exp(x: Traced, tail: Any = 0) -> Any:
    limit = _by_type(x, 110, 760)
    power, fraction = _split_exp(np.clip(x, -limit, limit), tail)
    # Two half steps reach the subnormal numbers, and overflow only when the result does.
    half = _two_to_the(power >> 1)
    return apply(ew.multiply_add, fraction, half, half) * _two_to_the(power - (power >> 1))


def _expm1(x: Traced) -> Any:
    power, fraction = _split_exp(np.clip(x, -40, _by_type(x, 89, 710)))
    half = _two_to_the(power - 1)
    return np.where(abs(x) < 1e-20, x, 2 * apply(ew.multiply_add, fraction, half, half - 0.5))


def _tanh(x: Traced) -> Any:
    power, fraction = _split_exp(2 * np.minimum(abs(x), 20))
    scale = _two_to_the(power)
    grown = apply(ew.multiply_add, fraction, scale, scale - 1)
    return np.copysign(grown / (grown + 2), x)


def _expit(x: Traced) -> Any:
    # At the upper limit 2ⁿ is infinite, so the result is 0, as it is for 1 / (1 + exp(-x)).
    power, fraction = _split_exp(np.clip(-x, -40, np.finfo(x.dtype).maxexp * _LN2[0]))
    return 1 / apply(ew.multiply_add, 1 + fraction, _two_to_the(power), 1)


@np.errstate(over="ignore")
def _expit_of_array(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _split_log(x: Traced) -> tuple[Any, Any]:
    """n and f such that x = 2ⁿ (1 + f), with 1 + f between √½ and √2."""
    info = np.finfo(x.dtype)
    subnormal = x < info.smallest_normal
    bits = _bits(np.where(subnormal, x * 2.0**60, x))
    power = (bits - int(x.dtype.type(0.5**0.5).view(bits.dtype))) >> info.nmant
    whole = converted(converted(power, np.int32), x.dtype)
    return np.where(subnormal, whole - 60, whole), _from_bits(bits - (power << info.nmant)) - 1


def _with_edges_of_log(x: Traced, result: Any) -> Any:
    return np.where(x > 0, np.where(x < np.inf, result, x), np.where(x == 0, -np.inf, np.nan))


def _log(x: Traced) -> Any:
    # log(1 + f) = 2 atanh(s) = f - s (f - 2s²/3 - 2s⁴/5 ...), where s = f / (2 + f).
    whole, f = _split_log(x)
    s = f / (2 + f)
    rest = s * s * series(s * s, [2 / (2 * k + 3) for k in range(_by_type(x, 4, 10))])
    high, low = _in_parts(_LN2, x)
    small = apply(ew.multiply_add, whole, low, s * (rest - f))
    return _with_edges_of_log(x, apply(ew.multiply_add, whole, high, f + small))


def _log1p(x: Traced) -> Any:
    rounded = 1 + x
    lost = np.where((rounded > 0) & (x < np.inf), (x - (rounded - 1)) / rounded, 0)
    return np.log(rounded) + lost


def _exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    return a * b, _fma(a, b, -(a * b))


def _exact_sum(larger: Any, smaller: Any) -> tuple[Any, Any]:
    return larger + smaller, smaller - ((larger + smaller) - larger)


def _long_log(x: Traced) -> tuple[Any, Any]:
    """log x as a sum of two doubles, since a power multiplies its error by up to 700."""
    whole, f = _split_log(x)
    below, below_low = _exact_sum(2, f)
    s = f / below
    s_low = (_fma(-s, below, f) - s * below_low) / below
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    third, third_low = _exact_product(cube, _TWO_THIRDS[0])
    third_low += cube * _TWO_THIRDS[1] + (cube_low + square_low * s) * _TWO_THIRDS[0]
    rest = cube * square * series(square, [2 / (2 * k + 5) for k in range(11)])
    small, small_low = _exact_sum(2 * s, third)
    large, large_low = _exact_product(whole, _LN2[0])
    high, low = _exact_sum(large, small)
    low += small_low + third_low + rest + 2 * s_low * (1 + square) + large_low + whole * _LN2[1]
    high, low = _exact_sum(high, low)
    return _with_edges_of_log(x, high), low


def _log2(x: Traced) -> Any:
    whole, f = _split_log(x)
    return _with_edges_of_log(x, whole + np.log(1 + f) * (1 / _LN2[0]))


def _log10(x: Traced) -> Any:
    """With digits to spare, so that a power of ten gives a whole number."""
    if x.dtype == FLOAT32:
        return converted(np.log(converted(x, FLOAT64)) * _PER_LN10[0], FLOAT32)
    high, low = _long_log(x)
    product, product_low = _exact_product(high, _PER_LN10[0])
    rest = product_low + (low * _PER_LN10[0] + high * _PER_LN10[1])
    return _with_edges_of_log(x, product + rest)


def _power(x: Traced, y: Traced) -> Any:
    if x.dtype == FLOAT32:
        logarithm = converted(y, FLOAT64) * np.log(converted(abs(x), FLOAT64))
        size = converted(np.exp(logarithm), FLOAT32)
    else:
        high, low = _long_log(abs(x))
        product, product_low = _exact_product(y, high)
        size = _exp(product, np.where(abs(product) < 760, product_low + y * low, 0))
    size = np.where((y == 0) | (x == 1) | ((x == -1) & (y == y)), 1, size)
    is_whole = np.trunc(y) == y
    size = np.where(is_whole & (y > 0) & (np.trunc(x) == x), np.rint(size), size)
    signed = np.where(is_whole & (np.trunc(y / 2) != y / 2), np.copysign(size, x), size)
    return np.where((x < 0) & (x > -np.inf) & ~is_whole, np.nan, signed)


def _sine(x: Traced, quarter_turns: int) -> Any:
    whole, quarter = _nearest_whole(x, 2 / math.pi)
    r: Any = x
    for part in _in_parts(_HALF_PI, x):
        r = _fma(whole, -part, r)
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(_by_type(x, 11, 18))]
    sine = apply(ew.multiply_add, r * (r * r), series(r * r, terms[3::2]), r)
    quarter += quarter_turns
    result = np.where((quarter & 1) == 0, sine, series(r * r, terms[0::2]))
    return np.where((quarter & 2) == 0, result, -result)


def _is_huge_angle(x: Traced) -> Any:
    return abs(x) > _by_type(x, 1e4, 1e9)


def _arctan(x: Traced) -> Any:
    # Subtract 0, π/4 or π/2 from the angle, whichever leaves least.
    size = abs(x)
    steep, middle = size > 2, size > 0.5
    above = np.where(steep, -1, np.where(middle, size - 1, size))
    r = above / np.where(steep, size, np.where(middle, size + 1, 1))
    terms = [(-1) ** k / (2 * k + 1) for k in range(1, _by_type(x, 11, 25))]
    small = apply(ew.multiply_add, r * (r * r), series(r * r, terms), r)
    turns = np.where(steep, 1, np.where(middle, 0.5, 0))
    high, low = _in_parts(_HALF_PI[:2], x)
    return np.copysign(turns * high + (small + turns * low), x)


def _arctan2(y: Traced, x: Traced) -> Any:
    slope = np.where(y == 0, np.where(x == x, 0, x), np.where(abs(x) == abs(y), 1, abs(y / x)))
    angle = np.arctan(slope)
    return np.copysign(np.where(np.signbit(x), math.pi - angle, angle), y)


def _hypot(a: Traced, b: Traced) -> Any:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    length = np.where(large == 0, 0, large * np.sqrt(1 + (small / large) ** 2))
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _logaddexp(a: Traced, b: Traced) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


def _arcsinh(x: Traced) -> Any:
    size = abs(x)
    moderate = np.log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    return np.copysign(np.where(size > 1e9, np.log(size) + _LN2[0], moderate), x)


def _sinh(x: Traced) -> Any:
    grown, root = np.expm1(abs(x)), np.exp(abs(x) / 2)
    size = np.where(abs(x) > 40, root / 2 * root, (grown + grown / (grown + 1)) / 2)
    return np.copysign(size, x)


def _digamma(x: Traced) -> Any:
    """Reflects to the right half, steps up by ten, and ends with the asymptotic series."""
    right = np.where(x < 0.5, 1 - x, x)
    far = right + 10
    tail = series(1 / (far * far), [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760])
    result = np.log(far) - 0.5 / far - tail - sum(1 / (right + k) for k in range(10))
    return np.where(x < 0.5, result - math.pi / np.tan(math.pi * (x - np.rint(x))), result)


def by_differences(function: Callable[..., Any], position: int, *arguments: Any) -> Any:
    """The slope along one argument, to about ten digits, where no identity gives it."""
    x = arguments[position]
    step = np.where(x == 0, 1, x) * np.finfo(x.dtype).eps ** (1 / 3)
    above, below = (
        function(*arguments[:position], moved, *arguments[position + 1 :])
        for moved in (x + step, x - step)
    )
    return (above - below) / ((x + step) - (x - step))


def by_natural_log(base: int, xp: ModuleType = np) -> Callable[..., Any]:
    """A logarithm for runtimes that divide the natural one. It is whole at exact powers."""

    def logarithm(x: Any) -> Any:
        rough = xp.log(x) / math.log(base)
        is_whole = abs(rough - xp.rint(rough)) <= 2 * np.finfo(x.dtype).eps * abs(rough)
        return xp.where(is_whole, xp.rint(rough), rough)

    return logarithm


def from_scipy(name: str) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments)

    return function


def _define(ufunc: np.ufunc, partials: Any, expansion: Any, **options: Any) -> Elementwise:
    name = ufunc.__name__
    return Elementwise(name, ufunc, partials, arity=ufunc.nin, expansion=expansion, **options)


def _power_partials(result: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return apply(ew.chain, y, x ** (y - 1)), apply(ew.chain, result, np.log(x))


def _bell(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


exp = _define(np.exp, lambda result, x: (result,), _exp)
expm1 = _define(np.expm1, lambda result, x: (np.exp(x),), _expm1)
log = _define(np.log, lambda result, x: (1 / x,), _log)
log2 = _define(np.log2, lambda result, x: (1 / _LN2[0] / x,), _log2)
log10 = _define(np.log10, lambda result, x: (_PER_LN10[0] / x,), _log10)
log1p = _define(np.log1p, lambda result, x: (1 / (1 + x),), _log1p)
power = _define(np.power, _power_partials, _power)
tanh = _define(np.tanh, lambda result, x: (1 - result * result,), _tanh)
sinh = _define(np.sinh, lambda result, x: (np.cosh(x),), _sinh)
arcsinh = _define(np.arcsinh, lambda result, x: (1 / np.hypot(1, x),), _arcsinh)
arctan = _define(np.arctan, lambda result, x: (1 / (1 + x * x),), _arctan)
arctan2 = _define(
    np.arctan2, lambda result, y, x: (x / (x * x + y * y), -y / (x * x + y * y)), _arctan2
)
hypot = _define(
    np.hypot,
    lambda result, a, b: (apply(ew.chain, a, 1 / result), apply(ew.chain, b, 1 / result)),
    _hypot,
)
logaddexp = _define(
    np.logaddexp, lambda result, a, b: (np.exp(a - result), np.exp(b - result)), _logaddexp
)
sin = _define(
    np.sin,
    lambda result, x: (np.cos(x),),
    lambda x: _sine(x, 0),
    outlier=_is_huge_angle,
    instruction={"f": "libm sin"},
)
cos = _define(
    np.cos,
    lambda result, x: (-np.sin(x),),
    lambda x: _sine(x, 1),
    outlier=_is_huge_angle,
    instruction={"f": "libm cos"},
)
cbrt = _define(
    np.cbrt, lambda result, x: (1 / (3 * result * result),), None, instruction={"f": "libm cbrt"}
)
expit = Elementwise(
    "expit", _expit_of_array, lambda result, x: (result * (1 - result),), expansion=_expit
)
erf = Elementwise(
    "erf", from_scipy("erf"), lambda result, x: (_bell(x),), instruction={"f": "libm erf"}
)
erfc = Elementwise(
    "erfc", from_scipy("erfc"), lambda result, x: (-_bell(x),), instruction={"f": "libm erfc"}
)
digamma: Elementwise = Elementwise(
    "digamma",
    from_scipy("digamma"),
    lambda result, x: (by_differences(lambda at: apply(digamma, at), 0, x),),
    expansion=_digamma,
)
gammaln = Elementwise(
    "gammaln",
    from_scipy("gammaln"),
    lambda result, x: (apply(digamma, x),),
    instruction={"f": "libm lgamma"},
)

COSTLY = {value for value in list(globals().values()) if isinstance(value, Elementwise)}


def is_costly(node: Node) -> bool:
    """Whether the node is one of these functions, each of which takes dozens of instructions."""
    return node.op in COSTLY
