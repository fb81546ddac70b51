"""Building a sum: add one term at a time, then move the least useful ones elsewhere."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from fitling.engines.cancellation import check_cancelled
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.newcomers import Newcomers, Option
from fitling.solve.guess.partial_sums import Bench, PartialSum, Tangent
from fitling.solve.runtime import Runtime
from fitling.solve.survey.candidates import drawer
from fitling.solve.survey.terms import Family, Terms

_FAMILIES_AT_ONCE, _BACKGROUNDS, _EXCHANGES = 3, 8, 3
_TRIAL_STEPS, _FURTHER_STEPS, _LAST_STEPS = 6, 5, 25
_PATIENCE, _PATIENCE_WITH_NOISE = 5, 3
"""How many moves in a row may fail, if the residuals show a pattern and if they do not."""
Place = tuple[Family, int]


class Growth:
    def __init__(
        self, problem: DataProblem, terms: Terms, runtime: Runtime, budget: Budget
    ) -> None:
        self.terms, self._budget, self._rng = terms, budget, np.random.default_rng(runtime.seed)
        self.bench = Bench(problem, runtime)
        self._stock = drawer(problem, self._rng)(256)
        self._newcomers = {
            family: Newcomers(family, self.bench, self._stock, self._rng)
            for family in terms.families
        }

    @contextlib.contextmanager
    def holding(self, known: Array) -> Iterator[None]:
        """Holds the known values, and keeps each blend of two shapes between 0 and 1."""
        limits, is_blend = self.bench.limits, np.zeros(len(known), bool)
        for family in self.terms.families:
            is_blend[np.append(family.own, family.shared)] = True
        is_blend &= self.terms.is_linear
        lower, upper = (
            np.where(np.isnan(known), np.where(is_blend, np.clip(end, *limits), limit), known)
            for end, limit in enumerate(limits)
        )
        self.bench.limits = lower, upper
        yield
        self.bench.limits = limits

    def filled(self, known: Array) -> PartialSum:
        """A sum with all its terms, and with the known values."""
        with self.holding(known):
            current = self.background()
            while not current.is_on.all():
                current = self.grown(current)
        return current

    def background(self) -> PartialSum:
        """With every term off."""
        empty = PartialSum.whole(self.terms.resting)
        for family, k in self.terms:
            empty = empty.without(family, k)
        is_drawn = empty.is_on & ~self.terms.is_linear
        for family in self.terms.families:
            is_drawn[family.shared] = False
        draws = self._stock[: _BACKGROUNDS * is_drawn.any()]
        starts = [empty, *(empty.at(np.where(is_drawn, draw, empty.theta)) for draw in draws)]
        return min((self.bench.refitted(s, _TRIAL_STEPS) for s in starts), key=lambda s: s.loss)

    def grown(
        self, current: PartialSum, seen_from: PartialSum | None = None, only: Family | None = None
    ) -> PartialSum:
        """With one more term, where the residuals call for it: its own, or another sum's."""
        check_cancelled()
        bench, options = self.bench, list[Option]()
        leftover = bench.leftover(seen_from or current)
        tangent = Tangent(bench, seen_from or current)
        for family, places in self._vacancies(current, [only] if only else self.terms.families):
            options += self._newcomers[family].fresh(current, places, tangent, leftover)
            options += self._newcomers[family].splits(current, places, tangent)
        # With a term to spare, two peaks that overlap are likelier than one that fits the noise.
        lucks = np.array([bench.chance(tangent.loss) * (not o.is_split) for o in options])
        hopes = np.array([option.gain for option in options]) - lucks
        tried = np.flatnonzero(hopes >= min(hopes.max(), hopes.max() / 5))
        # While most terms are missing, a shared width would swell to cover for them.
        held = [k for f in self.terms.families if current.has(f).mean() < 0.4 for k in f.shared]
        trials = [bench.refitted(options[k].start, _TRIAL_STEPS, held) for k in tried]
        is_contrary = np.array([t.is_contrary.sum() > current.is_contrary.sum() for t in trials])
        gains = tangent.loss - np.array([trial.loss for trial in trials]) - lucks[tried]
        best = trials[np.argmax(bench.credited(gains, is_contrary, tangent.loss))]
        best = bench.refitted(best, _FURTHER_STEPS, held)
        self._budget.note(best.loss)
        return best

    def _vacancies(
        self, current: PartialSum, families: list[Family]
    ) -> Iterator[tuple[Family, Array]]:
        """Terms that have a given value come first, so that no other takes their place."""
        is_given = np.equal(*self.bench.limits)
        vacant = [(f, np.flatnonzero(~current.has(f))) for f in families]
        given = [(f, places[is_given[f.numbers[places]].any(axis=1)]) for f, places in vacant]
        vacant = [pair for pair in given if len(pair[1])] or [p for p in vacant if len(p[1])]
        return (vacant[k] for k in self._rng.permutation(len(vacant))[:_FAMILIES_AT_ONCE])

    def by_worth(self, current: PartialSum) -> list[tuple[float, Family, int]]:
        """The terms that are in place, least useful first."""
        tangent = Tangent(self.bench, current)
        found = [(tangent.worth(f, k), f, k) for f, k in self.terms if current.has(f)[k]]
        return sorted(found, key=lambda term: term[0])

    def rearranged(self, current: PartialSum, is_movable: Array) -> PartialSum:
        """After taking out terms and adding them anew, for as long as that helps."""
        bench, failures = self.bench, 0
        current = bench.refitted(current, _LAST_STEPS)
        for _ in range(4 * len(self.terms) + 2 * _PATIENCE):
            patience = _PATIENCE_WITH_NOISE if bench.leftover(current).is_noise else _PATIENCE
            weakest = [(f, k) for _, f, k in self.by_worth(current) if is_movable[f.own[k]].all()]
            pairs = self._strained_pairs(current, is_movable)
            if failures >= patience + len(pairs) or self._budget.is_spent or not weakest:
                break
            if failures < patience:
                trial = self._moved(current, weakest, failures)
            else:
                trial = self._exchanged(current, pairs[failures - patience])
            current = bench.refitted(current, 0)
            if trial.loss < 1.02 * current.loss:
                trial = bench.refitted(trial, _LAST_STEPS)
            is_contrary = np.array(trial.is_contrary.sum() > current.is_contrary.sum())
            gain = bench.credited(np.array(current.loss - trial.loss), is_contrary, current.loss)
            is_better = gain > 0.75 * bench.chance(current.loss)
            current, failures = (trial, 0) if is_better else (current, failures + 1)
        return current

    def _strained_pairs(self, current: PartialSum, is_movable: Array) -> list[tuple[Place, Place]]:
        """Of terms of two forms, each of which may be where the other belongs."""
        if len(self.terms.families) < 2:
            return []
        tangent = Tangent(self.bench, current)
        strains = {
            (family, k): strain
            for family in self.terms.families
            for k, strain in enumerate(tangent.strains(family))
            if is_movable[family.own[k]].all()
        }
        pairs = [(a, b) for a, b in itertools.combinations(strains, 2) if a[0] is not b[0]]
        return sorted(pairs, key=lambda pair: -min(map(strains.__getitem__, pair)))[:_EXCHANGES]

    def _exchanged(self, current: PartialSum, pair: tuple[Place, ...]) -> PartialSum:
        """The first term's place is offered to the second's form alone."""
        trial = self.grown(
            current.without(*pair[0]).without(*pair[1]), current.without(*pair[0]), pair[1][0]
        )
        return self.grown(trial)

    def _moved(self, current: PartialSum, weakest: list[Place], failures: int) -> PartialSum:
        """A weak term goes where it is needed most. Every other time, any other term goes too."""
        trial = current.without(*weakest[failures // 2 % len(weakest)])
        if failures % 2:
            trial = trial.without(*weakest[self._rng.integers(len(weakest))])
        trial = self.bench.refitted(trial, _TRIAL_STEPS)
        trial = self.grown(trial, None if failures % 2 else current)
        return self.grown(trial) if trial.is_on.sum() < current.is_on.sum() else trial
