"""A fit's data beside its optimum, from which intervals and criteria come when asked for."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.bootstrap import bootstrapped, percentiles
from fitling.infer.goodness import Goodness
from fitling.infer.profile import Ends, Profiler, range_over
from fitling.infer.quantities import Numbers, Quantity, Restricted
from fitling.infer.uncertainty import Uncertainty
from fitling.infer.valley import Valley
from fitling.losses.joined import ungrouped
from fitling.losses.problem import DataProblem
from fitling.models.calls import quietly
from fitling.solve.least_squares import LeastSquares
from fitling.solve.plan import MOST_PARAMETERS, Plan
from fitling.solve.request import Request
from fitling.solve.runtime import Runtime

_LITTLE_WORK, _WORK_OF_A_MOMENT = 10**6, 10**8
_POINTS_IN_A_CURVE = 25


@dataclass(eq=False)
class Evidence:
    """The arrays have a row for each group. Methods take the positions of some groups."""

    problem: DataProblem
    thetas: Array
    losses: Array
    uncertainty: Uncertainty
    runtime: Runtime
    is_a_copy: bool = False
    """Whether the data are safe from the user's later changes. Many rows are not copied."""
    _profiles: dict[tuple[float, bytes, bytes], Array] = field(default_factory=dict)
    _draws: dict[int, Array] = field(default_factory=dict)

    @functools.cached_property
    def goodness(self) -> Goodness:
        hardware = self.runtime.aside().hardware
        return Goodness.of(self.problem, self.thetas, self.losses, self.uncertainty, hardware)

    @property
    def is_a_likelihood(self) -> bool:
        return self.problem.loss.is_squared or self.problem.loss.sets_the_noise

    @property
    def _work_of_all_profiles(self) -> float:
        problem = self.problem
        if problem.model.calls or problem.shared or self.runtime.hardware.engine == "numpy":
            slowness = 1e5
        else:
            slowness = 1 if problem.loss.reweighting else 1e2
        return slowness * problem.rows * problem.prediction.size * problem.size**3

    @property
    def has_quick_profiles(self) -> bool:
        return self.is_a_likelihood and self._work_of_all_profiles <= _WORK_OF_A_MOMENT

    @functools.cached_property
    def _valley(self) -> tuple[Valley, Array | None]:
        """Where groups share parameters, they make one problem, in whose θ each has its places."""
        problem = self.problem
        if not problem.shared:
            valley = Valley(problem, self.thetas, self.losses, self.uncertainty, self.runtime)
            if problem.model.calls or not self.is_a_copy:
                valley.check_is_unchanged()
            return valley, None
        if problem.model.whole or self.thetas.size > MOST_PARAMETERS:
            raise FitlingError(
                "With shared parameters, this method needs a function of one example, and at most "
                f"{MOST_PARAMETERS:,} numbers in all. Use method='linear'."
            )
        whole, places = ungrouped(problem)
        theta, runtime = np.zeros((1, whole.size)), self.runtime.aside()
        theta[0, places] = self.thetas
        solution = LeastSquares(whole, runtime, updates=0).solve(theta)
        solution.plan = Plan(request=Request(absolute_sigma=np.isinf(self.uncertainty.freedom[0])))
        uncertainty = Uncertainty.of(whole, solution, runtime.hardware)
        assert uncertainty
        return Valley(whole, theta, solution.losses, uncertainty, runtime), places

    def _profiled(self, groups: Array, quantity: Quantity, level: float) -> Array:
        valley, places = self._valley
        if places is None:
            return _ends(valley, groups, quantity, level)
        own = (Restricted(quantity, places[group]) for group in groups)
        return np.concatenate([_ends(valley, np.zeros(1, int), one, level) for one in own])

    def profile(self, groups: Array, quantity: Quantity, level: float) -> Array:
        """For each group and each of the quantity's numbers, a low end and a high one."""
        if (column := quantity.only_column) is not None:
            ends = self.profile(groups, Numbers(np.array([column])), level)[:, 0]
            each = zip(self.thetas[groups], ends, strict=True)
            return np.array([[range_over(quantity, theta, own)] for theta, own in each])
        if (columns := quantity.columns) is None:
            return self._profiled(groups, quantity, level)
        # On few rows, a batch with every parameter takes no longer than one.
        is_little = self._work_of_all_profiles * len(groups) <= _LITTLE_WORK
        together = np.arange(self.problem.size) if is_little else columns
        if (key := (level, groups.tobytes(), together.tobytes())) not in self._profiles:
            self._profiles[key] = self._profiled(groups, Numbers(together), level)
        return self._profiles[key][:, columns if is_little else slice(None)]

    @quietly()
    def profile_curve(self, group: int, column: int, level: float) -> tuple[Array, Array]:
        """Values of one number of θ around its interval, and the root of the rise in the loss."""
        valley, places = self._valley
        (ends,) = self.profile(np.array([group]), Numbers(np.array([column])), level)
        if places is not None:
            group, column = 0, places[group, column]
        best, error = valley.thetas[group], valley.uncertainty[group].errors[column]
        reach = np.where(np.isfinite(ends[0]), ends[0] - best[column], [-8 * error, 8 * error])
        shares = np.linspace(0, 1, _POINTS_IN_A_CURVE)[1:]
        quantity, found = Numbers(np.array([column])), [(best[[column]], np.zeros(1))]
        sides = Ends(np.full(2, group), np.zeros(2, int), np.sign(reach))
        profiler, starts = Profiler(valley, quantity), np.array([best, best])
        for share in shares:
            floor = profiler.floor(sides, starts, best[column] + share * reach, reach)
            starts = np.where(np.isfinite(floor.losses)[:, None], floor.thetas, starts)
            found.append((floor.held, profiler.heights(sides, floor)))
        values, heights = map(np.concatenate, zip(*found, strict=True))
        return np.sort(values), heights[np.argsort(values)]

    @quietly()
    def bootstrap(self, groups: Array, quantity: Quantity, level: float) -> Array:
        valley, places = self._valley
        found = []
        for group in groups.tolist():
            slopes = quantity.slopes(self.thetas[[group]])[0]
            if (is_open := ~np.isfinite(self.uncertainty[group].error_along(slopes))).all():
                found.append(np.tile([-np.inf, np.inf], (len(is_open), 1)))
                continue
            if (own := group if places is None else 0) not in self._draws:
                self._draws = {own: bootstrapped(valley, own)}
            draws = self._draws[own] if places is None else self._draws[own][:, places[group]]
            found.append(
                percentiles(quantity.values(draws), quantity.values(self.thetas[[group]]), level)
            )
            found[-1][is_open] = -np.inf, np.inf  # Fits would only stay where they started.
        return np.array(found)


@quietly()
def _ends(valley: Valley, groups: Array, quantity: Quantity, level: float) -> Array:
    shape = len(groups), int(np.prod(quantity.shape)), 2
    which, parts, sides = np.indices(shape).reshape(3, -1)
    ends = Ends(groups[which], parts, 2.0 * sides - 1)
    found = Profiler(valley, quantity).ends(ends, valley.uncertainty.reach(level)[ends.groups])
    return found.reshape(shape)
