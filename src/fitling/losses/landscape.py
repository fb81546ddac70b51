"""The loss around a θ, along one parameter or over two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem, Problem
from fitling.models.parameters import check_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_ALONG_A_LINE, _POINTS_ALONG_A_SIDE = 2001, 61
_MOST_ROWS = 20_000
_NUMBERS_AT_ONCE = 2**22


def plot_landscape(
    problem: Problem,
    theta: Array,
    path: Array | None,
    vary: str | Sequence[str] | None,
    ax: Axes | None,
) -> Axes:
    from fitling.report import plots

    names = problem.element_names()
    varied = [vary] if isinstance(vary, str) else list(vary or names[:2])
    check_names(varied, names, "vary")
    if len(set(varied)) != len(varied) or len(varied) > 2:
        raise FitlingError(f"vary names one parameter, or two different ones, not {varied}.")
    axes = [names.index(name) for name in varied]
    has_path = path is not None and path.shape[1:] == theta.shape
    stops = np.vstack([path, theta] if has_path else [theta])[:, axes]  # type: ignore[list-item]
    points = _POINTS_ALONG_A_LINE if len(axes) == 1 else _POINTS_ALONG_A_SIDE
    # A parameter that ends where it began, at 0, takes its range from the others.
    reach = np.maximum(np.ptp(stops, axis=0), abs(stops[-1]))
    reach = np.where(reach > 1e-9 * abs(theta).max(), reach, abs(theta).max() or 1)
    margins = reach * (0.5 if has_path else 1)
    grids = [
        np.linspace(low, high, points)
        for low, high in zip(stops.min(axis=0) - margins, stops.max(axis=0) + margins, strict=True)
    ]
    places = np.stack(np.meshgrid(*grids), axis=-1).reshape(-1, len(axes))
    heights = _losses(problem, theta, axes, np.vstack([places, stops]))
    if len(axes) == 1:
        return plots.loss_along(
            ax, varied[0], grids[0], heights[:points], stops[:, 0], heights[points:]
        )
    return plots.surface(ax, varied, grids, heights[: len(places)].reshape(points, points), stops)


def _losses(problem: Problem, theta: Array, axes: list[int], places: Array) -> Array:
    share = 1.0
    if isinstance(problem, DataProblem):
        share = min(_MOST_ROWS / problem.rows, 1) if problem.loss.is_sum else 1
        problem = problem.sample(_MOST_ROWS)
    evaluator, losses = Evaluator(problem, Hardware(), calls=len(places)), []
    for some in np.array_split(
        places, min(-(-len(places) * len(theta) // _NUMBERS_AT_ONCE), len(places))
    ):
        thetas = np.tile(theta, (len(some), 1))
        thetas[:, axes] = some
        losses.append(evaluator.losses(thetas))
    return np.concatenate(losses) / share
