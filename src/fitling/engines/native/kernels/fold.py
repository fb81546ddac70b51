"""Reductions along the vectors' own axis, such as a total over a tile's examples."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fitling.engines.native.code import (
    Code,
    Cursor,
    Value,
    index,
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

LONG_SUM = 8
"""With this many terms in each lane, putting the results away costs little beside the sum."""
_PRODUCTS_IN_FLIGHT = 8
_SIDE_OF_A_SQUARE = 4
Term = Sequence[tuple[int, int]]
"""What one result multiplies: for each vector, which factor it is from and at what offset."""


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
        output, *is_first = arrays[self.factors :]
        places = list(itertools.product(range(rows), range(columns)))
        factors, axes = arrays[: self.factors], (len(self.lengths) - 2, len(self.lengths) - 1)
        terms = [
            [(k, offset_of(factor.layout.strides, axes, at)) for k, factor in enumerate(factors)]
            for at in places
        ]
        sums = self._sums(setting, factors, terms)
        stride = output.layout.strides[-1] if columns > 1 else 1
        result = self._result(sums, output, stride, is_first)
        is_whole = len(places) == math.prod(self.lengths) == output.layout.padded_length
        output.store(result, 0, stride, lanes_of(result) if is_whole else len(places))

    def _result(
        self, sums: Sequence[Value], output: Cursor, stride: int, is_first: Sequence[Cursor]
    ) -> Value:
        code = output.code
        result = _folded(code, self.combine, output.layout.dtype, sums)
        if not is_first:
            return result
        added = code.fadd(result, output.load(0, stride, lanes_of(result), len(sums)))
        return code.select(is_first[0].load(0, 0, lanes_of(result)), result, added)

    def _sums(
        self, setting: Setting, factors: Sequence[Cursor], terms: Sequence[Term]
    ) -> Sequence[Value]:
        code, lanes, dtype = setting.code, self.lanes, factors[0].layout.dtype
        summed_axes = range(len(self.lengths), len(self.lengths) + len(self.summed))
        identity = number(IDENTITIES[self.combine], dtype, lanes)
        is_live, length = self.summed[-1] == LIVE, self.summed[-1]
        if is_live:
            # A dead lane repeats a live one, so it is enough to zero one of its factors.
            loads = Counter(k for k, _ in {place for term in terms for place in term})
            masked = [min(range(len(factors)), key=loads.__getitem__)]
            length, vectors = setting.live, code.divided_up(setting.live, lanes)
        else:
            masked = list(range(len(factors))) if length % lanes else []
            vectors = -(-length // lanes)

        def add_terms(indices: list[Value], counts: Value, *so_far: Value) -> list[Value]:
            moved = [factor.moved(summed_axes, indices) for factor in factors]

            @functools.cache
            def load(k: int, offset: int) -> Value:
                vector = moved[k].load(offset, moved[k].layout.strides[-1], lanes)
                return code.select(counts, vector, identity) if counts and k in masked else vector

            return [
                accumulate(code, self.combine, dtype, value, *itertools.starmap(load, term))
                for value, term in zip(so_far, terms, strict=True)
            ]

        # Where each lane has a long run of terms, masking their sum is cheaper than masking each.
        *outer, _ = self.summed
        run = outer.pop() if is_live and outer and outer[-1] >= LONG_SUM else 0

        def step(indices: list[Value], *so_far: Value) -> list[Value]:
            *position, lane = *indices[:-1], code.times(indices[-1], lanes)
            left = code.splat_index(code.plus(length, code.times(lane, -1)), lanes)
            counts = code.icmp_signed("<", lane_numbers(tuple(range(lanes))), left)
            if not run:
                return add_terms([*position, lane], counts, *so_far)
            sums = code.loop(run, lambda k, *s: add_terms([*position, k, lane], None, *s), so_far)
            return [code.select(counts, *pair) for pair in zip(sums, so_far, strict=True)]

        return code.loop_nest([*outer, vectors], step, [identity] * len(terms))


@dataclass(frozen=True)
class LongFold(Fold):
    """For long sums of products, whose time goes into loads rather than into folding.

    A block's rows come from one factor and its columns from the other, so each load is used often.
    """

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, last = setting.code, len(self.lengths) - 1
        moving = [a.layout.strides for a in arrays[: self.factors] if a.layout.strides[last]]
        row_axis = max(range(last), key=lambda k: (not any(s[k] for s in moving), self.lengths[k]))
        outer = [axis for axis in range(last) if axis != row_axis]
        height, width = self.lengths[row_axis], self.lengths[last]
        rows, columns = _register_block(height, width, code.target.registers, self.lanes)

        def block(indices: list[Value], rows: int, columns: int) -> None:
            *factors, output, is_first = (
                a.moved([*outer, row_axis, last], indices) for a in arrays
            )
            terms = [
                [
                    (k, offset_of(f.layout.strides, (row_axis, last), at))
                    for k, f in enumerate(factors)
                ]
                for at in itertools.product(range(rows), range(columns))
            ]
            sums = self._sums(setting, factors, terms)
            stride = output.layout.strides[last] if columns > 1 else 1
            for row in range(rows):
                place, own = output.moved([row_axis], [row]), sums[row * columns :][:columns]
                place.store(self._result(own, place, stride, [is_first]), 0, stride, columns)

        def blocks_at(at: list[Value]) -> None:
            code.blocks(
                height,
                rows,
                lambda r, n: code.blocks(width, columns, lambda c, m: block([*at, r, c], n, m)),
            )

        code.loop_nest([self.lengths[axis] for axis in outer], blocks_at)


def _register_block(height: int, width: int, registers: int, lanes: int) -> tuple[int, int]:
    """The rows and columns that cover all the results soonest."""

    def time(block: tuple[int, int]) -> float:
        rows, columns = block
        slots = max(rows * columns, _PRODUCTS_IN_FLIGHT) + (rows + columns) / 2
        return -(-height // rows) * -(-width // columns) * slots

    blocks = itertools.product(range(1, min(height, 12) + 1), range(1, min(width, lanes) + 1))
    return min((b for b in blocks if math.prod(b) + min(b) < registers), key=time)


@dataclass(frozen=True)
class Gram(Fold):
    """A total of an array's products with itself, such as normal equations.

    It is symmetric, so only the squares up to the diagonal are summed, and the rest are mirrored.
    """

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, side = setting.code, min(_SIDE_OF_A_SQUARE, self.lanes)
        at_once = max(code.target.registers // 2 // side, 1)

        def band(top: Value, height: int) -> None:
            def square(k: Value) -> None:
                for row in range(0, height, at_once):
                    corner = code.plus(top, row), code.times(k, side)
                    self._mirrored(setting, arrays, corner, min(at_once, height - row), side)

            squares = top // side if isinstance(top, int) else code.udiv(top, index(side))
            code.loop_if_any(0, squares, square)
            self._diagonal(setting, [a.moved([0, 1], [top, top]) for a in arrays], height)

        code.blocks(self.lengths[0], side, band)

    def _diagonal(self, setting: Setting, arrays: Sequence[Cursor], side: int) -> None:
        factor, _, output, is_first = arrays
        pairs = list(itertools.combinations_with_replacement(range(side), 2))
        terms = [[(0, k * factor.layout.strides[0]) for k in pair] for pair in pairs]
        sums = dict(zip(pairs, self._sums(setting, [factor], terms), strict=True))
        for row in range(side):
            own = [sums[min(row, k), max(row, k)] for k in range(side)]
            place = output.moved([0], [row])
            place.store(self._result(own, place, 1, [is_first]), count=side)

    def _mirrored(
        self, setting: Setting, arrays: Sequence[Cursor], corner: Sequence[Value], *shape: int
    ) -> None:
        *factors, output, is_first = (array.moved([0, 1], corner) for array in arrays)
        (rows, columns), stride = shape, factors[0].layout.strides[0]
        places = itertools.product(range(rows), range(columns))
        sums = self._sums(setting, factors, [[(0, r * stride), (1, c * stride)] for r, c in places])
        mirror = arrays[2].moved([1, 0], corner)
        for row in range(rows):
            place = output.moved([0], [row])
            result = self._result(sums[row * columns : (row + 1) * columns], place, 1, [is_first])
            place.store(result, count=columns)
            mirror.store(result, row, mirror.layout.strides[0], columns)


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
