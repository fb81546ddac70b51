"""Kernels that turn rows into lanes, and lanes into rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fitling.engines.native.code import INDEX, Code, Cursor, Value, index
from fitling.engines.native.job import Field
from fitling.engines.native.kernels import Setting
from fitling.engines.native.memory import CACHE_LINE, power_of_two_from
from fitling.engines.native.shuffles import transposed
from fitling.graph.node import Shape

_TILES_AHEAD = 2


@dataclass(frozen=True)
class Transfer:
    """Between the rows of one of the caller's arrays and a tile. It never reads past a row's end.

    The arrays are the tile's row numbers and the tile, whose columns lie evenly apart.
    """

    array: int
    width: int
    tile: int
    lanes: int
    in_order: bool
    outward: bool

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, (numbers, tile) = setting.code, arrays
        table = Cursor(code, setting.job.pointer(Field.ARRAYS + self.array), tile.layout)

        def row_at(lane: Value) -> Cursor:
            number = code.sext(code.read(numbers.at(lane), numbers.layout.dtype), INDEX)
            return Cursor(code, table.at(code.times(number, self.width)), tile.layout)

        if self.width > 1 or not self.in_order:
            self._transpose(code, row_at, tile)
            return
        with code.if_else(code.icmp_signed("==", setting.live, index(self.tile))) as (full, short):
            with full:
                source, destination = (tile, row_at(0)) if self.outward else (row_at(0), tile)
                tile_bytes = self.tile * tile.layout.dtype.itemsize
                for ahead in range(0, 0 if self.outward else tile_bytes, CACHE_LINE):
                    code.prefetch(code.advance(source.pointer, _TILES_AHEAD * tile_bytes + ahead))
                for lane in range(0, self.tile, self.lanes):
                    destination.store(source.load(lane, 1, self.lanes), lane)
            with short:
                self._transpose(code, row_at, tile)

    def _transpose(self, code: Code, row_at: Callable[[Value], Cursor], tile: Cursor) -> None:
        pitch = tile.layout.strides[-2] if self.width > 1 else 0

        def group(first_lane: Value, lanes: int) -> None:
            rows = [row_at(code.plus(first_lane, lane)) for lane in range(lanes)]

            def block(column: Value, count: int) -> None:
                in_rows = [Cursor(code, row.at(column), row.layout) for row in rows]
                start = code.plus(code.times(column, pitch), first_lane)
                in_tile = Cursor(code, tile.at(start), tile.layout)
                if self.outward:
                    vectors = [in_tile.load(k * pitch, 1, lanes) for k in range(count)]
                    for row, vector in zip(in_rows, _transposed(in_tile, vectors), strict=True):
                        row.store(vector, count=count)
                    return
                if self.width > 4 * lanes:
                    for row in in_rows:
                        code.prefetch(code.advance(row.pointer, 4 * CACHE_LINE))
                loaded = [row.load(0, 1, count) for row in in_rows]
                for k, vector in enumerate(_transposed(in_tile, loaded)):
                    in_tile.store(vector, k * pitch)

            code.blocks(self.width, lanes, block)

        code.blocks(self.tile, self.lanes, group)


@dataclass(frozen=True)
class Turn:
    """Copies a per-example array so that vectors run along one of its own axes.

    Both arrays have strides for `lengths`, whose last two are that axis and the tile.
    """

    lengths: Shape
    lanes: int

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, (*outer, length, tile) = setting.code, self.lengths
        tile_lanes = min(self.lanes, tile & -tile)

        def block(indices: list[Value], count: int) -> None:
            source, destination = (a.moved(range(len(indices)), indices) for a in arrays)
            rows = [source.load(k * source.layout.strides[-2], 1, tile_lanes) for k in range(count)]
            for lane, vector in enumerate(_transposed(source, rows)):
                destination.store(vector, lane * destination.layout.strides[-1])

        def plane(indices: list[Value]) -> None:
            code.blocks(
                length,
                self.lanes,
                lambda start, count: code.blocks(
                    tile, tile_lanes, lambda lane, _: block([*indices, start, lane], count)
                ),
            )

        code.loop_nest(outer, plane)


def _transposed(array: Cursor, vectors: list[Value]) -> list[Value]:
    padding = vectors[-1:] * (power_of_two_from(len(vectors)) - len(vectors))
    return transposed(array.code, vectors + padding, array.layout.dtype)
