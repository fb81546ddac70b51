"""`fit_peaks`: a sum of peaks, with as many as the data support."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.arguments import Constraints, runtime_for, suited
from fitling.api.fitting import fit
from fitling.api.points import Points, inputs_of
from fitling.api.result import Fit
from fitling.data.examples import check_indexes
from fitling.data.form import shape_of
from fitling.data.rows import Data
from fitling.errors import FitlingError, check_count
from fitling.graph.node import Array
from fitling.infer.peak_measures import MEASURES, measured
from fitling.losses.criterion import Criterion
from fitling.losses.loss import mse_loss
from fitling.models.calls import quietly
from fitling.models.model import Model, Recipe
from fitling.models.parameters import unknown
from fitling.models.peak_shapes import Function, PeakShape
from fitling.models.readings import Readings
from fitling.report.text import listed
from fitling.solve.guess.counting import supported_terms
from fitling.solve.optimizers import levenberg_marquardt

MOST_PEAKS = 100
_ROOM_FOR_PEAKS = 12, 36, MOST_PEAKS


def fit_peaks(
    x: ArrayLike,
    y: ArrayLike,
    shape: str | Function = "gaussian",
    count: int | None = None,
    background: int | None = 1,
    *,
    loss: Criterion = mse_loss,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
) -> Fit:
    """Fits peaks, or dips, over a polynomial. `params` and `table()` list them in order of x.

    The arguments not listed here are those of `fit`.

    Parameters
    ----------
    shape : str or function
        "gaussian", "lorentzian", "voigt", "pseudo_voigt", or one peak as `f(x, centre, ...)`.
    count : int, optional
        By default, peaks are added while the data support them.
    background : int or None
        The polynomial's degree, or None for no background.

    Examples
    --------
    >>> x = np.linspace(0, 10, 200)
    >>> y = 3 * np.exp(-((x - 4) ** 2)) + np.exp(-4 * (x - 7) ** 2) + 0.01 * np.sin(x**3)
    >>> fl.fit_peaks(x, y).params["centre"].round(1)
    array([4., 7.])
    """
    for name, value, least in (("count", count, 1), ("background", background, 0)):
        if value is not None:
            check_count(name, value, least=least)
    if (count or 0) > MOST_PEAKS:
        raise FitlingError(f"fit_peaks takes up to {MOST_PEAKS} peaks, not {count}.")
    check_indexes({"x": x, "y": y, "weights": weights, "sigma": sigma})
    data = _spectrum(x, y, weights, sigma)
    peak, running = (
        PeakShape.of(shape, data.x),
        {"seed": seed, "engine": engine, "threads": threads},
    )
    spare = len(data) - (0 if background is None else background + 1)
    if (most := (spare - 1) // len(peak.names)) < (count or 1):
        raise FitlingError(f"{len(data)} points are too few for {count or 1} of these peaks.")
    for room in [count] if count else sorted({min(room, most) for room in _ROOM_FOR_PEAKS}):
        theta = _found(peak, room, background, data, loss, bool(count), **running)
        if (found := len(theta[peak.amplitude])) < room:
            break
    if not found:
        raise FitlingError("No peak stands out from the noise. To fit one anyway, give a count.")
    if found == MOST_PEAKS and not count:
        raise FitlingError(
            f"The data hold {MOST_PEAKS} peaks or more. Fit a part at a time, or give a count."
        )

    model = peak.summed(found, background, (data.x[0], data.x[-1]))
    is_up = theta[peak.amplitude] >= 0
    sides = np.where(is_up, 0, -np.inf), np.where(is_up, np.inf, 0)
    settings: dict[str, Any] = {"loss": loss, "weights": weights, "sigma": sigma, **running}
    settings |= {"absolute_sigma": absolute_sigma, "optimizer": levenberg_marquardt()}
    settings["bounds"] = {**peak.bounds(data.x), peak.amplitude: sides}
    result = fit(model, x, y, theta, **settings)
    if (np.diff((table := _table(peak, result, data.x))["centre"]) < 0).any():
        order = np.argsort(table["centre"])
        theta = {name: np.asarray(values) for name, values in result.params.items()}
        theta |= {name: theta[name][order] for name in peak.names}
        settings["bounds"][peak.amplitude] = [side[order] for side in sides]
        table = _table(peak, result := fit(model, x, y, theta, **settings), data.x)
    result.about |= {"peaks": table, "amplitude": peak.amplitude}
    result.message = "\n".join([result.message, *_doubts(table)])
    why = "you gave the count" if count else "one more gains no more than noise would"
    result.plan.choices["method"] = "Levenberg-Marquardt", "the model is a sum of peaks"
    result.plan.choices["start"] = f"{found} peaks, found one by one", why
    return result


def _doubts(table: dict[str, Array]) -> Iterator[str]:
    numbers, fwhm = np.arange(1, len(table["centre"]) + 1).astype(str), abs(table["fwhm"])
    if (is_vague := ~(table["height_stderr"] < abs(table["height"]) / 2)).any():
        yield f"The data do not establish the height of peak {listed(numbers[is_vague].tolist())}."
    is_stacked = np.diff(table["centre"]) < 0.25 * np.maximum(fwhm[1:], fwhm[:-1])
    if is_stacked.any():
        named = listed(
            numbers[np.append(is_stacked, False) | np.append(False, is_stacked)].tolist()
        )
        yield f"Peaks {named} lie on top of others. Another shape or background may need fewer."


def _spectrum(x: ArrayLike, y: ArrayLike, weights: Any, sigma: Any) -> Data:
    """The points that count, in order of x."""
    recipe = Recipe.bare(lambda x, a: a * x, x, None, ()).suited_to(x, y, shape_of(y), True)
    data = Points.of(recipe, x, y, weights, sigma, False).data
    if data.x.size != len(data) or data.y.size != len(data):
        raise FitlingError(
            "fit_peaks takes one number of x, and one real number of y, for each point."
        )
    columns = {name: values.ravel() for name, values in vars(data).items() if values is not None}
    data = replace(data, **columns)[np.argsort(columns["x"], kind="stable")]
    if data.x[0] == data.x[-1]:
        raise FitlingError("x has only one value, so it shows no peak.")
    return data


def _found(
    peak: PeakShape,
    room: int,
    degree: int | None,
    data: Data,
    loss: Criterion,
    wants_all: bool,
    **running: Any,
) -> dict[str, Array]:
    """θ for as many peaks as are needed, of those that there is room for."""
    shapes = dict.fromkeys(peak.names, unknown(room))
    shapes |= {} if degree is None else {"background": unknown(degree + 1)}
    recipe = Recipe.bare(peak.summed(room, degree, (data.x[0], data.x[-1])), data.x, shapes, ())
    recipe = recipe.suited_to(data.x, data.y, data.y.shape, True)
    points = Points.of(recipe, data.x, data.y, data.weights, data.sigma, False)
    start, constraints = recipe.start((), shapes), Constraints(peak.bounds(data.x), None)
    runtime = runtime_for(recipe, client=None, **running)

    def attempt(traced: Model) -> tuple[dict[str, Array], Array]:
        problem = constraints.problem_of(traced, loss, points.data_for(traced), start)
        vector, is_used = supported_terms(problem, room, suited(runtime, traced), wants_all)
        theta = dict(zip(shapes, problem.unflattened(vector), strict=True))
        return theta | {name: theta[name][is_used] for name in peak.names}, vector

    subject = points.subject(start, constraints.limits(start))
    return Readings(subject, running["engine"], functools.partial(inputs_of, [points])).fitted(
        attempt
    )


def _table(peak: PeakShape, result: Fit, x: Array) -> dict[str, Array]:
    theta, covariance = np.array([result.params[name] for name in peak.names]), result.covariance
    places = np.arange(theta.size).reshape(theta.shape).T
    with quietly():
        rows = [
            measured(peak.function, values, covariance[np.ix_(own, own)], np.unique(x))
            for values, own in zip(theta.T, places, strict=True)
        ]
    values, errors = np.transpose(rows, (1, 2, 0))
    table: dict[str, Any] = {}
    for name, value, error in zip(MEASURES, values, errors, strict=True):
        if peak.is_ours and name in peak.names:
            value, error = result.params[name], result.stderr[name]
        table |= {name: value, f"{name}_stderr": error}
    for name in (name for name in peak.names if name not in table):
        table |= {name: result.params[name], f"{name}_stderr": result.stderr[name]}
    return table
