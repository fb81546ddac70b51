"""`compare`: which of several models the same data support."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from fitling.api.result import Fit
from fitling.errors import FitlingError
from fitling.infer.goodness import Goodness

if TYPE_CHECKING:
    import pandas


def compare(*fits: Fit) -> pandas.DataFrame:
    """A row for each fit to the same data, with its criteria. The lowest AIC is best.

    `p_value` tests each fit against the one before it, which holds only if one is a special case
    of the other. It is an F test where the noise is estimated, and otherwise a likelihood ratio.

    Examples
    --------
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> found = fl.compare(fl.fit("a * x", x, y), fl.fit("a * x + b", x, y))
    >>> found["aic"].round(1).tolist(), round(float(found["p_value"][1]), 2)
    ([-0.9, 1.0], 0.82)
    """
    import pandas

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise FitlingError("compare takes two fits or more, as in fl.compare(small, large).")
    columns = ("dof", "log_likelihood", "aic", "bic")
    table = {name: [getattr(fit, name) for fit in fits] for name in columns}
    each = [fit._known_goodness() for fit in fits]
    for number, (fit, own) in enumerate(zip(fits, each, strict=True), 1):
        is_alike = own.points == each[0].points and math.isclose(own.signature, each[0].signature)
        if not is_alike:
            raise FitlingError(f"Fit {number} has other y, sigma or weights than the first.")
        if fit._targets != fits[0]._targets or own.estimates_noise != each[0].estimates_noise:
            raise FitlingError(f"Fit {number} has another loss or absolute_sigma than the first.")
    tests = [_p_value(*pair) for pair in itertools.pairwise(each)]
    about = {"model": [fit.name for fit in fits], "parameters": [fit.size for fit in fits]}
    return pandas.DataFrame(about | table | {"p_value": [math.nan, *tests]})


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
