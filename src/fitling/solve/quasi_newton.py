"""L-BFGS: SciPy takes the steps, an engine gives the gradient, and probes judge where it stops."""

from __future__ import annotations

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import Problem
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, history_of, statuses_of

_MOST_UPDATES, _USUAL_UPDATES, _MOST_ROUNDS = 5000, 150, 30
_MOST_DIRECTIONS = 24
_NO_GAIN = 1e-9
"""As a share of the loss."""


class QuasiNewton:
    def __init__(self, problem: Problem, runtime: Runtime, updates: int | None = None) -> None:
        self.problem, self.runtime, self.planned = problem, runtime, updates or _MOST_UPDATES
        calls = updates or _USUAL_UPDATES
        self.evaluator = Evaluator(problem, runtime.hardware, calls, with_gradient=True)
        self.eps = float(np.finfo(problem.parameters[0].dtype).eps)

    @np.errstate(all="ignore")
    def solve(self, start: Array) -> Solution:
        self.best, self.least, self.units = start, np.inf, np.ones(len(start))
        self.losses: list[float] = []
        first_loss = self._measured(start)[0]
        try:
            status = self._descend() if np.isfinite(first_loss) else Status.NOT_FINITE
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        if np.isfinite(first_loss) and self.least < -1e100 * max(abs(first_loss), 1):
            raise FitlingError(
                "The loss diverged: it falls without bound. Give the parameters bounds."
            )
        ending = np.array([self.least]), statuses_of(1, status), self.evaluator.runner.engine
        return Solution(self.best[None], *ending, history_of(self.losses))

    def _measured(self, theta: Array) -> tuple[float, Array]:
        """The loss and the gradient. The best θ that is ever measured is kept."""
        theta = np.clip(theta, *self.problem.limits)
        loss, gradient = self.evaluator.loss_and_gradient(theta)
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            return np.inf, np.zeros_like(gradient)
        if loss < self.least:
            self.best, self.least = theta, loss
        return loss, gradient

    def _descend(self) -> Status:
        first = self.least
        for _ in range(_MOST_ROUNDS):
            loss = self.least
            self._run_lbfgs()
            if len(self.losses) >= self.planned:
                break
            theta, rises = self.best, self._probe()
            # A constant in the loss must not make its changes look small.
            no_gain = max(_NO_GAIN * min(abs(loss), first - self.least), 4 * self.eps * abs(loss))
            if loss - self.least <= no_gain or self._is_exact():
                return Status.CONVERGED if rises or not loss else Status.STUCK
            # A parameter far larger than its unit has a slope too slight for L-BFGS to follow.
            self.units = np.maximum(self.units, abs(self.best - theta))
        return Status.NOT_CONVERGED

    def _is_exact(self) -> bool:
        """A loss that heads for zero gains a large share of itself for ever."""
        return bool(self.losses) and abs(self.least) < 1e4 * self.eps**2 * abs(self.losses[0])

    def _run_lbfgs(self) -> None:
        from scipy.optimize import Bounds, minimize

        # SciPy's tolerance is absolute below 1, so each round measures the loss in units of itself.
        unit, units = abs(self.least) or 1.0, self.units

        def measure(scaled: Array) -> tuple[float, Array]:
            loss, gradient = self._measured(scaled * units)
            # The line search cannot interpolate from inf, but backs away from a high, flat value.
            return loss / unit if loss < np.inf else self.least / unit + 1, gradient * units / unit

        def note_progress(_: Array) -> None:
            self.losses.append(self.least)
            self.runtime.report(len(self.losses), self.planned, self.least)

        left, (lower, upper) = self.planned - len(self.losses), self.problem.limits
        bounds = Bounds(lower / units, upper / units) if self.problem.bounds else None
        options = {"maxiter": left, "maxfun": 20 * self.planned, "ftol": 1e-15, "gtol": 0}
        settings = {"jac": True, "bounds": bounds, "callback": note_progress, "options": options}
        minimize(measure, self.best / units, method="L-BFGS-B", **settings)

    def _probe(self) -> bool:
        """Tries the Newton step, and steps along each axis of the curvature.

        That shows a stall, a saddle or a ridge for what it is. Says whether any step rose.
        """
        theta, (loss, gradient) = self.best, self._measured(self.best)
        axes = np.eye(len(theta), min(len(theta), _MOST_DIRECTIONS))
        if len(theta) > _MOST_DIRECTIONS:
            others = np.random.default_rng(self.runtime.seed).normal(size=axes.shape)[:, 1:]
            axes = np.linalg.qr(np.column_stack([gradient * self.units, others]))[0]
        axes, nudge = axes.T * self.units, self.eps ** (1 / 3)
        around = np.array([self._measured(theta + nudge * axis)[1] for axis in (*axes, *-axes)])
        hessian = np.nan_to_num((around[: len(axes)] - around[len(axes) :]) @ axes.T / (2 * nudge))
        ridge = np.outer(-np.logspace(0, -4, 5), _along_a_ridge(around @ axes.T) @ axes)
        curvatures, vectors = np.linalg.eigh(hessian + hessian.T)
        principal = vectors.T @ axes
        newton = -2 * (principal @ gradient / abs(curvatures))[:, None] * principal
        far = -0.1 * abs(loss) / (axes @ gradient)[:, None] * axes
        near = 1e-3 * principal
        steps = np.vstack([np.nansum(newton, 0), newton, far, ridge, near, -near])
        found = [self._measured(theta + step)[0] for step in steps if np.isfinite(step).all()]
        return any(other > loss for other in found[-2 * len(axes) :])


def _along_a_ridge(gradients: Array) -> Array:
    """At a corner of the loss, the way up is the shortest mixture of the gradients around it."""
    from scipy.optimize import lsq_linear

    system = np.vstack([gradients.T / (abs(gradients).max() or 1), np.ones(len(gradients))])
    shares = lsq_linear(system, np.eye(len(system))[-1], (0, np.inf), method="bvls").x
    return shares @ gradients / np.linalg.norm(shares @ gradients)
