"""Fits around an optimum: with something held at another value, or on other data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitling.engines.cancellation import check_cancelled
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.information import Information, scores_in_a_row
from fitling.infer.quantities import Quantity
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem
from fitling.solve import marquardt
from fitling.solve.least_squares import MOST_COMPILED_PARAMETERS, LeastSquares
from fitling.solve.marquardt import Lapack, Measurement, Search
from fitling.solve.runtime import Runtime

_MOST_STEPS = 100
_PRECISION_OF_A_DRAW = 1e-2
_SHARE_LEFT = 1e-10
"""Of the noise's variance: a fit stops when no more than this is left to gain."""
Measure = Callable[[Search], Measurement]


class Floor(NamedTuple):
    """For each of a batch of fits, where it ended."""

    thetas: Array
    losses: Array
    held: Array
    """The value that was in fact held."""
    slopes: Array
    """Of the least loss, by that value."""

    def improve(self, chosen: Array, other: Floor) -> None:
        """Takes the other's fits in place of the chosen ones, where they are lower."""
        is_lower = ~(self.losses[chosen] <= other.losses) & np.isfinite(other.losses)
        places = np.flatnonzero(chosen)[is_lower]
        for own, others in zip(self, other, strict=True):
            own[places] = others[is_lower]


class Valley:
    """The arrays have a row for each group. Losses here are sums."""

    def __init__(
        self,
        problem: DataProblem,
        thetas: Array,
        losses: Array,
        uncertainty: Uncertainty,
        runtime: Runtime,
    ) -> None:
        """`losses` are as the fit reported them."""
        self.problem, self.thetas, self.uncertainty = problem, thetas, uncertainty
        hardware = replace(runtime.hardware, client=None)
        # Hundreds of short fits follow, and compiling pays for those even where one did not.
        if hardware.engine != "numpy":
            is_compiled = problem.size <= MOST_COMPILED_PARAMETERS and not problem.model.whole
            hardware = replace(hardware, engine="native" if is_compiled else "auto")
        self.runtime = Runtime(hardware, runtime.seed)
        self.solver = problem.loss.reweighting and LeastSquares(problem, self.runtime, fits=100)
        self.least = losses * summed_scores(problem)
        weighted = problem.data.y * np.sqrt(problem.data.precisions)
        self._rounding = 1e-30 * problem.group_sums(weighted, weighted)
        freedom, known = uncertainty.freedom, 1 if problem.loss.is_squared else 0.5
        variance = np.where(np.isinf(freedom), known, self.least / np.maximum(freedom, 1))
        self.variance = np.where(variance > 1e8 * self._rounding, variance, np.nan)
        """The rise in the loss at one standard error. It is NaN where rounding would hide that."""

    def check_is_unchanged(self) -> None:
        everyone, pinned = np.arange(len(self.thetas)), np.ones(self.thetas.shape, bool)
        found = self.lowest(everyone, self.thetas, pinned, steps=1)
        if (abs(found.loss - self.least) > 1e-4 * abs(self.least) + 1e4 * found.rounding).any():
            raise FitlingError(
                "The data or the function have changed since this fit was made. Fit them again."
            )

    @np.errstate(all="ignore")
    def lowest(self, groups: Array, starts: Array, pinned: Array, steps: int = 0) -> Search:
        """From each start, on its group's rows, with the pinned numbers kept."""
        if self.solver:
            return self.solver.iterate(starts, groups, steps, pinned)
        lower, upper = (np.where(pinned, starts, limit) for limit in self.problem.limits)
        ends = [
            _descended(Search(start, low, high, _SHARE_LEFT), self._measure(group), steps)
            for group, start, low, high in zip(groups, starts, lower, upper, strict=True)
        ]
        return Search(*map(np.array, zip(*ends, strict=True)))

    def pinned(self, groups: Array, starts: Array, columns: Array, values: Array) -> Floor:
        """With one number of θ at each value."""
        rows, is_pinned = np.arange(len(starts)), columns[:, None] == np.arange(self.problem.size)
        starts = np.clip(np.where(is_pinned, values[:, None], starts), *self.problem.limits)
        found = self.lowest(groups, starts, is_pinned)
        # The last step is taken unmeasured.
        gained = np.where(found.predicted < 1e-3 * self.variance[groups], found.predicted, 0)
        return Floor(found.theta, found.loss - gained, values, 2 * found.matrix[rows, -1, columns])

    @np.errstate(all="ignore")
    def tethered(
        self, group: int, start: Array, quantity: Quantity, part: int, value: float, slack: float
    ) -> Floor:
        """With one more residual, which pulls a formula of θ towards the value.

        Wherever that leaves the formula, no other θ that gives it the same has a lower loss.
        """
        plain, weight = self._measure(group), self.variance[group] ** 0.5 / slack

        def gap_at(theta: Array) -> Array:
            return quantity.values(theta[None])[0, part] - value

        def measure(search: Search) -> Measurement:
            own, theta = plain(search), search.trial
            row = weight * np.append(quantity.slopes(theta[None])[0, part], gap_at(theta))
            return Measurement(own.loss + row[-1] ** 2, own.matrix + np.outer(row, row), own[2])

        limits = self.problem.limits
        share = _SHARE_LEFT * self.variance[group] / (self.least[group] + self.variance[group])
        end = _descended(Search(np.clip(start, *limits), *limits, share, 1e-9), measure)
        gap = gap_at(end.theta)
        return Floor(end.theta, end.loss - (weight * gap) ** 2, value + gap, -2 * weight**2 * gap)

    @np.errstate(all="ignore")
    def refitted(self, copies: DataProblem, group: int) -> Array:
        """θ for each group of other data, from this group's optimum. NaN where a fit fails."""
        starts = np.tile(self.thetas[group], (len(copies.groups), 1))
        if self.solver:
            solver = LeastSquares(copies, self.runtime)
            solver.precision = _PRECISION_OF_A_DRAW
            found = solver.iterate(starts)
            return np.where(np.isfinite(found.loss)[:, None], found.theta, np.nan)
        first = Search(starts[0], *self.problem.limits, _SHARE_LEFT, 1e-9)
        return np.array(
            [
                _descended(first, self._measure_on(copies.group(k).arrays)).theta
                for k in range(len(starts))
            ]
        )

    def _measure(self, group: int) -> Measure:
        first, count = self.problem.groups[group]
        return self._measure_on([array[first : first + count] for array in self.problem.arrays])

    def _measure_on(self, arrays: list[Array]) -> Measure:
        if not self.solver:
            return lambda search: self._information.as_squares(search.trial, arrays)
        measure = self.solver.residuals.measurer(self.runtime.hardware, arrays, False, False)
        # After the first step, the measure of a called function would move the trial.
        return lambda search: measure(search._replace(steps=0))

    @functools.cached_property
    def _information(self) -> Information:
        return Information(self.problem, self.runtime.hardware)


def summed_scores(problem: DataProblem) -> Array:
    """For each group, how many numbers its reported loss is the mean of."""
    if problem.loss.is_sum:
        return np.ones(len(problem.groups))
    return problem.cells * scores_in_a_row(problem) / problem.data.y[0].size


def _descended(first: Search, measure: Measure, steps: int = 0) -> Search:
    first = first._replace(matrix=np.zeros((len(first.trial) + 1,) * 2))
    *_, last = marquardt.iterated(first, measure, Lapack(), 1e-14, steps or _MOST_STEPS)
    check_cancelled()
    return last
