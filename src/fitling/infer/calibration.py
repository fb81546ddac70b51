"""Reading x back from y, with the interval of the x at which the reading is no surprise."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.report.text import figure, listed

Surprise = Callable[[Array], Array]
"""For each x: the curve less the reading, in units of how far apart those may be."""
_INSIDE, _IN_A_ZOOM, _ZOOMS = 401, 33, 11


@np.errstate(all="ignore")
def read_back(surprise: Surprise, low: float, high: float, what: str) -> tuple[float, float, float]:
    """The curve was fitted from `low` to `high`. An x beyond is taken only if none lies between."""
    away = (high - low) * np.geomspace(1e-3, 1e9, 240)
    near_zero = np.outer([low, high], np.geomspace(1e-12, 1, 240)).ravel()
    grid = np.unique(
        [*np.linspace(low, high, _INSIDE), *(low - away), *(high + away), *near_zero, 0]
    )
    values = surprise(grid)
    crossings = np.flatnonzero(
        (np.sign(values[:-1]) * np.sign(values[1:]) <= 0) & (np.diff(values) != 0)
    )

    def root_after(k: int) -> float:
        return _edge(lambda x: np.sign(surprise(x)) == np.sign(values[k]), grid[k], grid[k + 1])

    beyond = np.maximum(np.maximum(low - grid[crossings + 1], grid[crossings] - high), 0)
    roots: list[float] = []
    for k, distance in sorted(zip(crossings, beyond, strict=True), key=lambda pair: pair[1]):
        if (roots and distance) or len(roots) > 8:
            break
        root = grid[k] if values[k] == 0 else root_after(int(k))
        # The sign also changes at a pole.
        is_a_root = abs(surprise(np.array([root]))[0]) <= 1e-3 * abs(values[k : k + 2]).max()
        roots += [root] * bool(
            is_a_root and not np.isclose(root, roots, 0, 1e-9 * (high - low)).any()
        )
    if not roots:
        raise FitlingError(f"The curve never reaches {what}, so no x can be read from it.")
    if roots[1:]:
        raise FitlingError(
            f"The curve reaches {what} more than once, at x = {listed(list(map(figure, roots)))}. "
            "Fit a stretch on which it only rises or only falls."
        )

    def end(outward: Array, values: Array, otherwise: float) -> float:
        if not len(failed := np.flatnonzero(~(abs(values) <= 1))):
            return otherwise
        last = outward[failed[0] - 1] if failed[0] else roots[0]
        return _edge(lambda x: abs(surprise(x)) <= 1, last, outward[failed[0]])

    below, above = grid < roots[0], grid > roots[0]
    lowest = end(grid[below][::-1], values[below][::-1], -np.inf)
    return float(roots[0]), lowest, end(grid[above], values[above], np.inf)


def _edge(holds: Callable[[Array], Array], inside: float, outside: float) -> float:
    """The last x at which it holds, on the way from one to the other."""
    for _ in range(_ZOOMS):
        between = np.linspace(inside, outside, _IN_A_ZOOM)
        failed = 1 + int(np.argmin([*holds(between[1:-1]), False]))
        inside, outside = between[failed - 1], between[failed]
    return float(inside)
