"""Many short fits side by side, of which the best go on."""

from __future__ import annotations

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.guess.budget import Budget
from fitling.solve.least_squares import LeastSquares
from fitling.solve.runtime import Runtime

ALL_ROWS = np.zeros(1, int)
"""The one group."""
_HEATS = ((8, 12), (8, 100))
"""After the linear solve: one in how many go on, and for how many steps."""
_HEATS_OF_CALLS = ((14, 6), (5, 30))
"""Where a function is called, a step costs many times what a candidate does."""
_STATE_BYTES_AT_ONCE = 2**25
_DOUBT = 30
"""A wave so fast that rounding blurs it can fit noise by luck, so the blur counts against it."""


class Tournament:
    """Runs many starts on each of some groups. θ is shaped (groups, starts, parameters)."""

    def __init__(
        self, problem: DataProblem, runtime: Runtime, fits: int, budget: Budget | None = None
    ) -> None:
        self.budget = budget or Budget(problem, runtime.aside(), is_limited=False)
        self.problem, self.solver = problem, LeastSquares(problem, runtime, fits=fits)
        self.is_linear = problem.is_among(self.solver.residuals.linear)

    @property
    def is_fast(self) -> bool:
        return self.solver.runner is not None and self.solver.engine == "native"

    @np.errstate(all="ignore")
    def stepped(
        self,
        groups: Array,
        thetas: Array,
        steps: int,
        pinned: Array | None = None,
        as_squares: bool = False,
    ) -> tuple[Array, Array]:
        """θ and the loss after some steps."""
        _, starts, size = thetas.shape
        flat, groups = thetas.reshape(-1, size), np.repeat(groups, starts)
        found, losses = np.empty_like(flat), np.empty(len(flat))
        at_once = max(_STATE_BYTES_AT_ONCE // (8 * (size + 8) ** 2), 1)
        at_once = 1 if self.problem.model.calls else at_once
        for some in (slice(k, k + at_once) for k in range(0, len(flat), at_once)):
            # Once the calls are spent, the starts that are left are only measured.
            steps = 1 if self.budget.is_spent else steps
            own = pinned if pinned is None or pinned.ndim == 1 else pinned[some]
            searches = self.solver.iterate(flat[some], groups[some], steps, own, as_squares)
            blur = np.nan_to_num(np.sqrt(searches.loss * searches.rounding))
            found[some], losses[some] = searches.theta, searches.loss + _DOUBT * blur
            self.budget.note(losses[some][0])
        return found.reshape(thetas.shape), losses.reshape(-1, starts)

    def solved(self, groups: Array, thetas: Array, free: Array | bool) -> tuple[Array, Array]:
        """The starts with the best values for those of the free parameters that are linear."""
        solve_for, limits = self.is_linear & free, self.problem.limits
        cleared = np.clip(np.where(solve_for, 0, thetas), *limits)
        thetas, losses = self.stepped(groups, cleared, 1 + bool(solve_for.any()), ~solve_for, True)
        if self.problem.loss.targets != "counts":
            return thetas, losses
        # Least squares may dip below zero, where no count could come from.
        flipped = np.clip(np.where(solve_for, abs(thetas), thetas), *limits)
        is_finite = np.isfinite(self.stepped(groups, thetas, 1)[1])
        return self.stepped(groups, np.where(is_finite[..., None], thetas, flipped), 1)

    def winners(
        self, groups: Array, thetas: Array, free: Array | bool = True
    ) -> tuple[Array, Array]:
        """The few best of each group's starts, near their optima, best first."""
        thetas, losses = self.solved(groups, thetas, free)
        for one_in, steps in _HEATS_OF_CALLS if self.problem.model.calls else _HEATS:
            thetas, _ = _best_of(thetas, losses, -(-thetas.shape[1] // one_in) + 1)
            thetas, losses = self.stepped(groups, thetas, steps)
        return _best_of(thetas, losses, thetas.shape[1])


def _best_of(thetas: Array, losses: Array, count: int) -> tuple[Array, Array]:
    order = np.argsort(losses, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(thetas, order[..., None], 1), np.take_along_axis(losses, order, 1)
