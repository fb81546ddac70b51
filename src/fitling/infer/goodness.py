"""How well a model fits: χ², the likelihood, and the criteria made from it. They follow R."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.graph.node import Array, Shape
from fitling.infer.uncertainty import Uncertainty
from fitling.infer.valley import summed_scores
from fitling.losses.problem import DataProblem


@dataclass(frozen=True)
class Goodness:
    """Of one fit or, with a leading axis on each array, of one for each group."""

    points: Array
    dof: Array
    chi2: Array
    log_likelihood: Array
    """It is NaN where the loss is no likelihood."""
    estimates_noise: Array
    """1 where the noise's variance is one more parameter, and otherwise 0."""
    signature: Array
    """A number by which to tell whether two fits had the same y and weights."""
    x_range: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        problem: DataProblem,
        thetas: Array,
        losses: Array,
        uncertainty: Uncertainty,
        hardware: Hardware,
    ) -> Goodness:
        data, loss, scores = problem.data, problem.loss, summed_scores(problem)
        weights = np.broadcast_to(data.precisions, data.y.shape)
        total, points = losses * scores, problem.points if loss.reweighting else scores
        rank = problem.size - uncertainty.is_null.sum(axis=1)

        def summed(cells: Array) -> Array:
            sums = problem.group_sums(np.where(weights > 0, cells, 0).astype(float))
            return np.full_like(sums, sums.sum()) if problem.shared else sums

        if problem.shared:  # There is then one likelihood, for all the groups together.
            total, points = (np.full(len(total), own.sum()) for own in (total, points))
            common = problem.is_among(problem.shared).sum()
            rank = np.full(len(rank), (rank - common).sum() + common)
        is_estimated = np.isfinite(uncertainty.freedom) & loss.is_squared
        chi2 = likelihood = np.full(len(total), np.nan)
        if loss.is_squared:
            unknown = points * (np.log(total / points) + 1)
            constant = summed(np.log(weights)) - points * math.log(2 * math.pi)
            chi2, likelihood = total, (constant - np.where(is_estimated, unknown, total)) / 2
        elif loss.targets == "classes":
            likelihood = -total
        elif loss.sets_the_noise and loss.reweighting:
            fitted = problem.predictions(thetas, hardware)
            chi2 = summed(2 * weights * loss.reweighting(fitted, data.y) * (data.y - fitted) ** 2)
            likelihood = summed(_saturated(loss.targets, data.y, weights)) - total
        x = problem.model.points(data.x).reshape(len(data), -1)[:, 0]
        ends = [f.reduceat(x, problem.groups[:, 0]) for f in (np.minimum, np.maximum)]
        signature = summed(np.sqrt(weights) * abs(data.y))
        found = points, points - rank, chi2, likelihood, is_estimated, signature, np.transpose(ends)
        return cls(*(np.asarray(values, float) for values in found))

    @classmethod
    def from_record(cls, record: Record | None, groups: Shape) -> Goodness | None:
        found = None if record is None else built(cls, record)
        if found and [a.shape for a in vars(found).values()] != [groups] * 6 + [(*groups, 2)]:
            raise FitlingError("the criteria do not suit the fit")
        return found

    def __getitem__(self, group: int | Array) -> Goodness:
        return Goodness(*(np.asarray(values[group]) for values in vars(self).values()))

    @np.errstate(all="ignore")
    def pooled(self) -> Goodness:
        """Of separate groups as one fit, with one size of noise. Failed ones are left out."""
        own = self[np.isfinite(self.dof)]
        points, dof, chi2, likelihood, _, signature, _ = (a.sum(0) for a in vars(own).values())
        if own.estimates_noise[0]:
            apart = own.points @ np.log(own.chi2 / own.points)
            likelihood += (apart - points * np.log(chi2 / points)) / 2
        found = points, dof, chi2, likelihood, own.estimates_noise[0], signature, own.x_range[0]
        return Goodness(*map(np.asarray, found))

    @property
    def parameters(self) -> Array:
        return self.points - self.dof + self.estimates_noise

    @property
    def aic(self) -> Array:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> Array:
        return np.log(self.points) * self.parameters - 2 * self.log_likelihood


def _saturated(targets: str, y: Array, weights: Array) -> Array:
    """Each point's log-likelihood under a model that passes through it."""
    from scipy.special import gammaln, xlogy

    if targets == "counts":
        return weights * (xlogy(y, y) - y - gammaln(y + 1))
    hits, misses = weights * y, weights * (1 - y)
    ways = gammaln(weights + 1) - gammaln(hits + 1) - gammaln(misses + 1)
    return ways + xlogy(hits, y) + xlogy(misses, 1 - y)
