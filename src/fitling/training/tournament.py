"""Many short fits side by side, of which the best go on."""

from __future__ import annotations

import numpy as np

from fitling.engines.loop import Task
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.training.least_squares import tolerance_for
from fitling.training.marquardt import Search
from fitling.training.outcome import Controls
from fitling.training.residuals import Residuals

_HEATS = ((8, 12), (8, 100))
"""After the linear solve: one in how many go on, and for how many steps."""
_STATE_BYTES_AT_ONCE = 2**25
_DOUBT = 30
"""A wave so fast that rounding blurs it can fit noise by luck, so the blur counts against it."""


class Tournament:
    """Runs many starts on each of some groups of rows. θ is shaped (groups, starts, parameters)."""

    def __init__(
        self, problem: DataProblem, controls: Controls, usual_rows: int, steps: int
    ) -> None:
        self.problem, self.residuals = problem, Residuals.of(problem)
        self.runner = self.residuals.runner(controls.hardware, usual_rows, steps)
        self.lower, self.upper = problem.limits()
        linear = self.residuals.linear
        self.is_linear = (
            problem.flattened([np.full(p.shape, p in linear) for p in problem.parameters]) > 0
        )

    @np.errstate(all="ignore")
    def stepped(
        self, spans: Array, thetas: Array, steps: int, solve_for: Array | None = None
    ) -> tuple[Array, Array]:
        """θ and the loss after some steps, or after solving for the given linear parameters."""
        groups, starts, size = thetas.shape
        flat, spans = thetas.reshape(-1, size), np.repeat(spans, starts, axis=0)
        found, losses = np.empty_like(flat), np.empty(len(flat))
        at_once = _STATE_BYTES_AT_ONCE // (8 * (size + 8) ** 2)
        for some in (slice(k, k + at_once) for k in range(0, len(flat), at_once)):
            first = Search(
                flat[some],
                self.lower,
                self.upper,
                tolerance_for(self.problem, spans[some, 1], 1e-5),
            )
            if solve_for is not None:
                lower, upper = (
                    np.where(solve_for, b, flat[some]) for b in (self.lower, self.upper)
                )
                first = first._replace(lower=lower, upper=upper, damping=1e-11)
            task = Task(self.problem.arrays, steps, spans=spans[some])
            searches = self.residuals.run(
                self.runner, first, task, as_squares=solve_for is not None
            )
            blur = np.nan_to_num(np.sqrt(searches.loss * searches.rounding))
            found[some], losses[some] = searches.theta, searches.loss + _DOUBT * blur
        return found.reshape(thetas.shape), losses.reshape(groups, starts)

    def solved(self, spans: Array, thetas: Array, free: Array) -> tuple[Array, Array]:
        """The starts with the best values for those of the free parameters that are linear."""
        solve_for = self.is_linear & free
        cleared = np.clip(np.where(solve_for, 0, thetas), self.lower, self.upper)
        thetas, losses = self.stepped(spans, cleared, 1 + bool(solve_for.any()), solve_for)
        if self.problem.loss.targets == "counts":
            # Least squares may dip below zero, where no count could come from.
            flipped = np.clip(np.where(solve_for, abs(thetas), thetas), self.lower, self.upper)
            thetas = np.where(
                np.isfinite(self.stepped(spans, thetas, 1)[1])[..., None], thetas, flipped
            )
            return self.stepped(spans, thetas, 1)
        return thetas, losses

    def winners(self, spans: Array, thetas: Array, free: Array) -> tuple[Array, Array]:
        """The few best of each group's starts, near their optima, best first."""
        thetas, losses = self.solved(spans, thetas, free)
        for one_in, steps in _HEATS:
            thetas, _ = best_of(thetas, losses, -(-thetas.shape[1] // one_in) + 1)
            thetas, losses = self.stepped(spans, thetas, steps)
        return best_of(thetas, losses, thetas.shape[1])


def best_of(thetas: Array, losses: Array, count: int) -> tuple[Array, Array]:
    order = np.argsort(losses, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(thetas, order[..., None], 1), np.take_along_axis(losses, order, 1)
