"""A start for a function that `curve_fit` can only call."""

from __future__ import annotations

import warnings

import numpy as np

from fitling.api.repeats import Function
from fitling.data.examples import is_all_finite
from fitling.graph.node import Array
from fitling.solve.guess.candidates import from_data_alone

_CANDIDATES, _FINALISTS = 3000, 8


@np.errstate(all="ignore")
def start_by_calling(
    f: Function, x: Array, y: Array, size: int, limits: Array | None
) -> Array | None:
    """A start for a function that can only be called: the best of some fits from random ones.

    None, which is SciPy's own start, if no other does better.
    """
    import scipy.optimize

    if not isinstance(x, np.ndarray) or not is_all_finite(x):
        return None
    lower, upper = (-np.inf, np.inf) if limits is None else limits
    count = int(np.clip(3e7 // y.size, 50, _CANDIDATES))
    draws = from_data_alone(np.random.default_rng(0), x.T if x.ndim > 1 else x, y)(count * size)

    def squares(theta: Array) -> float:
        try:
            return float(np.nan_to_num(np.sum((f(x, *theta) - y) ** 2), nan=np.inf, posinf=np.inf))
        except (ArithmeticError, ValueError, RuntimeError):
            return np.inf

    def polished(theta: Array | None) -> tuple[float, Array | None]:
        try:
            found = scipy.optimize.curve_fit(f, x, y, theta, bounds=(lower, upper))[0]
        except (ArithmeticError, ValueError, RuntimeError):
            return np.inf, None
        return squares(found), None if theta is None else found

    with warnings.catch_warnings(action="ignore"):
        least, _ = polished(None)
        candidates = np.clip(draws.reshape(count, size), lower, upper)
        finalists = sorted(candidates, key=squares)[:_FINALISTS]
        loss, best = min(map(polished, finalists), key=lambda pair: pair[0])
    return best if loss < least * (1 - 1e-6) - 1e-20 * np.sum(y * y) else None
