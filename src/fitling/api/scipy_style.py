"""`curve_fit`, which stands in for SciPy's."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api import repeats
from fitling.api.remarks import message_for
from fitling.api.repeats import Function, Points
from fitling.api.uncompiled import start_by_calling
from fitling.data.examples import as_numbers, check_indexes, in_row, is_all_finite, mask_of
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array, placeholder
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.loss import l2_loss
from fitling.losses.problem import DataProblem
from fitling.losses.terms import columns_of
from fitling.models.faithful import nudged
from fitling.models.model import Model
from fitling.models.parameters import as_list, parameters_of
from fitling.solve.path import solve
from fitling.solve.plan import MOST_PARAMETERS, TooFewPoints
from fitling.solve.request import Request
from fitling.solve.residuals import Residuals
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, is_converged

_POINTS_COMPARED = 10_000
_CALLS_BEFORE_COMPILING = 12
"""After this many fits of one function, a loop is likely, and compiling has paid for itself."""
_TOLERANCES = {"ftol", "xtol", "gtol", "epsfcn", "factor", "diag", "x_scale"}


class NotConverged(FitlingError, RuntimeError):
    """It is a RuntimeError too, because SciPy's curve_fit raises one."""


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: Function | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """SciPy's `curve_fit`, with exact derivatives, and a search for the start if `p0` is not given.

    `f(xdata, *params)` takes the whole array. Where it treats each point alone it is compiled;
    any other function is handed to SciPy. The arguments and results are SciPy's.

    Examples
    --------
    >>> popt, pcov = fl.curve_fit(lambda x, a, b: a * x + b, [0, 1, 2], [1.0, 3.1, 4.9])
    >>> popt.round(2)
    array([1.95, 1.05])
    """
    if method not in (None, "lm", "trf", "dogbox"):
        raise FitlingError(f"method is 'lm', 'trf' or 'dogbox', not {method!r}.")
    x, y, sigma = points = _points(xdata, ydata, sigma, check_finite, nan_policy)
    start = None if p0 is None else as_numbers(p0, "p0").ravel()
    size = len(parameters_of(f, None, inputs=1)) if start is None else len(start)
    limits = _limits(bounds, size, start, method)
    if y.size < size or not size:
        raise TooFewPoints(
            f"There are {y.size} data points for {size} parameters. A fit needs at least as many, "
            "and one or more."
        )

    is_ours = kwargs.keys() <= {"maxfev", "max_nfev", *_TOLERANCES}
    most_calls = kwargs.get("maxfev") or kwargs.get("max_nfev") or np.inf
    may_repeat = is_ours and not full_output and most_calls >= repeats.MOST_STEPS
    if may_repeat and (again := repeats.fit_again(f, points, start, limits, absolute_sigma)):
        return again

    def by_scipy(start: Array | None) -> tuple[Any, ...]:
        import scipy.optimize

        arguments = start, sigma, absolute_sigma, False, bounds, method, jac
        return scipy.optimize.curve_fit(f, x, y, *arguments, full_output=full_output, **kwargs)

    is_ours &= size <= MOST_PARAMETERS
    problem = _point_by_point(f, x, y, sigma, size, limits) if is_ours else None
    if problem is None or (solution := _fitted(problem, f, x, start, absolute_sigma)) is None:
        return by_scipy(start_by_calling(f, x, y, size, limits) if start is None else start)
    popt, calls = solution.thetas[0], len(solution.history["loss"])
    if sigma is not None and sigma.ndim == 2:
        return by_scipy(popt)  # Correlated errors tie the points together, so SciPy ends the fit.
    if not is_converged(solution.statuses)[0]:
        raise NotConverged(f"Optimal parameters not found: {message_for(problem, solution, None)}")
    if calls > most_calls:
        raise NotConverged(
            f"Optimal parameters not found: It takes more than maxfev = {most_calls} calls."
        )
    uncertainty = Uncertainty.of(problem, solution, Hardware())
    assert uncertainty
    pcov = uncertainty[0].covariance
    if uncertainty.is_null.any():
        from scipy.optimize import OptimizeWarning

        warning = OptimizeWarning("Covariance of the parameters could not be estimated")
        warnings.warn(warning, stacklevel=2)
    if not full_output:
        return popt, pcov
    details = {"nfev": calls, "fvec": (f(x, *popt) - y) / (1 if sigma is None else sigma)}
    return popt, pcov, details, message_for(problem, solution, None), 1


def _points(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> Points:
    """x, y and sigma as floats, less the points that are masked or to be omitted."""
    if nan_policy not in (None, "raise", "omit"):
        raise FitlingError(f"nan_policy is None, 'raise' or 'omit', not {nan_policy!r}.")
    if type(ydata) is not np.ndarray:
        check_indexes({"xdata": xdata, "ydata": ydata, "sigma": sigma})
    # Like SciPy, pass on any other object as it is: the function may know what to do with it.
    is_column = hasattr(xdata, "__array__") and np.ndim(xdata) == 1
    is_array = is_column or isinstance(xdata, list | tuple | np.ndarray)
    x, y = as_numbers(xdata, "xdata") if is_array else xdata, as_numbers(ydata, "ydata")
    if not y.size:
        raise FitlingError("ydata must not be empty.")
    if sigma is not None:
        sigma = as_numbers(sigma, "sigma")
        sigma = np.full(y.size, sigma.item()) if sigma.size == 1 else sigma
        if sigma.shape not in ((y.size,), (y.size, y.size)):
            raise FitlingError(f"sigma has incorrect shape {sigma.shape}, for {y.size} points.")
    if not (is_all_finite(y) and (not is_array or is_all_finite(x))):
        given = ydata, getattr(xdata, "T", None)
        masks = [in_row(mask) for values in given if (mask := mask_of(values)) is not None]
        if nan_policy == "omit":
            masks += [in_row(np.isnan(a).T) for a in (x, y)[not is_array :]]
        if masks:
            kept = ~np.any(masks, axis=0)
            x, y = x[..., kept], y[kept]
            sigma = None if sigma is None else sigma[np.ix_(*[kept] * sigma.ndim)]
        checks_x = is_array and check_finite is not False
        for name, values in [("ydata", y)] + [("xdata", x)] * checks_x:
            if not is_all_finite(values):
                raise FitlingError(
                    f"{name} must not contain infs or NaNs. To leave NaNs out, pass "
                    "nan_policy='omit'."
                )
    if sigma is not None and sigma.ndim == 1 and not (sigma > 0).all():
        row = np.argmin(sigma > 0)
        raise FitlingError(
            f"sigma is {sigma[row]} in row {row} (counting from 0). An uncertainty must be "
            "positive."
        )
    return x, y, sigma


def _limits(bounds: Any, size: int, start: Array | None, method: str | None) -> Array | None:
    """The lower and upper bounds as two rows, if there are any."""
    pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    pair = as_list(pair)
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
            f"The start p0[{np.argmax(outside)}] = {start[outside][0]} is outside its bounds."
        )
    if method == "lm" and np.isfinite(limits).any():
        raise FitlingError("Method 'lm' only works for unconstrained problems. Leave method out.")
    return limits


def _point_by_point(
    f: Function, x: Any, y: Array, sigma: Array | None, size: int, limits: Array | None
) -> DataProblem | None:
    """The problem with one point as an example, if the function can be read so."""
    if type(x) is not np.ndarray or y.ndim != 1 or x.ndim not in (1, 2) or len(y) not in x.shape:
        return None
    if sigma is not None and sigma.ndim == 2:
        sigma = np.sqrt(np.diagonal(sigma))
    if sigma is not None and not (is_all_finite(sigma) and sigma.min() > 0):
        return None
    is_by_column = x.shape[-1] == len(y)
    data = Data(np.ascontiguousarray(x.T) if is_by_column else x, y, None, sigma)
    point = columns_of(data)["x"]
    parameters = {f"p{k}": placeholder(f"p{k}", (), FLOAT64) for k in range(size)}
    try:
        # The comparison with a real call stands in for a second trace.
        function = f if is_by_column else lambda row, *theta: f(row[None], *theta)[0]
        output = spread(trace(function, [point, *parameters.values()], is_model=True, once=True))
        problem = DataProblem.of(Model(point, parameters, output, output), l2_loss, data)
    except Exception:
        return None  # Whatever the function cannot do with traced values, it may do with real ones.
    if limits is None:
        return problem
    return replace(problem, bounds=dict(zip(problem.parameters, map(tuple, limits.T), strict=True)))


def _fitted(
    problem: DataProblem, f: Function, x: Array, start: Array | None, absolute_sigma: bool
) -> Solution | None:
    """The fit, unless the graph turns out to be something else than the function."""
    given = {} if start is None else dict(zip(problem.parameters, start, strict=True))
    try:
        is_a_loop = next(Residuals.of(problem).uses) > _CALLS_BEFORE_COMPILING
        runtime = Runtime(Hardware("native" if is_a_loop else "auto"))
        request = Request(absolute_sigma=absolute_sigma, trusts_start=True)
        solution = solve(problem, given, request, runtime).finished()
    except FitlingError:
        if start is not None and not np.isfinite(f(x, *start)).all():
            raise
        return None
    some, is_same = slice(None, None, -(-problem.rows // _POINTS_COMPARED)), True
    sample = replace(problem, data=problem.data[some])
    try:
        # A slip can hide at the answer, where it leaves a parameter at 0 or its start.
        for theta in (solution.thetas[0], np.clip(nudged(solution.thetas[0]), *problem.limits)):
            with np.errstate(all="ignore"):
                real = f(x[..., some] if x.shape[-1] == problem.rows else x[some], *theta)
            traced = sample.predictions(theta[None], Hardware("numpy"))
            is_same &= np.shape(real) in ((), traced.shape)
            is_same &= np.allclose(real, traced, 0, 1e-9 * np.nanmax(abs(traced)), equal_nan=True)
    except Exception:
        return None
    if is_same and is_a_loop and x.shape[-1] == problem.rows:
        repeats.remember(f, problem)
    return solution if is_same else None
