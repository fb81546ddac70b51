"""Groups that share some parameters.

Marquardt's steps move the shared ones. Each trial is measured by fitting every group's own
parameters anew, and eliminating them from the normal equations (the Schur complement).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array
from fitling.training.least_squares import tolerance_for
from fitling.training.many import Groups, Outcomes, Status
from fitling.training.marquardt import Measurement, NormalEquations, Search
from fitling.training.residuals import stepped_in_python
from fitling.training.uncertainty import noise_variance

_MOST_STEPS = 200


class _Profile(NamedTuple):
    searches: Search
    reduced: Array
    """The normal equations of the shared parameters, with the residuals."""
    own_inverse: Array
    is_own_blind: Array
    response: Array
    """How far each group's own parameters move, the other way, with each shared one."""


class Sharing:
    @np.errstate(all="ignore")
    def __init__(self, groups: Groups, separate: Array, is_shared: Array) -> None:
        """`separate` holds each group's θ as fitted alone."""
        self.groups, self.is_shared = groups, is_shared
        self.own = np.flatnonzero(~is_shared)
        typical = np.broadcast_to(
            np.quantile(separate, 0.5, axis=0, method="nearest"), separate.shape
        )
        # A group whose optimum lay far from the others' may do better from their values.
        everyone, starts = (
            np.arange(len(separate)),
            (np.where(is_shared, typical, separate), typical),
        )
        own, usual = (groups.stepped(everyone, start, is_shared) for start in starts)
        self.thetas = np.where((usual.loss < own.loss)[:, None], usual.theta, own.theta)
        self.usable = np.flatnonzero(np.isfinite(np.minimum(own.loss, usual.loss)))
        self.least = np.inf

    def _profile(self, shared: Array) -> _Profile:
        starts, own = self.thetas[self.usable], self.own
        starts[:, self.is_shared] = shared
        searches = self.groups.stepped(self.usable, starts, self.is_shared)
        kept = np.flatnonzero(np.append(self.is_shared, True))
        own_rows, kept_rows = searches.matrix[:, own], searches.matrix[:, kept]
        own_inverse, is_blind = _pseudo_inverses(own_rows[..., own])
        response = own_inverse @ own_rows[..., kept]
        reduced = np.sum(kept_rows[..., kept] - kept_rows[..., own] @ response, axis=0)
        return _Profile(searches, reduced, own_inverse, is_blind, response[..., :-1])

    def _measure(self, shared: Array) -> Measurement:
        searches, reduced, *_ = self._profile(shared)
        if (loss := searches.loss.sum()) < self.least:
            self.least, self.thetas[self.usable] = loss, searches.theta
        return Measurement(
            loss, reduced, searches.rounding.sum() / (2 * self.groups.residuals.eps) ** 2
        )

    @np.errstate(all="ignore")
    def fit(self) -> Outcomes:
        groups, usable, is_shared = self.groups, self.usable, self.is_shared
        found = Outcomes.failed(len(self.thetas), len(is_shared), Status.NOT_FINITE)
        if not len(usable):
            return found
        points = groups.points[usable].sum()
        limits = groups.lower[is_shared], groups.upper[is_shared]
        first = Search(
            self.thetas[0, is_shared], *limits, tolerance_for(groups.problem, points, 1e-4)
        )
        outer, _ = stepped_in_python(
            first, self._measure, NormalEquations(), groups.residuals.eps, _MOST_STEPS, []
        )
        profile = self._profile(outer.theta)
        searches, freedom = profile.searches, points - len(usable) * len(self.own) - is_shared.sum()
        squares = searches.matrix[:, -1, -1].sum()
        variance, freedom = noise_variance(
            groups.problem.loss, squares, freedom, groups.absolute_sigma
        )
        inverse, is_open = self._inverses(profile)
        is_open |= np.isinf(variance)
        found.thetas[usable], found.losses[usable] = searches.theta, searches.loss
        found.covariances[usable] = np.where(
            is_open[:, None] | is_open[..., None], np.inf, inverse * variance
        )
        found.noise_variances[:], found.freedoms[:] = variance, freedom
        if_converged = np.where(is_open.any(axis=1), Status.UNDETERMINED, Status.CONVERGED)
        found.statuses[usable] = np.where(
            searches.finished & outer.finished, if_converged, Status.NOT_CONVERGED
        )
        return found

    def _inverses(self, profile: _Profile) -> tuple[Array, Array]:
        """Each group's block of the whole inverse, and which parameters are undetermined."""
        own, is_shared = self.own, self.is_shared
        lengths = np.sqrt(np.diagonal(profile.searches.matrix.sum(axis=0))[:-1][is_shared])
        shared_inverse, is_blind = _pseudo_inverses(profile.reduced[None, :-1, :-1], lengths[None])
        # A group's own parameters follow the shared ones, and so inherit their uncertainty.
        follows = np.zeros((len(self.usable), len(is_shared), len(lengths)))
        follows[:, own], follows[:, is_shared] = -profile.response, np.eye(len(lengths))
        inverse = follows @ shared_inverse @ follows.transpose(0, 2, 1)
        inverse[:, own[:, None], own] += profile.own_inverse
        is_open = abs(follows) @ is_blind[0] > 0
        is_open[:, own] |= profile.is_own_blind
        return inverse, is_open


def _pseudo_inverses(normal: Array, lengths: Array | None = None) -> tuple[Array, Array]:
    """The inverses of normal matrices within the directions that they see, and what they do not."""
    lengths = np.sqrt(np.diagonal(normal, 0, 1, 2)) if lengths is None else lengths
    scale = 1 / np.where(lengths > 0, lengths, 1)
    sizes, directions = np.linalg.eigh(np.nan_to_num(normal * scale[:, None] * scale[..., None]))
    seen, scaled = sizes[:, None] > 1e-13, directions * scale[..., None]
    inverse = np.where(seen, scaled / sizes[:, None], 0) @ scaled.transpose(0, 2, 1)
    return inverse, np.linalg.norm(directions * ~seen, axis=-1) > 1e-5
