"""The guess for one fit: a tournament of random starts, then rounds of variations on its winners."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.baseline import is_no_better_than_constant
from fitling.losses.problem import DataProblem
from fitling.solve.guess.candidates import drawer
from fitling.solve.guess.optima import Guess, distinct, plainest
from fitling.solve.guess.tournament import Tournament
from fitling.solve.least_squares import LeastSquares
from fitling.solve.misfit import misfits
from fitling.solve.plan import Plan, Request
from fitling.solve.residuals import Residuals
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, is_converged

_MOST_ROWS, _ROWS_FOR_FINALISTS = 512, 50_000
_LEAST_CANDIDATES, _MOST_CANDIDATES = 1000, 12_000
_WORK_FOR_CANDIDATES = 2 * 10**9
_QUIET_ROUNDS, _MOST_ROUNDS = 2, 8
_ALL_ROWS = np.zeros(1, int)
"""The one group."""


class NowhereFinite(FitlingError):
    pass


def solve_one(solver: LeastSquares, known: Array, plan: Plan, request: Request) -> Solution:
    """From the known values, with NaN for the others. If those lead astray, from a search too."""
    problem, runtime, is_given = solver.problem, solver.runtime, ~np.isnan(known)

    may_search = is_given.any() and plan.searches_again

    def solved(found: Guess) -> tuple[Solution, bool]:
        solution = solver.solve(found.theta[None])
        solution.rival, solution.twin = found.rival, found.twin
        if not is_converged(solution.statuses)[0]:
            return solution, solution.status not in (Status.INTERRUPTED, Status.NOT_FINITE)
        curvature = solution.curvature
        assert curvature
        errors = (
            np.hypot.reduce(curvature.directions[0], initial=0)
            * curvature.norm[0]
            / max(curvature.freedom[0], 1) ** 0.5
        )
        is_open = solution.status is Status.UNDETERMINED or is_vague(solution.thetas[0], errors)
        if request.trusts_start:
            return solution, is_open
        solution.misfits = misfits(
            problem, solution.thetas, runtime.hardware, request.absolute_sigma
        )
        # A feature that is only a few points wide passes for noise, but leaves y unexplained.
        return solution, is_open or solution.misfits[0] > 0 or (
            may_search and is_no_better_than_constant(problem, 2 * solution.losses[0])
        )

    found = Guess(known) if is_given.all() else guess(problem, known, runtime)
    (solution, is_doubtful), is_confirmed = solved(found), found.is_confirmed
    if is_doubtful and may_search:
        found = guess(problem, known, runtime, near=solution.thetas[0])
        (other, _), loss = solved(found), solution.losses[0]
        other.finished()
        is_as_good = other.losses[0] <= loss * (1 + 1e-6)
        is_better = other.losses[0] < loss * (1 - 1e-6)
        is_confirmed = is_as_good and found.is_confirmed
        if is_better or (
            is_as_good and is_converged(other.statuses) > is_converged(solution.statuses)
        ):
            solution = replace(other, left_the_start=True)
    is_poor = solution.misfits is not None and solution.misfits[0] > 0
    if is_poor and not (is_confirmed or request.optimizer or solver.residuals.is_linear):
        solution.statuses[0] = Status.POOR
    return solution


def is_vague(theta: Array, errors: Array) -> bool:
    """Whether the start has led to where θ hardly matters."""
    return np.count_nonzero(errors > 10 * abs(theta)) > 1


@np.errstate(all="ignore")
def guess(problem: DataProblem, known: Array, runtime: Runtime, near: Array | None = None) -> Guess:
    """A start near the best optimum.

    Known values are kept, at first, in every candidate. Or, if they have led to a poor optimum
    `near`, they only decide between optima that tie.
    """
    runtime, residuals = runtime.aside(), Residuals.of(problem)
    free, start = np.isnan(known) | (near is not None), np.nan_to_num(known)
    if residuals.is_linear:
        return Guess(np.clip(start, *problem.limits))
    sample = problem.sample(max(_MOST_ROWS, 20 * problem.size), runtime.seed)
    if not (free & ~problem.is_among(residuals.linear)).any():
        thetas, losses = Tournament(sample, runtime, 1).solved(_ALL_ROWS, start[None, None], free)
        if np.isfinite(losses).all():
            return Guess(
                thetas[0, 0], is_confirmed=len(residuals.linear) == len(problem.parameters)
            )

    tournament = Tournament(sample, runtime, _LEAST_CANDIDATES)
    count = min(
        max(_WORK_FOR_CANDIDATES // tournament.solver.work, _LEAST_CANDIDATES), _MOST_CANDIDATES
    )
    count //= 1 if tournament.is_fast else 20
    rng = np.random.default_rng(runtime.seed)
    draw = drawer(problem, rng)

    def fresh(count: int) -> Array:
        return np.where(free, draw(count), known)

    thetas, losses = tournament.winners(_ALL_ROWS, fresh(count)[None], free)
    independent = losses[0]
    if near is not None:
        own, own_losses = tournament.stepped(_ALL_ROWS, near[None, None], 100)
        thetas, losses = np.hstack([thetas, own]), np.hstack([losses, own_losses])
        independent = losses[0]
    thetas, losses = distinct(thetas, losses)
    if not len(losses):
        raise NowhereFinite(
            "The model is not finite for any θ that was tried. Check that it is defined for every "
            "row (no log of 0, no root of a negative number), or give a start in theta."
        )
    thetas, losses = _varied(tournament, thetas, losses, fresh, count // 4, rng)
    is_confirmed = np.sum(independent <= losses[0] * (1 + 1e-3)) > 1
    if sample.rows < problem.rows:
        # A sample may favour another optimum than all the rows do.
        sample = problem.sample(_ROWS_FOR_FINALISTS, runtime.seed)
        finalists = distinct(
            *Tournament(sample, runtime, _LEAST_CANDIDATES).stepped(_ALL_ROWS, thetas[None], 15)
        )
        thetas, losses = finalists if len(finalists[1]) else (thetas, losses)
    return replace(plainest(sample, thetas, losses, known), is_confirmed=bool(is_confirmed))


def _varied(
    tournament: Tournament,
    thetas: Array,
    losses: Array,
    fresh: Callable[[int], Array],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Keeps most of a good start, and draws the rest: one peak may be right and another wrong."""
    quiet_rounds, kept = 0, max(_WORK_FOR_CANDIDATES // (100 * tournament.solver.effort), 3)
    for _ in range(_MOST_ROUNDS):
        parents = thetas[(rng.random(count) ** 3 * len(thetas)).astype(int)]
        redrawn = rng.random(parents.shape) < rng.uniform(0.15, 0.7, (count, 1))
        new, new_losses = tournament.winners(
            _ALL_ROWS, np.where(redrawn, fresh(count), parents)[None]
        )
        old, old_losses = tournament.stepped(_ALL_ROWS, thetas[None, :kept], 300)
        least = losses[0]
        pool, scores = (
            np.hstack([old, thetas[None, kept:], new]),
            np.hstack([old_losses, losses[None, kept:], new_losses]),
        )
        thetas, losses = distinct(pool, scores)
        quiet_rounds = quiet_rounds + 1 if losses[0] > least * (1 - 1e-4) else 0
        if quiet_rounds >= _QUIET_ROUNDS:
            break
    return thetas, losses
