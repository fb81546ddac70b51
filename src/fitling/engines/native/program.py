"""Compiled loops, remembered by what their graphs compute and not by the numbers in them."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable

from fitling.engines.loop import Batches, Loop
from fitling.engines.native import target as targets
from fitling.engines.native.driver import Driver
from fitling.engines.native.fusion import is_alias
from fitling.engines.native.jit import Library, compiling
from fitling.engines.native.lowering import is_literal
from fitling.engines.native.memory import power_of_two_from
from fitling.engines.native.planner import Tiling, plan_for
from fitling.graph.node import FLOAT64, constant
from fitling.graph.reductions import contract

_MOST_PROGRAMS = 64
_MOST_BYTES_IN_A_TILE = 2**27
WORK_WORTH_A_THREAD = 220_000
"""A part of a batch with less work than this is over before another core has fetched θ."""


class Program:
    def __init__(self, loop: Loop, tiling: Tiling) -> None:
        plan = plan_for(loop, tiling)
        self._library = Library(Driver(loop, plan, tiling).write(), tiling.target)
        self.sizes, self.state, self.constants = plan.sizes, plan.state, plan.constants
        self.run = self._library.function("run", 1)
        self.assist = self._library.function("assist", 2) if tiling.threaded else None


_programs: OrderedDict[Hashable, Program] = OrderedDict()


def program_for(loop: Loop, tiling: Tiling) -> Program:
    key = _structure(loop), tiling
    with compiling:
        program = _programs[key] = _programs.get(key) or Program(loop, tiling)
        _programs.move_to_end(key)
        if len(_programs) > _MOST_PROGRAMS:
            _programs.popitem(last=False)
    return program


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


def tiling_for(loop: Loop, batches: Batches, threads: int) -> Tiling:
    """The tile that wastes fewest lanes on batches of this size. The row count plays no part."""
    target = targets.host()
    floats = [node.dtype for node in loop.nodes if node.per_example and node.dtype.kind == "f"]
    lanes = target.lanes(min(floats, key=lambda dtype: dtype.itemsize, default=FLOAT64))
    has_products = any(node.op is contract and node.per_example for node in loop.nodes)
    usual = max(4 * lanes, 32 if has_products else 64)
    # Where one example takes megabytes, as a very long sequence does, a tile holds only a few.
    footprint = sum(
        node.size * node.dtype.itemsize
        for node in loop.nodes
        if node.per_example and not is_alias(node)
    )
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
            range(lanes, 2 * usual, lanes),
            key=lambda tile: (
                math.ceil(in_part / tile) * (tile + lanes / 2) * (1 + 0.15 * (tile > usual))
            ),
        )
    return Tiling(target, min(tile, most), shuffled=batches.size is not None, threaded=parts > 1)
