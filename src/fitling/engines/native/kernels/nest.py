"""The main kernel: an optional sum of products, then a formula, at every position of an array."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fitling.engines.native.arithmetic import argument, emit, emit_primitive
from fitling.engines.native.code import Code, Cursor, Value, number
from fitling.engines.native.job import Field
from fitling.engines.native.kernels import LIVE, Setting, even_block
from fitling.engines.native.memory import CACHE_LINE
from fitling.graph import elementwise as ew
from fitling.graph.node import DType, Node, Shape
from fitling.graph.reductions import IDENTITIES

_MOST_ROWS_IN_A_BLOCK = 12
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

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, last = setting.code, len(self.lengths) - 1
        row_axis, rows, vectors = self._register_block(code, arrays)
        outer = [axis for axis in range(last) if axis != row_axis]
        # Vectors are outside rows, so the operand that they come from stays in the nearest cache.
        loops = [(axis, 1) for axis in outer] + [(last, vectors * self.lanes)]
        loops += [(row_axis, rows)] if row_axis is not None else []
        steady = {
            position: array.load(0, 0, self.lanes)
            for position, array in enumerate(arrays[: -len(self.formula)])
            if not any(array.layout.strides) and not array.layout.in_parts
        }

        def enter(depth: int, cursors: Sequence[Cursor], counts: dict[int, int]) -> None:
            if depth == len(loops):
                shape = counts.get(row_axis, 1) if row_axis is not None else 1, counts[last]
                _Block(self, setting, cursors, steady, row_axis, *shape).emit()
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
            each_block(self.lengths[axis], block, body)

        enter(0, arrays, {})

    def _register_block(self, code: Code, arrays: Sequence[Cursor]) -> tuple[int | None, int, int]:
        """An axis of rows, and how many rows by how many vectors to hold in registers."""
        vectors = -(-self.lengths[-1] // self.lanes)
        if not self.factors:
            return None, 1, min(vectors, self.unroll)
        registers = code.target.registers
        vectors = even_block(vectors, 2 if registers < 32 else 5 if vectors == 5 else 4)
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
        most = min((registers - vectors - 2) // vectors, _MOST_ROWS_IN_A_BLOCK)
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
        self._prefetch_outputs(places)

        def step(indices: list[Value], *so_far: Value) -> list[Value]:
            moved = [factor.moved(axes, indices) for factor in factors]
            self._prefetch_next_rows(moved if indices else (), indices[-1:] and indices[-1])
            load = self._loader(moved)
            return [
                accumulate(code, nest.combine, dtype, s, *(load(p, *at) for p in range(len(moved))))
                for s, at in zip(so_far, places, strict=True)
            ]

        lengths = [self.setting.live if length == LIVE else length for length in nest.summed]
        start = number(IDENTITIES[nest.combine], dtype, nest.lanes)
        return code.loop_nest(lengths, step, [start] * len(places))

    def _is_large(self, array: Cursor) -> bool:
        lengths = (*self.nest.lengths, *self.nest.summed)
        reach = [n for n, stride in zip(lengths, array.layout.strides, strict=False) if stride]
        return abs(math.prod(reach)) * array.layout.dtype.itemsize > _BYTES_BEYOND_THE_NEAR_CACHES

    def _prefetch_outputs(self, places: Sequence[tuple[int, int]], bytes_ahead: int = 0) -> None:
        """Outputs that are far away, or in another core's cache, arrive while the work goes on."""
        code = self.setting.code
        for output in filter(self._is_large, self.arrays[-len(self.nest.formula) :]):
            for place in places:
                pointer = output.at(self._locate(output, *place)[0])
                code.prefetch(code.advance(pointer, bytes_ahead), to_write=True)

    def _prefetch_next_rows(self, factors: Sequence[Cursor], step: Value) -> None:
        """Hardware foresees neither a walk down columns nor the jump to the next rows."""
        code = self.setting.code
        for factor in filter(self._is_large, factors if self.row_axis is not None else ()):
            row_stride = factor.layout.strides[self.row_axis or 0]
            if row_stride == 1:
                code.prefetch(code.advance(factor.pointer, 2 * CACHE_LINE), locality=2)
            elif row_stride and factor.layout.strides[-1] == 1 and self.nest.summed[-1] != LIVE:
                ahead = code.plus(self.rows * row_stride, code.times(step, self.rows - 1))
                code.prefetch(factor.at(ahead), locality=2)
