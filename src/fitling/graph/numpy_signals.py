"""NumPy's functions of a whole curve: convolution, transforms, integrals and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitling.graph.numpy_shapes import along, take
from fitling.graph.symbolic import REWRITES, Untraceable, contains_traced, rewrites
from fitling.graph.traced import ONE_EXAMPLE, Tensor, as_floats, lift, stop_gradient

_LONGEST_DIRECT_KERNEL, _LARGEST_RADIX, _LARGEST_DENSE_TRANSFORM = 400, 24, 128


@rewrites("convolve")
def _convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    a, v = sorted(as_floats([a, v]), key=len, reverse=True)
    last = len(v) - 1
    before, after = {"valid": (0, 0), "same": (len(v) // 2, last // 2), "full": (last, last)}[mode]
    if len(v) <= _LONGEST_DIRECT_KERNEL or a.node.per_example or v.node.per_example:
        return sliding_window_view(np.pad(a, (before, after)), len(v)) @ v[::-1]
    size = _smooth_size(len(a) + last)
    full = np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(v, size), size)
    return full[last - before : len(a) + after]


@rewrites("correlate")
def _correlate(a: Tensor, v: Tensor, mode: str = "valid") -> Tensor:
    a, v = as_floats([a, v])
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _correlate(v, a, mode)[::-1]


def _smooth_size(least: int) -> int:
    """One with only small factors."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))


def _turns(counts: Any, whole: int) -> Any:
    return np.exp(-2j * np.pi * (counts % whole) / whole)


def _transform(z: Tensor) -> Tensor:
    """Along the last axis. Cooley and Tukey's splitting leaves products of small matrices."""
    *batch, size = z.shape
    steps = np.arange(size)
    radix = max(k for k in range(1, _LARGEST_RADIX + 1) if size % k == 0)
    if radix == size or (radix == 1 and size <= _LARGEST_DENSE_TRANSFORM):
        return z @ _turns(np.outer(steps, steps), size)
    if radix == 1:
        # Bluestein's way with a large prime: a convolution, of any length that suits.
        chirp, padded = _turns(steps**2, 2 * size), _smooth_size(2 * size - 1)
        kernel = np.concatenate([chirp, np.zeros(padded - 2 * size + 1), chirp[:0:-1]]).conj()
        return np.fft.ifft(np.fft.fft(z * chirp, padded) * np.fft.fft(kernel))[..., :size] * chirp
    first = _turns(np.outer(steps[:radix], steps[:radix]), radix)
    rows = np.moveaxis(np.tensordot(first, z.reshape(*batch, radix, -1), (1, -2)), 0, -2)
    rest = _transform(rows * _turns(np.outer(steps[:radix], steps[: size // radix]), size))
    return rest.swapaxes(-1, -2).reshape(*batch, size)


def _fitted_to(a: Tensor, size: int) -> Tensor:
    lacking = max(size - a.shape[-1], 0)
    return np.pad(a[..., :size], [(0, 0)] * (a.ndim - 1) + [(0, lacking)])


@rewrites("fft.fft")
def _fft(a: Tensor, n: int | None = None, axis: int = -1) -> Tensor:
    a = np.moveaxis(a, axis, -1)
    return np.moveaxis(_transform(_fitted_to(a, n or a.shape[-1])), -1, axis)


@rewrites("fft.ifft")
def _ifft(a: Tensor, n: int | None = None, axis: int = -1) -> Tensor:
    return np.conj(_fft(np.conj(a), n, axis)) / (n or a.shape[axis])


@rewrites("fft.rfft")
def _rfft(a: Tensor, n: int | None = None, axis: int = -1) -> Tensor:
    return along(_fft(a, n, axis), axis, slice((n or a.shape[axis]) // 2 + 1))


@rewrites("fft.irfft")
def _irfft(a: Tensor, n: int | None = None, axis: int = -1) -> Tensor:
    """The missing half mirrors the given one, so each term that has a mirror counts twice."""
    a = np.moveaxis(a + 0j, axis, -1)
    steps = np.arange((size := n or 2 * (a.shape[-1] - 1)) // 2 + 1)
    doubled = _fitted_to(a, len(steps)) * np.where(2 * steps % size, 2.0, 1.0)
    return np.moveaxis(_ifft(doubled, size).real, -1, axis)


def _curve(y: Tensor, axis: int) -> Tensor:
    if not np.ndim(y) or np.shape(y)[axis] < 2:
        raise Untraceable(ONE_EXAMPLE)
    return np.moveaxis(y, axis, -1)


def trapezoids(y: Tensor, x: Tensor = None, dx: Tensor = 1.0, axis: int = -1) -> Tensor:
    """The area over each step, along the last axis."""
    y = _curve(y if hasattr(y, "shape") else lift(y), axis)
    steps = dx if x is None else np.diff(_curve(x, axis if np.ndim(x) > 1 else 0))
    return (y[..., 1:] + y[..., :-1]) * (steps / 2)


REWRITES["trapezoid"] = REWRITES["trapz"] = lambda *curve, **options: np.sum(
    trapezoids(*curve, **options), axis=-1
)


@rewrites("gradient")
def _gradient(f: Tensor, spacing: Tensor = 1.0, axis: int = 0, edge_order: int = 1) -> Tensor:
    f = _curve(f, axis)
    steps = np.diff(spacing) if np.ndim(spacing) else spacing * np.ones(f.shape[-1] - 1)
    slopes = np.diff(f) / steps
    share = steps[:-1] / (steps[:-1] + steps[1:])
    inner = slopes[..., :-1] + share * np.diff(slopes)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return np.moveaxis(np.concatenate([first, inner, last], axis=-1), -1, axis)


@rewrites("unwrap")
def _unwrap(p: Tensor, period: float = 2 * np.pi) -> Tensor:
    turns = np.rint(np.diff(p := _curve(p, -1)) / period)
    return p - period * np.cumsum(np.pad(turns, [(0, 0)] * (p.ndim - 1) + [(1, 0)]), axis=-1)


@rewrites("searchsorted")
def _searchsorted(a: Tensor, v: Tensor, side: str = "left") -> Tensor:
    """A binary search, of as many steps as the longest takes."""
    if not contains_traced([a, v]):
        return np.searchsorted(a, v, side)  # type: ignore[call-overload]
    a, v = map(stop_gradient, as_floats([a, v]))
    is_past = np.less if side == "left" else np.less_equal
    found, left = lift(np.zeros(v.shape), v), len(a) + 1
    while half := left // 2:
        found = found + np.where(is_past(entries(a, found + (half - 1)), v), float(half), 0)
        left -= half
    return found


def entries(table: Tensor, at: Tensor) -> Tensor:
    return take(table, at) if contains_traced(at) else table[np.asarray(at, int)]


def interval_of(x: Tensor, knots: Tensor) -> Tensor:
    """The position of the knot before x. The first and last intervals have no outer end."""
    if contains_traced(knots) or np.ptp(steps := np.diff(knots)) > 1e-12 * steps[0]:
        return (
            _searchsorted(knots[1:-1], x, "right") if len(knots) > 2 else np.zeros(np.shape(x), int)
        )
    at = np.floor((x - knots[0]) * (len(steps) / (knots[-1] - knots[0])))
    return np.where(at > 0, np.minimum(at, len(steps) - 1), 0)


@rewrites("interp")
def _interp(x: Tensor, xp: Tensor, fp: Tensor, left: Tensor = None, right: Tensor = None) -> Tensor:
    xp, fp = (lift(a) if contains_traced(a) else np.asarray(a, float) for a in (xp, fp))
    at, slopes = interval_of(x, xp), np.diff(fp) / np.diff(xp)
    inside = entries(fp, at) + entries(slopes, at) * (x - entries(xp, at))
    below, above = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(x < xp[0], below, np.where(x > xp[-1], above, inside))


REWRITES["digitize"] = lambda x, bins, right=False: _searchsorted(
    bins, x, "left" if right else "right"
)
