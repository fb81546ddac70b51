"""Where arrays lie. All of it is planned once, so the loop allocates nothing."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitling.graph.node import Array, DType, Shape

CACHE_LINE = 64
_WIDEST_VECTOR = 16


class Space(enum.Enum):
    """The blocks of memory that a call works in."""

    STATE = "state"
    CONSTANTS = "constants"
    SHARED = "shared"
    PART = "part"
    """Per-example arrays and running totals. Each part of a batch has its own block."""


@dataclass(eq=False)
class Buffer:
    space: Space
    bytes: int
    lasts: bool
    """Whether it outlives its stage. If not, its memory is used again after its last reader."""
    offset: int = 0


@dataclass(frozen=True)
class Layout:
    """How a kernel steps through an array. Strides count elements."""

    dtype: DType
    strides: Shape
    padded_length: int = 0
    """A row of this length is followed by padding, so its last vector may be stored whole."""
    in_parts: bool = False
    """Whether the value is the sum of one such array in each part's block."""


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    offset: int
    layout: Layout
    drift: tuple[tuple[int, int], ...] = ()
    """Inside scans: for each by its depth, the elements by which the array moves with each step."""

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def byte_offset(self) -> int:
        return self.buffer.offset + self.offset * self.layout.dtype.itemsize

    def with_strides(self, strides: Shape) -> Access:
        """The same elements, under other loops."""
        return replace(self, layout=replace(self.layout, strides=strides))

    def part_of(self, offset: int, strides: Shape) -> Access:
        layout = replace(self.layout, strides=strides, padded_length=0)
        return Access(self.buffer, self.offset + offset, layout, self.drift)

    def sliced(self, depth: int) -> Access:
        """The slice along the first axis at which the scan at this depth stands."""
        return replace(
            self.part_of(0, self.strides[1:]), drift=(*self.drift, (depth, self.strides[0]))
        )


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def dense_strides(shape: Shape, unit: int = 1) -> Shape:
    return tuple(unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def allocate(space: Space, shape: Shape, dtype: DType, *, lasts: bool, dense: bool) -> Access:
    """A new array. Unless it must be dense, long rows are padded to start on cache lines."""
    size = math.prod(shape)
    axis = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    row = shape[axis] if shape else 1
    pitch = round_up(row, _WIDEST_VECTOR)
    if pitch * dtype.itemsize % 512 == 0:
        pitch += _WIDEST_VECTOR  # Rows a power of two apart would all fall into a few cache sets.
    if dense or row == size or pitch > 1.15 * row or pitch == row:
        layout = Layout(dtype, dense_strides(shape), padded_length=size)
        room = min(power_of_two_from(size), round_up(size, _WIDEST_VECTOR))
    else:
        strides = (*dense_strides(shape[:axis], pitch), *dense_strides(shape[axis:]))
        layout, room = Layout(dtype, strides, padded_length=row), size // row * pitch
    return Access(Buffer(space, room * dtype.itemsize, lasts), 0, layout)


def assign_offsets(uses: Sequence[Iterable[Buffer]]) -> dict[Space, int]:
    """Places the buffers, given those that each step uses. Returns the size of each block."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    sizes = dict.fromkeys(Space, 0)

    def alignment(buffer: Buffer) -> int:
        return min(power_of_two_from(buffer.bytes), CACHE_LINE)

    def place_at_end(buffer: Buffer) -> None:
        buffer.offset = round_up(sizes[buffer.space], alignment(buffer))
        sizes[buffer.space] = buffer.offset + buffer.bytes

    for buffer in last_use:
        if buffer.lasts:
            place_at_end(buffer)
    # A freed buffer goes to the next of its size: the latest freed, which is still in the cache.
    free: dict[tuple[Space, int], list[int]] = {}
    placed: set[Buffer] = set()
    for step, buffers in enumerate(uses):
        passing = [buffer for buffer in dict.fromkeys(buffers) if not buffer.lasts]
        for buffer in passing:
            if buffer not in placed:
                placed.add(buffer)
                if offsets := free.get((buffer.space, buffer.bytes)):
                    buffer.offset = offsets.pop()
                else:
                    place_at_end(buffer)
        for buffer in passing:
            if last_use[buffer] == step:
                free.setdefault((buffer.space, buffer.bytes), []).append(buffer.offset)
    # A kernel loads whole vectors, even where it needs only their first lanes.
    return {space: round_up(size, CACHE_LINE) + 2 * CACHE_LINE for space, size in sizes.items()}


def aligned_block(rows: int, row_bytes: int) -> Array:
    """Zeroed bytes whose rows each start on a cache line."""
    # np.zeros would leave each page to be mapped when first written, which takes longer.
    raw = np.full(rows * row_bytes + CACHE_LINE, 0, np.uint8)
    start = -address_of(raw) % CACHE_LINE
    return raw[start : start + rows * row_bytes].reshape(rows, row_bytes)


def address_of(array: Array) -> int:
    return array.ctypes.data
