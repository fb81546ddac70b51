"""The default network for tables, and the scaling in front of it. Both are plain NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.graph.node import Array, Shape
from fitling.models.blocks import Block, dense, dropout, lookup, stack
from fitling.training.scaling import centre_and_spread

import os

K = dict(
    clip=3.0,
    waves=16,
    wd=4,
    freq=0.3,
    width=192,
    depth=3,
    drop=0.1,
    rate=4e-3,
    decay=0.02,
    epochs=60,
    members=4,
    batch=128,
    frate=1.0,
    b2=0.95,
    act=0,
    least=2000,
    cw=8,
    emb_rate=1.0,
    final=0.0,
    folds=10,
)
K.update(eval(os.environ.get("K", "{}")))
_MOST_COLUMNS_WITH_WAVES = 64


@dataclass(frozen=True)
class Scaling:
    """Brings each number to about 1, fills its gaps with its median, and flags them."""

    centre: Array
    per_unit: Array
    reach: Array
    """The furthest from the centre that the linear model follows a column, after scaling."""
    gappy: Array

    @classmethod
    def learn(cls, numbers: Array) -> Scaling:
        present = [column[~np.isnan(column)] for column in numbers.T]
        low, centre, high = np.reshape(
            [np.quantile(v, [0.25, 0.5, 0.75]) if v.size else [0] * 3 for v in present], (-1, 3)
        ).T
        deviation = np.array([float(centre_and_spread(v)[1]) if v.size else 0 for v in present])
        # Where most values are alike, the quartiles say nothing of the others.
        spread = np.where(high - low > 0.01 * deviation, high - low, 2 * deviation)
        per_unit = np.divide(1, spread, out=np.zeros_like(spread), where=deviation > 0)
        reach = 10 * per_unit * [np.ptp(v) if v.size else 0 for v in present]
        return cls(centre, per_unit, reach, np.flatnonzero(np.isnan(numbers).any(axis=0)))

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.gappy)

    def __call__(self, row: Any) -> Any:
        """Scaled numbers, then flags for the gaps, then the categories' codes as they were."""
        count = len(self.centre)
        numbers, parts = row[..., :count], [row[..., count:]]
        if count:
            scaled = np.clip((numbers - self.centre) * self.per_unit, -self.reach, self.reach)
            flags = [np.isnan(numbers[..., self.gappy]) * 1.0] if len(self.gappy) else []
            parts = [np.where(np.isnan(numbers), 0, scaled), *flags, *parts]
        return np.concatenate(parts, axis=-1)


def soft_clip(x: Any) -> Any:
    return x / np.sqrt(1 + (x * (1 / K["clip"])) ** 2)


def inputs(numbers: int, category_counts: Sequence[int]) -> Block:
    """Clips the numbers softly, adds a few learnt waves of each, and looks the categories up."""
    has_waves = 0 < numbers <= _MOST_COLUMNS_WITH_WAVES
    shapes: dict[str, Shape] = {"gain": (numbers,)} if numbers else {}
    if has_waves:
        shapes |= {
            "frequency": (numbers, K["waves"]),
            "phase": (numbers, K["waves"]),
            "mix": (numbers, K["wd"], K["waves"]),
        }
    shapes |= {f"table{k}": (count, min(count, K["cw"])) for k, count in enumerate(category_counts)}

    def encode(row: Any, *theta: Any) -> Any:
        named, parts = dict(zip(shapes, theta, strict=True)), []
        if numbers:
            clipped = soft_clip(row[:numbers])
            parts.append(clipped * named["gain"])
        if has_waves:
            waves = np.cos(2 * math.pi * clipped[:, None] * named["frequency"] + named["phase"])
            parts.append(np.einsum("nw,nmw->nm", waves, named["mix"]).ravel())
        parts += [lookup(named[f"table{k}"], row[numbers + k]) for k in range(len(category_counts))]
        return np.concatenate(parts)

    return Block(encode, lambda shape: shapes)


def silu(x):
    from fitling.models.activations import sigmoid

    return x * sigmoid(x)


def hidden_layers(widths: Sequence[int], outputs: int) -> Block:
    act = [lambda x: np.maximum(x, 0), silu, lambda x: np.maximum(x, 0.1 * x)][K["act"]]
    layers = [block for width in widths for block in (dense(width, act), dropout(K["drop"]))]
    return stack(*layers, dense(outputs))


def first_values(name: str, usual: Array, rng: np.random.Generator) -> Array:
    """The start of one of `inputs`' parameters, where it differs from a dense layer's."""
    kind = name.rstrip("0123456789_")
    if kind == "frequency":
        return rng.normal(0, K["freq"], usual.shape)
    if kind == "phase":
        return rng.uniform(-math.pi, math.pi, usual.shape)
    return usual * 0.5 if kind in ("mix", "table") else usual
