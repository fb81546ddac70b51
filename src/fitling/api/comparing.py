"""`compare`: which of several models the same data support."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from fitling.api.fits import Fits
from fitling.api.result import Fit
from fitling.errors import FitlingError
from fitling.infer.goodness import Goodness

if TYPE_CHECKING:
    import pandas


def compare(*fits: Fit | Fits) -> pandas.DataFrame:
    """A row for each fit to the same data, with its criteria. The lowest AIC is best.

    `p_value` tests each fit against the one before it, which holds only if one is a special case
    of the other. It is an F test where the noise is estimated, and otherwise a likelihood ratio.
    The result of `fit_many` counts as one fit, so this also tests whether a parameter is shared.

    Examples
    --------
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> found = fl.compare(fl.fit("a * x", x, y), fl.fit("a * x + b", x, y))
    >>> found["aic"].round(1).tolist(), round(float(found["p_value"][1]), 2)
    ([-0.9, 1.0], 0.82)
    """
    import pandas

    if len(fits) < 2 or not all(isinstance(fit, Fit | Fits) for fit in fits):
        raise FitlingError("compare takes two fits or more, as in fl.compare(small, large).")
    ones = [fit._template if isinstance(fit, Fits) else fit for fit in fits]
    each = [fit._as_one() if isinstance(fit, Fits) else fit._known_goodness() for fit in fits]
    kinds = [
        (fit._targets, "residuals" in fit.plan.choices, float(own.estimates_noise))
        for fit, own in zip(ones, each, strict=True)
    ]
    for number, (fit, own, kind) in enumerate(zip(ones, each, kinds, strict=True), 1):
        if np.isnan(own.log_likelihood):
            raise FitlingError(f"The {fit.loss_name} is no likelihood, so it has no criteria.")
        if own.points != each[0].points or not math.isclose(own.signature, each[0].signature):
            raise FitlingError(f"Fit {number} has other y, sigma or weights than the first.")
        if kind != kinds[0]:
            raise FitlingError(
                f"Fit {number} has another loss, absolute_sigma or x_sigma than the first."
            )
    table = {
        "model": [fit.name for fit in ones],
        "parameters": [int(own.points - own.dof) for own in each],
        "dof": [int(own.dof) for own in each],
        **{
            name: [float(getattr(own, name)) for own in each]
            for name in ("log_likelihood", "aic", "bic")
        },
        "p_value": [math.nan, *itertools.starmap(_p_value, itertools.pairwise(each))],
    }
    return pandas.DataFrame(table)


def _p_value(one: Goodness, other: Goodness) -> float:
    from scipy.special import chdtrc, fdtrc

    large, small = sorted([one, other], key=lambda goodness: float(goodness.dof))
    if not (more := small.dof - large.dof):
        return math.nan
    if not large.estimates_noise:
        return float(chdtrc(more, max(2 * (large.log_likelihood - small.log_likelihood), 0)))
    if not large.chi2:
        return 0.0 if small.chi2 and large.dof else math.nan
    ratio = (small.chi2 - large.chi2) / more / (large.chi2 / large.dof)
    return float(fdtrc(more, large.dof, max(ratio, 0)))
