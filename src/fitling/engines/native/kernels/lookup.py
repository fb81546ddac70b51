"""Kernels for indices that are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.engines.native.arithmetic import argument, emit
from fitling.engines.native.code import INDEX, Cursor, Value
from fitling.engines.native.job import Field
from fitling.engines.native.kernels import LIVE, Setting
from fitling.graph.node import INT32, DType, Node, Shape
from fitling.graph.traced import Traced, converted


@dataclass(frozen=True)
class Lookup:
    """Copies a table's rows out by index, or adds values into them, one index at a time.

    The arrays are the indices, the table and the values. All have strides for `lookups` and then
    for `row`. A bad index raises the job's flag and reads row 0.
    """

    lookups: Shape
    row: Shape
    table_rows: int
    table_stride: int
    adds: bool
    lanes: int
    """Above 1 where the table's rows are contiguous."""

    def emit(self, setting: Setting, arrays: Sequence[Cursor]) -> None:
        code, outer = setting.code, len(self.lookups)
        index_type = arrays[0].layout.dtype

        def one_lookup(at: list[Value]) -> None:
            indices, table, values = (array.moved(range(outer), at) for array in arrays)
            given = {argument(0, index_type): indices.load()}
            is_bad, number = emit(code, _row_number(index_type, self.table_rows), given, 1)
            with code.if_then(is_bad, likely=False):
                setting.job[Field.BAD_INDEX] = 1
            start = table.at(code.times(code.sext(number, INDEX), self.table_stride))
            self._move_row(Cursor(code, start, table.layout), values)

        code.loop_nest([setting.live if n == LIVE else n for n in self.lookups], one_lookup)

    def _move_row(self, table: Cursor, values: Cursor) -> None:
        code, axes = table.code, range(len(self.lookups), len(self.lookups) + len(self.row))

        def move(at: list[Value], count: int) -> None:
            there, here = table.moved(axes, at), values.moved(axes, at)
            stride = here.layout.strides[-1]
            if self.adds:
                there.store(code.fadd(there.load(0, 1, count), here.load(0, stride, count)))
            else:
                here.store(there.load(0, 1, count), 0, stride)

        code.loop_nest(
            self.row[:-1],
            lambda at: code.blocks(self.row[-1], self.lanes, lambda k, n: move([*at, k], n)),
        )


def _row_number(dtype: DType, rows: int) -> tuple[Node, Node]:
    index = Traced(argument(0, dtype))
    whole = converted(index, INT32)
    is_good = (converted(whole, dtype) == index) & (whole >= -rows) & (whole < rows)
    number: Any = np.where(is_good, np.where(whole < 0, whole + rows, whole), 0)
    return (~is_good).node, number.node
