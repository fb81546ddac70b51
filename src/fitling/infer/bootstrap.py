"""Bootstrap intervals: the spread of many fits to data like those that were measured."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.valley import Valley
from fitling.losses.problem import DataProblem

DRAWS = 2000
_CELLS_AT_ONCE = 2**19


def bootstrapped(valley: Valley, group: int) -> Array:
    """θ for each draw whose fit succeeds."""
    problem, rng = valley.problem.group(group), np.random.default_rng(valley.runtime.seed)
    fitted = problem.predictions(
        valley.thetas[[group]], replace(valley.runtime.hardware, engine="numpy")
    )
    at_once = max(_CELLS_AT_ONCE // sum(array.size for array in problem.arrays), 1)
    found = []
    for done in range(0, DRAWS, at_once):
        count, rows = min(at_once, DRAWS - done), problem.rows
        if problem.loss.reweighting:
            y = _new_targets(problem, fitted, float(valley.uncertainty.freedom[group]), count, rng)
            named = {k: a for k, a in problem.data.named.items() if k != "y"}
            tiled = {k: np.tile(a, (count, *[1] * (a.ndim - 1))) for k, a in named.items()}
            data = Data(y=np.ascontiguousarray(y.reshape(-1, *y.shape[2:]), fitted.dtype), **tiled)
        else:
            data = problem.data[rng.integers(rows, size=count * rows)]
        spans = np.column_stack([np.arange(count) * rows, np.full(count, rows)])
        found.append(valley.refitted(replace(problem, data=data, spans=spans), group))
    thetas = np.concatenate(found)
    return thetas[np.isfinite(thetas).all(axis=1)]


@np.errstate(all="ignore")
def _new_targets(
    problem: DataProblem, fitted: Array, freedom: float, count: int, rng: np.random.Generator
) -> Array:
    y, loss = problem.data.y, problem.loss
    shape, precisions = (count, *y.shape), np.broadcast_to(problem.data.precisions, y.shape)
    is_live = precisions > 0
    if loss.targets == "counts":
        return np.where(
            is_live, rng.poisson(np.maximum(fitted, 0) * precisions, shape) / precisions, y
        )
    if loss.targets == "shares":
        trials = np.maximum(np.rint(precisions), 1).astype(int)
        return rng.binomial(trials, np.clip(fitted, 0, 1), shape) / trials
    if np.isinf(freedom):
        errors = rng.standard_normal(shape)
    else:
        residuals = ((y - fitted) * np.sqrt(precisions))[is_live]
        size = np.sqrt(np.sum(residuals**2) / freedom)
        if loss.is_squared:
            residuals = residuals - residuals.mean()
        # The fit has shrunk the residuals, and their true size is itself in doubt.
        factor = size / residuals.std() if loss.is_squared else (len(residuals) / freedom) ** 0.5
        doubt = np.sqrt(freedom / rng.chisquare(freedom, (count, *[1] * y.ndim)))
        picks = rng.integers(len(residuals), size=shape, dtype=np.int32)
        errors = np.nan_to_num(factor * residuals).take(picks)
        errors *= doubt
    errors *= np.where(is_live, precisions**-0.5, 0)
    return np.add(errors, np.where(is_live, fitted, y), out=errors)


def percentiles(draws: Array, estimates: Array, level: float) -> Array:
    """The low and high ends for each column, with Efron's correction for the draws' bias."""
    from scipy.special import ndtr, ndtri

    counts = np.sum(~np.isnan(draws), axis=0)
    if counts.min() < DRAWS / 2:
        raise FitlingError(
            "Most of the bootstrap's fits failed, or gave no number. Try method='profile'."
        )
    # Draws that rest on a bound with the estimate are no sign of bias.
    below = np.clip(
        0.5, *(np.sum(side(draws, estimates), 0) / counts for side in (np.less, np.less_equal))
    )
    shares = ndtr(2 * ndtri(below) + ndtri((1 + level) / 2) * np.array([[-1], [1]]))
    ranks = np.clip(np.rint(shares * (counts + 1)), 1, counts)
    return np.take_along_axis(np.sort(draws, axis=0), ranks.astype(int) - 1, axis=0).T
