"""From a loop's graph to kernels in order, each with the memory that it reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fitling.engines.loop import BATCH_ROWS, ROW, Loop
from fitling.engines.native.arithmetic import argument
from fitling.engines.native.fusion import Group, domain_of, fuse, is_alias, owner, plain
from fitling.engines.native.kernels import LIVE
from fitling.engines.native.memory import Access, Space, allocate, assign_offsets, dense_strides
from fitling.engines.native.steps import Reduction, Step, Steps
from fitling.engines.native.target import Target
from fitling.graph.lookup import scatter_add, take
from fitling.graph.node import BOOL, Node, Shape, constant, in_order, number_in
from fitling.graph.reductions import contract, reduce, total
from fitling.graph.views import View, assemble, region_strides, reshape, spread


@dataclass(frozen=True)
class Tiling:
    """What the code depends on besides the graph."""

    target: Target
    tile: int
    shuffled: bool
    threaded: bool


@dataclass
class Plan:
    before: list[Step]
    tile: list[Step]
    after: list[Step]
    ending: list[Step]
    sizes: dict[Space, int]
    state: list[Access]
    constants: dict[int, Access]
    """By their position among the loop's nodes."""
    batch_rows: Access
    row_numbers: Access
    is_first_tile: Access


def is_literal(node: Node) -> bool:
    """Whether a constant is part of the code. Others, such as rates, are given at run time."""
    return repr(number_in(node)) in ("0.0", "1.0", "0", "1", "False", "True")


class Planner:
    """Lowers groups from last to first, so a value is stored only if a later step asked for it.

    A per-example array has one more axis, the tile, after its own.
    """

    def __init__(self, loop: Loop, tiling: Tiling) -> None:
        self.loop, self.tiling = loop, tiling
        is_first_tile = allocate(Space.PART, (), BOOL, lasts=True, dense=True)
        self.steps = Steps(tiling.target, tiling.tile, tiling.threaded, is_first_tile)
        self.places: dict[Node, Access] = {}
        self.running_totals = {
            node: self._new(node, Space.PART, lasts=True) for node in loop.totals
        }
        self.fused: set[Node] = set()
        """The nodes of the present stage that pass through registers."""
        self.deliveries: dict[Node, list[Access]] = defaultdict(list)
        """Where else those are to be stored."""

    def plan(self) -> Plan:
        loop = self.loop
        state = [self._new(node, Space.STATE, lasts=True) for node in loop.state]
        batch_rows = self._new(BATCH_ROWS, Space.SHARED, lasts=True)
        row_numbers = self._new(ROW, Space.PART, lasts=True)
        self.places = dict(
            zip((*loop.state, BATCH_ROWS, ROW), (*state, batch_rows, row_numbers), strict=True)
        )
        # Shallow totals come first, so each layer's arrays are used up while they are in the cache.
        early = in_order([*loop.outputs, *sorted(loop.totals, key=lambda node: node.depth)])
        shared = [
            node for node in early if not node.per_example and node not in self.running_totals
        ]
        ending = self._changing(loop.ending, made_before=[])
        self.places = {node: place for node, place in self.places.items() if not node.inputs}
        after = self._changing(loop.changes, made_before=shared)
        tile = self._tile(
            [node for node in early if node.per_example or node in self.running_totals]
        )
        before = self._lower(self._begin_stage(shared))
        fixed = [*state, batch_rows, row_numbers, self.steps.is_first_tile]
        uses = [fixed, *(step.arrays for step in before + tile + after + ending)]
        sizes = assign_offsets([[access.buffer for access in accesses] for accesses in uses])
        constants = {
            position: self.places[node]
            for position, node in enumerate(loop.nodes)
            if node.op is constant and node in self.places
        }
        return Plan(before, tile, after, ending, sizes, state, constants, *fixed[-3:])

    def _changing(
        self, changes: Sequence[tuple[Node, Node]], made_before: Sequence[Node]
    ) -> list[Step]:
        changes = [(old, new) for old, new in changes if new is not old]
        examples = [source for node in self.running_totals for source in node.inputs]
        order = in_order([new for _, new in changes], stop_at=[*made_before, *examples])
        groups = self._begin_stage(
            [node for node in order if not node.per_example], merges_totals=True
        )
        first: list[Step] = []
        last: list[Step] = []
        for old, new in changes:
            if _can_overwrite(old, new, groups):
                last += self._deliver(new, self.places[old])
                continue
            source = self.place(new)
            if owner(new) in self.loop.state:
                source, old_state = self._new(new, Space.SHARED), source
                first.append(self.steps.copy(new.shape, old_state, source))
            last.append(self.steps.copy(new.shape, source, self.places[old]))
        return first + self._lower(groups) + last

    def _tile(self, nodes: Sequence[Node]) -> list[Step]:
        groups, columns, rows = self._begin_stage(nodes), self.loop.columns, self.places[ROW]
        in_order = not self.tiling.shuffled
        last: list[Step] = []
        for array, node in enumerate(self.loop.outputs, len(columns)):
            tile = self._new(node, Space.PART)
            last += self._deliver(node, tile)
            last.append(
                self.steps.transfer(array, node.size, rows, tile, in_order=in_order, outward=True)
            )
        middle = self._lower(groups)
        first = [
            self.steps.transfer(
                array, node.size, rows, self.places[node], in_order=in_order, outward=False
            )
            for array, node in enumerate(columns)
            if node in self.places
        ]
        return first + middle + last

    def _begin_stage(self, nodes: Sequence[Node], merges_totals: bool = False) -> list[Group]:
        groups = fuse(nodes, merges_totals)
        self.fused = {node for group in groups if group.domain for node in group.nodes}
        return groups

    def _lower(self, groups: Sequence[Group]) -> list[Step]:
        lowered = [
            self._fused(group) if group.domain else self._alone(group.nodes[0])
            for group in reversed(groups)
        ]
        return [step for steps in reversed(lowered) for step in steps]

    def _lengths(self, node: Node) -> Shape:
        return node.shape + (self.tiling.tile,) * node.per_example

    def _new(self, node: Node, space: Space, lasts: bool = False) -> Access:
        dense = node.per_example or node.op is reshape
        return allocate(space, self._lengths(node), node.dtype, lasts=lasts, dense=dense)

    def place(self, node: Node) -> Access:
        """Where the node's value lies. Asking is what causes it to be stored."""
        if node in self.places:
            return self.places[node]
        if is_alias(node):
            assert isinstance(node.op, View)
            source = self.place(node.inputs[0])
            rank = node.inputs[0].ndim
            offset, strides = node.op.restride(node, source.strides[:rank])
            return source.part_of(
                offset, strides + ((0,) if node.op is spread else source.strides[rank:])
            )
        space = (
            Space.CONSTANTS
            if node.op is constant
            else Space.PART
            if node.per_example
            else Space.SHARED
        )
        self.places[node] = self._new(node, space, lasts=node.op is constant)
        return self.places[node]

    def _read(self, node: Node, per_example: bool) -> Access:
        """The node as an input, with a stride of 0 along every axis that it does not vary on."""
        place = self.place(node)
        strides = tuple(
            s * (n > 1) for s, n in zip(place.strides, self._lengths(node), strict=True)
        )
        return place.with_strides(strides + (0,) * (per_example and not node.per_example))

    def _deliver(self, node: Node, destination: Access, per_example: bool = False) -> list[Step]:
        """Has the value stored at the destination: as it is made if possible, or else by a copy."""
        if plain(node) in self.fused and per_example <= node.per_example:
            self.deliveries[plain(node)].append(_without_ones(destination, node.shape))
            return []
        per_example |= node.per_example
        lengths = node.shape + (self.tiling.tile,) * per_example
        return [self.steps.copy(lengths, self._read(node, per_example), destination)]

    def _fused(self, group: Group) -> list[Step]:
        assert group.domain
        (shape, per_example), anchor = group.domain, group.anchor
        inputs: dict[Access, Node] = {}
        scalars = {anchor: argument(0, anchor.dtype)} if anchor else {}

        def loaded(access: Access, reader: Node) -> Node:
            name = argument(len(inputs) + bool(anchor), access.layout.dtype)
            return inputs.setdefault(_without_ones(access, reader.shape), name)

        def operand(source: Node, reader: Node) -> Node:
            if plain(source) in scalars:
                return scalars[plain(source)]
            if is_literal(source):
                return constant(number_in(source), source.dtype)
            return loaded(self._read(source, per_example), reader)

        for node in group.members:
            if parts := self.running_totals.get(node):
                scalars[node] = loaded(
                    replace(parts, layout=replace(parts.layout, in_parts=True)), node
                )
            else:
                scalars[node] = node.rebuilt_on([operand(source, node) for source in node.inputs])
        stores = [(n, _without_ones(self.places[n], n.shape)) for n in scalars if n in self.places]
        stores += [(node, place) for node in scalars for place in self.deliveries.pop(node, ())]
        reduction = self._reduction(anchor) if anchor else None
        if anchor and reduction:
            factors = tuple(_without_ones(factor, anchor.shape) for factor in reduction.factors)
            reduction = replace(reduction, factors=factors)
        lengths = shape + (self.tiling.tile,) * per_example
        formula, outputs = [scalars[node] for node, _ in stores], [place for _, place in stores]
        return [self.steps.nest(lengths, formula, list(inputs), outputs, reduction)]

    def _reduction(self, node: Node) -> Reduction:
        """`reduce`, `contract` and `total` alike, by labelling their axes. The examples are -1."""
        labels: Sequence[Shape] = [tuple(range(node.inputs[0].ndim))]
        result, combine = labels[0], "add"
        if node.op is contract:
            *labels, result, _ = node.attrs
        elif node.op is reduce:
            combine, axes = node.attrs
            result = tuple(axis for axis in result if axis not in axes)
        lengths, strides = {}, []
        for source, own in zip(node.inputs, labels, strict=True):
            lengths.update(zip(own, source.shape, strict=True))
            strides.append(dict(zip((*own, -1), self.place(source).strides, strict=False)))
        summed = {label: length for label, length in lengths.items() if label not in result}
        if node in self.running_totals:
            summed[-1] = LIVE
        order = (*result, *(-1,) * node.per_example, *summed)
        factors = tuple(
            self.place(source).with_strides(tuple(own.get(label, 0) for label in order))
            for source, own in zip(node.inputs, strides, strict=True)
        )
        return Reduction(tuple(summed.values()), combine, factors)

    def _alone(self, node: Node) -> list[Step]:
        """The steps of a node that shares its loops with no other."""
        is_total = node in self.running_totals
        output = self.running_totals[node] if is_total else self.place(node)
        if node.op in (contract, total) and is_total:
            return self.steps.total(node.shape, self._reduction(node), output)
        if node.op in (contract, reduce):
            return [self.steps.shared_reduction(node.shape, self._reduction(node), output)]
        if node.op is reshape:
            strides = dense_strides(self._lengths(node.inputs[0]))
            return self._deliver(node.inputs[0], output.with_strides(strides))
        if node.op is assemble:
            return self._assemble(node, output)
        if node.op is take:
            table, index = node.inputs
            return [self._lookup(node, index, table.shape, self.place(table), output)]
        assert node.op is scatter_add
        values, index = node.inputs
        clear = replace(self.steps.clear(self._lengths(node), output), first_tile_only=is_total)
        read = self._read(values, node.per_example)
        return [clear, self._lookup(node, index, node.shape, output, read)]

    def _assemble(self, node: Node, output: Access) -> list[Step]:
        is_mosaic = assemble.is_mosaic(node)
        steps = [] if is_mosaic else [self.steps.clear(self._lengths(node), output)]
        for piece, region in zip(node.inputs, node.attrs[1], strict=True):
            offset, strides = region_strides(region, output.strides[: node.ndim])
            there = output.part_of(offset, strides + output.strides[node.ndim :])
            if is_mosaic:
                steps += self._deliver(piece, there, node.per_example)
            else:
                lengths = piece.shape + self._lengths(node)[node.ndim :]
                steps.append(
                    self.steps.add_into(lengths, self._read(piece, node.per_example), there)
                )
        return steps

    def _lookup(self, node: Node, index: Node, shape: Shape, table: Access, values: Access) -> Step:
        examples = (LIVE,) if node in self.running_totals else self._lengths(node)[node.ndim :]
        row_rank, indices = len(shape) - 1, self._read(index, bool(examples))
        in_index, in_row = slice(index.ndim), slice(index.ndim, index.ndim + row_rank)
        table_lanes = (table.strides[len(shape) :] or (0,))[: len(examples)]
        value_lanes = values.strides[in_row.stop :]
        return self.steps.lookup(
            index.shape + examples,
            shape,
            table.strides[0],
            indices.with_strides(indices.strides + (0,) * row_rank),
            table.with_strides((0,) * index.ndim + table_lanes + table.strides[1 : len(shape)]),
            values.with_strides(values.strides[in_index] + value_lanes + values.strides[in_row]),
            adds=node.op is scatter_add,
        )


def _without_ones(access: Access, shape: Shape) -> Access:
    """Drops the strides of the shape's axes of length 1."""
    own = tuple(
        stride for stride, length in zip(access.strides, shape, strict=False) if length != 1
    )
    return access.with_strides(own + access.strides[len(shape) :])


def _can_overwrite(old: Node, new: Node, groups: Sequence[Group]) -> bool:
    """Whether the new value can replace the old as it is made: nothing needs the old one later."""
    for group in reversed(groups):
        reads = [
            s
            for node in group.nodes
            if not node.op.sums_examples(node)
            for s in node.inputs
            if owner(s) is old
        ]
        if plain(new) in group.members:
            return all(
                plain(source) is old and domain_of(source) == group.domain for source in reads
            )
        if reads:
            break
    return False
