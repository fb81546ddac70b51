"""Reductions along the vectors' own axis, such as a total over a tile's examples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fitling.engines.native.code import (
    Code,
    Cursor,
    Value,
    lane_numbers,
    lanes_of,
    number,
    offset_of,
)
from fitling.engines.native.kernels import LIVE, Setting, even_block
from fitling.engines.native.kernels.nest import accumulate
from fitling.engines.native.shuffles import unzipped
from fitling.graph.node import DType, Shape
from fitling.graph.reductions import IDENTITIES


@dataclass(frozen=True)
class Fold:
    """Vectors run along the last of `summed`. Each result collects in a vector of its own, and a
    block of those is then folded into one vector of neighbouring results.

    The arrays are the factors and the output. A total has one more, which says whether this is the
    first tile, whose results replace the old ones rather than add to them.
    """

    lengths: Shape
    """At least two. The last two make a block."""
    summed: Shape
    combine: str
    factors: int
    lanes: int

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, (*outer, height, width) = setting.code, self.lengths
        row_axis, column_axis = len(outer), len(outer) + 1
        rows_adjoin = arrays[self.factors].layout.strides[row_axis:] == (width, 1)
        columns = min(width, self.lanes)
        rows = even_block(height, self.lanes // columns if rows_adjoin else 1)

        def blocks_at(indices: list[Value]) -> None:
            def block(row: Value, row_count: int, column: Value, column_count: int) -> None:
                moved = [a.moved(range(column_axis + 1), [*indices, row, column]) for a in arrays]
                self._block(setting, moved, row_count, column_count)

            code.blocks(
                height,
                rows,
                lambda r, n: code.blocks(width, columns, lambda c, m: block(r, n, c, m)),
            )

        code.loop_nest(outer, blocks_at)

    def _block(self, setting: Setting, arrays: Sequence[Cursor], rows: int, columns: int) -> None:
        code, (output, *is_first) = setting.code, arrays[self.factors :]
        places = list(itertools.product(range(rows), range(columns)))
        sums = self._sums(setting, arrays[: self.factors], places)
        result = _folded(code, self.combine, output.layout.dtype, sums)
        stride, lanes = output.layout.strides[-1] if columns > 1 else 1, lanes_of(result)
        if is_first:
            added = code.fadd(result, output.load(0, stride, lanes, len(places)))
            result = code.select(is_first[0].load(0, 0, lanes), result, added)
        is_whole = len(places) == math.prod(self.lengths) == output.layout.padded_length
        output.store(result, 0, stride, lanes if is_whole else len(places))

    def _sums(
        self, setting: Setting, factors: Sequence[Cursor], places: Sequence[tuple[int, int]]
    ) -> Sequence[Value]:
        code, lanes, dtype = setting.code, self.lanes, factors[0].layout.dtype
        block_axes = (len(self.lengths) - 2, len(self.lengths) - 1)
        summed_axes = range(len(self.lengths), len(self.lengths) + len(self.summed))
        offsets = [[offset_of(f.layout.strides, block_axes, at) for at in places] for f in factors]
        identity = number(IDENTITIES[self.combine], dtype, lanes)
        is_live, length = self.summed[-1] == LIVE, self.summed[-1]
        if is_live:
            # A dead lane repeats a live one, so it is enough to zero one of its factors.
            masked = [min(range(len(factors)), key=lambda k: len(set(offsets[k])))]
            length, vectors = setting.live, code.divided_up(setting.live, lanes)
        else:
            masked, vectors = (
                list(range(len(factors))) if length % lanes else [],
                -(-length // lanes),
            )

        def step(indices: list[Value], *so_far: Value) -> list[Value]:
            lane = code.times(indices[-1], lanes)
            left = code.splat_index(code.plus(length, code.times(lane, -1)), lanes)
            counts = code.icmp_signed("<", lane_numbers(tuple(range(lanes))), left)
            moved = [factor.moved(summed_axes, [*indices[:-1], lane]) for factor in factors]
            loaded: dict[tuple[int, int], Value] = {}

            def load(k: int, offset: int) -> Value:
                if (k, offset) not in loaded:
                    vector = moved[k].load(offset, moved[k].layout.strides[-1], lanes)
                    loaded[k, offset] = (
                        code.select(counts, vector, identity) if k in masked else vector
                    )
                return loaded[k, offset]

            return [
                accumulate(
                    code,
                    self.combine,
                    dtype,
                    value,
                    *(load(k, o[p]) for k, o in enumerate(offsets)),
                )
                for p, value in enumerate(so_far)
            ]

        return code.loop_nest([*self.summed[:-1], vectors], step, [identity] * len(places))


def _folded(code: Code, combine: str, dtype: DType, vectors: Sequence[Value]) -> Value:
    """One vector whose lane k combines all the lanes of vector k."""
    for _ in range(lanes_of(vectors[0]).bit_length() - 1):
        if len(vectors) > 1:
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
            halves = [unzipped(code, a, b) for a, b in pairs]
        else:
            lanes = range(lanes_of(vectors[0]))
            halves = [
                (code.shuffled(vectors[0], lanes[::2]), code.shuffled(vectors[0], lanes[1::2]))
            ]
        vectors = [accumulate(code, combine, dtype, *pair) for pair in halves]
    return vectors[0]
