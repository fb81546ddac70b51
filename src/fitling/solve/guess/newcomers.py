"""The likeliest places for one more term of a family: somewhere new, or beside another."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.solve.guess.partial_sums import Bench, PartialSum, Tangent
from fitling.solve.guess.proposals import Proposals
from fitling.solve.survey.leftover import Leftover
from fitling.solve.survey.terms import Family

_CANDIDATES_FOR_EACH_NUMBER, _MOST_ROUNDS = 16, 6
_GOOD_ENOUGH = 0.5
"""A candidate's merit, beside that of the bump or the wave that stands out most."""
_SHARE_OF_A_SPLIT, _APART = 0.35, 0.1


class Option(NamedTuple):
    start: PartialSum
    gain: float
    """As the slopes foretell it."""
    merit: float
    """What it was chosen by."""
    is_split: bool = False


class _Tried(NamedTuple):
    """With an entry for each candidate."""

    gains: Array
    supports: Array
    """About how many points it covers."""
    slots: Array
    start: Callable[[int], PartialSum]

    def option(self, merits: Array) -> Option:
        best = int(np.argmax(merits))
        return Option(self.start(best), self.gains[best], merits[best])


class Newcomers:
    """`stock` has rows of θ, drawn with no regard to the residuals."""

    def __init__(self, family: Family, bench: Bench, stock: Array, rng: np.random.Generator):
        self._family, self._bench, self._stock, self._rng = family, bench, stock, rng
        self._numbers = np.hstack([family.own, np.tile(family.shared, (len(family), 1))])
        self._proposals = Proposals(stock[:, self._numbers[0]], rng)
        self._has_learnt = False

    def fresh(
        self, current: PartialSum, places: Array, tangent: Tangent, leftover: Leftover
    ) -> list[Option]:
        """For one of the vacant `places`. A family's first term takes more tries."""
        family, relatives = self._family, current.theta[self._numbers[current.has(self._family)]]
        is_settled = np.append(
            np.zeros(family.own.shape[1], bool), tangent.lengths[family.shared] > 0
        )
        count, is_first = (
            _CANDIDATES_FOR_EACH_NUMBER * (np.count_nonzero(~is_settled) + 1),
            not len(relatives),
        )
        strong, sharp = list[Option](), list[Option]()
        for _ in range(_MOST_ROUNDS):
            values = self._proposals.drawn(leftover, int(count), relatives)
            values = np.where(is_settled, current.theta[self._numbers[0]], values)
            tried = self._tried(current, places, values, tangent)
            merits = leftover.merits(tried.gains, tried.supports)
            self._proposals.learn(merits.max(axis=0))
            strong.append(tried.option(tried.gains))
            sharp.append(tried.option(merits[1]))
            if self._has_learnt and (leftover.is_noise or merits.max() > _GOOD_ENOUGH):
                break
        self._has_learnt = True
        strong, sharp = (sorted(some, key=lambda o: -o.merit) for some in (strong, sharp))
        if not is_first:
            return strong[:1]
        # One broad term can stand for a whole cluster, but must not set a width that all share.
        return sharp[:1] + ([] if (~is_settled[family.own.shape[1] :]).any() else strong[:2])

    def splits(self, current: PartialSum, places: Array, tangent: Tangent) -> list[Option]:
        """Of a term that may be standing for two."""
        family = self._family
        if not len(parents := np.flatnonzero(current.has(family))):
            return []
        parents = np.resize(parents, max(3 * len(parents), 8) * family.own.shape[1])
        shifts = tangent.reach(family)[parents]
        shifts *= self._rng.uniform(-0.7, 0.7, shifts.shape)
        values = current.theta[self._numbers[parents]]
        values[:, : shifts.shape[1]] += shifts
        tried = self._tried(current, places, values, tangent)
        option, best = tried.option(tried.gains), np.argmax(tried.gains)
        theta, old = option.start.theta, family.amplitudes[parents[best]]
        new = family.amplitudes[tried.slots[best]]
        is_opposite = (option.start.signs[new] * theta[old] < 0).all()
        share = -_SHARE_OF_A_SPLIT if is_opposite else _SHARE_OF_A_SPLIT
        theta[new], theta[old] = share * theta[old], (1 - share) * theta[old]
        theta[family.own[parents[best]]] -= share / (1 - share) * shifts[best]
        return [option._replace(is_split=True)]

    def _tried(self, current: PartialSum, places: Array, values: Array, tangent: Tangent) -> _Tried:
        family, slots = self._family, self._suited(places, values)
        shapes = self._shapes(current, slots, values)
        gains, signs, sizes = tangent.gains(shapes)
        lower, upper = (limit[family.amplitudes[slots]] for limit in self._bench.limits)
        gains *= np.where(signs > 0, upper > 0, lower < 0).all(axis=1)
        # A peak or a decay lies on one side of zero, and a wave on both.
        areas = abs(shapes).sum(axis=2)
        sides = np.nan_to_num(np.trunc(1.1 * shapes.sum(axis=2) / areas))
        signs *= abs(sides) * (shapes.shape[1] == 1)
        is_contrary = (signs * sides * self._bench.side < 0).any(axis=1)
        if not self._bench.lets_terms_cancel:
            gains *= ~(is_contrary & (tangent.overlaps(family, shapes[:, 0]) > _APART))
        gains = np.maximum(self._bench.credited(gains, is_contrary, tangent.loss), 0)

        def start(k: int) -> PartialSum:
            new, amplitudes = (
                current.with_term(family, slots[k], values[k]),
                family.amplitudes[slots[k]],
            )
            new.theta[amplitudes] = np.where(signs[k] * sizes[k] < 0, 0, sizes[k])
            new.signs[amplitudes], new.is_contrary[amplitudes] = signs[k], is_contrary[k]
            return new

        supports = np.nan_to_num(areas[:, 0] ** 2 / np.vecdot(shapes[:, 0], shapes[:, 0]))
        return _Tried(gains, supports, slots, start)

    def _suited(self, places: Array, values: Array) -> Array:
        """For each row of values, a vacant term whose bounds suit it. The values are brought in."""
        lower, upper = (limit[self._numbers] for limit in self._bench.limits)
        misses = (values[:, None] < lower[places]) | (values[:, None] > upper[places])
        slots = places[np.argmin(misses.sum(axis=2) + self._rng.random(misses.shape[:2]), axis=1)]
        lower, upper = lower[slots], upper[slots]
        others = np.take_along_axis(
            self._rng.choice(self._stock, len(slots)), self._numbers[slots], 1
        )
        is_inside = (values >= lower) & (values <= upper)
        values[:] = np.clip(np.where(is_inside, values, others), lower, upper)
        return slots

    def _shapes(self, current: PartialSum, slots: Array, values: Array) -> Array:
        """An amplitude's slope is its term's shape, so each of the family's terms can try one."""
        family = self._family
        own, shared = np.hsplit(values, [family.own.shape[1]])
        # In a call, one term that is not finite would spoil the others.
        is_alone = self._bench.problem.model.calls or np.ptp(shared, axis=0).any()
        at_once, shapes = 1 if is_alone else len(family), []
        for first in range(0, len(values), at_once):
            theta, some = current.theta.copy(), own[first : first + at_once]
            carriers = slots[first : first + 1] if is_alone else np.arange(len(some))
            theta[family.amplitudes], theta[family.own[carriers]] = 0, some
            theta[family.shared] = shared[first]
            amplitudes, wanted = family.amplitudes[carriers], np.zeros(len(theta), bool)
            wanted[amplitudes] = True
            shapes.append(self._bench.slopes(theta, wanted).T[amplitudes])
        return np.concatenate(shapes)
