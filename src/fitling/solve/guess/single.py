"""The guess for one fit: when to search, and in which of two ways."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from fitling.graph.node import Array
from fitling.graph.recurrence import has_open_ended_loop
from fitling.losses.baseline import is_no_better_than_constant
from fitling.losses.problem import DataProblem
from fitling.solve.called import CalledResiduals, residuals_of
from fitling.solve.guess.all_at_once import all_at_once, few_rows
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.by_terms import leaves_only_noise, term_by_term
from fitling.solve.guess.head_start import head_start
from fitling.solve.guess.optima import Guess
from fitling.solve.guess.tournament import ALL_ROWS, Tournament
from fitling.solve.least_squares import LeastSquares
from fitling.solve.misfit import misfit_of
from fitling.solve.plan import MOST_SEARCHED, Plan
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, is_converged
from fitling.solve.survey.candidates import drawer
from fitling.solve.survey.terms import Terms

_UNJUDGED = Status.INTERRUPTED, Status.NOT_FINITE
_TOO_MANY_AT_ONCE, _MOST_TERMS_AT_ONCE = 4, 3
"""From this many nonlinear numbers a sum is guessed term by term, and past these terms only so."""


def solve_one(solver: LeastSquares, known: Array, plan: Plan) -> Solution:
    """From the known values, with NaN for the others. If those lead astray, from a search too."""
    problem, runtime, is_given = solver.problem, solver.runtime, ~np.isnan(known)

    def solved(found: Guess) -> Solution:
        solution = solver.on_slopes_of(found.engine).solve(found.theta[None])
        solution = replace(solution, rival=found.rival, twin=found.twin, spare=found.spare)
        if found.engine and solution.status is Status.ROUNDING and not _is_far_from_zero(problem):
            solution.statuses[0] = Status.UNDETERMINED  # The data have no use for one of the terms.
        if not (solution.status in _UNJUDGED or plan.updates or plan.request.trusts_start):
            solution.misfit = misfit_of(problem, solution.thetas[0], plan, runtime)
        return solution

    found = Guess(head_start(solver, known)) if is_given.all() else guess(problem, known, runtime)
    solution, is_confirmed = solved(found), found.is_confirmed
    if is_given.all() and _explains_an_equation(problem, solution):
        return solution
    if plan.searches_again and is_given.any() and _is_doubtful(problem, solution, plan):
        other = solved(found := guess(problem, known, runtime, near=solution.thetas[0])).finished()
        loss, is_as_good = solution.losses[0], other.losses[0] <= solution.losses[0] * (1 + 1e-6)
        is_surer = is_converged(other.statuses)[0] and not is_converged(solution.statuses)[0]
        is_confirmed = is_as_good and found.is_confirmed
        if other.losses[0] < loss * (1 - 1e-6) or (is_as_good and is_surer):
            solution = replace(other, left_the_start=True)
    is_convex = len(solver.residuals.linear) == len(problem.parameters)
    is_trusted = is_confirmed or is_convex or plan.request.optimizer
    if solution.misfit and is_converged(solution.statuses)[0] and not is_trusted:
        solution.statuses[0] = Status.POOR
    return solution


def _explains_an_equation(problem: DataProblem, solution: Solution) -> bool:
    """Whether a differential equation's optimum leaves under a tenth of y's variance.

    Such models seldom fit to the noise, and a search takes a hundred times as long as the fit.
    """
    if not (is_converged(solution.statuses)[0] and has_open_ended_loop(problem.prediction)):
        return False
    return not is_no_better_than_constant(problem, 10 * solution.losses[0])


def _is_far_from_zero(problem: DataProblem) -> bool:
    x = problem.model.points(problem.data.x)
    return bool(np.any(abs(x).max(axis=0) > 100 * np.ptp(x, axis=0)))


def _is_doubtful(problem: DataProblem, solution: Solution, plan: Plan) -> bool:
    if solution.status is not Status.CONVERGED or (curvature := solution.curvature) is None:
        return solution.status not in _UNJUDGED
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
    return _better(
        problem, runtime, *(_searched(p, known, runtime, near) for p in (tamed, problem))
    )


def _better(problem: DataProblem, runtime: Runtime, usual: Guess, other: Guess) -> Guess:
    thetas = np.array([[usual.theta, other.theta]])
    first, second = Tournament(problem, runtime.aside(), 2).stepped(ALL_ROWS, thetas, 30)[1][0]
    if abs(second - first) <= 1e-5 * first:
        return replace(usual, is_confirmed=True)
    return other if second < first else usual


@np.errstate(all="ignore")
def _searched(problem: DataProblem, known: Array, runtime: Runtime, near: Array | None) -> Guess:
    budget, runtime = Budget(problem, runtime), runtime.aside()
    with budget:
        return _within(budget, problem, known, runtime, near)


def _within(
    budget: Budget, problem: DataProblem, known: Array, runtime: Runtime, near: Array | None
) -> Guess:
    residuals = residuals_of(problem)
    if isinstance(residuals, CalledResiduals):
        residuals.find_linear(problem.data.x, drawer(problem, np.random.default_rng(runtime.seed)))
    free, start = np.isnan(known) | (near is not None), np.nan_to_num(known)
    if residuals.is_linear:
        return Guess(np.clip(start, *problem.limits))
    if not (unknown := np.count_nonzero(free & ~problem.is_among(residuals.linear))):
        tournament = Tournament(few_rows(problem, runtime.seed), runtime, 1)
        thetas, losses = tournament.solved(ALL_ROWS, start[None, None], free)
        if np.isfinite(losses).all():
            return Guess(thetas[0, 0])

    if has_open_ended_loop(problem.prediction):  # A solution is no sum of separate terms.
        return all_at_once(problem, known, near, runtime, budget)
    terms = functools.cache(lambda: Terms.of(problem, runtime.hardware))
    drawn = None
    if unknown < _TOO_MANY_AT_ONCE or not terms().is_a_sum:
        if near is not None and unknown > MOST_SEARCHED:
            return Guess(near)
        drawn = all_at_once(problem, known, near, runtime, budget)
        is_sure = drawn.is_confirmed and few_rows(problem, 0).rows == problem.rows
        if (
            leaves_only_noise(problem, drawn.theta, runtime)
            or not terms()
            or (is_sure and not terms().is_a_sum)
        ):
            return drawn
    grown = term_by_term(problem, terms(), known, near, runtime, budget)
    if not drawn and (
        len(terms()) > _MOST_TERMS_AT_ONCE or leaves_only_noise(problem, grown.theta, runtime)
    ):
        return grown
    return _better(
        problem, runtime, drawn or all_at_once(problem, known, near, runtime, budget), grown
    )
