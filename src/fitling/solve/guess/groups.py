"""The guess for many groups: a few are searched in full, and the others start from those."""

from __future__ import annotations

import contextlib
import functools

import numpy as np

from fitling.graph.node import Array
from fitling.solve.guess.all_at_once import NowhereFinite
from fitling.solve.guess.relay import RELAY_STEPS, Relay
from fitling.solve.guess.single import guess
from fitling.solve.guess.tournament import Tournament
from fitling.solve.guess.twins import align_twins
from fitling.solve.least_squares import LeastSquares
from fitling.solve.marquardt import Search
from fitling.solve.misfit import FAR_LARGER, misfits, variations
from fitling.solve.plan import Plan
from fitling.solve.shared import Sharing
from fitling.solve.solution import Solution, Status, is_converged
from fitling.solve.survey.candidates import Draw, drawer
from fitling.solve.survey.terms import Terms

_PILOTS, _SAMPLE, _VAIN_GUESSES = 3, 8, 2
_TOO_MANY_AT_ONCE = 6
_CANDIDATES_IN_A_ROUND, _MOST_TRIES, _FIRST_SUSPECTS = 300_000, 5, 32


@np.errstate(all="ignore")
def solve_groups(solver: LeastSquares, known: Array, plan: Plan) -> Solution:
    """From the known values, with NaN for the others."""
    groups = _Groups(solver, known, plan)
    if plan.searches_again:
        groups.search_again()
    exchanges = [] if solver.residuals.is_linear else groups.align()
    if solver.problem.shared:
        return Sharing(solver).solve(groups.thetas, exchanges)
    searches = groups.searches
    is_open = ~searches.finished & (searches.steps < solver.most_steps)
    if len(changed := np.flatnonzero(is_open | (searches.theta != groups.thetas).any(axis=1))):
        for whole, part in zip(
            searches, solver.iterate(groups.thetas[changed], changed), strict=True
        ):
            whole[changed] = part
    solution = solver.finish(searches)
    solution.statuses[groups.is_poor & is_converged(solution.statuses)] = Status.POOR
    return solution


class _Groups:
    def __init__(self, solver: LeastSquares, known: Array, plan: Plan) -> None:
        self.solver, self.problem, self.runtime = solver, solver.problem, solver.runtime
        self.plan, self.count = plan, len(self.problem.groups)
        self.has_start = not np.isnan(known)[~self.problem.is_among(solver.residuals.linear)].any()
        self.rng = np.random.default_rng(self.runtime.seed)
        self.known = known
        pilots = self._pilots() if plan.guesses and not solver.residuals.is_linear else {}
        self.reference = next(
            iter(pilots.values()), np.clip(np.nan_to_num(known), *self.problem.limits)
        )
        best = np.tile(self.reference, (self.count, 1))
        if pilots and self.relay:
            best = self.relay.starts(next(iter(pilots)), self.reference)
        elif pilots:
            starts = np.tile(list(pilots.values()), (self.count, 1, 1))
            best = self._winners(np.arange(self.count), starts)[0]
        is_relayed = bool(pilots and self.relay)
        self.searches = solver.iterate(best, steps=RELAY_STEPS if is_relayed else None)
        self.thetas, self.losses = self.searches.theta.copy(), self.searches.loss.copy()
        self.variations, self.misfits = variations(self.problem), np.zeros(self.count)
        self.is_unconfirmed = np.zeros(self.count, bool)

    @property
    def is_poor(self) -> Array:
        return (self.misfits > 0) & self.is_unconfirmed

    @property
    def _shares(self) -> Array:
        """Each group's loss as a share of its variation."""
        return np.where(self.variations > 0, np.minimum(self.losses / self.variations, 1e300), 0)

    @functools.cached_property
    def relay(self) -> Relay | None:
        """If the model has too many terms for random starts."""
        if np.sum(~self.problem.is_among(self.solver.residuals.linear)) < _TOO_MANY_AT_ONCE:
            return None
        largest = self.problem.group(int(np.argmax(self.problem.points)))
        has_terms = len(Terms.of(largest, self.runtime.aside().hardware)) > 2
        return Relay(self.solver, self.rng) if has_terms else None

    def _pilots(self) -> dict[int, Array]:
        """θ for a few groups."""
        points, found = self.problem.points, dict[int, Array]()
        for k in self.rng.permutation(np.flatnonzero(points >= np.median(points)))[: 4 * _PILOTS]:
            if len(found) < (1 if self.relay else _PILOTS):
                with contextlib.suppress(NowhereFinite):  # The group's status will say so.
                    found[k] = guess(self.problem.group(k), self.known, self.runtime).theta
        return found

    def _winners(self, groups: Array, starts: Array) -> tuple[Array, Array]:
        """Each group's best. Of those that tie, the one most like the others."""
        thetas, losses = Tournament(self.problem, self.runtime, starts.size).winners(groups, starts)
        gaps = np.sum(
            abs(thetas - self.reference) / (abs(thetas) + abs(self.reference) + 1e-300), 2
        )
        is_tied = losses <= losses.min(axis=1, keepdims=True) * (1 + 1e-5)
        chosen = np.arange(len(groups)), np.argmin(np.where(is_tied, gaps, np.inf), axis=1)
        return thetas[chosen], losses[chosen]

    def _examine(self, groups: Array) -> None:
        if len(groups):
            some, thetas = self.problem.of_groups(groups), self.thetas[groups]
            self.misfits[groups] = misfits(some, thetas, self.plan, self.runtime, among=self.count)

    def _suspects(self) -> Array:
        """A poor fit stands out by its loss, unless most are poor, and then a sample shows it."""
        self._examine(self.rng.choice(self.count, min(self.count, _SAMPLE), replace=False))
        squares, shares = self.losses / self.problem.points, self._shares
        is_likely = (squares > FAR_LARGER * np.median(squares)) | self.misfits.any()
        self._examine(np.flatnonzero(is_likely | (shares > FAR_LARGER**2 * np.median(shares))))
        is_doubtful = (self.misfits > 0) | (shares > np.clip(3 * np.median(shares), 0.05, 0.5))
        return np.flatnonzero(is_doubtful | ~self.searches.has_arrived | (not self.has_start))

    def search_again(self) -> None:
        """Where the fit is doubtful."""
        pending = self._suspects()
        if len(pending) and self.relay:
            self._hand_on(self.relay)
        elif len(pending):
            self._draw_again(pending)

    def _draw_again(self, pending: Array) -> None:
        """In growing rounds, for as long as a round gains."""
        draw, tries = drawer(self.problem, self.rng), np.zeros(self.count)
        size = _FIRST_SUSPECTS if self.has_start else self.count
        while len(pending):
            # The worst may be beyond help, so others are taken with them.
            worst, others = np.split(pending[np.argsort(-self._shares[pending])], [size // 2])
            suspects = np.sort(np.append(worst, self.rng.permutation(others)[: size - size // 2]))
            before = self.losses[suspects]
            self._search(suspects, draw)
            self._examine(suspects[self.losses[suspects] < before])
            tries[suspects], size, shares = tries[suspects] + 1, 8 * size, self._shares
            is_odd = (
                (shares > 2 * np.median(shares)) | self.is_poor | ((shares > 0.3) & (tries < 2))
            )
            pending = pending[((tries == 0) | (is_odd & (tries < _MOST_TRIES)))[pending]]
            has_gained = (self.losses[suspects] < 0.99 * before).any()
            if not has_gained and len(pending) >= len(suspects) / 4:
                break

    def _hand_on(self, relay: Relay) -> None:
        """From like groups that fit well. When that stalls, a poor one gets a guess of its own."""
        noises, vain_guesses = self.losses / self.problem.points, 0
        self.is_unconfirmed = noises > relay.most_noise(noises)
        is_odd = self.is_unconfirmed | (self.misfits > 0)
        givers = np.flatnonzero(~is_odd)
        while is_odd.any() and vain_guesses < _VAIN_GUESSES:
            pending = np.flatnonzero(is_odd)
            if len(givers):
                sources = relay.nearest(pending, givers)[0]
                givers = self._take(pending, relay.tried(pending, self.thetas[sources]))
            elif len(poor := pending[self.misfits[pending] > 0]):
                givers = self.rng.choice(poor, 1)
                own = guess(
                    self.problem.group(givers[0]), self.known, self.runtime, self.thetas[givers[0]]
                )
                vain_guesses += not len(self._take(givers, relay.tried(givers, own.theta[None])))
            else:
                break
            is_odd[givers] = self.is_unconfirmed[givers] = False

    def _take(self, groups: Array, found: Search) -> Array:
        """Keeps the better θ for each. Returns the groups that have gained much, and fit well."""
        before = self.losses[groups]
        is_better = found.loss < before * (1 - 1e-3)
        self.thetas[better := groups[is_better]] = found.theta[is_better]
        self.losses[better] = found.loss[is_better]
        self._examine(better)
        return groups[(found.loss < 0.95 * before) & (self.misfits[groups] == 0)]

    def _search(self, suspects: Array, draw: Draw) -> None:
        """From mixtures of good fits and fresh draws. To reach an optimum again confirms it."""
        is_fast = self.solver.runner and self.runtime.hardware.engine != "numpy"
        count = np.clip((_CANDIDATES_IN_A_ROUND if is_fast else 2000) // len(suspects), 12, 2000)
        good, rng = self.thetas[self._shares <= np.median(self._shares)], self.rng
        for some in np.array_split(suspects, -(-len(suspects) * count // _CANDIDATES_IN_A_ROUND)):
            parents = good[rng.integers(len(good), size=(len(some), count))]
            is_redrawn = rng.random(parents.shape) < rng.random((len(some), count, 1))
            fresh = draw(len(some) * count).reshape(parents.shape)
            thetas, losses = self._winners(some, np.where(is_redrawn, fresh, parents))
            self.is_unconfirmed[some] = ~np.isclose(losses, self.losses[some], rtol=1e-3, atol=0)
            better = losses < self.losses[some] * (1 - 1e-5)
            self.thetas[some[better]], self.losses[some[better]] = thetas[better], losses[better]

    def align(self) -> list[Array]:
        shares = np.where(self.searches.has_arrived & (self._shares > 0), self._shares, np.inf)
        typical = int(np.argpartition(shares, self.count // 10)[self.count // 10])
        ceilings = self.losses * (1 + 1e-5) + 1e-14 * self.variations
        tournament = Tournament(self.problem, self.runtime, self.count)
        return align_twins(tournament, self.thetas, ceilings, typical, self.reference)
