"""Choosing among the optima that a search found, and naming the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem

_MOST_TIED, _MOST_KEPT, _MOST_ROWS = 24, 48, 512
_PLACES_BETWEEN = (0, 0.27, 0.5, 0.81)


@dataclass(frozen=True)
class Guess:
    theta: Array
    rival: Array | None = None
    """Another curve that fits about as well."""
    twin: Array | None = None
    """Other values that give the very same curve."""
    is_confirmed: bool = False
    """Whether several independent starts led here, which suggests that no better optimum hides."""
    spare: int | None = None
    """The position in θ of the amplitude of a term that the others could do without."""
    engine: str | None = None
    """If the search took the slopes row by row, the engine that is now ready to."""


def distinct(thetas: Array, losses: Array) -> tuple[Array, Array]:
    """The best starts of the one group, less repeats. Of those that tie, the smallest stay."""
    thetas, losses = thetas[0, np.isfinite(losses[0])], losses[0, np.isfinite(losses[0])]
    order = np.argsort(losses)
    thetas, losses = thetas[order], losses[order]
    resolution = 1e-7 * losses + 1e-22 * np.max(losses, initial=0)
    level = np.cumsum(np.diff(losses, prepend=losses[:1]) > resolution)
    kept: list[int] = []
    for k in np.lexsort((np.log(abs(thetas) + 1e-300).sum(axis=1), level)):
        tied = [other for other in kept if level[other] == level[k]]
        is_repeat = (abs(thetas[tied] - thetas[k]) <= 1e-3 * abs(thetas[k])).all(axis=1).any()
        if not is_repeat and len(tied) < (_MOST_TIED if level[k] == 0 else 1):
            kept.append(k)
        if len(kept) == _MOST_KEPT:
            break
    return thetas[kept], losses[kept]


def plainest(problem: DataProblem, thetas: Array, losses: Array, given: Array) -> Guess:
    """Among optima that tie, the one with the calmest curve between the data, then the least odd.

    On evenly spaced x, a wave ties with infinitely many faster ones.
    """
    y = problem.data.y
    rounding = 1e-20 * np.sum((y / problem.data.typical_error) ** 2)
    two_standard_errors = 4 / max(y.size - problem.size, 1)
    is_close = losses <= losses[0] * (1 + two_standard_errors) + rounding
    thetas, losses = thetas[is_close], losses[is_close]
    try:
        curves = _curves_between_the_data(problem, thetas)
    except FitlingError:
        return Guess(thetas[0])  # The model uses x as an index, so nothing lies between its values.
    wiggle = abs(np.diff(curves, axis=1)).sum(axis=1)
    is_tied = losses <= losses[0] * (1 + 1e-6) + rounding
    is_calm = is_tied & (wiggle <= wiggle[is_tied].min() * (1 + 1e-3))
    chosen = int(np.argmin(np.where(is_calm, _oddness(thetas, given), np.inf)))
    gap = abs(curves - curves[chosen]).max(axis=1) / (np.ptp(curves[chosen]) or 1)
    differs = (abs(thetas - thetas[chosen]) > 0.05 * abs(thetas[chosen])).any(axis=1)
    is_rival, is_twin = differs & (gap > 0.02), differs & (gap < 1e-5)
    rivals = thetas[is_rival][np.argsort(wiggle[is_rival])]
    return Guess(thetas[chosen], next(iter(rivals), None), next(iter(thetas[is_twin]), None))


def _curves_between_the_data(problem: DataProblem, thetas: Array) -> Array:
    x = problem.data.sample(_MOST_ROWS).x
    x = x[np.argsort(problem.model.points(x).reshape(len(x), -1)[:, 0])]
    if len(x) > 1 and not problem.model.whole:
        between = [x[:-1] + share * np.diff(x, axis=0) for share in _PLACES_BETWEEN]
        x = np.stack(between, axis=1).reshape(-1, *x.shape[1:])
    unset = dict.fromkeys(problem.parameters, np.zeros(()))
    predict = Rowwise([problem.model.x], [problem.prediction], unset, Hardware("numpy"))
    curves = [predict([x], problem.unflattened(theta))[0].ravel() for theta in thetas]
    return np.nan_to_num(curves, posinf=0, neginf=0)


def _oddness(thetas: Array, given: Array) -> Array:
    """Above all the distance from the given values; then minus signs, and large sizes."""
    distance = np.nansum(abs(thetas - given) / (abs(thetas) + abs(given)), axis=1)
    sizes = np.log(abs(thetas) + 1e-3 * abs(thetas).max(axis=0) + 1e-300)
    return 100 * distance + (thetas < 0).sum(axis=1) + sizes.sum(axis=1)
