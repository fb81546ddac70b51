"""One least-squares fit from a start: fast steps first, and careful ones where they are needed."""

from __future__ import annotations

import numpy as np

from fitling.engines.loop import Task
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.report.text import counted
from fitling.training.marquardt import Search, Triangular
from fitling.training.outcome import INTERRUPTED, Controls, Outcome, Uncertainty, history_of
from fitling.training.quasi_newton import not_finite_at_start
from fitling.training.residuals import MOST_COMPILED_PARAMETERS, Residuals, stepped_in_python
from fitling.training.uncertainty import (
    Curvature,
    from_triangular,
    has_errors,
    noise_variance,
    typical_variance,
    uncertainty_of,
)

MOST_PARAMETERS = 2000
MOST_OUTPUTS = 64
PRECISION = 1e-9
"""How near a fit goes to its optimum, in standard errors."""
USUAL_STEPS = 12
_MOST_STEPS = 3000
_MOST_CAREFUL_STEPS = 200
_WORK_BETWEEN_INTERRUPTS = 2 * 10**9
_WORK_IN_ALL = 10**12


class TooFewPoints(FitlingError, TypeError):
    """It is a TypeError too, because SciPy's curve_fit raises one."""


def observations(problem: DataProblem) -> int:
    weights = problem.data.weights
    return (
        problem.rows if weights is None else int(np.count_nonzero(weights))
    ) * problem.prediction.size


def check_suits_least_squares(problem: DataProblem) -> None:
    if problem.loss.stiffness is None:
        raise FitlingError(
            f"Levenberg-Marquardt does not apply to this {problem.loss.name}. Use fl.lbfgs()."
        )
    if problem.size > MOST_PARAMETERS or problem.prediction.size > MOST_OUTPUTS:
        raise FitlingError(
            f"Levenberg-Marquardt takes up to {MOST_PARAMETERS} parameters and {MOST_OUTPUTS} "
            f"outputs, not {problem.size} and {problem.prediction.size}. Use fl.lbfgs() or "
            "fl.adam()."
        )
    if (points := observations(problem)) < problem.size:
        raise TooFewPoints(
            f"There are fewer data points ({points}) than parameters ({problem.size}), so the data "
            "cannot determine them. Add points, or hold some parameters fixed."
        )


def tolerance_for(
    problem: DataProblem, points: int | Array, standard_errors: float = PRECISION
) -> Array:
    """The share of the loss that a step of this many standard errors is worth."""
    return np.asarray(standard_errors**2 / points if problem.loss.is_smooth else 1e-12)


def least_squares(
    problem: DataProblem,
    start: Array,
    controls: Controls,
    *,
    updates: int | None = None,
    absolute_sigma: bool = False,
    precision: float = PRECISION,
    is_careful: bool = False,
) -> Outcome:
    residuals, points = Residuals.of(problem), observations(problem)
    first = Search(start, *problem.limits(), tolerance_for(problem, points, precision))
    if residuals.is_linear:
        first = first._replace(damping=1e-15)
    losses: list[float] = []
    engine, curvature, is_interrupted, path = controls.hardware.engine, None, False, [start]
    if problem.size <= MOST_COMPILED_PARAMETERS and not is_careful:
        searches, engine, is_interrupted = _fast_steps(
            problem, residuals, first, controls, updates, losses
        )
        search = Search(*[values[0] for values in searches])
        if search.has_arrived:
            curvature = Curvature.of_inverse(search.inverse)
            squares = search.matrix[-1, -1]
        first = first._replace(trial=search.theta)
    if curvature is None:
        # Near an optimum these steps begin undamped: damping hides the directions they are for.
        first = first._replace(damping=1e-30, growth=1e4) if losses or is_careful else first
        allowed = max(updates - len(losses), 0) + 1 if updates else _MOST_CAREFUL_STEPS
        measure = residuals.triangular_factor(controls.locally().hardware, problem.arrays)
        search, stopped = stepped_in_python(
            first, measure, Triangular(), residuals.eps, 1 if is_interrupted else allowed, losses
        )
        if not np.isfinite(search.loss):
            raise not_finite_at_start()
        is_interrupted |= stopped
        curvature, squares = from_triangular(search), np.sum(search.matrix[:, -1] ** 2)
    converged, message = _verdict(problem, search, curvature, points, len(losses))
    divisor = problem.rows * problem.prediction.size if problem.is_mean else 1
    return Outcome(
        [
            v.astype(p.dtype)
            for v, p in zip(problem.unflattened(search.theta), problem.parameters, strict=True)
        ],
        float(search.loss) / divisor,
        history_of(np.array(losses[:updates]) / divisor),
        converged and not is_interrupted,
        INTERRUPTED if is_interrupted else message,
        "numpy" if engine == "auto" else engine,
        uncertainty=_uncertainty(problem, curvature, squares, points, absolute_sigma),
        path=np.array([*path, search.theta]),
    )


def _fast_steps(
    problem: DataProblem,
    residuals: Residuals,
    first: Search,
    controls: Controls,
    updates: int | None,
    losses: list[float],
) -> tuple[Search, str, bool]:
    runner = residuals.runner(controls.hardware, problem.rows, USUAL_STEPS)
    work = (residuals.loop.work[0] * problem.rows + 2000) * (1 if runner.engine == "native" else 20)
    planned = updates + 1 if updates else int(np.clip(_WORK_IN_ALL // work, 100, _MOST_STEPS))
    if residuals.is_linear and not problem.bounds:
        planned = min(planned, 4)  # If that is not enough, the normal equations lack the digits.
    pace, log = min(max(_WORK_BETWEEN_INTERRUPTS // work, 1), planned), np.zeros((1, planned))
    state, searches = residuals.state_for(runner, first._replace(trial=first.trial[None]))
    is_interrupted = False
    try:
        while not searches.finished[0] and (done := int(searches.steps[0])) < planned:
            if done:
                controls.progress(
                    done, planned, searches.loss[0] / (problem.rows if problem.is_mean else 1)
                )
            runner.run(state, Task(problem.arrays, min(pace, planned - done), log=log[:, done:]))
    except KeyboardInterrupt:
        if not searches.steps[0]:
            raise
        is_interrupted = True
    if searches.loss[0] == np.inf:
        raise not_finite_at_start()
    losses += log[0, : int(searches.steps[0])].tolist()
    return searches, runner.engine, is_interrupted


def _verdict(
    problem: DataProblem, search: Search, curvature: Curvature, points: int, steps: int
) -> tuple[bool, str]:
    if not len(curvature.spread) and search.loss > search.rounding:
        return False, "The fit is stuck: here, no parameter has any effect on the model."
    # A step that is left counts as none if it is a hundredth of a standard error.
    if curvature.remaining <= 1e-4 * search.loss / points + 16 * search.rounding:
        return True, f"Converged in {counted(steps, 'step')}."
    if search.finished and not problem.loss.is_smooth:
        return True, f"The loss stopped falling after {counted(steps, 'step')}."
    if search.finished:
        return (
            False,
            f"Stuck after {counted(steps, 'step')}: the loss has a slope here, but no step lowers "
            "it.",
        )
    return False, f"Stopped at the limit of {counted(steps, 'step')}, with the loss still falling."


def _uncertainty(
    problem: DataProblem, curvature: Curvature, squares: Array, points: int, absolute_sigma: bool
) -> Uncertainty | None:
    if not has_errors(problem.loss):
        return None
    freedom = np.array(points - problem.size + len(curvature.blind_directions))
    variance, freedom = noise_variance(problem.loss, np.asarray(squares), freedom, absolute_sigma)
    typical = typical_variance(problem.loss, problem.data)
    return uncertainty_of(curvature, float(variance), float(freedom), typical)
