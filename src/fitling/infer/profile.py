"""Profile intervals: how far a value can move, with the others refitted, before the fit is worse.

The root of the rise in the loss is nearly straight in that value, so Newton's method finds each
end in a few rounds. All the ends of a round are one batch of fits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.quantities import Quantity
from fitling.infer.valley import Floor, Valley
from fitling.report.text import listed

_MOST_ROUNDS, _NEAR_ENOUGH = 120, 4e-3
_GROWTH, _FAR, _BEYOND_ALL_REASON = 3.0, 1e3, 1e12
"""The last two are distances, in standard errors."""
_SLACK = 0.03
"""Of a formula's tether, in standard errors."""


class BetterOptimum(FitlingError):
    pass


class Ends(NamedTuple):
    """For each end that is sought: the group, which number of the quantity, and the side."""

    groups: Array
    parts: Array
    signs: Array

    def __call__(self, chosen: Array) -> Ends:
        return Ends(*(own[chosen] for own in self))


@np.errstate(all="ignore")
def range_over(quantity: Quantity, theta: Array, ends: Array) -> list[float]:
    """The interval for a formula of one number: its values over that number's own interval."""
    column, found = quantity.only_column, []
    assert column is not None
    for end in ends:
        centre = theta[column]
        far = centre + np.sign(end - centre) * (abs(centre) or 1) * np.geomspace(1e-3, 1e12, 400)
        way = np.linspace(centre, end, 401) if np.isfinite(end) else np.r_[centre, far, end]
        if centre * end < 0:  # Logarithms and reciprocals end at zero.
            way = np.insert(way, np.argmax(way * centre <= 0), np.copysign(0, centre))
        thetas = np.tile(theta, (len(way), 1))
        thetas[:, column] = way
        values = quantity.values(thetas)[:, 0]
        sizes, flips = abs(values), np.flatnonzero(values[1:-1] * values[2:] < 0) + 1
        for k in flips[sizes[flips] > sizes[flips - 1]][:1]:  # It grew towards the change of sign.
            values[k] *= np.inf
        last = np.argmin([*np.isfinite(values), False])
        found += values[: last + 1].tolist()
    return [np.nanmin(found), np.nanmax(found)] if not np.isnan(found).all() else [np.nan] * 2


class Profiler:
    def __init__(self, valley: Valley, quantity: Quantity) -> None:
        self.valley, self.quantity = valley, quantity

    @np.errstate(all="ignore")
    def ends(self, ends: Ends, cutoffs: Array) -> Array:
        """The values at which the root of the rise in the loss is so many standard errors."""
        valley, rows = self.valley, np.arange(len(cutoffs))
        thetas, uncertainty = valley.thetas[ends.groups], valley.uncertainty[ends.groups]
        centres = self.quantity.values(thetas)[rows, ends.parts]
        slopes = self.quantity.slopes(thetas)[rows, ends.parts]
        errors = uncertainty.error_along(slopes[:, None])[:, 0]
        spans = (uncertainty.root @ slopes[..., None]) / errors[:, None, None]
        tangents = np.sum(spans * uncertainty.root, axis=1) * (ends.signs / errors)[:, None]
        # Where the slopes tell nothing, as for classes that are separated, the profile still may.
        is_blind = np.isinf(errors)
        errors[is_blind], tangents[is_blind] = np.where(centres, abs(centres) / 4, 1)[is_blind], 0
        # Beyond zero may lie a mirror image of the optimum, behind a wall that must not be leapt.
        waypoint = np.where(ends.signs * centres < -errors / 10, 0.98 * abs(centres), np.inf)
        room = np.full(len(rows), np.inf)
        if (columns := self.quantity.columns) is not None:
            lower, upper = (limit[columns[ends.parts]] for limit in valley.problem.limits)
            room = np.where(ends.signs > 0, upper - centres, centres - lower)

        # Distances from the optimum: to try next, and the furthest inside and nearest outside.
        asked = np.minimum(cutoffs * errors, np.minimum(room, waypoint))
        inside, outside = np.zeros(len(rows)), np.full(len(rows), np.inf)
        found, reached, last, last_thetas = (
            asked.copy(),
            inside.copy(),
            inside.copy(),
            thetas.copy(),
        )
        slack, last_rates = _SLACK * errors, 1 / errors
        can_tell = np.isfinite(errors * valley.variance[ends.groups])
        live = np.flatnonzero(can_tell & (asked > 0))
        for _ in range(_MOST_ROUNDS):
            if not len(k := live):
                break
            own, step = ends(k), (asked[k] - last[k])[:, None]
            values = centres[k] + own.signs * asked[k]
            floor = self.floor(own, last_thetas[k] + tangents[k] * step, values, slack[k])
            # A bold start may miss the valley, which would make the interval too short.
            if (is_high := ~(self.heights(own, floor) < 1.2 * cutoffs[k])).any():
                h = k[is_high]
                floor.improve(is_high, self.floor(ends(h), thetas[h], values[is_high], slack[h]))
            heights, distances = self.heights(own, floor), own.signs * (floor.held - centres[k])
            left = cutoffs[k] - heights
            is_in = (left > 0) & (distances >= reached[k] - slack[k])
            is_held = abs(distances - asked[k]) < 3 * slack[k]
            rates = is_held * own.signs * floor.slopes / (2 * valley.variance[own.groups] * heights)

            # Halley's correction, from how the rate has changed since the last point.
            bends = (rates - last_rates[k]) / (asked[k] - last[k])
            moves = left / rates / np.clip(1 + left * bends / (2 * rates**2), 0.5, 2)

            seen = k[is_seen := np.isfinite(heights) & (is_in | is_held)]
            last_rates[seen] = rates[is_seen]
            tangents[seen] = ((floor.thetas - last_thetas[k]) / step)[is_seen]
            last[seen], last_thetas[seen] = asked[seen], floor.thetas[is_seen]
            kept, passed = k[is_in], k[~is_in]
            inside[kept], reached[kept], thetas[kept] = (
                asked[kept],
                distances[is_in],
                last_thetas[kept],
            )
            outside[passed] = asked[passed]

            is_open = np.isinf(outside[k])
            has_arrived = (abs(left) < _NEAR_ENOUGH) & (rates > 0)
            is_level = (asked[k] > _FAR * errors[k]) & (30 * rates * asked[k] < left)
            has_no_end = is_open & (is_level | (asked[k] > _BEYOND_ALL_REASON * errors[k]))
            is_at_a_wall = (inside[k] >= room[k]) | (inside[k] > (1 - 1e-9) * outside[k])
            found[k] = np.where(has_no_end & is_held, room[k], reached[k])
            found[k[has_arrived]] = np.minimum(distances + moves, room[k])[has_arrived]

            newton = asked[k] + moves
            furthest = np.where(is_open, _GROWTH * inside[k], outside[k])
            otherwise = np.where(is_open, furthest, (inside[k] + furthest) / 2)
            is_between = (inside[k] < newton) & (newton < furthest)
            # A fit that failed from afar gets another try, from nearby.
            is_doubted = is_in & (newton > outside[k]) & (inside[k] > 0.7 * outside[k])
            otherwise[is_doubted], outside[k[is_doubted]] = outside[k[is_doubted]], np.inf
            limit = np.minimum(room[k], np.where(inside[k] < waypoint[k], waypoint[k], np.inf))
            asked[k] = np.minimum(np.where(is_between, newton, otherwise), limit)
            slack[k] = np.maximum(slack[k], is_open * _SLACK * reached[k] / 2)
            live = k[~(has_arrived | has_no_end | is_at_a_wall)]
        is_lost = (found > _FAR * errors) & (found > _BEYOND_ALL_REASON * abs(centres))
        return centres + ends.signs * np.where(is_lost, room, found)

    def floor(self, ends: Ends, starts: Array, values: Array, slack: Array) -> Floor:
        """The least loss with the quantity at each value."""
        if (columns := self.quantity.columns) is not None:
            return self.valley.pinned(ends.groups, starts, columns[ends.parts], values)
        each = zip(ends.groups, starts, ends.parts, values, slack, strict=True)
        floors = [self.valley.tethered(g, start, self.quantity, *own) for g, start, *own in each]
        return Floor(*map(np.array, zip(*floors, strict=True)))

    def heights(self, ends: Ends, floor: Floor) -> Array:
        """The roots of the rises in the loss, in standard errors."""
        valley = self.valley
        rises = (floor.losses - valley.least[ends.groups]) / valley.variance[ends.groups]
        if (is_better := rises < -0.1).any():
            theta = floor.thetas[np.argmax(is_better)]
            names = valley.problem.element_names()
            raise BetterOptimum(
                "A profile found a better optimum than this fit's, near "
                f"{listed([f'{name} = {v:.6g}' for name, v in zip(names, theta, strict=True)])}. "
                "Fit again from there."
            )
        return np.sqrt(np.maximum(rises, 0))
