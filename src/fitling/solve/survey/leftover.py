"""What stands out in residuals: bumps of every width, and waves. Every row counts."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fitling.graph.node import Array

_MOST_AXES, _MOST_CELLS = 3, 2**20
_BUMPS_OF_EACH_WIDTH, _STRONGEST_WAVES = 6, 6
_BEYOND_CHANCE = 1.0
"""In standard deviations, above the largest that noise is expected to give."""
_CLEARLY = 3


class Bumps(NamedTuple):
    """Boxes in x, with a column for each axis."""

    centres: Array
    widths: Array
    """Half of each side."""
    strengths: Array
    """The square of the residuals' sum in the box, over their number."""
    supports: Array
    """That number."""


class Waves(NamedTuple):
    frequencies: Array
    """Angular, with a column for each axis."""
    strengths: Array


class Grid:
    """The rows, in cells by their rank along the first few columns of x that vary."""

    def __init__(self, x: Array) -> None:
        x = x.reshape(len(x), -1).astype(float, copy=False)
        varying = np.flatnonzero(np.ptp(x, axis=0) > 0)[:_MOST_AXES]
        self.x = x[:, varying if varying.size else [0]]
        most = int(2 * len(x) ** (1 / self.x.shape[1]))
        self._edges, places = list[Array](), list[Array]()
        for column in self.x.T:
            values, ranks = np.unique(column, return_inverse=True)
            firsts = (
                np.unique(np.arange(most) * len(values) // most) if len(values) > most else None
            )
            edges = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
            self._edges.append(edges if firsts is None else np.append(edges[firsts], values[-1]))
            places.append(ranks if firsts is None else np.searchsorted(firsts, ranks, "right") - 1)
        self._shape = tuple(len(edges) - 1 for edges in self._edges)
        self._cells = np.ravel_multi_index(tuple(places), self._shape)
        self._counts = [np.maximum(n, 1) for n in self._boxes(np.ones((len(x), 1)))]

    def _boxes(self, values: Array) -> list[Array]:
        """Sums over boxes of 2, 4, 8... cells a side, each half covering the next."""
        sums, found = _binned(self._cells, values, self._shape), list[Array]()
        while not found or sums[0].size > 1:
            for axis in range(1, sums.ndim):
                ahead = np.moveaxis(sums, axis, 0)
                ahead[:-1] += ahead[1:]
            found.append(sums)
            sums = sums[(slice(None), *[slice(None, None, 2)] * len(self._shape))].copy()
        return found

    def bumps(self, residuals: Array) -> Bumps:
        """The strongest few of each width. `residuals` has a column for each output."""
        found = []
        for level, (sums, counts) in enumerate(
            zip(self._boxes(residuals), self._counts, strict=True)
        ):
            strengths = np.sum(sums * sums, axis=0) / counts[0]
            best = _summits(strengths, _BUMPS_OF_EACH_WIDTH)
            corners = zip(np.unravel_index(best, strengths.shape), self._edges, strict=True)
            ends = [e[np.minimum(np.add.outer(k, [0, 2]) << level, len(e) - 1)] for k, e in corners]
            found.append(
                (np.mean(ends, 2).T, np.ptp(ends, 2).T / 2, strengths.flat[best], counts.flat[best])
            )
        return Bumps(*map(np.concatenate, zip(*found, strict=True)))

    @functools.cached_property
    def _even(self) -> tuple[Array, tuple[int, ...], Array]:
        """Each row's cell on an even grid with room for padding, its shape, and its spacings."""
        spans, counts = np.ptp(self.x, axis=0), np.array(self._shape)
        places = (self.x - self.x.min(axis=0)) / np.where(spans > 0, spans, 1)
        is_even = abs(places * (counts - 1) - np.rint(places * (counts - 1))).max(axis=0) < 0.1
        most = int(_MOST_CELLS ** (1 / len(counts)))
        counts = np.minimum(np.where(is_even, counts, 6 * counts), most)
        shape = tuple(1 << int(np.log2(max(min(6 * n, most), 2 * n - 1))) for n in counts)
        cells = np.ravel_multi_index(tuple(np.rint(places * (counts - 1)).astype(int).T), shape)
        return cells, shape, np.where(spans > 0, spans, 1) / np.maximum(counts - 1, 1)

    def waves(self, residuals: Array) -> Waves:
        """The strongest peaks of the periodogram, strongest first."""
        cells, shape, spacings = self._even
        axes = range(1, 1 + len(shape))
        spectrum = np.fft.rfftn(_binned(cells, residuals, shape), axes=axes)
        strengths = 2 * np.sum(spectrum.real**2 + spectrum.imag**2, axis=0) / len(residuals)
        best = _summits(strengths, _STRONGEST_WAVES + 1)
        best = best[best > 0]
        cycles = np.transpose(np.unravel_index(best, strengths.shape)) / shape
        cycles = np.where(cycles > 0.5, cycles - 1, cycles)
        return Waves(2 * np.pi * cycles / spacings, strengths.flat[best])


class Leftover:
    """The bumps and waves in one set of residuals."""

    def __init__(self, grid: Grid, residuals: Array, has_waves: bool) -> None:
        residuals = np.nan_to_num(residuals.reshape(len(residuals), -1), posinf=0, neginf=0)
        self.bumps, self.variance = grid.bumps(residuals), float(np.mean(residuals**2))
        self.waves = grid.waves(residuals) if has_waves else None
        rows, outputs = residuals.shape
        self._chance = np.sqrt(2 * np.log(2 * rows) + 2 * (outputs - 1))
        self._strongest = max(
            p.strengths.max(initial=0) for p in (self.bumps, self.waves) if p is not None
        )

    @property
    def is_noise(self) -> bool:
        return not self.share_that_shows(self._strongest)

    def share_that_shows(self, strength: float) -> float:
        """Of its rows, for a feature to stand out clearly in a sample. It is 0 for mere noise."""
        noise = self.variance * (self._chance + _BEYOND_CHANCE) ** 2
        return _CLEARLY * noise / strength if strength > noise else 0

    def merits(self, gains: Array, supports: Array) -> Array:
        """Two rows, beside the best that is here: by gain alone, and by gain in few points."""

        def sharpness(gains: Array, supports: Array) -> Array:
            beyond_chance = np.maximum(gains - self.variance * self._chance**2, 0.01 * gains)
            return beyond_chance / np.sqrt(np.maximum(supports, 1))

        sharpest = sharpness(self.bumps.strengths, self.bumps.supports).max()
        return np.nan_to_num(
            [gains / self._strongest, sharpness(gains, supports) / sharpest], posinf=0
        )


def _binned(cells: Array, values: Array, shape: tuple[int, ...]) -> Array:
    """A grid of sums for each column."""
    size = int(np.prod(shape))
    return np.array([np.bincount(cells, column, size) for column in values.T]).reshape(-1, *shape)


def _summits(heights: Array, most: int) -> Array:
    """The flat positions of the highest local maxima, highest first."""
    is_summit = np.ones(heights.shape, bool)
    for axis, step in itertools.product(range(heights.ndim), (1, -1)):
        along, flags = (np.moveaxis(a, axis, 0)[::step] for a in (heights, is_summit))
        flags[1:] &= along[1:] >= along[:-1]
    summits = np.flatnonzero(is_summit)
    if len(summits) > most:
        summits = summits[np.argpartition(-heights.flat[summits], most)[:most]]
    return summits[np.argsort(-heights.flat[summits])]
