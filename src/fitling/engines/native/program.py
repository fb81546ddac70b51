"""Compiled loops, remembered by what their graphs compute and not by the numbers in them."""

from __future__ import annotations

import dataclasses
import json
import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fitling.engines.loop import Batches, Loop
from fitling.engines.native import store
from fitling.engines.native import target as targets
from fitling.engines.native.driver import Driver
from fitling.engines.native.fusion import is_alias
from fitling.engines.native.jit import Library, compiling, object_code, outside_functions
from fitling.engines.native.lowering import is_literal
from fitling.engines.native.memory import Access, Space, power_of_two_from
from fitling.engines.native.planner import Tiling, plan_for
from fitling.engines.native.steps import LONG_TILE
from fitling.graph.node import FLOAT64, Array, Node, Primitive, Shape, constant, in_order
from fitling.graph.recurrence import Body
from fitling.graph.reductions import contract
from fitling.graph.views import assemble, overlap_add, transpose

_MOST_PROGRAMS = 64
_MOST_BYTES_IN_A_TILE = 2**29
_FAR_BEYOND = 4
WORK_WORTH_A_THREAD = 220_000
"""A part of a batch with less work than this is over before another core has fetched θ."""


class Place(NamedTuple):
    """Where an array lies in a block of bytes."""

    offset: int
    dtype: str
    strides: Sequence[int]
    """In elements."""

    def as_array(self, block: Array, shape: Shape) -> Array:
        """A NumPy view of the array, in each row of the block."""
        dtype = np.dtype(self.dtype)
        strides = (block.shape[1], *(stride * dtype.itemsize for stride in self.strides))
        return np.ndarray((len(block), *shape), dtype, block, self.offset, strides)


class Program:
    def __init__(self, compiled: bytes, tiling: Tiling) -> None:
        heading, code = compiled.split(b"\n", 1)
        sizes, state, constants, outside = json.loads(heading)
        self._library = Library(code, outside, tiling.target)
        self.sizes = dict(zip(Space, sizes, strict=True))
        self.state = [Place(*place) for place in state]
        self.constants = {int(position): Place(*place) for position, place in constants.items()}
        self.run = self._library.function("run", 1)
        self.assist = self._library.function("assist", 2) if tiling.threaded else None


def _compiled(loop: Loop, tiling: Tiling) -> bytes:
    """A line of JSON on its memory, then the machine code."""

    def place(access: Access) -> Place:
        return Place(access.byte_offset, access.layout.dtype.str, access.strides)

    plan = plan_for(loop, tiling)
    module = Driver(loop, plan, tiling).write()
    constants = {position: place(access) for position, access in plan.constants.items()}
    sizes, state = [plan.sizes[space] for space in Space], list(map(place, plan.state))
    heading = json.dumps([sizes, state, constants, outside_functions(module)], default=int)
    return heading.encode() + b"\n" + object_code(module, tiling.target)


_programs: OrderedDict[Hashable, Program] = OrderedDict()


def program_for(loop: Loop, tiling: Tiling) -> Program:
    key = _structure(loop), tiling
    with compiling:
        if key not in _programs:
            if not (compiled := store.fetched(text := _spelt_out(key))):
                store.keep(text, compiled := _compiled(loop, tiling))
            _programs[key] = Program(compiled, tiling)
        _programs.move_to_end(key)
        if len(_programs) > _MOST_PROGRAMS:
            _programs.popitem(last=False)
        return _programs[key]


def _spelt_out(value: object) -> str:
    """The same text in every process, and another text for any other computation."""
    if isinstance(value, tuple):
        return f"({','.join(map(_spelt_out, value))})"
    if isinstance(value, Body):
        nodes = dict.fromkeys([*value.placeholders, *in_order(value.outputs)])
        number = {node: k for k, node in enumerate(nodes)}
        steps = tuple((node.op, node.attrs, *map(number.get, node.inputs)) for node in nodes)
        roles = (tuple(map(number.get, getattr(value, f.name))) for f in dataclasses.fields(value))
        return _spelt_out((steps, *roles))
    return value.name if isinstance(value, Primitive) else repr(value)


def _structure(loop: Loop) -> Hashable:
    number = {
        node: k for k, node in enumerate(dict.fromkeys([*loop.nodes, *loop.state, *loop.columns]))
    }
    operations = tuple(
        (
            node.op,
            node.attrs[1:] if node.op is constant and not is_literal(node) else node.attrs,
            *(number[source] for source in node.inputs),
        )
        for node in number
    )
    roles = (
        loop.columns,
        loop.state,
        loop.outputs,
        *loop.changes,
        (loop.logged, loop.finished),
        *loop.ending,
    )
    return operations, tuple(tuple(map(number.get, nodes)) for nodes in roles)  # type: ignore[arg-type]


def parts_for(loop: Loop, batch_rows: int, threads: int) -> int:
    """How many threads a batch of this many rows keeps busy."""
    per_example, shared = loop.work
    return max(min(threads, (per_example * batch_rows + shared) // WORK_WORTH_A_THREAD), 1)


def _bytes_for_an_example(loop: Loop) -> int:
    """At most. The terms of a sum of windows are never stored."""
    unstored = set[Node]()
    for node in reversed(loop.nodes):
        if node.op is overlap_add or (node in unstored and node.op in (assemble, transpose)):
            unstored.update(node.inputs)
    stored = (n for n in loop.nodes if n.per_example and not is_alias(n) and n not in unstored)
    return sum(node.size * node.dtype.itemsize for node in stored)


def tiling_for(loop: Loop, batches: Batches, threads: int) -> Tiling:
    """The tile that wastes fewest lanes on batches of this size. The row count plays no part."""
    target = targets.host()
    floats = [node.dtype for node in loop.nodes if node.per_example and node.dtype.kind == "f"]
    lanes = target.lanes(min(floats, key=lambda dtype: dtype.itemsize, default=FLOAT64))
    products = [node for node in loop.nodes if node.op is contract and node.per_example]
    usual = max(4 * lanes, 32 if products else 64)
    shared = [factor for node in products for factor in node.inputs if not factor.per_example]
    footprint, far = _bytes_for_an_example(loop), _FAR_BEYOND * target.cache_bytes
    # A longer tile fetches the weights less often, and a shorter one keeps its own arrays nearer.
    if any(matrix.size * matrix.dtype.itemsize > far for matrix in shared):
        usual = LONG_TILE
    elif products and footprint * usual > far:
        usual = 2 * lanes
    # Where one example takes megabytes, as a very long sequence does, a tile holds only a few.
    most = max(power_of_two_from(_MOST_BYTES_IN_A_TILE // max(footprint, 1) + 1) // 2, 2)
    rows = batches.size or batches.usual_rows
    if rows is None:
        return Tiling(target, min(usual, most), shuffled=False, threaded=threads > 1)
    parts = parts_for(loop, rows, threads)
    # Half a vector of rows takes as long as a whole one, so no part is made smaller than that.
    in_part = max(-(-rows // parts), min(rows, lanes))
    if in_part <= lanes:
        tile = max(power_of_two_from(in_part), 2)
    else:
        tile = min(
            range(lanes, min(2 * usual, LONG_TILE + 1), lanes),
            key=lambda tile: (
                math.ceil(in_part / tile) * (tile + lanes / 2) * (1 + 0.15 * (tile > usual))
            ),
        )
    return Tiling(target, min(tile, most), shuffled=batches.size is not None, threaded=parts > 1)
