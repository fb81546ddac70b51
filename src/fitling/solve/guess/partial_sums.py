"""A sum with only some of its terms in place: fitting it, and what a term is worth to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitling.graph.node import Array
from fitling.losses.loss import l2_loss
from fitling.losses.problem import DataProblem
from fitling.solve import marquardt
from fitling.solve.called import residuals_of
from fitling.solve.marquardt import Lapack, Measurement, Search
from fitling.solve.runtime import Runtime
from fitling.solve.survey.candidates import has_waves
from fitling.solve.survey.leftover import Grid, Leftover
from fitling.solve.survey.terms import Family

_MOST_ROWS, _ROWS_AT_RANDOM, _ROWS_IN_A_BUMP, _BUMPS_KEPT = 6000, 2500, 100, 4
_USES, _USES_FOR_EACH_NUMBER = 400, 20
_STIFFNESS = 1e-6
"""The other terms are held a little, since their slopes do not reach as far as they promise."""


@dataclass(frozen=True)
class PartialSum:
    theta: Array
    is_on: Array
    """For each number in θ. A term that is off has an amplitude of zero."""
    signs: Array
    """Those that amplitudes keep, or 0. Else pairs of huge terms would form, and nearly cancel."""
    is_contrary: Array
    """Marks the amplitude of a dip among peaks, or of a peak among dips."""
    loss: float = np.inf

    @staticmethod
    def whole(theta: Array) -> PartialSum:
        size = len(theta)
        return PartialSum(theta, np.ones(size, bool), np.zeros(size), np.zeros(size, bool))

    def has(self, family: Family) -> Array:
        """For each of the family's terms."""
        return self.is_on[family.amplitudes[:, 0]]

    def at(self, theta: Array, loss: float = np.inf) -> PartialSum:
        is_on, signs, is_contrary = self.is_on.copy(), self.signs.copy(), self.is_contrary.copy()
        return PartialSum(theta.copy(), is_on, signs, is_contrary, loss)

    def with_term(self, family: Family, k: int, values: Array) -> PartialSum:
        """The values are the term's own, then those that the family shares."""
        new = self.at(self.theta)
        new.theta[np.append(family.own[k], family.shared)] = values
        new.is_on[family.numbers[k]] = True
        return new

    def without(self, family: Family, k: int) -> PartialSum:
        new, amplitudes = self.at(self.theta), family.amplitudes[k]
        new.theta[amplitudes] = new.signs[amplitudes] = new.is_contrary[amplitudes] = 0
        new.is_on[family.numbers[k]] = False
        return new


class Bench:
    """Measures partial sums by squared errors, on few rows, among them all that stand out."""

    def __init__(self, problem: DataProblem, runtime: Runtime) -> None:
        is_counted = problem.loss.targets == "counts"
        problem = _without_spikes(problem) if problem.loss.is_robust else problem
        problem = problem if problem.loss.is_squared else problem.with_loss(l2_loss)
        if is_counted:
            problem = problem.on(
                replace(problem.data, sigma=np.sqrt(np.maximum(problem.data.y, 1.0)))
            )
        self.problem = problem
        self._residuals, self._hardware = residuals_of(self.problem), runtime.hardware
        uses = _USES + _USES_FOR_EACH_NUMBER * problem.size
        self.engine = self._residuals.engine_for(runtime.hardware, problem.rows, uses)
        self.limits, self._has_waves = problem.limits, has_waves(problem)
        self.side = 1
        """Whether terms are expected to rise above the background, or with -1 to dip below it."""
        self.lets_terms_cancel = True
        """Whether a term on the other side may overlap one that is in place."""
        self.grid = Grid(problem.model.points(problem.data.x))
        self._dice = np.random.default_rng(runtime.seed).random(problem.rows)
        share = 1 if problem.rows <= _MOST_ROWS else _ROWS_AT_RANDOM / problem.rows
        self._use(self._dice <= share)

    def _use(self, is_used: Array) -> None:
        self._is_used, arrays = is_used, self.problem.data[is_used].columns
        self.slopes = self._residuals.slopes_on(replace(self._hardware, engine=self.engine), arrays)
        self.points = arrays[1].size

    def take_side(self, background: PartialSum) -> None:
        """Peaks skew the residuals one way, and dips the other."""
        self.leftover(background)
        residuals = self.slopes(background.theta, False)[:, -1]
        residuals = (residuals - residuals.mean()) / residuals.std()
        self.side = -1 if np.mean(residuals**3) > 0.2 else 1

    def chance(self, loss: float) -> float:
        """What a term may gain from noise alone, if this loss is all noise."""
        return 2 * np.log(self.points) * loss / self.points

    def credited(self, gains: Array, is_contrary: Array, loss: float) -> Array:
        """A contrary term can mend any wrong shape, so it must gain far more than another."""
        return np.where(is_contrary, np.minimum(gains / 4, gains) - self.chance(loss), gains)

    def leftover(self, current: PartialSum) -> Leftover:
        """This may add rows, so that losses from before it no longer compare."""
        data = self.problem.data
        if self._is_used.all():
            residuals = self.slopes(current.theta, False)[:, -1].reshape(len(data), -1)
            return Leftover(self.grid, residuals, self._has_waves)
        errors = self.problem.predictions(current.theta[None], self._hardware) - data.y
        left = Leftover(self.grid, errors * np.sqrt(data.precisions), self._has_waves)
        is_used, bumps = self._is_used.copy(), left.bumps
        if left.waves:
            is_used |= self._dice <= left.share_that_shows(left.waves.strengths.max(initial=0))
        for k in np.argsort(-bumps.strengths)[:_BUMPS_KEPT]:
            is_near = (abs(self.grid.x - bumps.centres[k]) <= 3 * bumps.widths[k]).all(axis=1)
            usual = _ROWS_IN_A_BUMP / max(is_near.sum(), 1)
            is_used |= is_near & (
                self._dice <= max(usual, left.share_that_shows(bumps.strengths[k]))
            )
        self._use(is_used)
        return left

    def refitted(self, start: PartialSum, steps: int, held: Sequence[int] = ()) -> PartialSum:
        is_on, theta = start.is_on.copy(), start.theta.copy()
        is_on[list(held)] = False
        kept = np.append(is_on, True)

        def measure(search: Search) -> Measurement:
            theta[is_on] = search.trial
            rows = self.slopes(theta, is_on)
            if not (loss := rows[:, -1] @ rows[:, -1]) < search.loss:
                return Measurement(np.inf, search.matrix, 0.0)
            rows = rows if is_on.all() else rows.compress(kept, axis=1)
            return Measurement(loss, rows.T @ rows, 0.0)

        zeros = np.clip(0, *self.limits)
        lower = np.where(start.signs > 0, zeros, self.limits[0])[is_on]
        upper = np.where(start.signs < 0, zeros, self.limits[1])[is_on]
        search = Search(np.clip(theta[is_on], lower, upper), lower, upper, 0.1 / self.points)
        search = search._replace(matrix=np.zeros((len(lower) + 1,) * 2))
        *_, search = marquardt.iterated(search, measure, Lapack(), self._residuals.eps, steps + 1)
        theta[is_on] = search.theta
        return start.at(theta, float(search.loss))


def _without_spikes(problem: DataProblem) -> DataProblem:
    """By squared errors, each outlier would draw a term of its own."""
    x, y = problem.model.points(problem.data.x), problem.data.y.copy()
    if x.size == y.size == len(y):
        order = np.argsort(x, axis=None, kind="stable")
        own = y.ravel()[order]
        medians = np.median(sliding_window_view(np.pad(own, 2, "reflect"), 5), axis=1)
        gaps = abs(own - medians)
        y.flat[order] = np.where(gaps > 5 * np.quantile(gaps, 0.8), medians, own)
    return replace(problem, data=replace(problem.data, y=y))


class Tangent:
    """A partial sum's slopes, and the linear estimates that they allow."""

    def __init__(self, bench: Bench, current: PartialSum) -> None:
        rows = np.nan_to_num(bench.slopes(current.theta, current.is_on), posinf=0, neginf=0)
        self.theta, self._residuals = current.theta, rows[:, -1]
        self.loss = float(self._residuals @ self._residuals)
        self._normal = rows[:, :-1].T @ rows[:, :-1] * np.outer(current.is_on, current.is_on)
        self.lengths = np.sqrt(np.diagonal(self._normal))
        scale = np.where(self.lengths > 1e-150, 1 / self.lengths, 0)
        scaled = self._normal * np.outer(scale, scale) + _STIFFNESS * np.eye(len(scale))
        self._inverse, self._columns = np.linalg.inv(scaled), rows[:, :-1] * scale
        self._step = self._inverse @ (self._residuals @ self._columns)

    def gains(self, shapes: Array) -> tuple[Array, Array, Array]:
        """What each new term would explain if the others made room, and its amplitudes' signs then.

        Last come the amplitudes if nothing else moves. `shapes` is (terms, amplitudes, points).
        """
        lengths = np.sqrt(np.vecdot(shapes, shapes))[..., None]
        shapes = np.where((lengths > 1e-100) & (lengths < np.inf), shapes / lengths, 0)
        terms, amplitudes, points = shapes.shape
        overlaps = (shapes.reshape(-1, points) @ self._columns).reshape(terms, amplitudes, -1)
        normal = shapes @ shapes.mT - overlaps @ self._inverse @ overlaps.mT
        alone = -shapes @ self._residuals
        pulls = overlaps @ self._step + alone
        sizes = np.linalg.solve(normal + _STIFFNESS * np.eye(amplitudes), pulls[..., None])[..., 0]
        return (
            np.nan_to_num(np.vecdot(sizes, pulls)),
            np.where(sizes < 0, -1.0, 1.0),
            np.nan_to_num(alone / lengths[..., 0]),
        )

    def worth(self, family: Family, k: int) -> float:
        """How far the loss would rise without this term, if the others filled in."""
        numbers, amplitudes = family.numbers[k], family.amplitudes[k]
        alone = np.linalg.inv(self._inverse[np.ix_(numbers, numbers)])
        sizes = self.theta[amplitudes] * self.lengths[amplitudes]
        return float(sizes @ alone[: len(sizes), : len(sizes)] @ sizes)

    def overlaps(self, family: Family, shapes: Array) -> Array:
        """Each shape's greatest cosine with one of the family's terms."""
        cosines = shapes @ self._columns[:, family.amplitudes[:, 0]]
        return abs(cosines).max(axis=1) / np.linalg.norm(shapes, axis=1)

    def strains(self, family: Family) -> Array:
        """The mean squared residual under each term."""
        return self._residuals**2 @ self._columns[:, family.amplitudes[:, 0]] ** 2

    def reach(self, family: Family) -> Array:
        """For each of each term's own numbers, the change that would make it another term."""
        sizes = self.theta[family.amplitudes] * self.lengths[family.amplitudes]
        reach = np.linalg.norm(sizes, axis=1, keepdims=True) / self.lengths[family.own]
        return np.nan_to_num(reach, posinf=0)
