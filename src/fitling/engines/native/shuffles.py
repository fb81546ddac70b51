"""Moving lanes between vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from fitling.engines.native.code import Code, Value, lanes_of
from fitling.engines.native.memory import power_of_two_from
from fitling.graph.node import DType


def unzipped(code: Code, a: Value, b: Value, run: int = 1, span: int = 0) -> tuple[Value, Value]:
    """The even runs of lanes in two vectors, and the odd ones. Each span is taken apart."""
    lanes = lanes_of(a)
    spans = np.arange(2 * lanes).reshape(2, -1, span or lanes).swapaxes(0, 1)
    even, odd = spans.reshape(-1, 2, run).swapaxes(0, 1).reshape(2, lanes).tolist()
    return code.shuffled(a, even, b), code.shuffled(a, odd, b)


def transposed(code: Code, rows: Sequence[Value], dtype: DType) -> list[Value]:
    """The columns of a matrix whose rows are vectors. The row count is a power of two.

    Shuffles within 16 bytes are the cheap ones, so squares of that side move whole, and then
    each is transposed where it lies.
    """
    width = lanes_of(rows[0])
    padded = power_of_two_from(width)
    rows = [code.shuffled(row, [k % width for k in range(padded)]) for row in rows]
    side = min(16 // max(dtype.itemsize, 4), padded, len(rows))
    moved = [_runs_transposed(code, rows[k::side], side) for k in range(side)]
    squares = itertools.islice(zip(*moved, strict=True), -(-width // side))
    return [v for square in squares for v in _dealt(code, square, side, span=side)][:width]


def _runs_transposed(code: Code, rows: Sequence[Value], run: int) -> list[Value]:
    """The columns of a matrix whose elements are runs of lanes."""
    height, width = len(rows) * run, lanes_of(rows[0]) // run
    while len(rows) > width:
        both = range(2 * lanes_of(rows[0]))
        rows = [code.shuffled(a, both, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    rows = _dealt(code, rows, width, run) if height > run else rows
    starts = [divmod(column * height, lanes_of(rows[0])) for column in range(width)]
    return [code.shuffled(rows[k], range(lane, lane + height)) for k, lane in starts]


def _dealt(
    code: Code, vectors: Sequence[Value], piles: int, run: int = 1, span: int = 0
) -> Sequence[Value]:
    """Each round moves one bit of the pile's number to the top of a run's position."""
    for _ in range(piles.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        halves = [unzipped(code, a, b, run, span) for a, b in pairs]
        vectors = [even for even, _ in halves] + [odd for _, odd in halves]
    return vectors
