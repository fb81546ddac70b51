"""The default network for tables, and the scaling in front of it. Both are plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.graph.node import Array, Shape
from fitling.graph.traced import Tensor
from fitling.models.activations import relu
from fitling.models.blocks import Block, dense, dropout, lookup
from fitling.models.networks import stack

_CLIP = 3.0
_MOST_RAMPS, _RAMPS_IN_ALL = 128, 2048
_ROWS_FOR_A_RAMP = 12
_RAMP_MIXES, _CATEGORY_WIDTH = 8, 8
_DROPOUT = 0.1


@dataclass(frozen=True)
class Numbers:
    """Brings each number to about 1, fills its gaps with its median, and flags them."""

    centre: Array
    per_unit: Array
    reach: Array
    """The furthest from the centre that the linear model follows a column, after scaling."""
    gappy: Array

    @classmethod
    def learn(cls, numbers: Array) -> Numbers:
        present = [column[~np.isnan(column)] for column in numbers.T]
        present = [values if values.size else np.zeros(1) for values in present]
        quartiles = [np.quantile(values, [0.25, 0.5, 0.75]) for values in present]
        low, centre, high = np.reshape(quartiles, (-1, 3)).T
        deviation = np.array([Standardizer.of(values).deviation for values in present])
        # Where most values are alike, the quartiles say nothing of the others.
        unit = np.where(high - low > 0.01 * deviation, high - low, 2 * deviation)
        per_unit = np.divide(1, unit, out=np.zeros_like(unit), where=deviation > 0)
        reach = 10 * per_unit * [np.ptp(values) for values in present]
        return cls(centre, per_unit, reach, np.flatnonzero(np.isnan(numbers).any(axis=0)))

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.gappy)

    def __call__(self, row: Tensor) -> Tensor:
        """Scaled numbers, then flags for the gaps, then the categories' codes as they were."""
        count = len(self.centre)
        numbers, parts = row[..., :count], [row[..., count:]]
        if count:
            scaled = np.clip((numbers - self.centre) * self.per_unit, -self.reach, self.reach)
            flags = [np.isnan(numbers[..., self.gappy]) * 1.0] if len(self.gappy) else []
            parts = [np.where(np.isnan(numbers), 0, scaled), *flags, *parts]
        return np.concatenate(parts, axis=-1)


@dataclass(frozen=True)
class Knots:
    """Where each column's ramps meet. Half follow its rows, and half its distinct values."""

    columns: Array
    """Those with more than two values. Through two, a straight line is as good as any curve."""
    places: Array

    @classmethod
    def of(cls, scaled: Array) -> Knots:
        counted = [np.unique(column, return_counts=True) for column in scaled.T]
        curved = {k: own for k, own in enumerate(counted) if len(own[0]) > 2}
        most_values = max((len(values) for values, _ in curved.values()), default=0)
        ramps = min(_MOST_RAMPS, _RAMPS_IN_ALL // max(len(curved), 1), 2 * most_values)
        levels = np.linspace(0, 1, min(ramps, max(len(scaled) // _ROWS_FOR_A_RAMP, 16)) + 1)
        weighted = [(v, counts / counts.sum() + 1 / len(v)) for v, counts in curved.values()]
        places = [np.quantile(v, levels, weights=w, method="inverted_cdf") for v, w in weighted]
        return cls(np.array(list(curved), int), np.array(places, float).reshape(-1, len(levels)))


def inputs(numbers: int, knots: Knots, category_counts: Sequence[int]) -> Block:
    """Clips numbers softly, adds learnt piecewise-linear curves of each, and embeds categories."""
    (curved, ramps), widths = np.diff(knots.places).shape, np.diff(knots.places)
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 0)
    shapes: dict[str, Shape] = {"gain": (numbers,)} if numbers else {}
    if ramps > 1:
        shapes["ramp"] = curved, min(_RAMP_MIXES, -(-ramps // 4), -(-256 // curved)), ramps
    shapes |= {f"table{k}": (n, min(n, _CATEGORY_WIDTH)) for k, n in enumerate(category_counts)}

    def encode(row: Tensor, *theta: Tensor) -> Tensor:
        named, parts = dict(zip(shapes, theta, strict=True)), []
        if numbers:
            x = row[:numbers]
            parts.append(x / np.sqrt(1 + (x * (1 / _CLIP)) ** 2) * named["gain"])
        if "ramp" in named:
            beyond = x[knots.columns][:, None] - knots.places[:, :-1]
            heights = np.clip(beyond * slopes, 0, 1) - 0.5 * (slopes > 0)
            parts.append(np.einsum("nr,nmr->nm", heights, named["ramp"]).ravel())
        parts += [lookup(named[f"table{k}"], row[numbers + k]) for k in range(len(category_counts))]
        return np.concatenate(parts)

    return Block(encode, lambda shape: shapes)


def hidden_layers(widths: Sequence[int], outputs: int) -> Block:
    layers = [block for width in widths for block in (dense(width, relu), dropout(_DROPOUT))]
    return stack(*layers, dense(outputs))


def usual_widths(rows: int) -> list[int]:
    return [int(np.clip(192 * (rows / 16_000) ** 0.3 // 32 * 32, 64, 192))] * 2
