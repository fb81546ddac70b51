"""The default network for tables, and the scaling in front of it. Both are plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.graph.node import Array, Shape
from fitling.graph.traced import Tensor
from fitling.models.activations import relu
from fitling.models.blocks import Block, dense, dropout, lookup, stack

_CLIP = 3.0
_MOST_RAMPS, _RAMPS_IN_ALL = 128, 2048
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


def knots_of(scaled: Array) -> Array:
    """Where each column's ramps meet. Half follow its rows, and half its distinct values."""
    columns = [np.unique(column, return_counts=True) for column in scaled.T]
    most_values = max((len(values) for values, _ in columns), default=0)
    ramps = min(_MOST_RAMPS, _RAMPS_IN_ALL // max(len(columns), 1), 2 * most_values)
    levels = np.linspace(0, 1, ramps + 1)
    weighted = [(values, counts / counts.sum() + 1 / len(values)) for values, counts in columns]
    knots = [np.quantile(v, levels, weights=w, method="inverted_cdf") for v, w in weighted]
    return np.array(knots, float).reshape(-1, len(levels))


def inputs(knots: Array, category_counts: Sequence[int]) -> Block:
    """Clips numbers softly, adds learnt piecewise-linear curves of each, and embeds categories."""
    (numbers, ramps), widths = np.diff(knots).shape, np.diff(knots)
    slopes = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 0)
    shapes: dict[str, Shape] = {"gain": (numbers,)} if numbers else {}
    if ramps > 1:
        shapes["ramp"] = numbers, min(_RAMP_MIXES, -(-ramps // 4), -(-256 // numbers)), ramps
    shapes |= {f"table{k}": (n, min(n, _CATEGORY_WIDTH)) for k, n in enumerate(category_counts)}

    def encode(row: Tensor, *theta: Tensor) -> Tensor:
        named, parts = dict(zip(shapes, theta, strict=True)), []
        if numbers:
            x = row[:numbers]
            parts.append(x / np.sqrt(1 + (x * (1 / _CLIP)) ** 2) * named["gain"])
        if "ramp" in named:
            heights = np.clip((x[:, None] - knots[:, :-1]) * slopes, 0, 1) - 0.5 * (slopes > 0)
            parts.append(np.einsum("nr,nmr->nm", heights, named["ramp"]).ravel())
        parts += [lookup(named[f"table{k}"], row[numbers + k]) for k in range(len(category_counts))]
        return np.concatenate(parts)

    return Block(encode, lambda shape: shapes)


def hidden_layers(widths: Sequence[int], outputs: int) -> Block:
    layers = [block for width in widths for block in (dense(width, relu), dropout(_DROPOUT))]
    return stack(*layers, dense(outputs))


def usual_widths(rows: int) -> list[int]:
    return [int(np.clip(192 * (rows / 16_000) ** 0.3 // 32 * 32, 64, 192))] * 2
