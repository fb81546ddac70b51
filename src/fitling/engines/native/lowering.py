"""From groups of nodes to steps, with the memory that each reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fitling.engines.native.arithmetic import argument
from fitling.engines.native.fusion import Group, domain_of, fuse, is_alias, owner, plain
from fitling.engines.native.kernels import LIVE
from fitling.engines.native.memory import Access, Space, allocate, dense_strides
from fitling.engines.native.steps import LONG_TILE, Reduction, Repeat, Step, Steps, never
from fitling.graph.lookup import scatter_add, take
from fitling.graph.node import Node, Shape, constant, in_order, number_in
from fitling.graph.recurrence import scan, scan_result
from fitling.graph.reductions import contract, reduce, total
from fitling.graph.views import (
    Region,
    View,
    assemble,
    margins_of,
    overlap_add,
    region_shape,
    region_strides,
    reshape,
    spread,
    transpose,
)

Changes = Sequence[tuple[Node, Node]]


def is_literal(node: Node) -> bool:
    """Whether a constant is part of the code. Others, such as rates, are given at run time."""
    return repr(number_in(node)) in ("0.0", "1.0", "0", "1", "False", "True")


class Lowering:
    """Lowers groups from last to first, so a value is stored only if a later step asked for it.

    A per-example array has one more axis, the tile, after its own.
    """

    def __init__(self, steps: Steps, depth: int = 0) -> None:
        self.steps, self.depth = steps, depth
        self.places: dict[Node, Access] = {}
        self.running_totals: dict[Node, Access] = {}
        self.fused: set[Node] = set()
        """The nodes of the present stage that pass through registers."""
        self.deliveries: dict[Node, list[Access]] = defaultdict(list)
        """Where else those are to be stored."""

    def changing(self, changes: Changes, groups: Sequence[Group]) -> list[Step | Repeat]:
        """Lowers a stage at whose end some arrays, which it reads, are to have new values."""
        first: list[Step | Repeat] = []
        last: list[Step | Repeat] = []
        changed = {old for old, _ in changes}
        for old, new in changes:
            if _can_overwrite(old, new, groups):
                last += self.deliver(new, self.places[old])
            elif new is not old:
                source, lengths = self.place(new), self._lengths(new)
                if owner(new) in changed:
                    source, old_values = self.new_array(new), source
                    first.append(self.steps.copy(lengths, old_values, source))
                last.append(self.steps.copy(lengths, source, self.places[old]))
        return first + self.lower(groups) + last

    def begin_stage(self, nodes: Sequence[Node], merges_totals: bool = False) -> list[Group]:
        groups = fuse(nodes, merges_totals)
        self.fused = {node for group in groups if group.domain for node in group.nodes}
        # What is to be padded is made in its place, and all its readers find it there.
        for node in nodes:
            if node.op is assemble and node.per_example and assemble.pads(node):
                piece = node.inputs[0]
                if piece in self.fused and piece not in self.places:
                    self.places[piece] = _within(self.place(node), node.attrs[1][0])
        return groups

    def lower(self, groups: Sequence[Group]) -> list[Step | Repeat]:
        lowered = [
            self._fused(group) if group.domain else self._alone(group.nodes[0])
            for group in reversed(groups)
        ]
        return [step for steps in reversed(lowered) for step in steps]

    def _lengths(self, node: Node) -> Shape:
        return node.shape + (self.steps.tile,) * node.per_example

    def new_array(self, node: Node, space: Space | None = None, lasts: bool = False) -> Access:
        space = space or (Space.PART if node.per_example else Space.SHARED)
        dense = node.op is reshape or (node.per_example and self.steps.tile < LONG_TILE)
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
        is_constant = node.op is constant
        self.places[node] = self.new_array(
            node, Space.CONSTANTS if is_constant else None, is_constant
        )
        return self.places[node]

    def _read(self, node: Node, per_example: bool) -> Access:
        """The node as an input, with a stride of 0 along every axis that it does not vary on."""
        place = self.place(node)
        strides = tuple(
            s * (n > 1) for s, n in zip(place.strides, self._lengths(node), strict=True)
        )
        return place.with_strides(strides + (0,) * (per_example and not node.per_example))

    def deliver(self, node: Node, destination: Access, per_example: bool = False) -> list[Step]:
        """Has the value stored at the destination: as it is made if possible, or else by a copy."""
        if self.places.get(node) == destination:
            return []
        if plain(node) in self.fused and per_example <= node.per_example:
            self.deliveries[plain(node)].append(_without_ones(destination, node.shape))
            return []
        per_example |= node.per_example
        lengths = node.shape + (self.steps.tile,) * per_example
        return [self.steps.copy(lengths, self._read(node, per_example), destination)]

    def _fused(self, group: Group) -> list[Step]:
        assert group.domain
        (shape, per_example), anchor = group.domain, group.anchor
        if not any(node in self.places or node in self.deliveries for node in group.nodes):
            return []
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
        lengths = shape + (self.steps.tile,) * per_example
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
        lengths, strides = dict[int, int](), []
        for source, own in zip(node.inputs, labels, strict=True):
            lengths.update(zip(own, source.shape, strict=True))
            strides.append(dict(zip((*own, -1), self.place(source).strides, strict=False)))
        # Walked in the order of memory, neighbouring axes merge into one long loop.
        walk = sorted(lengths, key=lambda label: -max(own.get(label, 0) for own in strides))
        summed = {label: lengths[label] for label in walk if label not in result}
        if node in self.running_totals:
            summed[-1] = LIVE
        order = (*result, *(-1,) * node.per_example, *summed)
        factors = tuple(
            self.place(source).with_strides(tuple(own.get(label, 0) for label in order))
            for source, own in zip(node.inputs, strides, strict=True)
        )
        return Reduction(tuple(summed.values()), combine, factors)

    def _alone(self, node: Node) -> Sequence[Step | Repeat]:
        """The steps of a node that shares its loops with no other."""
        if node.op in (scan, scan_result):
            return self._scan(node) if node.op is scan else []
        is_total = node in self.running_totals
        if not is_total and node not in self.places:
            return []
        output = self.running_totals[node] if is_total else self.place(node)
        if node.op in (contract, total) and is_total:
            return self.steps.total(node.shape, self._reduction(node), output)
        if node.op in (contract, reduce):
            return [self.steps.shared_reduction(node.shape, self._reduction(node), output)]
        if node.op is reshape:
            strides = dense_strides(self._lengths(node.inputs[0]))
            return self.deliver(node.inputs[0], output.with_strides(strides))
        if node.op is assemble:
            return self._assemble(node, output)
        if node.op is overlap_add:
            return [self.steps.clear(self._lengths(node), output), *self._add_into(node, output)]
        if node.op is take:
            table, index = node.inputs
            return [self._lookup(node, index, table.shape, self.place(table), output)]
        assert node.op is scatter_add
        values, index = node.inputs
        clear = replace(self.steps.clear(self._lengths(node), output), first_tile_only=is_total)
        read = self._read(values, node.per_example)
        return [clear, self._lookup(node, index, node.shape, output, read)]

    def _scan(self, node: Node) -> list[Step | Repeat]:
        (body, reverse), depth = node.attrs, self.depth
        value = dict(zip(body.placeholders, node.inputs, strict=True))
        # Totals are cleared before the outermost scan, so inside it no tile counts as the first.
        inner = Lowering(replace(self.steps, threaded=False, is_first_tile=never()), depth + 1)
        inner.places |= {name: self.place(value[name]) for name in body.captured}
        inner.places |= {name: self.place(value[name]).sliced(depth) for name in body.sliced}
        first: list[Step | Repeat] = []
        stacks = []
        for position, one in enumerate(body.results):
            result = scan_result(node, position)
            if position < len(body.carried):
                name = body.carried[position]
                inner.places[name] = self.place(result)
                first += self.deliver(value[name], self.place(result), node.per_example)
            elif result in self.running_totals:
                inner.running_totals[one] = self.running_totals[result]
                clear = self.steps.clear(one.shape, self.running_totals[result])
                first += [replace(clear, first_tile_only=True)] * (depth == 0)
            elif result in self.places:
                stacks.append((one, self.places[result].sliced(depth)))
        groups = inner.begin_stage(
            in_order([*inner.running_totals, *(one for one, _ in stacks), *body.new_carried])
        )
        early = [
            s for one, place in stacks if not owner(one).inputs for s in inner.deliver(one, place)
        ]
        late = [s for one, place in stacks if owner(one).inputs for s in inner.deliver(one, place)]
        middle = inner.changing(list(zip(body.carried, body.new_carried, strict=True)), groups)
        going = [inner.places[name] for name in body.going]
        return [*first, Repeat(scan.steps(node), reverse, [*early, *middle, *late], going)]

    def _assemble(self, node: Node, output: Access) -> list[Step]:
        lanes, regions = self._lengths(node)[node.ndim :], node.attrs[1]
        if assemble.joined_along(node) is None and not assemble.pads(node):
            return [self.steps.clear(self._lengths(node), output), *self._add_into(node, output)]
        margins = margins_of(regions[0], node.shape) if assemble.pads(node) else []
        steps = [self.steps.clear(region_shape(r) + lanes, _within(output, r)) for r in margins]
        for piece, region in zip(node.inputs, regions, strict=True):
            steps += self.deliver(piece, _within(output, region), node.per_example)
        return steps

    def _add_into(self, node: Node, there: Access, in_windows: bool = False) -> list[Step]:
        """Adds each term of a sum straight to its place.

        The slopes of a convolution's windows are many times the size of its input. Like this they
        go there as they are made, and are never stored.
        """
        own, lanes = there.strides[: node.ndim], there.strides[node.ndim :]
        if node.op is overlap_add:
            runs = there.part_of(0, (*own, own[node.attrs[0]], *lanes))
            return self._add_term(node.inputs[0], runs, in_windows=True)
        if node.op is transpose:
            strides = tuple(own[node.attrs[0].index(axis)] for axis in range(node.ndim))
            return self._add_term(node.inputs[0], there.part_of(0, strides + lanes), in_windows)
        if node.op is contract:
            return [self.steps.add_product(self._lengths(node), self._reduction(node), there)]
        pieces = zip(node.inputs, node.attrs[1], strict=True)
        return [s for p, r in pieces for s in self._add_term(p, _within(there, r), in_windows)]

    def _add_term(self, node: Node, there: Access, in_windows: bool) -> list[Step]:
        is_a_sum = node.op in (overlap_add, assemble, transpose, contract) and node.per_example
        if in_windows and is_a_sum and node not in self.places:
            return self._add_into(node, there, in_windows)
        per_example = len(there.strides) > node.ndim
        lengths = node.shape + (self.steps.tile,) * per_example
        add = self.steps.add_windows if in_windows and not per_example else self.steps.add_into
        return [add(lengths, self._read(node, per_example), there)]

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


def _within(array: Access, region: Region) -> Access:
    offset, strides = region_strides(region, array.strides[: len(region)])
    return array.part_of(offset, strides + array.strides[len(region) :])


def _without_ones(access: Access, shape: Shape) -> Access:
    """Drops the strides of the shape's axes of length 1."""
    own = tuple(
        stride for stride, length in zip(access.strides, shape, strict=False) if length != 1
    )
    return access.with_strides(own + access.strides[len(shape) :])


def _can_overwrite(old: Node, new: Node, groups: Sequence[Group]) -> bool:
    """Whether the new value can replace the old as it is made: nothing needs the old one later."""
    for group in reversed(groups):
        anchor = group.anchor
        # A sum of windows computes its terms itself, so it reads more than its inputs.
        if anchor and (anchor.op is overlap_add or old in map(owner, anchor.inputs)):
            break
        readers = [node for node in group.members if not node.op.sums_examples(node)]
        reads = [source for node in readers for source in node.inputs if owner(source) is old]
        if plain(new) in group.members:
            return all(
                plain(source) is old and domain_of(source) == group.domain for source in reads
            )
        if reads:
            break
    return False
