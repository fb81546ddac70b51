"""What is reported of a peak of any shape: its centre, height, width and area, with errors."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fitling.graph.node import Array

Curve = Callable[[Array], Array]
MEASURES = "centre", "height", "fwhm", "area"
_gauss_legendre = functools.cache(lambda: np.polynomial.legendre.leggauss(200))


@np.errstate(all="ignore")
def measured(peak: Callable[..., Array], theta: Array, covariance: Array, x: Array) -> Array:
    """A row of the measures, and a row of their standard errors. The search starts among x."""

    def measures(values: Array) -> Array:
        return _measures(lambda at: np.nan_to_num(peak(at, *values)), x)

    errors = np.sqrt(np.diagonal(covariance))
    if not np.isfinite(errors).all():
        return np.array([measures(theta), np.full(len(MEASURES), np.inf)])
    steps = np.minimum(errors / 10, 1e-2 * abs(theta) + 1e-6 * errors) + 1e-9 * abs(theta)
    changes = [measures(theta + step) - measures(theta - step) for step in np.diag(steps)]
    slopes = np.nan_to_num(np.transpose(changes) / (2 * steps))
    return np.array([measures(theta), np.sqrt(abs(np.vecdot(slopes @ covariance, slopes)))])


def _measures(curve: Curve, x: Array) -> Array:
    span = np.ptp(x)
    places = np.concatenate([[x[0] - span], x, [x[-1] + span]])
    for _ in range(6):
        best = int(np.clip(np.argmax(abs(curve(places))), 1, len(places) - 2))
        places = np.linspace(places[best - 1], places[best + 1], 65)
    height = curve(centre := places[32:33])[0]
    fwhm = _half_way(lambda d: curve(centre - d) / height, span)
    fwhm += _half_way(lambda d: curve(centre + d) / height, span)
    # The tangent brings a Lorentzian's tails within reach of a few nodes. A cusp has its own end.
    nodes, weights = _gauss_legendre()
    angles = np.pi / 4 * (nodes + 1)
    both_sides = sum(curve(centre + side * fwhm * np.tan(angles)) for side in (-1, 1))
    area = np.pi / 4 * fwhm * np.sum(weights * both_sides / np.cos(angles) ** 2)
    return np.array([centre[0], height, fwhm, area])


def _half_way(share: Curve, span: float) -> float:
    """The distance at which a share of the height first falls to a half."""
    distances = span * np.append(0, 2.0 ** np.arange(-40, 12))
    for _ in range(4):
        if not (is_below := (shares := share(distances)) < 0.5).any():
            return np.nan
        k = int(np.argmax(is_below))
        ends, distances = distances[[k, k - 1]], np.linspace(distances[k - 1], distances[k], 65)
    return float(np.interp(0.5, shares[[k, k - 1]], ends))
