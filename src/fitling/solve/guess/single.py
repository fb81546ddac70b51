"""The guess for one fit: a tournament of random starts, then variations on its winners."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.baseline import is_no_better_than_constant
from fitling.losses.problem import DataProblem
from fitling.solve.called import CalledResiduals
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.candidates import Draw, drawer, echoes, neighbours
from fitling.solve.guess.optima import Guess, distinct, plainest
from fitling.solve.guess.tournament import Tournament
from fitling.solve.least_squares import LeastSquares, residuals_of
from fitling.solve.misfit import misfits
from fitling.solve.plan import Plan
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


def solve_one(solver: LeastSquares, known: Array, plan: Plan) -> Solution:
    """From the known values, with NaN for the others. If those lead astray, from a search too."""
    problem, runtime, is_given = solver.problem, solver.runtime, ~np.isnan(known)

    def solved(found: Guess) -> Solution:
        solution = replace(solver.solve(found.theta[None]), rival=found.rival, twin=found.twin)
        if is_converged(solution.statuses)[0] and not plan.request.trusts_start:
            solution.misfit = misfits(problem, solution.thetas, plan, runtime)[0]
        return solution

    found = Guess(known) if is_given.all() else guess(problem, known, runtime)
    solution, is_confirmed = solved(found), found.is_confirmed
    if plan.searches_again and is_given.any() and _is_doubtful(problem, solution, plan):
        other = solved(found := guess(problem, known, runtime, near=solution.thetas[0])).finished()
        loss, is_as_good = solution.losses[0], other.losses[0] <= solution.losses[0] * (1 + 1e-6)
        is_surer = is_converged(other.statuses)[0] and not is_converged(solution.statuses)[0]
        is_confirmed = is_as_good and found.is_confirmed
        if other.losses[0] < loss * (1 - 1e-6) or (is_as_good and is_surer):
            solution = replace(other, left_the_start=True)
    is_convex = len(solver.residuals.linear) == len(problem.parameters)
    if solution.misfit and not (is_confirmed or is_convex or plan.request.optimizer):
        solution.statuses[0] = Status.POOR
    return solution


def _is_doubtful(problem: DataProblem, solution: Solution, plan: Plan) -> bool:
    if solution.status is not Status.CONVERGED or (curvature := solution.curvature) is None:
        return solution.status not in (Status.INTERRUPTED, Status.NOT_FINITE)
    noise = curvature.norm[0] / max(curvature.freedom[0], 1) ** 0.5
    errors = noise * np.hypot.reduce(curvature.directions[0], initial=0)
    if solution.misfit or is_vague(solution.thetas[0], errors):
        return True
    # A feature that is only a few points wide passes for noise, but leaves y unexplained.
    twice = 2 * solution.losses[0]
    return not plan.request.trusts_start and is_no_better_than_constant(problem, twice)


def is_vague(theta: Array, errors: Array) -> bool:
    """Whether the start has led to where θ hardly matters."""
    return int(np.count_nonzero(errors > 10 * abs(theta))) > 1


def guess(problem: DataProblem, known: Array, runtime: Runtime, near: Array | None = None) -> Guess:
    """A start near the best optimum.

    Known values are kept, at first, in every candidate. Or, if they have led to a poor optimum
    `near`, they only decide between optima that tie.
    """
    if not problem.loss.is_robust:
        return _searched(problem, known, runtime, near)
    # Gross outliers mislead the draws and the linear solve. A true peak can look like them, though.
    low, high = np.quantile(problem.data.y, [0.15, 0.85], axis=0)
    y = np.clip(problem.data.y, low - 5 * (high - low), high + 5 * (high - low))
    if np.array_equal(y, problem.data.y):
        return _searched(problem, known, runtime, near)
    tamed = replace(problem, data=replace(problem.data, y=y))
    found = [_searched(one, known, runtime, near) for one in (tamed, problem)]
    thetas = np.array([[one.theta for one in found]])
    first, second = Tournament(problem, runtime.aside(), 2).stepped(_ALL_ROWS, thetas, 100)[1][0]
    return found[int(second < first * (1 - 1e-9))]


@np.errstate(all="ignore")
def _searched(problem: DataProblem, known: Array, runtime: Runtime, near: Array | None) -> Guess:
    budget, runtime = Budget(problem, runtime), runtime.aside()
    with budget:
        return _within(budget, problem, known, runtime, near)


def _within(
    budget: Budget, problem: DataProblem, known: Array, runtime: Runtime, near: Array | None
) -> Guess:
    rng, residuals = np.random.default_rng(runtime.seed), residuals_of(problem)
    if isinstance(residuals, CalledResiduals):
        residuals.find_linear(problem.data.x, drawer(problem, rng))
    free, start = np.isnan(known) | (near is not None), np.nan_to_num(known)
    if residuals.is_linear:
        return Guess(np.clip(start, *problem.limits))
    # A model of the whole array computes every point, whichever are wanted.
    most_rows = problem.rows if problem.model.whole else max(_MOST_ROWS, 20 * problem.size)
    sample = problem.sample(most_rows, runtime.seed)
    if not (free & ~problem.is_among(residuals.linear)).any():
        thetas, losses = Tournament(sample, runtime, 1).solved(_ALL_ROWS, start[None, None], free)
        if np.isfinite(losses).all():
            return Guess(thetas[0, 0])

    tournament = Tournament(sample, runtime, _LEAST_CANDIDATES, budget)
    count = max(_WORK_FOR_CANDIDATES // tournament.solver.work, _LEAST_CANDIDATES)
    count = min(count, _MOST_CANDIDATES) // (1 if tournament.is_fast else 20)
    count = budget.candidates(count)
    draw = drawer(problem, rng)

    def fresh(count: int) -> Array:
        return np.where(free, draw(count), known)

    thetas, losses, independent = np.empty((0, problem.size)), np.empty(0), np.empty(0)
    while True:
        new = [tournament.winners(_ALL_ROWS, fresh(count)[None], free)]
        if near is not None and not len(independent):
            new.append(tournament.stepped(_ALL_ROWS, near[None, None], 100))
        independent = np.hstack([independent, *(found[0] for _, found in new)])
        thetas, losses = distinct(
            *map(np.hstack, zip((thetas[None], losses[None]), *new, strict=True))
        )
        if len(losses):
            thetas, losses = _varied(tournament, (thetas, losses), fresh, count // 4, rng)
        is_confirmed = len(losses) and np.sum(independent <= losses[0] * (1 + 1e-3)) > 1
        if not budget.calls_for_more(thetas[:1], bool(is_confirmed)):
            break
        count = budget.candidates(count)
    if not len(losses):
        raise NowhereFinite(
            "The model is not finite for any θ that was tried. Check that it is defined for every "
            "row (no log of 0, no root of a negative number), or give a start in theta."
        )
    if sample.rows < problem.rows:
        # A sample may favour another optimum than all the rows do.
        sample = problem.sample(_ROWS_FOR_FINALISTS, runtime.seed)
        tournament = Tournament(sample, runtime, _LEAST_CANDIDATES)
        finalists = distinct(*tournament.stepped(_ALL_ROWS, thetas[None], 15))
        thetas, losses = finalists if len(finalists[1]) else (thetas, losses)
    return replace(plainest(sample, thetas, losses, known), is_confirmed=bool(is_confirmed))


def _varied(
    tournament: Tournament, best: tuple[Array, Array], fresh: Draw, count: int, rng: Generator
) -> tuple[Array, Array]:
    """Keeps most of a good start, and draws the rest: one peak may be right and another wrong."""
    (thetas, losses), quiet_rounds = best, 0
    kept, steps = max(_WORK_FOR_CANDIDATES // (100 * tournament.solver.effort), 3), 300
    kept, steps = (2, 30) if tournament.problem.model.calls else (kept, steps)
    for _ in range(_MOST_ROUNDS):
        parents, least = thetas[(rng.random(count) ** 3 * len(thetas)).astype(int)], losses[0]
        redrawn = rng.random(parents.shape) < rng.uniform(0.15, 0.7, (count, 1))
        others = fresh(count)
        if tournament.problem.model.calls:
            others[::2] = np.clip(echoes(rng, parents[::2]), *tournament.problem.limits)
            redrawn = neighbours(rng, count, ~tournament.is_linear)
        new = tournament.winners(_ALL_ROWS, np.where(redrawn, others, parents)[None])
        old = tournament.stepped(_ALL_ROWS, thetas[None, :kept], steps)
        rest = thetas[None, kept:], losses[None, kept:]
        thetas, losses = distinct(*map(np.hstack, zip(old, rest, new, strict=True)))
        quiet_rounds = quiet_rounds + 1 if losses[0] > least * (1 - 1e-4) else 0
        if quiet_rounds >= _QUIET_ROUNDS or tournament.budget.is_spent:
            break
    return thetas, losses
