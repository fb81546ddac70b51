"""Reading x back from y, with the interval of the x at which the reading is no surprise."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.report.text import figure, listed

Gaps = Callable[[Array], Array]
"""For some x, two rows: the curve less the reading, and how far apart those may be."""
_INSIDE, _OUTSIDE, _IN_A_ZOOM, _ZOOMS = 401, 240, 33, 11
_OVERFLOWING = 1e100


@np.errstate(all="ignore")
def read_back(gaps: Gaps, low: float, high: float, what: str) -> tuple[float, float, float]:
    """The curve was fitted from `low` to `high`. An x beyond is taken only if none lies between."""
    away = (high - low) * np.geomspace(1e-3, 1e9, _OUTSIDE)
    near_zero = np.outer([low, high], np.geomspace(1e-12, 1, _OUTSIDE)).ravel()
    grid = np.unique([*np.linspace(low, high, _INSIDE), *low - away, *high + away, *near_zero, 0])
    gap, allowed = _where_defined(gaps, grid)
    is_inside = (grid >= low) & (grid <= high)
    inside = _roots(gaps, grid[is_inside], gap[is_inside], False)
    roots = inside or [
        *_roots(gaps, grid[grid <= low][::-1], gap[grid <= low][::-1], True),
        *_roots(gaps, grid[grid >= high], gap[grid >= high], True),
    ]
    if not roots:
        raise FitlingError(f"The curve never reaches {what}, so no x can be read from it.")
    if inside[1:]:
        raise FitlingError(
            f"The curve reaches {what} more than once, at x = {listed(list(map(figure, roots)))}. "
            "Fit a stretch on which it only rises or only falls."
        )
    root = min(roots, key=lambda x: abs(x - (low + high) / 2))

    def is_no_surprise(x: Array) -> Array:
        own, most = _where_defined(gaps, x)
        return abs(own) <= most

    def end(outward: Array, otherwise: float) -> float:
        failed = np.flatnonzero(~(abs(gap[outward]) <= allowed[outward]))
        if not len(failed) or (abs(gap[outward[: failed[0]]]) > _OVERFLOWING).any():
            return otherwise
        last = grid[outward[failed[0] - 1]] if failed[0] else root
        edge = _edge(is_no_surprise, last, grid[outward[failed[0]]])
        return otherwise if abs(gaps(np.array([edge]))[0, 0]) > _OVERFLOWING else edge

    below, above = np.flatnonzero(grid < root)[::-1], np.flatnonzero(grid > root)
    return root, end(below, -np.inf), end(above, np.inf)


def _roots(gaps: Gaps, x: Array, gap: Array, only_the_first: bool) -> list[float]:
    """In the order of x. The first is not sought beyond a pole."""
    ends = [float(x[k]) for k in (0, -1) if gap[k] == 0 and not only_the_first]
    x, gap, roots = x[gap != 0], gap[gap != 0], list[float]()
    for k in np.flatnonzero(np.sign(gap[:-1]) * np.sign(gap[1:]) < 0)[: 1 if only_the_first else 9]:

        def is_before(at: Array, k: np.intp = k) -> Array:
            return np.sign(_where_defined(gaps, at)[0]) == np.sign(gap[k])

        root = _edge(is_before, x[k], x[k + 1])
        roots += [root] * bool(abs(gaps(np.array([root]))[0, 0]) <= abs(gap[k]))
    return ends + roots


def _where_defined(gaps: Gaps, x: Array) -> Array:
    """A function that is called as it is may raise for some of the x, which then get NaN."""
    try:
        return gaps(x)
    except (ArithmeticError, ValueError):
        if len(x) == 1:
            return np.full((2, 1), np.nan)
        return np.hstack([_where_defined(gaps, half) for half in np.array_split(x, 2)])


def _edge(holds: Callable[[Array], Array], inside: float, outside: float) -> float:
    """The last x at which it holds, on the way from one to the other."""
    for _ in range(_ZOOMS):
        between = np.linspace(inside, outside, _IN_A_ZOOM)
        failed = 1 + int(np.argmin([*holds(between[1:-1]), False]))
        inside, outside = between[failed - 1], between[failed]
    return float(inside)
