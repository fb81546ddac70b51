"""SciPy's interpolators of one variable. Each becomes a table of polynomial pieces."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.graph.node import Array
from fitling.graph.numpy_signals import entries, interval_of
from fitling.graph.symbolic import Untraceable, contains_traced
from fitling.graph.traced import Tensor
from fitling.standins.arrays import as_array
from fitling.standins.failures import may_raise
from fitling.standins.known import known, plain
from fitling.standins.registry import ADAPTERS, Function, replaces, stands_for

_MOST_FITTED_KNOTS = 200


@dataclass(frozen=True)
class _Pieces:
    knots: Array
    terms: Tensor
    """The highest power first, with a column for each piece."""
    outside: Any
    """The values below and above the knots, "periodic", or None to carry the end pieces on."""

    def __call__(self, x: Tensor) -> Tensor:
        first, last = self.knots[[0, -1]]
        x = first + (x - first) % (last - first) if self.outside == "periodic" else x
        at = interval_of(x, self.knots)
        value = np.polyval([entries(row, at) for row in self.terms], x - entries(self.knots, at))
        if not isinstance(self.outside, tuple):
            return value
        return np.where(x < first, self.outside[0], np.where(x > last, self.outside[1], value))


def _pieces_of(spline: Any) -> _Pieces:
    from scipy.interpolate import BSpline, PPoly, UnivariateSpline, make_interp_spline

    outside: Any = None
    if isinstance(spline, UnivariateSpline):
        ends = tuple(spline(spline.get_knots()[[0, -1]]))
        outside = [None, (0, 0), (np.nan, np.nan), ends][spline.ext]
        spline = BSpline(*spline._eval_args)
    elif not isinstance(spline, BSpline | PPoly):
        degree = {"linear": 1, "spline": getattr(spline, "_spline", None)}.get(spline._kind)
        if degree is None:
            raise Untraceable(f"interp1d does not trace with the kind {spline._kind!r}.")
        if not (isinstance(fill := spline.fill_value, str)):
            fill = np.nan if spline.bounds_error else fill
            outside = fill if isinstance(fill, tuple) else (fill, fill)
        spline = make_interp_spline(spline.x, spline.y, 1) if degree == 1 else degree
    elif spline.extrapolate is not True:
        outside = spline.extrapolate or (np.nan, np.nan)
    if isinstance(spline, BSpline):
        knots, degree = np.unique(spline.t[spline.k : len(spline.t) - spline.k]), spline.k
        factorials = np.cumprod([1, *range(1, degree + 1)])
        terms = np.array([spline(knots[:-1], k) / factorials[k] for k in range(degree, -1, -1)])
    else:
        knots, terms = spline.x, spline.c
    if terms[0, 0].size > 1:
        raise Untraceable("An interpolator of several curves at once cannot be traced.")
    return _Pieces(knots, terms.reshape(len(terms), -1), outside)


class _Spline:
    def __init__(self, original: Any, copier: object = None) -> None:
        self._original = original

    def __call__(self, x: Tensor, nu: int = 0) -> Tensor:
        spline = self._original.derivative(nu) if nu else self._original
        if not contains_traced(x):
            return known(spline(plain(x)))
        pieces = _pieces_of(spline)
        return may_raise(pieces)(x) if getattr(spline, "bounds_error", False) else pieces(x)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        is_a_maker = name in ("derivative", "antiderivative")
        return (lambda *order: _Spline(found(*order))) if is_a_maker else found


ADAPTERS.update(dict.fromkeys(["PPoly", "BSpline", "UnivariateSpline", "interp1d"], _Spline))
_LINEAR_IN_Y = ("CubicSpline", "interp1d", "make_interp_spline", "InterpolatedUnivariateSpline")
_OTHERS = ("PchipInterpolator", "Akima1DInterpolator", "UnivariateSpline", "PPoly", "BSpline")


@replaces(*(f"scipy.interpolate.{name}" for name in (*_LINEAR_IN_Y, *_OTHERS)))
def _maker(original: Function) -> Function:
    def make(x: Any, y: Any, *arguments: Any, **options: Any) -> Callable[..., Tensor]:
        through = functools.partial(_made, original, x, arguments, options)
        if not contains_traced([x, y]):
            return _Spline(through(y))
        if contains_traced(x) or original.__name__ in _OTHERS or len(x) > _MOST_FITTED_KNOTS:
            raise Untraceable(f"{original.__name__} cannot be traced through these moving points.")
        # The spline is a sum of those through one point each.
        each = [_pieces_of(through(unit)) for unit in np.eye(len(x))]
        terms = np.stack([pieces.terms for pieces in each], axis=-1) @ as_array(y)
        return _Pieces(each[0].knots, terms, each[0].outside)

    return make


def _made(kind: Function, x: Any, arguments: Any, options: Any, y: Any) -> Any:
    return kind(plain(x), plain(y), *plain(arguments), **options)


@stands_for("scipy.interpolate.splev")
def _splev(x: Tensor, tck: Any, der: int = 0) -> Tensor:
    from scipy.interpolate import BSpline

    return (tck if isinstance(tck, _Spline) else _Spline(BSpline(*plain(tck))))(x, der)
