"""The main kernel: an optional sum of products, then a formula, at every position of an array."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fitling.engines.native.arithmetic import argument, emit, emit_primitive
from fitling.engines.native.code import Code, Cursor, Value, number
from fitling.engines.native.job import Field
from fitling.engines.native.kernels import LIVE, Setting, even_block
from fitling.engines.native.memory import CACHE_LINE, round_up
from fitling.graph import elementwise as ew
from fitling.graph.node import DType, Node, Shape
from fitling.graph.reductions import IDENTITIES

_MOST_ROWS_IN_A_BLOCK = 12
_PRODUCTS_IN_A_ROUND = 48
"""Of the innermost loop. With so many, counting the rounds costs next to nothing."""
_PRODUCTS_WORTH_UNROLLING = 2**16
_BYTES_AHEAD_IN_A_STREAM = 2048
_BYTES_BEYOND_THE_NEAR_CACHES = 2**14


def accumulate(code: Code, combine: str, dtype: DType, so_far: Value, *factors: Value) -> Value:
    if len(factors) == 2:
        return emit_primitive(code, ew.multiply_add, dtype, *factors, so_far)
    return emit_primitive(code, ew.UFUNCS[combine], dtype, so_far, *factors)


@dataclass(frozen=True)
class Nest:
    """Vectors run along the last of `lengths`. For per-example arrays that is the examples.

    The arrays are the factors, the formula's inputs, and its outputs, in that order. Factors have
    strides for `lengths` and then for `summed`; their reduction is the formula's first argument.
    """

    lengths: Shape
    summed: Shape
    combine: str
    factors: int
    formula: tuple[Node, ...]
    lanes: int
    unroll: int
    """How many vectors to treat in one go, where there are no factors."""
    divided: bool
    """Whether the work is divided among the parts."""
    panel: int
    """About how many rows to finish before the next are begun. With 0, all are one panel."""

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, last = setting.code, len(self.lengths) - 1
        row_axis, rows, vectors = self._register_block(code, arrays)
        outer = [axis for axis in range(last) if axis != row_axis]
        # Vectors are outside rows, so the operand that they come from stays in the nearest cache.
        loops = [(axis, 1) for axis in outer] + [(last, vectors * self.lanes)]
        loops += [(row_axis, rows)] if row_axis is not None else []
        usual_shape = rows, min(vectors * self.lanes, self.lengths[last])
        if row_axis is not None and 0 < self.panel < self.lengths[row_axis]:
            loops.insert(len(outer), (row_axis, round_up(self.panel, rows)))
        steady = {
            position: array.load(0, 0, self.lanes)
            for position, array in enumerate(arrays[: -len(self.formula)])
            if not any(array.layout.strides) and not array.layout.in_parts
        }

        def enter(depth: int, cursors: Sequence[Cursor], counts: dict[int, int]) -> None:
            if depth == len(loops):
                shape = counts.get(row_axis, 1) if row_axis is not None else 1, counts[last]
                terms = self._terms_in_a_round(*shape) if shape == usual_shape else 1
                _Block(self, setting, cursors, steady, row_axis, *shape, terms).emit()
                return
            axis, block = loops[depth]

            def body(start: Value, count: int) -> None:
                moved = [cursor.moved([axis], [start]) for cursor in cursors]
                enter(depth + 1, moved, {**counts, axis: count})

            each_block = (
                functools.partial(_own_blocks, setting)
                if self.divided and not depth
                else code.blocks
            )
            each_block(counts.get(axis, self.lengths[axis]), block, body)

        enter(0, arrays, {})

    def _terms_in_a_round(self, rows: int, width: int) -> int:
        """How far to unroll the sum. Longer code takes longer to compile, so it must be used."""
        summed = [4 * self.lanes if length == LIVE else length for length in self.summed]
        if self.factors != 2 or math.prod([*self.lengths, *summed]) < _PRODUCTS_WORTH_UNROLLING:
            return 1
        terms = min(_PRODUCTS_IN_A_ROUND // (rows * -(-width // self.lanes)), 4)
        return terms if summed and summed[-1] >= 2 * terms else 1

    def _register_block(self, code: Code, arrays: Sequence[Cursor]) -> tuple[int | None, int, int]:
        """An axis of rows, and how many rows by how many vectors to hold in registers."""
        vectors = -(-self.lengths[-1] // self.lanes)
        if not self.factors:
            return None, 1, min(vectors, self.unroll)
        registers = code.target.registers
        widest = (5 if vectors == 5 else 4) if registers >= 32 else 3 if vectors % 2 else 2
        vectors = even_block(vectors, widest)
        if len(self.lengths) == 1:
            return None, 1, vectors
        # Rows are best where they all use the same vectors, each with a scalar of its own.
        moving = [
            a.layout.strides
            for a in arrays[: self.factors]
            if a.layout.strides[len(self.lengths) - 1]
        ]
        row_axis = max(
            range(len(self.lengths) - 1),
            key=lambda axis: (not any(s[axis] for s in moving), self.lengths[axis]),
        )
        most = min((registers - vectors - 1) // vectors, _MOST_ROWS_IN_A_BLOCK)
        return (
            row_axis,
            even_block(self.lengths[row_axis], most if self.factors == 2 else 2),
            vectors,
        )


def _own_blocks(setting: Setting, length: int, block: int, body: Callable[..., None]) -> None:
    """Like `Code.blocks`, but only for this part's share."""
    code, parts, count = setting.code, setting.job[Field.PARTS], length // block
    following = code.plus(setting.part, 1)
    start, stop = (code.udiv(code.times(k, count), parts) for k in (setting.part, following))
    code.loop_if_any(start, stop, lambda k: body(code.times(k, block), block))
    if length % block:
        with code.if_then(code.icmp_signed("==", following, parts)):
            body(count * block, length % block)


@dataclass
class _Block:
    """The work on one block of registers: some rows, each of a few vectors."""

    nest: Nest
    setting: Setting
    arrays: Sequence[Cursor]
    steady: dict[int, Value]
    row_axis: int | None
    rows: int
    width: int
    terms: int
    """How many of a sum's terms are added in one round of its loop."""

    def emit(self) -> None:
        nest, code = self.nest, self.setting.code
        first_output = len(self.arrays) - len(nest.formula)
        places = list(itertools.product(range(self.rows), range(0, self.width, nest.lanes)))
        sums = self._reduce(places) if nest.factors else None
        if nest.divided:
            self._prefetch_outputs(places, _BYTES_AHEAD_IN_A_STREAM)
        load = self._loader(self.arrays)
        for k, place in enumerate(places):
            values = [(sums[k], self.arrays[0])] if sums else []
            values += [(load(p, *place), self.arrays[p]) for p in range(nest.factors, first_output)]
            given = {argument(p, a.layout.dtype): value for p, (value, a) in enumerate(values)}
            results = emit(code, nest.formula, given, nest.lanes)
            for result, output in zip(results, self.arrays[first_output:], strict=True):
                offset, stride, count = self._locate(output, *place)
                is_padded = output.layout.padded_length == nest.lengths[-1] and stride == 1
                output.store(result, offset, stride, nest.lanes if is_padded else count)

    def _locate(self, array: Cursor, row: int, lane: int) -> tuple[int, int, int]:
        """The offset of a vector, the stride between its lanes, and how many of them count."""
        strides = array.layout.strides
        stride = strides[len(self.nest.lengths) - 1]
        offset = lane * stride + (row * strides[self.row_axis] if self.row_axis is not None else 0)
        return offset, stride, min(self.nest.lanes, self.width - lane)

    def _loader(self, arrays: Sequence[Cursor]) -> Callable[[int, int, int], Value]:
        """Loads each distinct vector once, however many places use it."""
        loaded: dict[tuple[int, int], Value] = {}

        def load(position: int, row: int, lane: int) -> Value:
            array = arrays[position]
            offset, stride, count = self._locate(array, row, lane)
            if position in self.steady:
                return self.steady[position]
            if (position, offset) not in loaded or stride not in (0, 1):
                loaded[position, offset] = self._load(array, offset, stride, count)
            return loaded[position, offset]

        return load

    def _load(self, array: Cursor, offset: int, stride: int, count: int) -> Value:
        code, job, lanes = self.setting.code, self.setting.job, self.nest.lanes
        first = array.load(offset, stride, lanes, count)
        if not array.layout.in_parts:
            return first
        if self.nest.divided:
            code.prefetch(code.advance(array.pointer, _BYTES_AHEAD_IN_A_STREAM))

        def add_part(part: Value, so_far: Value) -> list[Value]:
            pointer = code.advance(array.pointer, code.times(part, job[Field.PART_BYTES]))
            code.prefetch(code.advance(pointer, _BYTES_AHEAD_IN_A_STREAM))
            other = Cursor(code, pointer, array.layout).load(offset, stride, lanes, count)
            return [code.fadd(so_far, other)]

        parts = job[Field.BUSY_PARTS]
        several = code.icmp_signed(">", parts, parts.type(1))
        return code.either(several, first, lambda: code.loop(parts, add_part, [first], start=1)[0])

    def _reduce(self, places: Sequence[tuple[int, int]]) -> Sequence[Value]:
        nest, code = self.nest, self.setting.code
        factors, dtype = self.arrays[: nest.factors], self.arrays[0].layout.dtype
        axes = range(len(nest.lengths), len(nest.lengths) + len(nest.summed))
        positions = range(nest.factors)
        self._prefetch_outputs(places)

        def add_terms(cursors: Sequence[Cursor], k: Value, count: int, *sums: Value) -> Any:
            first = [cursor.moved(axes[-1:], [k]) for cursor in cursors] if axes else cursors
            self._prefetch_next_rows(first if axes else (), k, count)
            for term in range(count):
                load = self._loader([c.moved(axes[-1:], [term]) for c in first] if term else first)
                sums = tuple(
                    accumulate(code, nest.combine, dtype, s, *(load(p, *at) for p in positions))
                    for s, at in zip(sums, places, strict=True)
                )
            return sums

        def innermost(indices: list[Value], *sums: Value) -> Sequence[Value]:
            moved = [factor.moved(axes[:-1], indices) for factor in factors]
            return code.unrolled(length, self.terms, functools.partial(add_terms, moved), sums)

        *outer, length = [self.setting.live if n == LIVE else n for n in nest.summed or [1]]
        start = number(IDENTITIES[nest.combine], dtype, nest.lanes)
        return code.loop_nest(outer, innermost, [start] * len(places))

    def _is_large(self, array: Cursor) -> bool:
        return self._bytes_in(array) > _BYTES_BEYOND_THE_NEAR_CACHES

    def _bytes_in(self, array: Cursor) -> int:
        lengths = (*self.nest.lengths, *self.nest.summed)
        reach = [n for n, stride in zip(lengths, array.layout.strides, strict=False) if stride]
        return abs(math.prod(reach)) * array.layout.dtype.itemsize

    def _prefetch_outputs(self, places: Sequence[tuple[int, int]], bytes_ahead: int = 0) -> None:
        """Outputs that are far away, or in another core's cache, arrive while the work goes on."""
        code = self.setting.code
        for output in filter(self._is_large, self.arrays[-len(self.nest.formula) :]):
            for place in places:
                pointer = output.at(self._locate(output, *place)[0])
                code.prefetch(code.advance(pointer, bytes_ahead), to_write=True)

    def _prefetch_next_rows(self, factors: Sequence[Cursor], step: Value, steps: int) -> None:
        """Hardware foresees neither a walk down columns nor the jump to the next rows."""
        code = self.setting.code
        for factor in factors if self.row_axis is not None else ():
            row_stride, stride = (factor.layout.strides[k] for k in (self.row_axis or 0, -1))
            if row_stride == 1 and self._bytes_in(factor) > code.target.cache_bytes:
                for k in range(steps):
                    code.prefetch(code.advance(factor.at(k * stride), 2 * CACHE_LINE), locality=2)
            elif (
                row_stride > 1
                and stride == 1
                and self.nest.summed[-1] != LIVE
                and self._is_large(factor)
            ):
                ahead = code.plus(self.rows * row_stride, code.times(step, self.rows - 1))
                code.prefetch(factor.at(ahead), locality=2)
