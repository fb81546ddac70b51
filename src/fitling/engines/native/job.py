"""The record through which Python and the compiled loop talk: an array of 64-bit fields."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from fitling.engines.native.code import POINTER, Code, Value
from fitling.graph.node import INT64


class Field(enum.IntEnum):
    # Set by Python.
    STATES = 0
    PROBLEMS = enum.auto()
    SPANS = enum.auto()
    CONSTANTS = enum.auto()
    SHARED = enum.auto()
    PART = enum.auto()
    PART_BYTES = enum.auto()
    PARTS = enum.auto()
    BATCH_SIZE = enum.auto()
    FIRST_UPDATE = enum.auto()
    UPDATES = enum.auto()
    FIRST_SEED = enum.auto()
    LOG = enum.auto()
    LOG_BYTES = enum.auto()
    BOARD = enum.auto()
    # Set by the loop: for each problem,
    STATE = enum.auto()
    FIRST_ROW = enum.auto()
    ROWS = enum.auto()
    SEED = enum.auto()
    GRID_BITS = enum.auto()
    GRID_HEIGHT = enum.auto()
    BAD_INDEX = enum.auto()
    # and for each batch, on a cache line of their own.
    EPOCH = 24
    PLACE = enum.auto()
    BATCH_ROWS = enum.auto()
    BUSY_PARTS = enum.auto()
    # The addresses of the columns, then those of the outputs.
    ARRAYS = 32


@dataclass(frozen=True)
class Job:
    """The record, as compiled code sees it."""

    code: Code
    address: Value

    def __getitem__(self, field: int) -> Value:
        return self.code.read(self._at(field))

    def __setitem__(self, field: int, value: Value) -> None:
        self.code.write(self._at(field), value)

    def pointer(self, field: int) -> Value:
        return self.code.load(self._at(field), typ=POINTER)

    def _at(self, field: int) -> Value:
        return self.code.advance(self.address, int(field), INT64)
