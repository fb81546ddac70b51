"""A keyed permutation of the row numbers. It needs no buffer, and is the same on every engine."""

from __future__ import annotations

from typing import Any

import numpy as np

from fitling.graph.hashing import mixed
from fitling.graph.node import Array

_ROUNDS = 2


def grid_for(rows: int) -> tuple[int, int]:
    """The smallest near-square grid that holds the rows: log2 of its width, and its height."""
    bits = rows.bit_length() // 2
    return bits, -(-rows >> bits)


def scrambled(place: Any, seed: Any, epoch: Any, bits: Any, height: Any) -> Any:
    """A Feistel network on the grid: shift each row by a hash of its number, then each column.

    All arguments are int32. A result past the last row is scrambled again until it is not.
    """
    last_column = ((bits - bits + 1) << bits) - 1
    row, column = place >> bits, place & last_column
    key = mixed(mixed(seed) + epoch)
    for _ in range(_ROUNDS):
        key = key * 69069 + 1
        column = (column + (mixed(row ^ key) >> 16)) & last_column
        row = row + ((((mixed(column + key) >> 16) & 0x7FFF) * height) >> 15)
        row = np.where(row >= height, row - height, row)
    return (row << bits) | column


def shuffled_rows(places: Array, rows: int, seed: int, epoch: int) -> Array:
    """The rows that stand at these places in an epoch's order."""
    settings = np.array([[seed], [epoch], *([n] for n in grid_for(rows))]).astype(np.int32)
    order: Array = scrambled(places.astype(np.int32), *settings)
    while (outside := order >= rows).any():
        order[outside] = scrambled(order[outside], *settings)
    return order
