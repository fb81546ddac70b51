"""The guess for many groups: a few are searched in full, and the others start from those."""

from __future__ import annotations

import contextlib
import itertools

import numpy as np

from fitling.graph.node import Array
from fitling.solve.guess.candidates import drawer
from fitling.solve.guess.single import NowhereFinite, guess
from fitling.solve.guess.tournament import Tournament
from fitling.solve.guess.twins import align_twins
from fitling.solve.least_squares import LeastSquares
from fitling.solve.misfit import FAR_LARGER, misfits, variations
from fitling.solve.plan import Plan, Request
from fitling.solve.shared import Sharing
from fitling.solve.solution import Solution, Status, is_converged

_PILOTS, _SAMPLE = 3, 8
_CANDIDATES_IN_A_ROUND, _MOST_TRIES, _FIRST_SUSPECTS = 300_000, 5, 32


def solve_groups(solver: LeastSquares, known: Array, plan: Plan, request: Request) -> Solution:
    """From the known values, with NaN for the others."""
    groups = _Groups(solver, known, request.absolute_sigma)
    thetas = groups.thetas.copy()
    if not solver.residuals.is_linear:
        if plan.searches_again:
            groups.search_again(suspects_all=bool(np.isnan(known).any()))
        slack = 1e-5 * groups.losses + 1e-14 * groups.variations
        align_twins(
            groups.tournament,
            groups.thetas,
            groups.losses + slack,
            groups.typical(),
            groups.reference,
        )
    if solver.problem.shared:
        return Sharing(solver, groups.thetas).solve()
    is_unchanged = np.array_equal(thetas, groups.thetas)
    solution = solver.finish(groups.searches if is_unchanged else solver.iterate(groups.thetas))
    solution.statuses[
        (groups.misfits > 0) & groups.is_unconfirmed & is_converged(solution.statuses)
    ] = Status.POOR
    return solution


class _Groups:
    def __init__(self, solver: LeastSquares, known: Array, absolute_sigma: bool) -> None:
        self.solver, self.problem, self.absolute_sigma = solver, solver.problem, absolute_sigma
        self.everyone, self.rng = (
            np.arange(len(self.problem.groups)),
            np.random.default_rng(solver.runtime.seed),
        )
        self.tournament = Tournament(self.problem, solver.runtime, len(self.everyone))
        self.reference = np.clip(np.nan_to_num(known), *self.problem.limits)
        starts = np.broadcast_to(self.reference, (len(self.everyone), len(known)))
        if (
            np.isnan(known).any()
            and not solver.residuals.is_linear
            and (pilots := self._pilots(known))
        ):
            self.reference = pilots[0]
            self.tournament = Tournament(self.problem, solver.runtime, 100 * len(self.everyone))
            starts = self._winners(
                self.everyone, np.broadcast_to(pilots, (len(starts), *np.shape(pilots)))
            )[0]
        self.searches = solver.iterate(starts)
        self.thetas, self.losses = self.searches.theta.copy(), self.searches.loss.copy()
        self.variations, self.misfits = variations(self.problem), np.zeros(len(starts))
        self.is_unconfirmed = np.zeros(len(starts), bool)

    def _examine(self, groups: Array) -> None:
        if len(groups):
            hardware, some = self.solver.runtime.hardware, self.problem.of_groups(groups)
            self.misfits[groups] = misfits(
                some, self.thetas[groups], hardware, self.absolute_sigma, len(self.thetas)
            )

    def _examine_the_likely(self) -> None:
        """A poor fit stands out by its loss, unless most are poor, and then a sample shows it."""
        self._examine(
            sample := self.rng.choice(
                len(self.thetas), min(len(self.thetas), _SAMPLE), replace=False
            )
        )
        squares, shares = self.losses / self.problem.points, self._shares
        stands_out = (squares > FAR_LARGER * np.median(squares)) | (
            shares > FAR_LARGER**2 * np.median(shares)
        )
        is_likely = stands_out | self.misfits.any()
        is_likely[sample] = False
        self._examine(self.everyone[is_likely])

    def _pilots(self, known: Array) -> list[Array]:
        points, found = self.problem.points, list[Array]()
        ample = self.rng.permutation(np.flatnonzero(points >= np.median(points)))[: 4 * _PILOTS]
        for group in itertools.takewhile(lambda _: len(found) < _PILOTS, ample):
            with contextlib.suppress(NowhereFinite):  # The group's status will say so.
                found.append(guess(self.problem.group(group), known, self.solver.runtime).theta)
        return found

    def _winners(self, groups: Array, starts: Array) -> tuple[Array, Array]:
        """Each group's best. Of those that tie, the one most like the others."""
        thetas, losses = self.tournament.winners(groups, starts)
        gaps = abs(thetas - self.reference) / (abs(thetas) + abs(self.reference) + 1e-300)
        is_tied = losses <= losses.min(axis=1, keepdims=True) * (1 + 1e-5)
        chosen = (
            np.arange(len(groups)),
            np.argmin(np.where(is_tied, gaps.sum(axis=-1), np.inf), axis=1),
        )
        return thetas[chosen], losses[chosen]

    @property
    def _shares(self) -> Array:
        """Each group's loss as a share of its variation."""
        with np.errstate(all="ignore"):
            return np.where(
                self.variations > 0, np.nan_to_num(self.losses / self.variations, posinf=1e300), 0
            )

    def typical(self) -> int:
        """A group that is fitted better than most."""
        shares = np.where(
            self.searches.has_arrived & (self._shares > 0), self._shares, 1e300 + self._shares
        )
        return int(np.argpartition(shares, len(shares) // 10)[len(shares) // 10])

    def _is_doubtful(self) -> Array:
        return (self.misfits > 0) | (self._shares > np.clip(3 * np.median(self._shares), 0.05, 0.5))

    @np.errstate(all="ignore")
    def search_again(self, suspects_all: bool) -> None:
        """Searches where the fit is doubtful, in growing rounds for as long as any round gains."""
        self._examine_the_likely()
        pending = self.everyone[suspects_all | self._is_doubtful() | ~self.searches.has_arrived]
        size, tries = (
            len(pending) if suspects_all else _FIRST_SUSPECTS,
            np.zeros(len(self.everyone)),
        )
        draw = drawer(self.problem, self.rng) if len(pending) else None
        budget = (
            _CANDIDATES_IN_A_ROUND
            if self.solver.runner and self.solver.runtime.hardware.engine != "numpy"
            else 2000
        )
        while draw and len(pending):
            # The worst may be beyond help, so others are taken with them.
            ranked = pending[np.argsort(-self._shares[pending])]
            suspects = np.sort(
                [
                    *ranked[: size // 2],
                    *self.rng.permutation(ranked[size // 2 :])[: size - size // 2],
                ]
            )
            count, before = int(np.clip(budget // len(suspects), 12, 2000)), self.losses[suspects]
            self.tournament = Tournament(self.problem, self.solver.runtime, count * len(suspects))
            good = self.thetas[self._shares <= np.median(self._shares)]
            for some in np.array_split(
                suspects, -(-len(suspects) * count // _CANDIDATES_IN_A_ROUND)
            ):
                parents = good[self.rng.integers(len(good), size=(len(some), count))]
                is_redrawn = self.rng.random(parents.shape) < self.rng.random((len(some), count, 1))
                self._take(
                    some,
                    *self._winners(
                        some,
                        np.where(
                            is_redrawn,
                            draw(parents.size // parents.shape[-1]).reshape(parents.shape),
                            parents,
                        ),
                    ),
                )
            self._examine(suspects[self.losses[suspects] < before])
            tries[suspects] += 1
            is_odd = (
                (self._shares > 2 * np.median(self._shares))
                | (self._is_doubtful() & (tries < 2))
                | self.is_unconfirmed & (self.misfits > 0)
            )
            pending = pending[(tries[pending] == 0) | (is_odd & (tries < _MOST_TRIES))[pending]]
            if (
                not (self.losses[suspects] < 0.99 * before).any()
                and len(pending) >= len(suspects) / 4
            ):
                break
            size *= 8

    def _take(self, groups: Array, thetas: Array, losses: Array) -> None:
        """Keeps what is better. An optimum is confirmed if other starts have led to it again."""
        is_better = losses < self.losses[groups] * (1 - 1e-5)
        self.is_unconfirmed[groups] = ~np.isclose(losses, self.losses[groups], rtol=1e-3, atol=0)
        self.thetas[groups[is_better]], self.losses[groups[is_better]] = (
            thetas[is_better],
            losses[is_better],
        )
