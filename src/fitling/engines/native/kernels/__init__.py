"""Loop nests over strided arrays. They know lengths and strides, and nothing of the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fitling.engines.native.code import Code, Cursor, Value
from fitling.engines.native.job import Job
from fitling.graph.node import Shape

LIVE = -1
"""Stands for the length of the axis of examples, counting only the tile's live lanes."""


@dataclass(frozen=True)
class Setting:
    """What a kernel may ask about the moment at which it runs."""

    code: Code
    job: Job
    live: Value
    """How many of the tile's lanes hold a row of their own. The others repeat the last."""
    part: Value


class Kernel(Protocol):
    """A hashable description of a loop nest. Equal kernels share their machine code."""

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None: ...


def coalesced(lengths: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The same walk in the fewest loops: axes of length 1 go, and contiguous neighbours merge."""
    groups: list[list[int]] = []
    for axis in (axis for axis, length in enumerate(lengths) if length != 1):
        merges = groups and lengths[axis] != LIVE
        if merges and all(s[groups[-1][-1]] == s[axis] * lengths[axis] for s in strides):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    merged = tuple(math.prod(lengths[axis] for axis in group) for group in groups)
    return merged, [tuple(s[group[-1]] for group in groups) for s in strides]


def even_block(length: int, most: int) -> int:
    """The block length that covers `length` in the fewest blocks, with the last nearly full."""
    return -(-length // -(-length // most))
