"""Elementary functions of complex values, on their principal branches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fitling.graph.complex import ON_PAIRS, Complex, is_zero
from fitling.graph.node import number_in
from fitling.graph.special import faddeeva
from fitling.graph.symbolic import REWRITES
from fitling.graph.traced import Tensor, lift

_LARGEST_MULTIPLIED_POWER = 8


def _magnitude(z: Complex) -> Tensor:
    re, im = z.parts
    return abs(im) if is_zero(z.re) else abs(re) if is_zero(z.im) else np.hypot(re, im)


def _angle(z: Complex, deg: Any = False) -> Tensor:
    re, im = z.parts
    angle = np.sign(im) * (math.pi / 2) if is_zero(z.re) else np.arctan2(im, re)
    return np.degrees(angle) if deg else angle


def _exp(z: Complex) -> Complex:
    size = np.exp(z.re)
    return Complex(size, 0) if is_zero(z.im) else Complex(size * np.cos(z.im), size * np.sin(z.im))


def _sqrt(z: Complex) -> Complex:
    """The larger part comes from a sum, and the smaller from that, so that nothing cancels."""
    re, im = z.parts
    large = np.sqrt((_magnitude(z) + abs(re)) / 2)
    small = np.where(large == 0, 0, im / (2 * large))
    is_left = re < 0
    return Complex(
        np.where(is_left, abs(small), large), np.where(is_left, np.copysign(large, im), small)
    )


def _power(z: Complex, exponent: Complex) -> Any:
    known = (
        number_in(lift(exponent.re).node) if is_zero(exponent.im) and not exponent.shape else None
    )
    if known in (0.5, -0.5):
        return _sqrt(z) if known > 0 else 1 / _sqrt(z)
    if known is not None and known.is_integer() and abs(known) <= _LARGEST_MULTIPLIED_POWER:
        product = math.prod([z] * int(abs(known)), start=np.ones_like(z) if not known else 1)
        return 1 / product if known < 0 else product
    if not is_zero(exponent.im):
        return np.exp(exponent * np.log(z))
    size, angle = _magnitude(z) ** exponent.re, _angle(z) * exponent.re
    return Complex(size * np.cos(angle), size * np.sin(angle))


def _tanh(z: Complex) -> Complex:
    """Divided through by cosh, which may overflow."""
    re, im = z.parts
    small = 1 / np.cosh(np.clip(2 * re, -700, 700))
    below = 1 + np.cos(2 * im) * small
    return Complex(np.tanh(2 * re) / below, np.sin(2 * im) * small / below)


def _wofz(z: Complex) -> Complex:
    return Complex(*faddeeva(*z.parts))


ON_PAIRS.update(
    absolute=_magnitude,
    angle=_angle,
    exp=_exp,
    sqrt=_sqrt,
    power=_power,
    float_power=_power,
    tanh=_tanh,
    wofz=_wofz,
    square=lambda z: z * z,
    reciprocal=lambda z: 1 / z,
    expm1=lambda z: 2 * np.exp(z / 2) * np.sinh(z / 2),
    log=lambda z: Complex(np.log(_magnitude(z)), _angle(z)),
    log10=lambda z: np.log(z) / math.log(10),
    log1p=lambda z: np.log(1 + z),
    sinh=lambda z: Complex(np.sinh(z.re) * np.cos(z.im), np.cosh(z.re) * np.sin(z.im)),
    cosh=lambda z: Complex(np.cosh(z.re) * np.cos(z.im), np.sinh(z.re) * np.sin(z.im)),
    sin=lambda z: -1j * np.sinh(1j * z),
    cos=lambda z: np.cosh(1j * z),
    tan=lambda z: -1j * np.tanh(1j * z),
    arctanh=lambda z: (np.log(1 + z) - np.log(1 - z)) / 2,
    arctan=lambda z: -1j * np.arctanh(1j * z),
    arcsinh=lambda z: np.log(z + np.sqrt(z * z + 1)),
    arcsin=lambda z: -1j * np.arcsinh(1j * z),
    erfcx=lambda z: _wofz(1j * z),
    erfc=lambda z: np.exp(-z * z) * _wofz(1j * z),
    erf=lambda z: 1 - np.exp(-z * z) * _wofz(1j * z),
)
REWRITES.update(
    {
        "wofz": lambda x: _wofz(Complex.of(x)),
        **{f"lib.scimath.{f.__name__}": lambda x, f=f: f(x + 0j) for f in (np.sqrt, np.log)},
    }
)
ON_PAIRS.update({"lib.scimath.sqrt": _sqrt, "lib.scimath.log": ON_PAIRS["log"]})
