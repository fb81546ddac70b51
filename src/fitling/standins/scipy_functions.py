"""SciPy's functions that are written in Python, or that turn their arguments into plain arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fitling.graph.complex import Complex, is_complex
from fitling.graph.numpy_signals import trapezoids
from fitling.graph.scanning import scan
from fitling.graph.special import lambert, special
from fitling.graph.symbolic import Untraceable, contains_traced, dispatch
from fitling.graph.traced import Tensor, apply, lift, stop_gradient
from fitling.standins.arrays import NumpyFunction, as_array
from fitling.standins.known import known, plain
from fitling.standins.registry import Function, replaces, stands_for

_MOST_POINTS_IN_A_MATRIX, _MOST_SQUARINGS = 1024, 24

for _name in ("fft", "ifft", "rfft", "irfft"):
    stands_for(f"scipy.fft.{_name}")(NumpyFunction(getattr(np.fft, _name)))
for _name in ("fft", "ifft"):
    stands_for(f"scipy.fftpack.{_name}")(NumpyFunction(getattr(np.fft, _name)))
for _name in ("solve", "inv", "det", "norm"):
    stands_for(f"scipy.linalg.{_name}")(NumpyFunction(getattr(np.linalg, _name)))
stands_for("scipy.integrate.trapezoid")(lambda *a, **options: dispatch("trapezoid", a, options))


@stands_for("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Tensor, x: Tensor = None, dx: Tensor = 1.0, axis: int = -1, initial: Any = None
) -> Tensor:
    sums = np.cumsum(trapezoids(y, x, dx, axis), axis=-1)
    margins = [(0, 0)] * (sums.ndim - 1) + [(int(initial is not None), 0)]
    return np.moveaxis(np.pad(sums, margins), -1, axis)


@stands_for(*(f"scipy.signal.{name}" for name in ("convolve", "fftconvolve", "oaconvolve")))
def _convolve(in1: Tensor, in2: Tensor, mode: str = "full", method: str = "auto") -> Tensor:
    in1, in2 = as_array(in1), as_array(in2)
    if np.ndim(in1) != 1:
        raise Untraceable("A convolution traces along one axis only.")
    if mode == "same" and len(in2) > len(in1):
        return np.convolve(in1, in2)[(len(in2) - 1) // 2 :][: len(in1)]
    return np.convolve(in1, in2, mode)  # type: ignore[call-overload]


@stands_for("scipy.signal.lfilter")
def _lfilter(b: Tensor, a: Tensor, x: Tensor) -> Tensor:
    b, a = (lift(terms).ravel() for terms in (b, a))
    forced = np.convolve(x, b / a[0])[: len(x)]
    if len(a) == 1:
        return forced

    def step(past: tuple[Tensor, ...], force: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        y = force - sum(term / a[0] * value for term, value in zip(a[1:], past, strict=True))
        return (y, *past[:-1]), y

    return scan(step, (0.0,) * (len(a) - 1), forced)[1]


@replaces("scipy.integrate.simpson", "scipy.integrate.cumulative_simpson")
@replaces(*(f"scipy.signal.{name}" for name in ("savgol_filter", "hilbert", "resample")))
@replaces(
    *(f"scipy.ndimage.{kind}_filter{n}" for kind in ("gaussian", "uniform") for n in ("", "1d"))
)
@replaces("scipy.ndimage.convolve", "scipy.ndimage.convolve1d", "scipy.ndimage.shift")
def _linear_in_a_curve(original: Function) -> Function:
    """Such a function is a matrix, whose columns are what it makes of each point alone."""

    def function(curve: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if contains_traced([*arguments, *options.values()]):
            if original.__name__.startswith("gaussian") and np.ndim(curve) == 1:
                return _gaussian_filter(as_array(curve), *arguments, **options)
            raise Untraceable(f"The settings of {original.__name__} cannot be traced.")

        def of(values: Any) -> Any:
            return original(values, *plain(arguments), **{k: plain(v) for k, v in options.items()})

        if not contains_traced(curve):
            return known(of(plain(curve)))
        if np.ndim(curve := as_array(curve)) != 1 or len(curve) > _MOST_POINTS_IN_A_MATRIX:
            raise Untraceable(
                f"{original.__name__} traces on a curve of up to {_MOST_POINTS_IN_A_MATRIX} points."
            )
        return np.array(list(map(of, np.eye(len(curve))))).T @ curve

    return function


def _gaussian_filter(
    curve: Tensor, sigma: Tensor, *, mode: str = "reflect", truncate: float = 4.0
) -> Tensor:
    """With a fitted width. The kernel may reach as far as the curve is long."""
    steps, radius = np.arange(-len(curve), len(curve) + 1), np.floor(truncate * sigma + 0.5)
    kernel = np.where(abs(steps) <= radius, np.exp(-0.5 * (steps / sigma) ** 2), 0)
    padding: Any = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}.get(mode, mode)
    smooth = np.convolve(np.pad(curve, len(curve), padding), kernel / kernel.sum(), "valid")
    return np.where(radius > len(curve), np.nan, smooth)


@stands_for("scipy.signal.sawtooth")
def _sawtooth(t: Tensor, width: Tensor = 1.0) -> Tensor:
    phase = t / (2 * math.pi) % 1
    return np.where(
        phase < width, 2 * phase / width - 1, 1 - 2 * (phase - width) / np.subtract(1, width)
    )


@stands_for("scipy.linalg.expm")
def _expm(A: Tensor) -> Tensor:
    """Taylor's series for a small share of the matrix, squared until it is the whole."""
    A = as_array(A)
    size = np.max(np.sum(abs(A), axis=-1), axis=-1, keepdims=True)[..., None]
    halvings = stop_gradient(np.maximum(np.ceil(np.log2(size)) + 2, 0))
    small, result = A / 2.0**halvings, np.eye(A.shape[-1])
    for k in range(11, 0, -1):
        result = np.eye(A.shape[-1]) + small @ result / k
    for k in range(_MOST_SQUARINGS):
        result = np.where(halvings > k, result @ result, result)
    return np.where(halvings > _MOST_SQUARINGS, np.nan, result)


@stands_for("scipy.special.lambertw")
def _lambertw(z: Tensor, k: int = 0, tol: float = 1e-8) -> Complex:
    if is_complex(z) or k not in (0, -1):
        raise Untraceable("lambertw traces for real numbers, on the branches 0 and -1.")
    return Complex(apply(lambert, z, float(k)), 0)


@stands_for("scipy.special.logsumexp")
def _logsumexp(a: Tensor, axis: Any = None, b: Tensor = 1, keepdims: bool = False) -> Tensor:
    terms = as_array(a) + np.log(as_array(b))
    return dispatch("ufunc.reduce", (np.logaddexp, terms, axis, keepdims), {})


@stands_for("scipy.special.softmax")
def _softmax(x: Tensor, axis: Any = None) -> Tensor:
    return np.exp(as_array(x) - _logsumexp(x, axis, keepdims=True))


@stands_for("scipy.special.spherical_jn")
def _spherical_jn(n: Tensor, z: Tensor) -> Tensor:
    value = np.sqrt(math.pi / 2 / abs(z)) * special("jv", n + 0.5, abs(z))
    return np.where(z == 0, 1.0 * (n == 0), np.where(z < 0, (-1.0) ** n * value, value))


stands_for("scipy.special.sinc")(np.sinc)
stands_for("scipy.special.factorial")(lambda n: np.where(n < 0, 0, special("gamma", n + 1)))
stands_for("scipy.special.comb")(
    lambda N, k: np.where((k < 0) | (k > N), 0, special("binom", N, k))
)
