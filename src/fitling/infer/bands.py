"""Where the true curve lies, and where a new point will."""

from __future__ import annotations

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.uncertainty import Uncertainty


def band_of_numbers(
    centre: Array, error: Array, uncertainty: Uncertainty, level: float, is_for_a_point: bool
) -> tuple[Array, Array]:
    if is_for_a_point and np.isnan(uncertainty.noise):
        raise FitlingError(
            "This loss does not say where a new point will lie. For that, fit two curves, such "
            "as fl.quantile_loss(0.025) and fl.quantile_loss(0.975)."
        )
    error = np.hypot(error, uncertainty.noise) if is_for_a_point else error
    reach = uncertainty.reach(level) * error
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


@np.errstate(all="ignore")
def band_of_shares(centre: Array, error: Array, reach: Array) -> tuple[Array, Array]:
    """A probability's error is taken in the log of the odds, where it has no ends to pass."""
    from scipy.special import expit, logit

    share = np.clip(centre, 1e-300, 1 - 1e-16)
    distance = reach * error / (share * (1 - share))
    return expit(logit(share) - distance), expit(logit(share) + distance)
