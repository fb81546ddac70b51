"""How many terms the data support: add them while each gains more than noise would give."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.data.rows import Data
from fitling.engines.blas import one_blas_thread
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.by_terms import tidied
from fitling.solve.guess.growth import Growth
from fitling.solve.guess.partial_sums import PartialSum
from fitling.solve.runtime import Runtime
from fitling.solve.survey.terms import Terms

_MARGIN = 1.6
"""Times what a term gains from noise alone."""
_NOISE_WINDOW, _MOST_ROUNDS, _MOST_CORRELATION = 41, 3, 0.9


@np.errstate(all="ignore")
def supported_terms(
    problem: DataProblem, count: int, runtime: Runtime, wants_all: bool
) -> tuple[Array, Array]:
    """θ for a sum of `count` like terms, and which of the terms it uses.

    The rows must be in order of x.
    """
    if not wants_all and problem.data.sigma is None and problem.loss.targets != "counts":
        problem = problem.on(replace(problem.data, sigma=_local_noise(problem.data)))
    terms = Terms.of(problem, runtime.hardware)
    if len(terms.families) != 1 or len(terms) != count:
        raise FitlingError("The shape gives no finite peak, for any values that were tried.")
    unknown, budget = np.full(problem.size, np.nan), Budget(problem, runtime, is_limited=False)
    with one_blas_thread():
        growth = Growth(problem, terms, runtime, budget)
        growth.bench.lets_terms_cancel = False
        growth.bench.take_side(current := growth.background())
        if wants_all:
            current = growth.rearranged(growth.filled(unknown), np.isnan(unknown))
        else:
            current = _Counter(growth, current).settled()
        return tidied(growth.bench, terms, current, np.isnan(unknown)), current.has(
            terms.families[0]
        )


def _local_noise(data: Data) -> Array:
    """Counts are noisier on top of a peak, and that noise must not be taken for more peaks."""
    if len(data) < 2 * _NOISE_WINDOW or data.weights is not None:
        return np.ones(len(data))
    wiggles, levels = (
        np.convolve(data.y, taps, "valid") for taps in ([1, -4, 6, -4, 1], [1, 4, 6, 4, 1])
    )
    # Points at a like level have a like noise, wherever they are.
    order, local = np.argsort(levels), np.empty(len(levels))
    squares = np.pad(wiggles[order] ** 2, _NOISE_WINDOW // 2, mode="reflect")
    local[order] = np.convolve(squares, np.ones(_NOISE_WINDOW) / _NOISE_WINDOW, "valid")
    usual = max(1.5 * np.quantile(local, 0.25), 1e-4 * local.mean())
    return np.sqrt(np.maximum(np.pad(local, 2, mode="edge") / (usual or 1), 1))


class _Counter:
    def __init__(self, growth: Growth, background: PartialSum) -> None:
        self._growth, self._bench, self._background = growth, growth.bench, background

    def settled(self) -> PartialSum:
        current, anything = self._background, np.ones(len(self._background.theta), bool)
        for _ in range(_MOST_ROUNDS):
            before, current = current.is_on.sum(), self._grown(current)
            if current.is_on.all():
                break
            current = self._pruned(self._growth.rearranged(self._pruned(current), anything))
            if current.is_on.sum() <= before:
                break
        return current

    def _least_gain(self, current: PartialSum, is_whole: bool) -> float:
        """Until the sum is whole, most of the residuals are terms yet to come, and no noise."""
        residuals = self._bench.slopes(current.theta, False)[:, -1]
        loss, jitter = residuals @ residuals, np.sum(np.diff(residuals) ** 2) / 2
        if is_whole:
            # Noise that has been smoothed, or a shape that is not quite right, makes bumps too.
            correlation = np.clip(1 - jitter / loss, 0, _MOST_CORRELATION)
            noise = loss * (1 + correlation) / (1 - correlation)
        else:
            noise = max(jitter, loss / 5)
        freedom = max(1 - current.is_on.sum() / len(residuals), 0.1)
        return _MARGIN * self._bench.chance(max(noise / freedom, 1e-10 * self._background.loss))

    def _grown(self, current: PartialSum) -> PartialSum:
        """Until two terms in a row have gained nothing."""
        kept, failures = current, 0
        with self._growth.holding(np.full(len(current.theta), np.nan)):
            while failures < 2 and not current.is_on.all():
                new = self._growth.grown(current)
                gain = self._bench.refitted(current, 0).loss - new.loss
                is_real, current = gain > self._least_gain(new, is_whole=False), new
                kept, failures = (new, 0) if is_real else (kept, failures + 1)
        return kept

    def _pruned(self, current: PartialSum) -> PartialSum:
        while weakest := self._growth.by_worth(current := self._bench.refitted(current, 25))[:3]:
            fewer = [self._bench.refitted(current.without(f, k), 12) for _, f, k in weakest]
            best = min(fewer, key=lambda one: one.loss)
            if best.loss - current.loss > self._least_gain(current, is_whole=True):
                break
            current = best
        return current
