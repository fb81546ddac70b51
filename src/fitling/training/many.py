"""Least squares on many groups of rows at once: one compiled loop, and a problem for each group."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fitling.engines.loop import Task
from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.loss import is_squared
from fitling.losses.problem import DataProblem
from fitling.training.candidates import draws_for
from fitling.training.guess import guess
from fitling.training.least_squares import USUAL_STEPS, least_squares, tolerance_for
from fitling.training.marquardt import Search
from fitling.training.outcome import Controls
from fitling.training.residuals import Residuals
from fitling.training.tournament import Tournament
from fitling.training.uncertainty import noise_variance

_PRECISION = 1e-5
"""In standard errors."""
_MOST_STEPS, _MOST_CLOSER_STEPS = 300, 40
_GROUPS_SEARCHED_IN_FULL = 3
_CANDIDATES_IN_A_ROUND, _ROUNDS = 300_000, 5


class Status(enum.IntEnum):
    CONVERGED = 0
    UNDETERMINED = enum.auto()
    NOT_CONVERGED = enum.auto()
    NOT_FINITE = enum.auto()
    TOO_FEW_POINTS = enum.auto()
    NO_POINTS = enum.auto()
    BAD_SIGMA_OR_WEIGHT = enum.auto()


@dataclass
class Outcomes:
    """A row for each group."""

    thetas: Array
    losses: Array
    """Summed over the group's points."""
    covariances: Array
    noise_variances: Array
    freedoms: Array
    statuses: Array

    def __setitem__(self, groups: Array | slice, some: Outcomes) -> None:
        for name, values in vars(self).items():
            values[groups] = getattr(some, name)

    @classmethod
    def failed(cls, groups: int, size: int, status: Status | Array) -> Outcomes:
        shapes = (size,), (), (size, size), (), ()
        return cls(
            *(np.full((groups, *shape), np.nan) for shape in shapes), np.full(groups, status)
        )  # type: ignore[call-arg]


class Groups:
    """`spans` holds the first row and the row count of each group. None is empty."""

    def __init__(
        self, problem: DataProblem, spans: Array, controls: Controls, absolute_sigma: bool
    ) -> None:
        self.problem, self.spans, self.controls, self.absolute_sigma = (
            problem,
            spans,
            controls,
            absolute_sigma,
        )
        self.residuals, self.usual_rows = Residuals.of(problem), int(np.median(spans[:, 1]))
        self.runner = self.residuals.runner(
            controls.hardware, self.usual_rows, USUAL_STEPS * len(spans)
        )
        self.points = spans[:, 1] * problem.prediction.size
        self.lower, self.upper = problem.limits()

    def fit(self, given: Mapping[Node, Array]) -> Outcomes:
        return self._judged(self.optima(given))

    def optima(self, given: Mapping[Node, Array]) -> Search:
        """Each group's search at its end."""
        everyone = np.arange(len(self.spans))
        if len(given) < len(self.problem.parameters) and not self.residuals.is_linear:
            starts = self._guessed(given)
        else:
            values = [given.get(p, np.zeros(p.shape)) for p in self.problem.parameters]
            start = np.clip(self.problem.flattened(values), self.lower, self.upper)
            searches = self.stepped(everyone, np.broadcast_to(start, (len(everyone), len(start))))
            shares = self._unexplained(searches.loss)
            is_poor = (
                ~searches.has_arrived | (shares > 0.9) | (shares > max(0.3, 3 * np.median(shares)))
            )
            if self.residuals.is_linear or not is_poor.any():
                return searches
            starts = self._searched(
                searches.theta.copy(), searches.loss.copy(), np.flatnonzero(is_poor), start
            )
        return self.stepped(everyone, starts)

    def _one(self, group: int | np.intp) -> DataProblem:
        first, count = self.spans[group]
        return replace(self.problem, data=self.problem.data[first : first + count])

    def stepped(self, groups: Array, starts: Array, pinned: Array | None = None) -> Search:
        lower, upper = (
            b if pinned is None else np.where(pinned, starts, b) for b in (self.lower, self.upper)
        )
        first = Search(
            starts, lower, upper, tolerance_for(self.problem, self.points[groups], _PRECISION)
        )
        first = first._replace(damping=1e-15) if self.residuals.is_linear else first
        return self.residuals.run(
            self.runner, first, Task(self.problem.arrays, _MOST_STEPS, spans=self.spans[groups])
        )

    @functools.cached_property
    def _variation(self) -> Array:
        """Each group's squared deviations from its mean, at its mean weight."""
        data, (firsts, counts) = self.problem.data, self.spans.T

        def sums(values: Array) -> Array:
            return np.add.reduceat(values.ravel(), firsts * (values.size // len(values)))

        if counts.min() == counts.max():
            rows = data.y.reshape(len(counts), -1)
            squares, totals = np.einsum("ij,ij->i", rows, rows), np.einsum("ij->i", rows)
        else:
            squares, totals = sums(data.y * data.y), sums(data.y)
        squares = np.maximum(squares - totals**2 / self.points, 0)
        squares *= 1 if data.weights is None else sums(data.weights) / counts
        return (
            squares
            if data.sigma is None
            else squares * sums(data.sigma**-2) / sums(np.ones_like(data.sigma))
        )

    @np.errstate(all="ignore")
    def _unexplained(self, losses: Array) -> Array:
        """Each group's loss as a share of its variation."""
        return np.nan_to_num(losses / self._variation, nan=0, posinf=1e300)

    def _guessed(self, given: Mapping[Node, Array]) -> Array:
        """Searches a few groups in full, and starts all the others from those."""
        rng, found = np.random.default_rng(self.controls.seed), list[Array]()
        ample = rng.permutation(np.flatnonzero(self.points >= np.median(self.points)))
        for group in ample[: 4 * _GROUPS_SEARCHED_IN_FULL]:
            if len(found) < _GROUPS_SEARCHED_IN_FULL:
                try:
                    found.append(guess(self._one(group), given, self.controls).theta)
                except FitlingError:
                    continue  # The model is not finite on this group, which its status will say.
        if not found:
            return np.clip(np.ones((len(self.spans), self.problem.size)), self.lower, self.upper)
        pool = np.broadcast_to(found, (len(self.spans), *np.shape(found)))
        thetas, losses = self._winners(np.arange(len(self.spans)), pool, found[0])
        return self._searched(thetas, losses, np.arange(len(losses)), found[0])

    def _winners(self, groups: Array, starts: Array, model_theta: Array) -> tuple[Array, Array]:
        """Each group's best. Of those that tie, the one most like the others."""
        tournament = Tournament(self.problem, self.controls, self.usual_rows, starts.size)
        thetas, losses = tournament.winners(
            self.spans[groups], starts, np.ones(self.problem.size, bool)
        )
        distance = np.sum(
            abs(thetas - model_theta) / (abs(thetas) + abs(model_theta) + 1e-300), axis=-1
        )
        is_tied = losses <= losses.min(axis=1, keepdims=True) * (1 + 1e-5)
        chosen = np.arange(len(groups)), np.argmin(np.where(is_tied, distance, np.inf), axis=1)
        return thetas[chosen], losses[chosen]

    @np.errstate(all="ignore")
    def _searched(self, thetas: Array, losses: Array, poor: Array, model_theta: Array) -> Array:
        """Searches again where the fit is poor, from mixtures of good fits and fresh draws."""
        rng = np.random.default_rng(self.controls.seed)
        draws, suspects = draws_for(self.problem, rng), poor
        budget = _CANDIDATES_IN_A_ROUND if self.controls.hardware.engine != "numpy" else 2000
        for _ in range(_ROUNDS):
            shares = self._unexplained(losses)
            good = thetas[shares <= np.median(shares)]
            count, before = int(np.clip(budget // len(poor), 12, 2000)), losses[poor]
            for some in np.array_split(poor, -(-len(poor) * count // _CANDIDATES_IN_A_ROUND)):
                parents = good[rng.integers(len(good), size=(len(some), count))]
                fresh = np.stack([draw(len(some) * count) for draw in draws], axis=-1).reshape(
                    parents.shape
                )
                starts = np.where(
                    rng.random(parents.shape) < rng.random((*parents.shape[:2], 1)), fresh, parents
                )
                found, found_losses = self._winners(some, starts, model_theta)
                better = found_losses < losses[some] * (1 - 1e-5)
                thetas[some[better]], losses[some[better]] = found[better], found_losses[better]
            shares, searched = self._unexplained(losses), len(poor)
            has_gained = (losses[poor] < 0.99 * before).any()
            is_poor = (shares > 2 * np.median(shares)) | (
                (shares > 0.3) & is_squared(self.problem.loss)
            )
            poor = suspects[is_poor[suspects]]
            if not len(poor) or not (has_gained or len(poor) < searched / 4):
                break
        self._unmirror(thetas, losses, suspects, model_theta)
        return thetas

    def _unmirror(self, thetas: Array, losses: Array, groups: Array, model_theta: Array) -> None:
        """Gives a parameter, or a pair, the model's signs, wherever that costs nothing."""
        tournament = Tournament(self.problem, self.controls, self.usual_rows, len(groups))
        for pair in itertools.combinations_with_replacement(range(self.problem.size), 2):
            some = groups[(thetas[groups][:, pair] * model_theta[list(pair)] < 0).all(axis=1)]
            if len(some):
                mirrored = thetas[some]
                mirrored[:, pair] *= -1
                mirrored = np.clip(mirrored, self.lower, self.upper)
                ties = tournament.stepped(self.spans[some], mirrored[:, None], 1)[1][
                    :, 0
                ] <= losses[some] * (1 + 1e-5)
                thetas[some[ties]] = mirrored[ties]

    def _judged(self, searches: Search) -> Outcomes:
        problem = self.problem
        variances, freedoms = noise_variance(
            problem.loss,
            searches.matrix[:, -1, -1],
            self.points - problem.size,
            self.absolute_sigma,
        )
        statuses = np.where(np.isfinite(variances), Status.CONVERGED, Status.UNDETERMINED)
        statuses[~np.isfinite(searches.loss)] = Status.NOT_FINITE
        with np.errstate(invalid="ignore"):
            covariances = searches.inverse * variances[:, None, None]
        covariances[~np.isfinite(variances)] = np.inf
        found = Outcomes(
            searches.theta.copy(), searches.loss.copy(), covariances, variances, freedoms, statuses
        )
        for group in np.flatnonzero(~searches.has_arrived & np.isfinite(searches.loss)):
            one = self._one(group)
            outcome = least_squares(
                one,
                found.thetas[group],
                self.controls.locally(),
                updates=_MOST_CLOSER_STEPS,
                absolute_sigma=self.absolute_sigma,
                precision=_PRECISION,
                is_careful=True,
            )
            found.thetas[group] = problem.flattened(outcome.theta)
            found.losses[group] = outcome.loss * (self.points[group] if problem.is_mean else 1)
            is_open = outcome.uncertainty is not None and outcome.uncertainty.undetermined.any()
            found.statuses[group] = (
                Status.NOT_CONVERGED if not outcome.converged else Status.UNDETERMINED * is_open
            )
            if outcome.uncertainty is not None:
                found.covariances[group] = outcome.uncertainty.full_covariance
        return found
