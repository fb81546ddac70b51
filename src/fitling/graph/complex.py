"""A complex value is a pair of real ones. Here are its arithmetic, and its linear functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fitling.graph.node import Shape
from fitling.graph.symbolic import (
    KINDS,
    REWRITES,
    Rewrite,
    Symbolic,
    Untraceable,
    contains_traced,
    dispatch,
)
from fitling.graph.traced import Tensor, lift, lifted

ON_PAIRS: dict[str, Rewrite] = {}
"""Functions whose operands all come as `Complex`."""

_LINEAR = [
    "getitem",
    "reshape",
    "ravel",
    "squeeze",
    "expand_dims",
    "atleast_1d",
    "atleast_2d",
    "roll",
    "repeat",
    "tile",
    "diag",
    "diagonal",
    "transpose",
    "swapaxes",
    "moveaxis",
    "broadcast_to",
    "flip",
    "take",
    "pad",
    "copy",
    "sum",
    "mean",
    "cumsum",
    "diff",
    "gradient",
    "trace",
    "trapezoid",
    "concatenate",
    "stack",
    "hstack",
    "vstack",
    "column_stack",
    "zeros_like",
    "empty_like",
    "nan_to_num",
    "fft.fftshift",
    "fft.ifftshift",
]
_BILINEAR = ["matmul", "dot", "outer", "inner", "tensordot", "convolve"]
_AS_WRITTEN = ["polyval", "select", "append", "linalg.solve", "linalg.inv", "linalg.det"]
_AS_WRITTEN += [f"fft.{name}" for name in ("fft", "ifft", "irfft")]
"""Their rewrites use only operations that complex values have too."""


class Complex(Symbolic):
    """Either part may be a plain number or array. A plain 0 costs nothing."""

    rank = 1
    dtype = np.dtype(complex)

    def __init__(self, re: Tensor, im: Tensor) -> None:
        self.re, self.im = re, im

    @classmethod
    def of(cls, value: Any) -> Complex:
        if isinstance(value, Complex):
            return value
        if isinstance(value, list | tuple) and contains_traced(value):
            return cls.of(np.stack([cls.of(item).traced() for item in value]))
        if isinstance(value, Symbolic):
            return cls(value.copy(), 0)
        array = np.asarray(value)
        return cls(*(part if part.any() or part.ndim else 0 for part in (array.real, array.imag)))

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(np.shape(self.re), np.shape(self.im))

    @property
    def parts(self) -> list[Any]:
        """Both traced, and of one shape."""
        return [np.broadcast_to(part, self.shape) for part in lifted([self.re, self.im])]

    def traced(self) -> Complex:
        return Complex(*self.parts)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self.copy() if np.dtype(dtype).kind == "c" else self.parts[0].astype(dtype)

    def view(self, dtype: Any) -> Any:
        if np.dtype(dtype) != float:
            raise Untraceable(f"A view as {np.dtype(dtype)} cannot be traced.")
        return np.reshape(np.stack(self.parts, axis=-1), (*self.shape[:-1], -1))

    def __bool__(self) -> bool:
        return bool(self != 0)

    @staticmethod
    def call(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if any(type(operand) is np.ndarray and not operand.size for operand in operands):
            return np.empty(0, complex)
        if name in ON_PAIRS:
            return ON_PAIRS[name](*map(Complex.of, operands), **options)
        if name in _AS_WRITTEN:
            return REWRITES[name](*operands, **options)
        if name in _BILINEAR:
            a, b = map(Complex.of, operands[:2])
            return _product(a, b, functools.partial(_of_parts, name, a, b, operands[2:], options))
        if name in _LINEAR:
            return _linear(name, operands[0], operands[1:], options)
        if name == "where":
            sides = zip(*(Complex.of(side).parts for side in operands[1:]), strict=True)
            return Complex(*(np.where(operands[0], *pair) for pair in sides))
        if name in ("shape", "ndim", "size"):
            return getattr(np, name)(np.broadcast_to(0, operands[0].shape), *operands[1:])
        if name == "full_like":
            return np.zeros_like(operands[0]) + Complex.of(operands[1])
        raise Untraceable(f"{name} cannot be traced on complex numbers.")


KINDS["c"] = Complex


def is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    return isinstance(value, complex) or getattr(getattr(value, "dtype", 0), "kind", "") == "c"


def _linear(name: str, first: Any, rest: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if isinstance(first, list | tuple):
        both: Any = zip(*(Complex.of(a).parts for a in first if np.size(a)), strict=True)
    else:
        both = Complex.of(first).parts
    options = {key: value for key, value in options.items() if key != "dtype"}
    re, im = (dispatch(name, (part, *rest), options) for part in both)
    if hasattr(re, "mask"):
        return type(re)(Complex(re.whole, im.whole), re.mask)
    return Complex(re, im) if isinstance(re, Symbolic) else re + 1j * im


def _of_parts(
    name: str, a: Complex, b: Complex, rest: Any, options: Any, left: Tensor, right: Tensor
) -> Tensor:
    left, right = np.broadcast_to(lift(left), a.shape), np.broadcast_to(lift(right), b.shape)
    return dispatch(name, (left, right, *rest), options)


def is_zero(part: Tensor) -> bool:
    return type(part) is int and not part


def _sum(a: Tensor, b: Tensor, sign: int = 1) -> Tensor:
    if is_zero(b):
        return a
    return (b if sign > 0 else -b) if is_zero(a) else (a + b if sign > 0 else a - b)


def _product(a: Complex, b: Complex, multiply: Callable[..., Any] = np.multiply) -> Complex:
    def times(left: Tensor, right: Tensor) -> Tensor:
        return 0 if is_zero(left) or is_zero(right) else multiply(left, right)

    re = _sum(times(a.re, b.re), times(a.im, b.im), -1)
    im = _sum(times(a.re, b.im), times(a.im, b.re))
    return Complex(re, im).traced() if is_zero(re) and is_zero(im) else Complex(re, im)


def _quotient(a: Complex, b: Complex) -> Complex:
    if is_zero(b.im):
        return _product(a, b, np.divide)
    norm = _sum(0 if is_zero(b.re) else b.re * b.re, b.im * b.im)
    return _product(_product(a, Complex(b.re, -b.im)), Complex(1 / norm, 0))


ON_PAIRS.update(
    add=lambda a, b: Complex(_sum(a.re, b.re), _sum(a.im, b.im)),
    subtract=lambda a, b: Complex(_sum(a.re, b.re, -1), _sum(a.im, b.im, -1)),
    multiply=_product,
    divide=_quotient,
    negative=lambda z: Complex(-z.re, -z.im),
    positive=lambda z: z,
    conjugate=lambda z: Complex(z.re, -z.im),
    conj=lambda z: Complex(z.re, -z.im),
    real=lambda z: z.parts[0],
    imag=lambda z: z.parts[1],
    ones_like=lambda z, dtype=None: np.zeros_like(z) + 1,
    equal=lambda a, b: np.logical_and(*(part == 0 for part in (a - b).parts)),
    not_equal=lambda a, b: ~(a == b),
    isnan=lambda z: np.logical_or(*map(np.isnan, z.parts)),
    isfinite=lambda z: np.logical_and(*map(np.isfinite, z.parts)),
    iscomplexobj=lambda z: True,
    isrealobj=lambda z: False,
)
