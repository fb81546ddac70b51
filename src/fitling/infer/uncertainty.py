"""The uncertainty of θ, from the curvature at its optimum and the size of the noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.graph.node import Array, Shape
from fitling.infer.sandwich import sandwich
from fitling.losses.problem import DataProblem
from fitling.solve.curvature import involved
from fitling.solve.solution import Solution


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
            return None
        loss, directions, is_null = problem.loss, curvature.directions, curvature.is_null
        freedom = curvature.freedom.astype(float)
        if loss.targets == "counts" or (solution.plan.request.absolute_sigma and loss.is_squared):
            # A count's variance is its mean, and its weight is half of one over that.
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

    @property
    @np.errstate(over="ignore")
    def covariance(self) -> Array:
        """With infinite rows and columns for the undetermined parameters."""
        is_open, root = self.undetermined, self.root
        is_infinite = is_open[..., None] | is_open[..., None, :]
        return np.where(is_infinite, np.inf, root.swapaxes(-1, -2) @ root)
