"""The terms of a sum, found from which slopes vanish when an amplitude is zero.

The slopes come from the graph or from calls, one for each number in θ. So it does not matter
whether a term's parameters are scalars or parts of arrays, nor what is done to the sum afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fitling.engines import Hardware
from fitling.graph.node import Array
from fitling.losses.loss import l2_loss
from fitling.losses.problem import DataProblem
from fitling.solve.called import residuals_of
from fitling.solve.residuals import Slopes
from fitling.solve.survey.candidates import drawer

_USES_FOR_EACH_NUMBER = 20
"""At the least, with the search that follows and uses the same code."""
_ROWS_PROBED, _MOST_DRAWS = 128, 100


@dataclass(frozen=True, eq=False)
class Family:
    """Terms of one form, which could trade values. Each has a row of positions in θ."""

    amplitudes: Array
    own: Array
    shared: Array
    """One row for all: what else these terms depend on, such as a common width."""

    def __len__(self) -> int:
        return len(self.own)

    @property
    def numbers(self) -> Array:
        return np.hstack([self.amplitudes, self.own])


@dataclass(frozen=True)
class Terms:
    families: list[Family]
    resting: Array
    """A θ at which every term is finite."""
    is_linear: Array
    """For each number in θ, whether the model is linear in that one alone."""

    def __len__(self) -> int:
        return sum(map(len, self.families))

    def __iter__(self) -> Iterator[tuple[Family, int]]:
        return ((family, k) for family in self.families for k in range(len(family)))

    @property
    def is_a_sum(self) -> bool:
        """Of several terms. A resistor that shorts its capacitor only looks like an amplitude."""
        return (
            sum(len(f) for f in self.families if len(f) > 1 or self.is_linear[f.amplitudes].all())
            > 1
        )

    @staticmethod
    @np.errstate(all="ignore")
    def of(problem: DataProblem, hardware: Hardware) -> Terms:
        squares = problem if problem.loss.is_squared else problem.with_loss(l2_loss)
        sample = squares.sample(_ROWS_PROBED)
        residuals = residuals_of(sample)
        engine = residuals.engine_for(hardware, problem.rows, _USES_FOR_EACH_NUMBER * problem.size)
        slopes = residuals.slopes_on(replace(hardware, engine=engine), sample.arrays)
        size_of_y = abs(sample.data.y * np.sqrt(sample.data.precisions)).max() or 1
        draws = drawer(problem, np.random.default_rng(0))(_MOST_DRAWS)
        draws[::2] = np.clip(abs(draws[::2]), *problem.limits)
        probe = _Probe(slopes, _lively(slopes, draws, size_of_y, problem.limits))
        return Terms(probe.families(), probe.theta, probe.is_linear)


def _lively(slopes: Slopes, draws: Array, size_of_y: float, limits: tuple[Array, Array]) -> Array:
    """A θ at which every number has a visible effect. Those that lack one are drawn again."""
    theta, is_dead, is_finite = draws[0], np.ones(draws.shape[1], bool), False
    for attempt, fresh in enumerate(draws):
        if attempt % 3 == 2:
            # A value that suits one term may suit the next, which is a few places on.
            shift = (attempt // 3 % 6 + 1) * (-1) ** (attempt // 18)
            fresh = np.where(np.roll(is_dead, shift), fresh, np.roll(theta, shift) * 1.001)
        rows = slopes(trial := np.where(is_dead, np.clip(fresh, *limits), theta), True)
        sizes = abs(rows).max(axis=0) / size_of_y
        if is_finite and not np.isfinite(sizes[-1]):
            continue
        theta, effects, is_finite = trial, sizes[:-1] * abs(trial), np.isfinite(sizes[-1])
        is_dead = ~(np.isfinite(effects) & (effects > 1e-4))
        is_dead |= (effects > 1e3) & ~(sizes[-1] < 1e4)  # It would hide the others in rounding.
        if not is_dead.any():
            break
    return theta


def are_alike(first: Array, second: Array) -> Array:
    """For each pair of columns."""
    return abs(first - second).max(axis=0) <= 1e-4 * abs(first).max(axis=0)


class _Probe:
    def __init__(self, slopes: Slopes, theta: Array) -> None:
        self._slopes, self.theta = slopes, theta
        self._columns = self._without([])
        self._faintest = 1e-9 * abs(self._columns).max(axis=0)
        size, is_seen = len(theta), self._is_seen(self._columns)
        self._is_usable, self.is_linear = np.zeros((2, size), bool)
        self._silences = np.zeros((size, size), bool)
        """Whether the row's number, at zero, takes away the effect of the column's."""
        for k in range(size):
            if np.isfinite(columns := self._without([k])).all():
                is_left = self._is_seen(columns)
                self._silences[k], self._is_usable[k] = is_seen & ~is_left, is_left[k]
                self.is_linear[k] = is_left[k] and are_alike(self._columns[:, k], columns[:, k])

    def _without(self, zeros: Array | list[int]) -> Array:
        theta = self.theta.copy()
        theta[zeros] = 0
        rows = self._slopes(theta, True)
        return rows[:, :-1] + 0 * rows[:, -1:]

    def _is_seen(self, columns: Array) -> Array:
        return abs(columns).max(axis=0) > self._faintest

    def families(self) -> list[Family]:
        counts = self._silences.sum(axis=1)
        order = np.lexsort([~self.is_linear, np.where(counts, counts, len(counts))])
        terms = self._terms(order[self.is_linear[order]])
        if len(terms) < 2:
            # The sum may be inside a function, as absorption lines are in an exponential.
            inner = self._terms(order[(self._is_usable & (counts > 0))[order]])
            terms = inner if len(inner) > 1 else terms
        return list(self._gathered(terms))

    def _terms(self, likely: Array) -> list[Family]:
        """A family of one for each term that has numbers of its own, beside its amplitudes."""
        amplitudes: list[int] = []
        for k in likely:
            if not (self._silences[k, amplitudes].any() or self._silences[amplitudes, k].any()):
                amplitudes.append(k)
        is_left = self._is_seen(self._without(amplitudes))
        amplitudes = sorted(k for k in amplitudes if is_left[k])
        by_reach: dict[tuple[bool, ...], list[int]] = {}
        for k in amplitudes:
            reach = self._is_seen(self._without([other for other in amplitudes if other != k]))
            by_reach.setdefault(tuple(reach & ~is_left), []).append(k)
        users = np.sum(list(by_reach), axis=0)
        return [
            Family(np.array([some]), own[None], np.flatnonzero(reach & (users > 1)))
            for reach, some in by_reach.items()
            if (own := np.flatnonzero(reach & (users == 1))).size
        ]

    def _gathered(self, terms: list[Family]) -> Iterator[Family]:
        """Terms are of a family if the same values give them the same shape."""
        while terms:
            first, theta = terms[0], self.theta.copy()
            likely = [
                term
                for term in terms
                if (term.amplitudes.size, term.own.size) == (first.amplitudes.size, first.own.size)
                and np.array_equal(term.shared, first.shared)
            ]
            for term in likely:
                theta[term.own] = theta[first.own]
            rows = self._slopes(theta, True)
            shape = rows[:, first.amplitudes[0]]
            kin = [t for t in likely[1:] if are_alike(shape, rows[:, t.amplitudes[0]]).all()]
            amplitudes = np.vstack([term.amplitudes for term in (first, *kin)])
            yield Family(amplitudes, np.vstack([term.own for term in (first, *kin)]), first.shared)
            terms = [term for term in terms[1:] if term not in kin]
