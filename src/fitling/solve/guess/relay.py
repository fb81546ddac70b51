"""Many groups' sums of terms: each starts from the solved group whose data look most like its own.

A guess term by term is too slow to make for every group, and random starts are hopeless.
"""

from __future__ import annotations

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.least_squares import LeastSquares
from fitling.solve.marquardt import Search

_BINS, _FIRST_GIVERS, _MOST_GIVERS = 96, 300, 2000
RELAY_STEPS = 20
"""A start that needs more is unlikely to be a good one."""


class Relay:
    def __init__(self, solver: LeastSquares, rng: np.random.Generator) -> None:
        self._solver, self._rng, self._looks = solver, rng, _looks(solver.problem)

    def nearest(self, groups: Array, givers: Array) -> tuple[Array, Array]:
        """For each of the groups, the giver that is most like it, and their correlation."""
        givers = self._rng.permutation(givers)[:_MOST_GIVERS]
        pieces = np.array_split(groups, len(groups) // 4096 + 1)
        likenesses = (self._looks[piece] @ self._looks[givers].T for piece in pieces)
        best, likeness = np.hstack([(one.argmax(1), one.max(1)) for one in likenesses])
        return givers[best.astype(int)], likeness

    def tried(self, groups: Array, starts: Array) -> Search:
        return self._solver.iterate(starts, groups, RELAY_STEPS)

    def starts(self, pilot: int, theta: Array) -> Array:
        """For every group. Some are fitted first, in waves that spread out from the pilot."""
        count = len(self._looks)
        thetas, givers = np.tile(theta, (count, 1)), np.array([pilot])
        noises = self._noises(givers, self.tried(givers, thetas[givers]))
        waiting, later = np.split(self._rng.permutation(count)[:_MOST_GIVERS], [_FIRST_GIVERS])
        while len(waiting):
            sources, likeness = self.nearest(waiting, givers)
            size = min(4 * len(givers), 32) if len(waiting) <= _FIRST_GIVERS else len(waiting)
            chosen, others = np.split(np.argsort(-likeness), [size])
            found = self.tried(wave := waiting[chosen], thetas[sources[chosen]])
            noises = np.append(noises, own := self._noises(wave, found))
            thetas[wave], is_good = found.theta, own <= self.most_noise(noises)
            givers = np.append(givers, wave[is_good])
            waiting, later = (waiting[others], later) if len(others) else (later, later[:0])
        return thetas[self.nearest(np.arange(count), givers)[0]]

    def most_noise(self, noises: Array) -> float:
        """The largest mean square that is like most of these."""
        return np.median(noises) * (1 + 3 * np.sqrt(2 / np.median(self._solver.problem.points)))

    def _noises(self, groups: Array, found: Search) -> Array:
        return found.loss / self._solver.problem.points[groups]


def _looks(problem: DataProblem) -> Array:
    """Each group's y, in a few bins, with a mean of 0 and a length of 1."""
    (firsts, counts), y = problem.groups.T, problem.data.y
    edges = firsts[:, None] + counts[:, None] * np.arange(_BINS) // _BINS
    sums = np.add.reduceat(y.reshape(len(y), -1), edges.ravel(), dtype=float)
    looks = sums / np.maximum(np.diff(edges.ravel(), append=len(y)), 1)[:, None]
    looks = looks.reshape(len(firsts), -1)
    looks -= looks.mean(axis=1, keepdims=True)
    looks /= np.sqrt(np.vecdot(looks, looks))[:, None]
    return np.nan_to_num(looks.astype(np.float32), copy=False)
