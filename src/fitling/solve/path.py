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
from fitling.solve.metrics import Metrics
from fitling.solve.plan import Method, Plan, plan_for
from fitling.solve.quasi_newton import QuasiNewton
from fitling.solve.request import Request
from fitling.solve.runtime import Runtime
from fitling.solve.scaling import Scaling
from fitling.solve.shared import Sharing
from fitling.solve.solution import Solution, Status
from fitling.solve.starts import random_starts
from fitling.solve.structure import offset_of

Given = Mapping[Node, Array]


def solve(problem: Problem, given: Given, request: Request, runtime: Runtime) -> Solution:
    """Fits from the given values, guessing those that are missing."""
    plan = plan_for(problem, given, request, runtime.aside().hardware)
    by_method = {Method.QUASI_NEWTON: _by_quasi_newton, Method.DESCENT: _by_descent}
    solution = by_method.get(plan.method, _by_least_squares)(problem, given, plan, runtime)
    solution.plan = plan
    if problem.spans is not None:
        return solution
    if solution.status is Status.NOT_FINITE:
        raise FitlingError(
            "The loss is not finite at the starting θ. Check that the model is defined there for "
            "every row (no log or root of a negative number, no overflow), or leave theta out to "
            "have it guessed."
        )
    if request.validation and plan.method is not Method.DESCENT:
        # With no early stop, the held-out rows only measure the fit.
        held_out = Evaluator(request.validation, runtime.hardware)
        solution.history["validation"][-1:] = held_out.losses(solution.thetas)
    if request.metrics and plan.method is not Method.DESCENT:
        metrics = Metrics(request.metrics, problem, request.validation, runtime.hardware)
        for name, value in metrics.at(solution.thetas).items():
            solution.history[name] = np.full(len(solution.history["loss"]), np.nan)
            solution.history[name][-1:] = value
    is_plain = not (request.tuning or request.trusts_start or problem.penalty)
    if isinstance(problem, DataProblem) and is_plain:
        solution.beats_constant = not is_no_better_than_constant(problem, solution.losses[0])
        is_dead = solution.status is Status.UNDETERMINED and not solution.beats_constant
        if plan.method is Method.DESCENT and solution.status is Status.CONVERGED:
            is_dead = is_no_better_than_constant(problem, solution.losses[0] / 1.1)
        if is_dead:
            solution.statuses[0] = Status.STUCK
    return solution


def _by_least_squares(problem: Problem, given: Given, plan: Plan, runtime: Runtime) -> Solution:
    assert isinstance(problem, DataProblem)
    known = problem.vector_of(given, np.nan)
    if np.isnan(known).any() and not plan.guesses:
        sample, rough = problem.group(0).sample(10_000), replace(plan.request, batch_size=32)
        rough = replace(rough, optimizer=None, updates=None, epochs=None, checkpoint=None)
        rough = replace(rough, metrics=(), callback=None)
        known = solve(sample, given, rough, runtime.aside()).finished().thetas[0]
    scaling = Scaling.for_least_squares(problem)
    scaled = scaling.applied(problem)
    solver = LeastSquares(scaled, runtime, plan.updates)
    solve_from = solve_one if problem.spans is None else solve_groups
    solution = solve_from(solver, known / scaling.vector, plan)
    if problem.loss.is_robust and solution.curvature:
        # The weights that found the optimum say nothing of its error, which starts from plain ones.
        plain = LeastSquares(scaled.with_loss(l2_loss), runtime.aside(), updates=0)
        measurer = Sharing(plain) if problem.shared else plain
        solution.curvature = measurer.solve(solution.thetas).curvature
    return scaling.restored(solution)


def _starts(
    problem: Problem, given: Given, plan: Plan, scaling: Scaling, runtime: Runtime
) -> list[Array]:
    """For a method that follows the gradient, the likeliest first."""
    drawn = random_starts(problem, given, plan, scaling, runtime.seed)
    if not (plan.guesses and isinstance(problem, DataProblem)):
        return [drawn]
    # Least squares can find the right valley, whose floor the user's own loss then decides.
    squares = problem if problem.loss.reweighting else problem.with_loss(l2_loss)
    model = replace(squares.model, training_output=squares.model.output)
    squares = replace(squares, model=model, penalty=None)
    near = solve(squares, given, Request(), aside := runtime.aside()).finished().thetas
    return [near, drawn] if np.isfinite(Evaluator(problem, aside.hardware).loss(near)) else [drawn]


def _by_quasi_newton(problem: Problem, given: Given, plan: Plan, runtime: Runtime) -> Solution:
    scaling = Scaling.for_gradients(problem, given, plan.request.is_block)
    solver, solutions = QuasiNewton(scaling.applied(problem), runtime, plan.updates), []
    for start in _starts(problem, given, plan, scaling, runtime):
        solutions.append(solver.solve(scaling.to_solver(start)[0]))
        if solutions[-1].status is Status.INTERRUPTED:
            solutions = [replace(one, statuses=solutions[-1].statuses) for one in solutions]
            break
    return scaling.restored(min(solutions, key=lambda solution: solution.losses[0]))


def _by_descent(problem: Problem, given: Given, plan: Plan, runtime: Runtime) -> Solution:
    request, has_start = plan.request, len(given) == len(problem.parameters)
    parts: list[Problem] = [problem, request.validation] if request.validation else [problem]
    if isinstance(problem, DataProblem) and plan.held_out:
        parts = list(problem.split(plan.held_out, runtime.seed))
    scaling = unscaled = Scaling(problem)
    if plan.is_scaled or not (request.is_block or has_start):
        scaling = Scaling.for_gradients(parts[0], given, request.is_block)
    start = _starts(parts[0], given, plan, scaling, runtime)[0]
    scaling = scaling if plan.is_scaled else unscaled
    # A network's mean count may stray below 0 on the way, and is lifted back at the end.
    is_counted = isinstance(problem, DataProblem) and problem.loss.targets == "counts"
    offset = offset_of(problem) if is_counted and plan.is_scaled else None  # type: ignore[arg-type]
    problem, *parts = map(scaling.applied, [problem, *parts])
    counted = problem if isinstance(problem, DataProblem) else None
    if counted and offset:
        relaxed = relaxed_poisson_loss(0.02 * float(counted.data.y.mean()) or 1.0)
        parts = [part.with_loss(relaxed) for part in parts if isinstance(part, DataProblem)]
    if callback := request.callback:
        in_theta = replace(request, callback=lambda so_far: callback(scaling.restored(so_far)))
        plan = replace(plan, request=in_theta)
    descent = Descent(parts[0], parts[1] if parts[1:] else None, plan, runtime)
    solution = descent.solve(start := scaling.to_solver(start))
    hardware = replace(runtime.hardware, engine=solution.engine)
    if counted and offset:
        lift = 1e-3 * counted.data.y.mean() - counted.predictions(solution.thetas, hardware).min()
        solution.thetas += max(lift, 0) * problem.is_among([offset]) / scaling.vector

    if plan.is_scaled and (plan.guesses or has_start):
        judge = Evaluator(parts[1] if request.validation else problem, hardware)
        if judge.loss(start) <= judge.loss(solution.thetas):
            solution.thetas, solution.kept_the_start = start, True
            if plan.guesses and solution.status is Status.NOT_CONVERGED:
                solution.statuses[0] = Status.CONVERGED
    solution.losses = Evaluator(problem, hardware).losses(solution.thetas)
    descent.check_has_not_diverged(solution)
    return scaling.restored(solution)
