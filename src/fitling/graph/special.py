"""`scipy.special`. Most functions are SciPy's own compiled routine, called in each lane."""

from __future__ import annotations

import ctypes
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fitling.graph import transcendental
from fitling.graph.elementwise import Elementwise
from fitling.graph.symbolic import REWRITES, Untraceable, rewrites
from fitling.graph.traced import LIFTED_FIRST, Tensor, apply
from fitling.graph.transcendental import COSTLY, by_differences, from_scipy, series

_ROOT_PI = math.sqrt(math.pi)
_FADDEEVA_TERMS = 40


@functools.cache
def entry_points() -> dict[str, tuple[int, int]]:
    """The address and the arity of each C routine of SciPy's that takes and gives doubles."""
    from scipy.special import cython_special

    def of_a_capsule(name: str, result: Any, *more: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, ctypes.py_object, *more)((name, ctypes.pythonapi))

    signature_of = of_a_capsule("PyCapsule_GetName", ctypes.c_char_p)
    address_of = of_a_capsule("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
    found = {}
    for key, capsule in cython_special.__pyx_capi__.items():
        signature = signature_of(capsule)
        if re.fullmatch(rb"double \((double, )+int __pyx_skip_dispatch\)", signature):
            name = re.sub(r"^__pyx_fuse_[\d_]+", "", key)
            found[name] = address_of(capsule, signature), signature.count(b",")
    return found


@functools.cache
def scipy_primitive(name: str) -> Elementwise:
    """Named as "scipy.jv". Each is defined when it is first needed."""
    own = name.removeprefix("scipy.")
    if own == name or own not in entry_points():
        raise Untraceable(f"The function {own} cannot be traced.")

    def partials(result: Tensor, *arguments: Tensor) -> Sequence[Tensor]:
        function = functools.partial(special, own)
        slopes = [by_differences(function, k, *arguments) for k in range(len(arguments))]
        return [*slopes[:-1], _SLOPES[own](result, *arguments)] if own in _SLOPES else slopes

    options: Any = {"arity": entry_points()[own][1], "instruction": {"f": f"scipy {own}"}}
    COSTLY.add(op := Elementwise(name, from_scipy(own), partials, **options))
    return op


@rewrites("scipy.special")
def special(name: str, *arguments: Tensor) -> Tensor:
    """SciPy's function of this name."""
    if name in _ONE_LINERS:
        return _ONE_LINERS[name](*arguments)
    if "." in name or (hasattr(np, name) and name not in _SLOPES):
        raise Untraceable(f"The function {name} cannot be traced.")
    if any(type(a) is np.ndarray and not a.size for a in arguments):
        return np.empty(0)
    return apply(scipy_primitive(f"scipy.{name}"), *arguments)


def _neighbours(name: str, sign: int, factor: float, own: int = 0) -> Callable[..., Tensor]:
    """A Bessel function's slope, from those of the orders on either side."""
    return lambda f, v, x: (
        factor * (special(name, v - 1, x) + sign * special(name, v + 1, x))
        + (own * f * np.sign(x) if own else 0)
    )


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return np.exp(special("xlogy", a - 1, x) - x - special("gammaln", a))


def _over(f: Tensor, x: Tensor) -> Tensor:
    """For a function that starts as x / 2."""
    return np.where(x == 0, 0.5, f / x)


_SLOPES: dict[str, Callable[..., Tensor]] = {
    "gamma": lambda f, x: f * special("psi", x),
    "rgamma": lambda f, x: -f * special("psi", x),
    "gammainc": lambda f, a, x: _gamma_density(a, x),
    "gammaincc": lambda f, a, x: -_gamma_density(a, x),
    "erfcx": lambda f, x: 2 * x * f - 2 / _ROOT_PI,
    "erfi": lambda f, x: 2 / _ROOT_PI * np.exp(x * x),
    "erfinv": lambda f, x: _ROOT_PI / 2 * np.exp(f * f),
    "erfcinv": lambda f, x: -_ROOT_PI / 2 * np.exp(f * f),
    "dawsn": lambda f, x: 1 - 2 * x * f,
    "ndtri": lambda f, x: math.sqrt(2 * math.pi) * np.exp(f * f / 2),
    "log_ndtr": lambda f, x: np.exp(-x * x / 2 - f) / math.sqrt(2 * math.pi),
    "exp1": lambda f, x: -np.exp(-x) / x,
    "expi": lambda f, x: np.exp(x) / x,
    "wrightomega": lambda f, x: f / (1 + f),
    "j0": lambda f, x: -special("j1", x),
    "j1": lambda f, x: special("j0", x) - _over(f, x),
    "y0": lambda f, x: -special("y1", x),
    "y1": lambda f, x: special("y0", x) - f / x,
    "i0": lambda f, x: special("i1", x),
    "i1": lambda f, x: special("i0", x) - _over(f, x),
    "i0e": lambda f, x: special("i1e", x) - np.sign(x) * f,
    "i1e": lambda f, x: special("i0e", x) - _over(f, x) - np.sign(x) * f,
    "k0": lambda f, x: -special("k1", x),
    "k1": lambda f, x: -special("k0", x) - f / x,
    "jv": _neighbours("jv", -1, 0.5),
    "yv": _neighbours("yv", -1, 0.5),
    "iv": _neighbours("iv", 1, 0.5),
    "kv": _neighbours("kv", 1, -0.5),
    "ive": _neighbours("ive", 1, 0.5, own=-1),
    "kve": _neighbours("kve", 1, -0.5, own=1),
}
"""Along the last argument, given the result. All other slopes come from differences."""


@functools.cache
def _weideman() -> tuple[float, list[float]]:
    """The scale and the terms of Weideman's series (SIAM J. Numer. Anal. 31, 1994)."""
    scale, points = math.sqrt(_FADDEEVA_TERMS / math.sqrt(2)), 4 * _FADDEEVA_TERMS
    t = scale * np.tan(np.pi * np.fft.fftfreq(points))
    terms = np.fft.fft(np.exp(-t * t) * (scale**2 + t * t)).real / points
    return scale, terms[1 : _FADDEEVA_TERMS + 1].tolist()


def _faddeeva(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """In the upper half plane, to 14 digits of its magnitude."""
    scale, terms = _weideman()
    inverse = 1 / (scale + y - 1j * x)
    z = (scale - y + 1j * x) * inverse
    # A polynomial with real terms needs only real arithmetic until its last step.
    twice, minus_norm, high, low = 2 * z.real, -(z.real**2 + z.imag**2), terms[-1], terms[-2]
    for term in terms[-3::-1]:
        high, low = series(twice, [low, high]), series(minus_norm, [term, high])
    w = (2 * (z * high + low) * inverse + 1 / _ROOT_PI) * inverse
    return w.real, w.imag


def _faddeeva_part(part: str, expansion: Callable[..., Tensor]) -> Elementwise:
    def partials(result: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        re, im = (apply(op, x, y) for op in _UPPER_FADDEEVA)
        slope = 2j / _ROOT_PI - 2 * (x + 1j * y) * (re + 1j * im)
        return getattr(slope, part), getattr(1j * slope, part)

    def function(x: Any, y: Any) -> Any:
        return getattr(from_scipy("wofz")(x + 1j * y), part)

    return Elementwise(f"wofz.{part}", function, partials, arity=2, expansion=expansion)


_UPPER_FADDEEVA = (
    _faddeeva_part("real", lambda x, y: _faddeeva(x, y)[0]),
    _faddeeva_part("imag", lambda x, y: _faddeeva(x, y)[1]),
)


def faddeeva(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of `wofz(x + iy)`. Below the real axis, w(z) = 2 exp(-z²) - w(-z)."""
    is_below = y < 0
    re, im = (apply(op, x, np.where(is_below, -y, y)) for op in _UPPER_FADDEEVA)
    size, angle = 2 * np.exp(y * y - x * x), -2 * x * y
    return (
        np.where(is_below, size * np.cos(angle) - re, re),
        np.where(is_below, size * np.sin(angle) + im, im),
    )


def _voigt_profile(x: Tensor, sigma: Tensor, gamma: Tensor) -> Tensor:
    width = sigma * math.sqrt(2)
    usual = apply(_UPPER_FADDEEVA[0], x / width, gamma / width) / (width * _ROOT_PI)
    profile = np.where(sigma == 0, gamma / math.pi / (x * x + gamma * gamma), usual)
    return np.where((sigma < 0) | (gamma < 0), np.nan, profile)


def _lambert(x: Tensor, branch: Tensor) -> Tensor:
    """Fritsch's iteration, from a series at the branch point or from logarithms far from it."""
    root = np.where(branch == 0, 1, -1) * np.sqrt(2 * (math.e * x + 1))
    near, grown, small = series(root, [-1, 1, -1 / 3, 11 / 72]), np.log1p(x), np.log(-x)
    far = np.where(branch == 0, grown * (1 - np.log1p(grown) / (2 + grown)), small - np.log(-small))
    w = np.where(x < -0.25, near, far)
    for _ in range(3):
        z = np.log(x / w) - w
        q = 2 * (1 + w) * (1 + w + 2 * z / 3)
        w = w * (1 + z / (1 + w) * (q - z) / (q - 2 * z))
    return np.where(abs(root) < 1e-4, near, np.where((x == 0) | (x == np.inf), x, w))


def _lambert_of_arrays(x: Any, branch: Any) -> Any:
    w = from_scipy("lambertw")(x, branch.astype(int))
    return np.where(w.imag == 0, w.real, np.nan)


lambert = Elementwise(
    "lambertw",
    _lambert_of_arrays,
    lambda w, x, branch: (np.where(x == 0, 1, w / (x * (1 + w))), None),
    arity=2,
    expansion=_lambert,
)
"""Lambert's W on the branch 0 or -1, and NaN where that is not real."""
COSTLY.update([*_UPPER_FADDEEVA, lambert])

_ONE_LINERS: dict[str, Callable[..., Tensor]] = {
    **{
        name: functools.partial(apply, getattr(transcendental, name))
        for name in ("erf", "erfc", "gammaln", "digamma", "expit")
    },
    "psi": lambda x: apply(transcendental.digamma, x),
    "logit": lambda x: np.log(x / (1 - x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    "ndtr": lambda x: apply(transcendental.erfc, -x / math.sqrt(2)) / 2,
    "exp10": lambda x: 10.0**x,
    "exprel": lambda x: np.where(x == 0, 1 + x / 2, np.expm1(x) / x),
    "loggamma": lambda x: np.where(x > 0, apply(transcendental.gammaln, x), np.nan),
    "voigt_profile": _voigt_profile,
}
REWRITES.update(_ONE_LINERS)
LIFTED_FIRST.update(_ONE_LINERS)
