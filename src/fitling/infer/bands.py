"""Where the true curve lies, and where a new point will."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.uncertainty import Uncertainty
from fitling.models.predictor import Predictor


@np.errstate(all="ignore")
def curve_error(
    predictor: Predictor, fixed: Collection[str], uncertainty: Uncertainty, x: ArrayLike
) -> Array:
    """The standard error of each number in the prediction."""
    slopes = predictor.slopes(x, fixed)
    null = uncertainty.directions[uncertainty.is_null].T
    is_open = (abs(slopes @ null) > 1e-6 * (abs(slopes) @ abs(null))).any(axis=-1)
    return np.where(is_open, np.inf, np.hypot.reduce(slopes @ uncertainty.root.T, -1, initial=0))


def band_of_numbers(
    centre: Array, error: Array, uncertainty: Uncertainty, level: float, is_for_a_point: bool
) -> tuple[Array, Array]:
    from scipy.special import stdtrit

    if is_for_a_point and np.isnan(uncertainty.noise):
        raise FitlingError(
            "A quantile's curve does not say where a new point will lie. For that, fit two, such "
            "as fl.quantile_loss(0.025) and fl.quantile_loss(0.975)."
        )
    error = np.hypot(error, uncertainty.noise) if is_for_a_point else error
    reach = stdtrit(max(float(uncertainty.freedom), 1), (1 + level) / 2) * error
    return centre - reach, centre + reach


@np.errstate(all="ignore")
def band_of_counts(
    centre: Array, error: Array, level: float, is_for_a_point: bool
) -> tuple[Array, Array]:
    """A mean is positive, so its error is a factor. A new count is negative binomial about it."""
    from scipy import special

    mean = np.maximum(centre, 1e-300)
    if not is_for_a_point:
        logarithm = special.ndtri((1 + level) / 2) * error / mean
        # Where the mean is lost in its error, the factor would be beyond all reason.
        rise = np.minimum(np.expm1(logarithm), 4 * logarithm)
        return mean * np.exp(-logarithm), mean * (1 + rise)
    from scipy.stats import nbinom

    excess = np.maximum(error**2 / mean, 1e-9)
    low, high = nbinom.interval(level, mean / excess, 1 / (1 + excess))
    return np.where(np.isinf(error), 0, low)[()], np.where(np.isinf(error), np.inf, high)[()]
