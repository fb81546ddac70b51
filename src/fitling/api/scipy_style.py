"""`curve_fit`, which stands in for SciPy's."""

from __future__ import annotations

import functools
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api import repeats
from fitling.api.arguments import given_values, suited
from fitling.api.remarks import message_for
from fitling.api.repeats import Function, Points
from fitling.api.scipy_arguments import limits_of, points_of, whitener_of
from fitling.data.examples import as_numbers, column_names
from fitling.data.form import Form
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array
from fitling.graph.tracing import Varies
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.loss import l2_loss
from fitling.losses.problem import DataProblem
from fitling.models.model import Model, Recipe
from fitling.models.parameters import Start, Unknown, parameters_of
from fitling.models.readings import Readings
from fitling.models.subject import Subject
from fitling.report.progress import progress_bar
from fitling.solve.called import residuals_of
from fitling.solve.marquardt import Search
from fitling.solve.path import solve
from fitling.solve.plan import MOST_PARAMETERS, TooFewPoints
from fitling.solve.request import Request
from fitling.solve.residuals import Residuals
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, is_converged

_MOST_POINTS_WHITENED_IN_A_GRAPH = 256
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

    `f(xdata, *params)` takes the whole array. It is compiled if it can be, and else called as it
    is. The arguments and results are SciPy's.

    Examples
    --------
    >>> popt, pcov = fl.curve_fit(lambda x, a, b: a * x + b, [0, 1, 2], [1.0, 3.1, 4.9])
    >>> popt.round(2)
    array([1.95, 1.05])
    """
    if method not in (None, "lm", "trf", "dogbox"):
        raise FitlingError(f"method is 'lm', 'trf' or 'dogbox', not {method!r}.")
    if "args" in kwargs:
        raise FitlingError("'args' is not a supported keyword argument.")
    x, y, sigma = points = points_of(xdata, ydata, sigma, check_finite, nan_policy)
    start = None if p0 is None else as_numbers(p0, "p0").ravel()
    size = _count_of_parameters(f) if start is None else len(start)
    limits = limits_of(bounds, size, start, method)
    is_ours = kwargs.keys() <= {"maxfev", "max_nfev", *_TOLERANCES}
    most_calls = kwargs.get("maxfev") or kwargs.get("max_nfev") or np.inf
    may_repeat = is_ours and not full_output and most_calls >= repeats.MOST_STEPS
    if may_repeat and (again := repeats.fit_again(f, points, start, limits, absolute_sigma)):
        return again

    def by_scipy(start: Array | None) -> tuple[Any, ...]:
        import scipy.optimize

        arguments = start, sigma, absolute_sigma, False, bounds, method, jac
        return scipy.optimize.curve_fit(f, x, y, *arguments, full_output=full_output, **kwargs)

    if y.size == 1:  # The function may give residuals, to be brought to this one value.
        y = np.broadcast_to(
            y, np.shape(f(x, *np.ones(size) if start is None else start)) or 1
        ).copy()
        sigma = None if sigma is None else np.broadcast_to(sigma, y.shape).copy()
    cells = y.size * (1 + np.iscomplexobj(y))
    is_short = cells < size
    if is_short and limits is None and method in (None, "lm"):
        raise TooFewPoints(
            f"The number of func parameters={size} must not exceed the number of data "
            f"points={cells}."
        )
    if is_short or size > MOST_PARAMETERS or not (is_ours or start is None):
        return by_scipy(start)
    try:
        problem, solution = _fitted(f, (x, y, sigma), start, size, limits, absolute_sigma)
    except Varies:
        return by_scipy(start)
    if not is_ours:
        return by_scipy(solution.thetas[0])
    message = functools.partial(message_for, problem, solution, None)
    if solution.status is Status.NOT_CONVERGED:
        raise NotConverged(f"Optimal parameters not found: {message()}")
    if len(solution.history["loss"]) > most_calls:
        raise NotConverged(
            f"Optimal parameters not found: It takes more than maxfev = {most_calls} calls."
        )
    if not is_converged(solution.statuses)[0]:
        _warn(message())
    found = solution.thetas[0], _covariance(problem, solution)
    return (*found, _details(problem, solution), message(), 1) if full_output else found


def _count_of_parameters(f: Function) -> int:
    if not (count := len(parameters_of(f, None, inputs=1))):
        raise FitlingError("Unable to determine number of fit parameters.")
    return count


def _fitted(
    f: Function,
    points: Points,
    p0: Array | None,
    size: int,
    limits: Array | None,
    absolute_sigma: bool,
) -> tuple[DataProblem, Solution]:
    (x, y, sigma), engine = points, "auto"
    if sigma is not None and sigma.ndim == 2:
        whitener = whitener_of(sigma)
        f, y, sigma = _whitened(f, whitener), whitener @ y, None
        engine = "python" if len(y) > _MOST_POINTS_WHITENED_IN_A_GRAPH else engine
    form = Form(is_complex=np.iscomplexobj(y)).on(x, y.shape, may_be_columns=True, prefers=True)
    recipe, y = Recipe(f, None, FLOAT64, form=form), form.y_rows(y)
    recipe, rows = _with_rows(recipe, x, len(y))
    start: Start = {f"p{k}": Unknown(()) if p0 is None else p0[k, ...] for k in range(size)}
    ends = np.repeat([[-np.inf], [np.inf]], size, axis=1) if limits is None else limits
    is_a_loop = False

    def attempt(model: Model) -> tuple[tuple[DataProblem, Solution], Array]:
        nonlocal is_a_loop
        inputs = np.arange(float(len(y))) if model.whole or rows is None else rows
        problem = DataProblem.of(model, l2_loss, Data(inputs, y, None, sigma))
        if limits is not None:
            pairs = map(tuple, limits.T)
            problem = replace(problem, bounds=dict(zip(problem.parameters, pairs, strict=True)))
        is_a_loop = not model.calls and next(Residuals.of(problem).uses) > _CALLS_BEFORE_COMPILING
        runtime = suited(Runtime(Hardware("native" if is_a_loop else "auto")), model)
        request = Request(absolute_sigma=absolute_sigma, trusts_start=True)
        with progress_bar(None if model.calls else False) as show:
            runtime = replace(runtime, progress=show)
            solution = solve(problem, given_values(problem, start), request, runtime).finished()
        return (problem, solution), solution.thetas[0]

    subject = Subject(recipe, x, rows, y.shape, start, ends, is_whole=True)
    problem, solution = Readings(subject, engine).fitted(attempt)
    is_plain = type(x) is np.ndarray and x.ndim <= 2 and x.shape[-1:] == y.shape
    if is_a_loop and is_plain and not problem.model.whole:
        repeats.remember(f, problem)
    return problem, solution


def _with_rows(recipe: Recipe, x: Any, count: int) -> tuple[Recipe, Array | None]:
    """x with a point in each row, if it can be read so."""
    try:
        read = replace(recipe, columns=column_names(x))
        rows = as_numbers(read.inputs_in(x), "xdata")
    except (ValueError, TypeError):
        return recipe, None
    return (read, rows) if rows.shape[:1] == (count,) else (recipe, None)


def _whitened(f: Function, whitener: Array) -> Function:
    @functools.wraps(f, updated=())
    def function(x: Any, *theta: Any) -> Array:
        return whitener @ f(x, *theta)

    return function


def _warn(message: str) -> None:
    from scipy.optimize import OptimizeWarning

    warnings.warn(OptimizeWarning(message), stacklevel=4)


def _covariance(problem: DataProblem, solution: Solution) -> Array:
    each = Uncertainty.of(problem, solution, Hardware("numpy"))
    assert each
    covariance, null = each[0].covariance, each[0].directions[each[0].is_null]
    if len(null):
        _warn("Covariance of the parameters could not be estimated")
    # Where a parameter has no effect at all, SciPy gives up on the others too.
    is_lost = not problem.bounds and (np.count_nonzero(null, axis=1) == 1).any()
    return np.full_like(covariance, np.inf) if is_lost else covariance


def _details(problem: DataProblem, solution: Solution) -> dict[str, Any]:
    """MINPACK's account of the last Jacobian, from a QR factor with no pivoting."""
    data, size = problem.data, problem.size
    residuals = residuals_of(problem)
    measure = residuals.measurer(Hardware("numpy"), problem.arrays, by_qr=True, as_squares=False)
    factor = measure(Search(solution.thetas[0], *problem.limits, 0.0)).matrix
    errors = (
        problem.predictions(solution.thetas, Hardware("numpy")) - data.y
    ) * data.precisions**0.5
    fjac = np.zeros((size, errors.size))
    fjac[:, :size] = factor[:size, :size].T
    calls = problem.model.calls.count if problem.model.calls else len(solution.history["loss"])
    found = {"nfev": calls, "fvec": errors.ravel(), "fjac": fjac, "qtf": factor[:size, -1]}
    return found | {"ipvt": np.arange(size, dtype=np.int32)}
