"""The arguments of `curve_fit`, checked as SciPy checks them, and often in its words."""

from __future__ import annotations

from typing import Any

import numpy as np

from fitling.api.repeats import Points
from fitling.data.examples import as_numbers, check_indexes, in_row, is_all_finite, mask_of
from fitling.data.form import holds_complex
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.models.parameters import as_list
from fitling.models.subject import presented


def points_of(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> Points:
    """x, y and sigma, less the points that are masked or to be omitted."""
    if nan_policy == "propagate":
        raise FitlingError("`nan_policy='propagate'` is not supported by this function.")
    if nan_policy not in (None, "raise", "omit"):
        raise FitlingError("nan_policy must be one of {None, 'raise', 'omit'}.")
    if type(ydata) is not np.ndarray:
        check_indexes({"xdata": xdata, "ydata": ydata, "sigma": sigma})
    # Like SciPy, pass on any other object as it is: the function may know what to do with it.
    x = presented(xdata)
    y = np.asarray(ydata, complex) if holds_complex(ydata) else as_numbers(ydata, "ydata")
    if not y.size:
        raise FitlingError("ydata must not be empty.")
    if sigma is not None:
        sigma = as_numbers(sigma, "sigma")
        sigma = np.full(y.size, sigma.item()) if sigma.size == 1 else sigma
        if y.size > 1 and sigma.shape not in ((y.size,), (y.size, y.size)):
            raise FitlingError(f"sigma has incorrect shape {sigma.shape}, for {y.size} points.")
    is_array = isinstance(x, np.ndarray) and x.dtype == float
    is_series = hasattr(x, "iloc") and x.ndim == 1 and x.dtype.kind == "f"
    arrays = {"ydata": y} | ({"xdata": np.asarray(x)} if is_array or is_series else {})
    if not all(map(is_all_finite, arrays.values())):
        if nan_policy == "raise" and any(np.isnan(values).any() for values in arrays.values()):
            raise FitlingError("The input contains nan values.")
        given = ydata, getattr(xdata, "T", None)
        masks = [in_row(mask) for values in given if (mask := mask_of(values)) is not None]
        masks += [in_row(np.isnan(a).T) for a in arrays.values() if nan_policy == "omit"]
        if masks:
            kept = ~np.any(masks, axis=0)
            x, y = x[kept] if is_series else x[..., kept], y[kept]
            sigma = None if sigma is None else sigma[np.ix_(*[kept] * sigma.ndim)]
        checks_x = is_array and check_finite is not False
        for name, values in [("ydata", y)] + [("xdata", x)] * checks_x:
            if not is_all_finite(values):
                raise FitlingError(
                    f"{name} must not contain infs or NaNs. To leave NaNs out, pass "
                    "nan_policy='omit'."
                )
    if sigma is not None and sigma.ndim == 1:
        if not (is_usable := abs(sigma) > 0).all():
            row = np.argmin(is_usable)
            raise FitlingError(
                f"sigma is {sigma[row]} in row {row} (counting from 0). An uncertainty must be "
                "a number other than 0."
            )
        sigma = abs(sigma)
    return x, y, sigma


def limits_of(bounds: Any, size: int, start: Array | None, method: str | None) -> Array | None:
    """The lower and upper bounds as two rows, if there are any."""
    pair = as_list((bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds)
    if len(pair) == 2 and type(pair[0]) is type(pair[1]) is float and pair == [-np.inf, np.inf]:
        return None
    if len(pair) != 2 or any(np.size(limit) not in (1, size) for limit in pair):
        raise FitlingError(f"bounds is a pair (lower, upper), each one number or {size} of them.")
    lower, upper = limits = np.array([np.broadcast_to(limit, size) for limit in pair], float)
    if np.isnan(limits).any():
        raise FitlingError("A bound is None or NaN. For no bound, write -np.inf or np.inf.")
    if not (lower < upper).all():
        raise FitlingError("Each lower bound must be strictly less than each upper bound.")
    if start is not None and (outside := (start < lower) | (start > upper)).any():
        raise FitlingError(
            "Initial guess is outside of provided bounds: "
            f"p0[{np.argmax(outside)}] is {start[outside][0]}."
        )
    if method == "lm" and np.isfinite(limits).any():
        raise FitlingError("Method 'lm' only works for unconstrained problems. Leave method out.")
    return limits


def whitener_of(covariance: Array) -> Array:
    """The matrix that makes errors with this covariance independent, and of size 1."""
    try:
        return np.linalg.inv(np.linalg.cholesky(covariance))
    except np.linalg.LinAlgError:
        raise FitlingError("`sigma` must be positive definite.") from None
