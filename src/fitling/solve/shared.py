"""Groups that share some parameters.

Marquardt's steps move the shared ones. Each trial is measured by fitting every group's own
parameters anew, and eliminating them from the normal equations (the Schur complement).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.solve.curvature import Curvature, of_normal
from fitling.solve.least_squares import LeastSquares
from fitling.solve.marquardt import (
    Measurement,
    NormalEquations,
    Search,
    iterated,
    last_theta,
    movable,
)
from fitling.solve.solution import Solution, Status, statuses_of


class _Profile(NamedTuple):
    searches: Search
    reduced: Array
    """The normal equations of the shared parameters, with the residuals."""
    own_directions: Array
    is_own_null: Array
    response: Array
    """How far each group's own parameters move, the other way, with each shared one."""


class Sharing:
    def __init__(self, solver: LeastSquares) -> None:
        self.solver, self.is_shared = solver, solver.problem.is_among(solver.problem.shared)
        self.own = np.flatnonzero(~self.is_shared)

    def _begin(self, variants: list[Array]) -> None:
        """Tries each variant's typical shared values, with the start that suits each group best."""
        self.least, everyone = np.inf, np.arange(len(variants[0]))
        tried = []
        for variant in variants:
            typical = np.nanquantile(variant, 0.5, axis=0, method="nearest") * np.ones_like(variant)
            # A group whose optimum lay far from the others' may do better from their values.
            starts = [np.where(self.is_shared, typical, own) for own in (*variants, typical)]
            ends = [self.solver.iterate(start, pinned=self.is_shared) for start in starts]
            losses, thetas = np.array([e.loss for e in ends]), np.array([e.theta for e in ends])
            tried.append((losses.min(axis=0), thetas[losses.argmin(axis=0), everyone]))
        losses, self.thetas = min(tried, key=lambda pair: pair[0][np.isfinite(pair[0])].sum())
        self.usable = np.flatnonzero(np.isfinite(losses))

    def _profile(self, shared: Array, honours_bounds: bool = True) -> _Profile:
        starts, own = self.thetas[self.usable], self.own
        starts[:, self.is_shared] = shared
        searches = self.solver.iterate(starts, self.usable, pinned=self.is_shared)
        kept, matrix = np.flatnonzero(np.append(self.is_shared, True)), searches.matrix
        # An own parameter that is pressed against a bound cannot follow the shared ones.
        is_free = movable(searches, searches.theta, matrix[:, -1, :-1])[:, own]
        follows = is_free | (not honours_bounds)
        own_rows = matrix[:, own] * follows[..., None]
        normal = own_rows[..., own] * follows[:, None]
        directions, is_null = of_normal(normal, np.sqrt(np.diagonal(normal, 0, 1, 2)))
        root = directions * ~is_null[..., None]
        whitened = root @ own_rows[..., kept]
        reduced = np.sum(matrix[:, kept][..., kept] - whitened.swapaxes(1, 2) @ whitened, axis=0)
        response = root.swapaxes(1, 2) @ whitened[..., :-1]
        return _Profile(searches, reduced, directions, is_null, response)

    def _measure(self, outer: Search) -> Measurement:
        searches, reduced, *_ = self._profile(outer.trial)
        if (loss := searches.loss.sum()) < self.least:
            self.least, self.thetas[self.usable] = loss, searches.theta
        y_squares = searches.rounding.sum() / (2 * self.solver.residuals.eps) ** 2
        return Measurement(loss, reduced, y_squares)

    @np.errstate(all="ignore")
    def solve(self, separate: Array, exchanges: Sequence[Array] = ()) -> Solution:
        """From each group's θ as fitted alone. Either of two like terms may be the shared one."""
        orders = [order for order in exchanges if (order != np.sort(order))[self.is_shared].any()]
        self._begin([separate, *(separate[:, order] for order in orders)])
        solver, problem, usable = self.solver, self.solver.problem, self.usable
        count, size = self.thetas.shape
        losses, statuses = np.full(count, np.inf), statuses_of(count, Status.NOT_FINITE)
        directions, is_null = np.zeros((count, size, size)), np.zeros((count, size), bool)
        curvature = Curvature(directions, is_null, np.zeros(count), np.zeros(count))
        solution = Solution(self.thetas, losses, statuses, solver.engine, curvature=curvature)
        if not len(usable):
            return solution
        points, limits = problem.points[usable].sum(), np.array(problem.limits)[:, self.is_shared]
        first = Search(
            self.thetas[0, self.is_shared], limits[0], limits[1], solver.tolerance(points)
        )
        steps = max(solver.most_steps, 200 * (solver.updates is None))
        *_, outer = iterated(first, self._measure, NormalEquations(), solver.residuals.eps, steps)
        profile = self._profile(last_theta(outer), honours_bounds=False)
        searches = profile.searches
        curvature.directions[usable], curvature.is_null[usable] = self._directions(profile)
        curvature.norm[:] = np.sqrt(searches.matrix[:, -1, -1].sum())
        curvature.freedom[:] = points - np.sum(~profile.is_own_null) - self.is_shared.sum()
        self.thetas[usable] = searches.theta
        losses[usable] = searches.loss / (1 if problem.loss.is_sum else problem.cells[usable])
        is_open = curvature.undetermined[usable].any(axis=1)
        if_converged = np.where(is_open, Status.UNDETERMINED, Status.CONVERGED)
        has_ended = searches.finished & outer.finished
        statuses[usable] = np.where(has_ended, if_converged, Status.NOT_CONVERGED)
        return solution

    def _directions(self, profile: _Profile) -> tuple[Array, Array]:
        """Each group's own directions, then the shared ones, which its own parameters follow."""
        own, is_shared, count = self.own, self.is_shared, len(self.usable)
        lengths = np.sqrt(np.diagonal(profile.searches.matrix.sum(axis=0))[:-1][is_shared])
        shared, is_null = of_normal(profile.reduced[None, :-1, :-1], lengths[None])
        directions = np.zeros((count, len(is_shared), len(is_shared)))
        directions[:, : len(own), own] = profile.own_directions
        directions[:, len(own) :, own] = -shared @ profile.response.swapaxes(1, 2)
        directions[:, len(own) :, is_shared] = shared
        return directions, np.hstack([profile.is_own_null, np.repeat(is_null, count, axis=0)])
