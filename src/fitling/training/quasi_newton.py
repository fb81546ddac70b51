"""L-BFGS: SciPy takes the steps, and an engine gives it the loss and the gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import Meter, Problem
from fitling.report.text import counted
from fitling.training.outcome import INTERRUPTED, Controls, Outcome, history_of

_MOST_UPDATES = 5000
_USUAL_UPDATES = 150
_MOST_RESTARTS = 6
_MOST_PROBES = 50


def minimize_by_lbfgs(
    problem: Problem,
    theta: Sequence[Array],
    controls: Controls,
    updates: int | None = None,
    scales: Array | None = None,
) -> Outcome:
    from scipy.optimize import Bounds, minimize

    meter = Meter(problem, controls.hardware, updates or _USUAL_UPDATES, with_gradient=True)
    best, planned = problem.flattened(theta), updates or _MOST_UPDATES
    least = first_loss = meter.loss(theta)
    if not np.isfinite(least):
        raise not_finite_at_start()
    scale = np.ones(len(best)) * (1 if scales is None else scales)
    losses: list[float] = []

    def measure(scaled: Array, unit: float) -> tuple[float, Array]:
        nonlocal best, least
        loss, slopes = meter.loss_and_gradient(problem.unflattened(scaled * scale))
        gradient = problem.flattened(slopes) * scale / unit
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            # The line search cannot interpolate from NaN, but backs away from a high, flat value.
            return least / unit + 1, np.zeros_like(gradient)
        if loss < least:
            best, least = scaled * scale, loss
        return loss / unit, gradient

    def note_progress(intermediate_result: Any) -> None:
        losses.append(least)
        controls.progress(len(losses), planned, least)

    def rescale_what_was_overlooked() -> bool:
        """A parameter far larger than its scale has a slope too slight for L-BFGS to follow."""
        slopes, before = measure(best / scale, abs(least) or 1.0)[1], least
        for k in np.flatnonzero(slopes)[:_MOST_PROBES]:
            step, trial, known = 0.1 * scale[k] / slopes[k], best.copy(), least
            trial[k] -= step
            with np.errstate(all="ignore"):
                measure(np.clip(trial, lower, upper) / scale, 1.0)
            if least < known - 1e-3 * abs(known):
                scale[k] = abs(step)
        return least < before - 1e-3 * abs(before)

    def is_in_a_hollow() -> bool:
        steps = 1e-3 * scale * np.random.default_rng(controls.seed).normal(size=(8, len(best)))
        nearby = np.clip(best + np.vstack([steps, -steps]), lower, upper)
        rises = np.array([meter.loss(problem.unflattened(point)) for point in nearby]) - least
        return bool((rises > 0).any() and not (rises < 0).any())

    lower, upper = problem.limits()
    converged, message = False, f"Stopped at the limit of {planned:,} updates."
    try:
        # SciPy's tolerance is absolute below 1, so each round measures the loss in units of itself.
        for _ in range(_MOST_RESTARTS):
            before = least
            result = minimize(
                measure,
                best / scale,
                args=(abs(least) or 1.0,),
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(lower / scale, upper / scale) if problem.bounds else None,
                callback=note_progress,
                options={
                    "maxiter": planned - len(losses),
                    "maxfun": 20 * planned,
                    "ftol": 1e-14,
                    "gtol": 0,
                },
            )
            if len(losses) >= planned or result.status == 1:
                break
            converged, message = (
                True,
                f"The loss stopped falling after {counted(len(losses), 'update')}.",
            )
            if before - least <= 1e-9 * abs(before) and not rescale_what_was_overlooked():
                break
    except KeyboardInterrupt:
        converged, message = False, INTERRUPTED
    if converged and abs(least) > 1e100 * max(abs(first_loss), 1):
        raise FitlingError("The loss diverged: it falls without bound. Give the parameters bounds.")
    if converged and least == first_loss != 0 and not is_in_a_hollow():
        converged, message = (
            False,
            "The fit is stuck at its start: no step from there lowers the loss.",
        )
    found = [
        v.astype(p.dtype)
        for v, p in zip(
            problem.unflattened(np.clip(best, lower, upper)), problem.parameters, strict=True
        )
    ]
    return Outcome(
        found, least, history_of(np.array(losses)), converged, message, meter.runner.engine
    )


def not_finite_at_start() -> FitlingError:
    return FitlingError(
        "The loss is not finite at the starting θ. Check that the model is defined there for every "
        "row (no log or root of a negative number, no overflow), or leave theta out to have it "
        "guessed."
    )
