"""The uncertainty of θ, from the curvature at its optimum and the size of the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.graph.node import Array, Shape
from fitling.infer.information import Information, is_affordable
from fitling.infer.sandwich import sandwich
from fitling.losses.problem import DataProblem
from fitling.solve.curvature import involved, of_normal
from fitling.solve.plan import Method
from fitling.solve.solution import Solution, is_converged


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise FitlingError(f"level is a probability such as 0.95, not {level!r}.")


@dataclass(frozen=True)
class Uncertainty:
    """Of one θ or, with a leading axis on each array, of one for each group."""

    directions: Array
    """One in each row. Those that are not null are a square root of the covariance."""
    is_null: Array
    """Which directions the data do not determine."""
    noise: Array
    """The standard deviation of a typical point. It is NaN where the loss does not say."""
    freedom: Array
    """Infinite where the noise is known rather than estimated."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, problem: DataProblem, solution: Solution, hardware: Hardware) -> Uncertainty | None:
        if (curvature := solution.curvature) is None:
            return cls._of_any_loss(problem, solution, hardware)
        loss, directions, is_null = problem.loss, curvature.directions, curvature.is_null
        freedom = curvature.freedom.astype(float)
        if loss.sets_the_noise or (solution.plan.request.absolute_sigma and loss.is_squared):
            # A count's or a share's weight is half of one over its variance.
            noise = np.full_like(freedom, 1 if loss.is_squared else 0.5**0.5)
            freedom[:] = np.inf
        else:
            noise = curvature.norm / np.sqrt(freedom)
        if loss.is_robust:
            directions, noise = sandwich(problem, solution.thetas, curvature, hardware)
        else:
            directions = directions * np.where(is_null, 1, noise[:, None])[..., None]
        if (is_open := ~(freedom > 0) | ~np.isfinite(noise)).any():
            directions[is_open], noise[is_open] = np.eye(problem.size), np.inf
            is_null = is_null | is_open[:, None]
        noise *= problem.data.typical_error if loss.is_centred else np.nan
        return cls(directions, is_null, noise, freedom)

    @classmethod
    def _of_any_loss(
        cls, problem: DataProblem, solution: Solution, hardware: Hardware
    ) -> Uncertainty | None:
        """A cross-entropy is a likelihood. A user's own loss may not be, so it gets a sandwich."""
        plan, loss = solution.plan, problem.loss
        is_an_optimum = plan.method is Method.QUASI_NEWTON and is_converged(solution.statuses)[0]
        is_plain = loss.targets in ("classes", "any") and not (
            plan.request.is_block or problem.penalty
        )
        if not (is_an_optimum and is_plain and is_affordable(problem)):
            return None
        information = Information(problem, replace(hardware, client=None))
        *_, bend, scatter = information.at(solution.thetas[0], problem.arrays)
        directions, is_null = of_normal(bend[None], np.sqrt(abs(np.diagonal(bend)))[None])
        freedom = np.array([np.inf])
        if loss.targets == "any":
            # A loss with corners has no curvature to go by.
            if is_null.any() or not np.isfinite(scatter).all() or problem.rows <= problem.size:
                return None
            freedom[0], root = problem.rows - problem.size, directions[0]
            sizes, axes = np.linalg.eigh(root @ scatter @ root.T * (problem.rows / freedom[0]))
            directions = (np.sqrt(np.maximum(sizes, 0))[:, None] * axes.T @ root)[None]
        return cls(directions, is_null, np.array([np.nan]), freedom)

    @classmethod
    def from_record(cls, record: Record | None, groups: Shape, size: int) -> Uncertainty | None:
        if record is None:
            return None
        found, rows = built(cls, record), record["is_null"].shape[-1:]
        shapes = (*groups, *rows, size), (*groups, *rows), groups, groups
        if tuple(a.shape for a in vars(found).values()) != shapes or found.is_null.dtype != bool:
            raise FitlingError("the errors do not suit the parameters")
        return found

    def __getitem__(self, group: int | Array) -> Uncertainty:
        return Uncertainty(*(np.asarray(values[group]) for values in vars(self).values()))

    @property
    def root(self) -> Array:
        return np.where(self.is_null[..., None], 0, self.directions)

    @property
    def undetermined(self) -> Array:
        return involved(self.directions, self.is_null)

    @property
    def errors(self) -> Array:
        return np.where(self.undetermined, np.inf, np.hypot.reduce(self.root, axis=-2, initial=0))

    @np.errstate(all="ignore")
    def error_along(self, slopes: Array) -> Array:
        """The standard error of each quantity that has a row of these slopes by θ."""
        null = (self.directions * self.is_null[..., None]).swapaxes(-1, -2)
        is_open = (abs(slopes @ null) > 1e-6 * (abs(slopes) @ abs(null))).any(axis=-1)
        spans = slopes @ self.root.swapaxes(-1, -2)
        return np.where(is_open, np.inf, np.hypot.reduce(spans, -1, initial=0))

    def reach(self, level: float) -> Array:
        """How many standard errors an interval extends on either side."""
        from scipy.special import stdtrit

        check_level(level)
        return stdtrit(np.maximum(self.freedom, 1), (1 + level) / 2)

    @property
    @np.errstate(all="ignore")
    def correlation(self) -> Array:
        """It is NaN for the undetermined parameters."""
        root = self.root / np.where(self.undetermined, np.nan, self.errors)[..., None, :]
        return np.clip(root.swapaxes(-1, -2) @ root, -1, 1)

    @property
    @np.errstate(over="ignore")
    def covariance(self) -> Array:
        """With infinite rows and columns for the undetermined parameters."""
        is_open, root = self.undetermined, self.root
        is_infinite = is_open[..., None] | is_open[..., None, :]
        return np.where(is_infinite, np.inf, root.swapaxes(-1, -2) @ root)
