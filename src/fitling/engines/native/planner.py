"""From a loop's graph to its stages, each a list of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fitling.engines.loop import BATCH_ROWS, ROW, Loop
from fitling.engines.native.lowering import Changes, Lowering
from fitling.engines.native.memory import Access, Space, allocate, assign_offsets
from fitling.engines.native.steps import Repeat, Step, Steps
from fitling.engines.native.target import Target
from fitling.graph.node import BOOL, Node, constant, in_order

Stage = list[Step | Repeat]


@dataclass(frozen=True)
class Tiling:
    """What the code depends on besides the graph."""

    target: Target
    tile: int
    shuffled: bool
    threaded: bool


@dataclass
class Plan:
    before: Stage
    tile: Stage
    after: Stage
    ending: Stage
    sizes: dict[Space, int]
    state: list[Access]
    constants: dict[int, Access]
    """By their position among the loop's nodes."""
    batch_rows: Access
    row_numbers: Access
    is_first_tile: Access


def plan_for(loop: Loop, tiling: Tiling) -> Plan:
    is_first_tile = allocate(Space.PART, (), BOOL, lasts=True, dense=True)
    lowering = Lowering(Steps(tiling.target, tiling.tile, tiling.threaded, is_first_tile))
    places, totals = lowering.places, lowering.running_totals
    totals |= {node: lowering.new_array(node, Space.PART, lasts=True) for node in loop.totals}
    places |= {node: lowering.new_array(node, Space.STATE, lasts=True) for node in loop.state}
    places |= {node: lowering.new_array(node, lasts=True) for node in (BATCH_ROWS, ROW)}
    fixed = [*places.values(), is_first_tile]
    # Shallow totals come first, so each layer's arrays are used up while they are in the cache.
    early = in_order([*loop.outputs, *sorted(totals, key=lambda node: node.depth)])
    shared = [node for node in early if not node.per_example and node not in totals]

    ending = _changing(lowering, loop.ending, made_before=[])
    for node in [node for node in places if node.inputs]:
        del places[node]  # The ending computes from the new state, so shares nothing with the rest.
    after = _changing(lowering, loop.changes, made_before=shared)
    tile = _tile(
        lowering, loop, [node for node in early if node.per_example or node in totals], tiling
    )
    before = lowering.lower(lowering.begin_stage(shared))

    constants = {k: places[n] for k, n in enumerate(loop.nodes) if n.op is constant and n in places}
    # A constant is written before the run, even one that no step reads, such as a scan's counter.
    uses = [fixed, *(step.arrays for step in before + tile + after + ending), constants.values()]
    sizes = assign_offsets([[access.buffer for access in accesses] for accesses in uses])
    return Plan(before, tile, after, ending, sizes, fixed[:-3], constants, *fixed[-3:])


def _changing(lowering: Lowering, changes: Changes, made_before: Sequence[Node]) -> Stage:
    examples = [source for node in lowering.running_totals for source in node.inputs]
    order = in_order([new for _, new in changes], stop_at=[*made_before, *examples])
    return lowering.changing(changes, lowering.begin_stage(order, merges_totals=True))


def _tile(lowering: Lowering, loop: Loop, nodes: Sequence[Node], tiling: Tiling) -> Stage:
    groups, places = lowering.begin_stage(nodes), lowering.places

    def transfer(array: int, node: Node, tile: Access, outward: bool) -> Step:
        return lowering.steps.transfer(
            array, node.size, places[ROW], tile, in_order=not tiling.shuffled, outward=outward
        )

    last: Stage = []
    for array, node in enumerate(loop.outputs, len(loop.columns)):
        tile = lowering.new_array(node)
        last += [*lowering.deliver(node, tile), transfer(array, node, tile, outward=True)]
    middle = lowering.lower(groups)
    first = [
        transfer(k, n, places[n], outward=False) for k, n in enumerate(loop.columns) if n in places
    ]
    return [*first, *middle, *last]
