"""A sum of peaks of one shape over a polynomial, as a plain function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitling.errors import FitlingError, suggest
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.models.calls import quietly
from fitling.models.parameters import Unknown, parameters_of

Function = Callable[..., Tensor]


def gaussian(x: Tensor, height: Tensor, centre: Tensor, width: Tensor) -> Tensor:
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def lorentzian(x: Tensor, height: Tensor, centre: Tensor, width: Tensor) -> Tensor:
    return height / (1 + ((x - centre) / width) ** 2)


def voigt(x: Tensor, height: Tensor, centre: Tensor, width: Tensor, gamma: Tensor) -> Tensor:
    from scipy.special import voigt_profile

    return height / voigt_profile(0.0, width, gamma) * voigt_profile(x - centre, width, gamma)


def pseudo_voigt(x: Tensor, height: Tensor, centre: Tensor, width: Tensor, share: Tensor) -> Tensor:
    squares = ((x - centre) / width) ** 2
    return height * (share / (1 + squares) + (1 - share) * np.exp(-np.log(2) * squares))


_NAMED = {shape.__name__: shape for shape in (gaussian, lorentzian, voigt, pseudo_voigt)}


@dataclass(frozen=True)
class PeakShape:
    function: Function
    """Of x and one peak's parameters."""
    names: tuple[str, ...]
    amplitude: str
    name: str
    is_ours: bool

    @staticmethod
    def of(shape: str | Function, x: Array) -> PeakShape:
        """A user's function gets a height, if it has no parameter that scales it."""
        if not callable(shape):
            if not isinstance(shape, str) or shape not in _NAMED:
                raise FitlingError(f"No shape is named {shape!r}. {suggest(str(shape), _NAMED)}")
            return PeakShape(_NAMED[shape], _names(_NAMED[shape]), "height", shape, True)
        names, name = _names(shape), getattr(shape, "__name__", "shape")
        if "background" in names or not names:
            raise FitlingError("A shape is f(x, centre, width, ...): one peak, with no background.")
        if amplitude := _amplitude(shape, names, x):
            return PeakShape(shape, names, amplitude, name, False)
        if "height" in names:
            raise FitlingError("The shape has a height, but twice that does not double the peak.")

        @functools.wraps(shape, updated=())
        def scaled(x: Tensor, height: Tensor, *others: Tensor) -> Tensor:
            return height * shape(x, *others)

        return PeakShape(scaled, ("height", *names), "height", name, False)

    def summed(self, count: int, degree: int | None, ends: tuple[float, float]) -> Function:
        """The polynomial is in a u that runs from -1 to 1 between the ends, lowest power first."""
        peak, is_ours, size = self.function, self.is_ours, len(self.names)
        middle, half = sum(ends) / 2, (ends[1] - ends[0]) / 2

        @functools.wraps(peak, updated=())  # So that tracing reaches into a user's shape.
        def peaks(x: Tensor, *theta: Tensor) -> Tensor:
            total = 0.0
            for power in range(-1 if degree is None else degree, -1, -1):
                total = total * (x - middle) / half + theta[size][power]
            if is_ours:
                return total + np.sum(peak(np.expand_dims(x, -1), *theta[:size]), axis=-1)
            for k in range(count):
                total = total + peak(x, *(values[k] for values in theta[:size]))
            return total

        names = "x", *self.names, *["background"] * (degree is not None)
        arguments = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
        peaks.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
        peaks.__name__ = f"{self.name} peaks"
        return peaks

    def bounds(self, x: Array) -> dict[str, tuple[float, float]]:
        """Those that keep a peak from becoming one point's spike, or part of the background."""
        values, span = np.unique(x), float(np.ptp(x))
        limits = {
            "centre": (values[0] - span / 20, values[-1] + span / 20),
            "width": (np.quantile(np.diff(values), 0.1) / 4, span),
            "gamma": (0, span),
            "share": (0, 1),
        }
        return {name: limits[name] for name in self.names if self.is_ours and name in limits}


def _names(function: Function) -> tuple[str, ...]:
    """Those with a default keep it."""
    found = parameters_of(function, None, inputs=1)
    return tuple(name for name, value in found.items() if isinstance(value, Unknown))


def _amplitude(function: Function, names: tuple[str, ...], x: Array) -> str | None:
    """The parameter that doubles the function when it is doubled."""
    x = np.linspace(x.min(), x.max(), 16)
    for size in (np.median(x), np.ptp(x), 0.7):
        values = size * np.linspace(1, 1.1, len(names))
        with quietly():
            once = function(x, *values)
            twice = [function(x, *(values + values * unit)) for unit in np.eye(len(names))]
        if np.isfinite(once).all() and np.any(once):
            doubled = (np.allclose(curve, 2 * once, 1e-9, 0) for curve in twice)
            return next((name for name, does in zip(names, doubled, strict=True) if does), None)
    return None
