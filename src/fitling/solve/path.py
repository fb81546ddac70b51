"""The one path from a problem to its solution: plan, scale, start, solve and judge."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.baseline import is_no_better_than_constant
from fitling.losses.evaluator import Evaluator
from fitling.losses.loss import l2_loss, relaxed_poisson_loss
from fitling.losses.problem import DataProblem, Problem
from fitling.solve.descent import Descent
from fitling.solve.guess.groups import solve_groups
from fitling.solve.guess.single import solve_one
from fitling.solve.least_squares import LeastSquares
from fitling.solve.plan import Method, Plan, Request, plan_for
from fitling.solve.quasi_newton import QuasiNewton
from fitling.solve.runtime import Runtime
from fitling.solve.scaling import Scaling
from fitling.solve.shared import Sharing
from fitling.solve.solution import Solution, Status
from fitling.solve.starts import random_starts
from fitling.solve.structure import offset_of

Given = Mapping[Node, Array]


class NotFinite(FitlingError):
    pass


def solve(
    problem: Problem, given: Given, request: Request, runtime: Runtime
) -> tuple[Plan, Solution]:
    """Fits from the given values, guessing those that are missing."""
    plan = plan_for(problem, given, request, runtime.checkpoint is not None)
    if plan.method is Method.LEAST_SQUARES:
        assert isinstance(problem, DataProblem)
        solution = _by_least_squares(problem, given, plan, request, runtime)
    elif plan.method is Method.QUASI_NEWTON:
        solution = _by_quasi_newton(problem, given, plan, runtime)
    else:
        solution = _by_descent(problem, given, plan, request, runtime)
    if problem.spans is not None:
        return plan, solution
    if solution.status is Status.NOT_FINITE:
        raise NotFinite(
            "The loss is not finite at the starting θ. Check that the model is defined there for "
            "every row (no log or root of a negative number, no overflow), or leave theta out to "
            "have it guessed."
        )
    if request.validation and plan.method is not Method.DESCENT:
        # With no early stop, the held-out rows only measure the fit.
        held_out = Evaluator(request.validation, runtime.hardware)
        solution.history["validation"][-1:] = held_out.losses(problem.unflattened(solution.thetas))
    if isinstance(problem, DataProblem) and not (request.tuning or request.trusts_start):
        solution.beats_constant = not is_no_better_than_constant(problem, solution.losses[0])
        if solution.status is Status.UNDETERMINED and not solution.beats_constant:
            solution.statuses[0] = Status.STUCK
    return plan, solution


def _by_least_squares(
    problem: DataProblem, given: Given, plan: Plan, request: Request, runtime: Runtime
) -> Solution:
    known = problem.vector_of(given, np.nan)
    if np.isnan(known).any() and not plan.guesses:
        # Too many to search for. A descent on a sample finds a start that is better than random.
        rough = Request(batch_size=32, is_block=plan.is_block)
        known = (
            solve(problem.group(0).sample(10_000), given, rough, runtime.aside())[1]
            .finished()
            .thetas[0]
        )
    scaling = Scaling.for_least_squares(problem)
    problem, known = scaling.applied(problem), known / scaling.vector
    solver = LeastSquares(problem, runtime, plan.updates)
    solution = (solve_one if problem.spans is None else solve_groups)(solver, known, plan, request)
    if problem.loss.is_robust and solution.curvature:
        # The weights that found the optimum say nothing of its error. Plain squares are the start.
        plain = LeastSquares(problem.with_loss(l2_loss), runtime.aside(), updates=0)
        measured = (
            Sharing(plain, solution.thetas).solve()
            if problem.shared
            else plain.solve(solution.thetas)
        )
        solution.curvature = measured.curvature
    return scaling.restored(solution)


def _starts(
    problem: Problem, given: Given, plan: Plan, scaling: Scaling, runtime: Runtime
) -> list[Array]:
    """For a method that follows the gradient, the likeliest first."""
    starts = [random_starts(problem, given, plan, scaling, runtime.seed)]
    if plan.guesses:
        # Least squares can find the right valley, whose floor the user's own loss then decides.
        assert isinstance(problem, DataProblem)
        squares = problem if problem.loss.reweighting else problem.with_loss(l2_loss)
        near = solve(squares, given, Request(), runtime.aside())[1].finished().thetas
        if np.isfinite(
            Evaluator(problem, runtime.aside().hardware).losses(problem.unflattened(near))
        ):
            starts.insert(0, near)
    return starts


def _by_quasi_newton(problem: Problem, given: Given, plan: Plan, runtime: Runtime) -> Solution:
    scaling = Scaling.for_gradients(problem, given, plan.is_block)
    solver, solutions = QuasiNewton(scaling.applied(problem), runtime, plan.updates), []
    for start in _starts(problem, given, plan, scaling, runtime):
        solutions.append(solver.solve(scaling.to_solver(start)[0]))
        if solutions[-1].status is Status.INTERRUPTED:
            break
    best = min(solutions, key=lambda solution: solution.losses[0])
    best.statuses = (
        solutions[-1].statuses if solutions[-1].status is Status.INTERRUPTED else best.statuses
    )
    return scaling.restored(best)


def _by_descent(
    problem: Problem, given: Given, plan: Plan, request: Request, runtime: Runtime
) -> Solution:
    training, validation, has_start = (
        problem,
        request.validation,
        len(given) == len(problem.parameters),
    )
    if isinstance(problem, DataProblem) and plan.held_out:
        training, validation = problem.split(plan.held_out, runtime.seed)
    scaling = Scaling(problem)
    if plan.is_scaled or not (plan.is_block or has_start):
        scaling = Scaling.for_gradients(training, given, plan.is_block)
    starts = _starts(training, given, plan, scaling, runtime)[0]
    scaling = scaling if plan.is_scaled else Scaling(problem)
    offset = (
        offset_of(problem)
        if plan.is_scaled and isinstance(problem, DataProblem) and problem.loss.targets == "counts"
        else None
    )
    if offset and isinstance(training, DataProblem):
        relaxed = relaxed_poisson_loss(0.02 * float(training.data.y.mean()) or 1.0)
        training, validation = (
            training.with_loss(relaxed),
            validation and validation.with_loss(relaxed),
        )

    problem, training, validation = (
        scaling.applied(problem),
        scaling.applied(training),
        validation and scaling.applied(validation),
    )
    descent = Descent(training, validation, plan, request, runtime)
    solution = descent.solve(first := scaling.to_solver(starts))
    hardware = replace(runtime.hardware, engine=solution.engine)
    if offset and isinstance(problem, DataProblem):
        # No mean count may be negative, or 0 where something was counted.
        lift = max(
            1e-3 * problem.data.y.mean() - problem.predictions(solution.thetas, hardware).min(), 0
        )
        solution.thetas += lift * problem.is_among([offset]) / scaling.vector
    evaluator = Evaluator(problem, hardware)
    if plan.is_scaled and (plan.guesses or has_start):
        judge = Evaluator(validation, hardware) if request.validation and validation else evaluator
        before, after = judge.losses(problem.unflattened(np.vstack([first, solution.thetas])))
        if before <= after:
            solution.thetas, solution.kept_the_start = first, True
    solution.losses = evaluator.losses(problem.unflattened(solution.thetas))
    descent.check_has_not_diverged(solution)
    return scaling.restored(solution)
