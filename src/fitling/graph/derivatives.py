"""Reverse-mode derivatives, built in the same graph as the function."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.lookup import scatter_add
from fitling.graph.node import BOOL, Node, constant, downstream, in_order, number_in
from fitling.graph.reductions import contract, reduce, total
from fitling.graph.traced import Traced, lift
from fitling.graph.views import assemble, broadcast, reshape, spread


def gradients(output: Node, inputs: Sequence[Node], seed: Node | None = None) -> list[Node]:
    """The gradient of `seed` times the output, summed over examples if it is per example."""
    seed = constant(1, output.dtype) if seed is None else seed
    return pull_back({output: seed}, inputs, sum_examples=True)


def jacobian_row(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The gradient of one example's output."""
    return pull_back({output: constant(1, output.dtype)}, inputs, sum_examples=False)


def pull_back(
    seeds: Mapping[Node, Node], inputs: Sequence[Node], *, sum_examples: bool
) -> list[Node]:
    """The cotangents of the inputs, given those of some outputs."""
    order = in_order(seeds, stop_at=inputs)
    varying = downstream(order, inputs)
    # What reaches a node from per-example uses is kept apart until it has been totalled.
    parts: dict[Node, list[Node]] = defaultdict(list)
    parts_by_example: dict[Node, list[Node]] = defaultdict(list)
    for node, seed in seeds.items():
        parts[node].append(broadcast(seed, node.shape))

    def cotangent_of(node: Node) -> Node | None:
        collected = parts[node] + _totals(parts_by_example[node])
        return _added(collected) if collected else None

    for node in reversed(order):
        if node not in varying or (cotangent := cotangent_of(node)) is None:
            continue
        for position, source in enumerate(node.inputs):
            if source not in varying or source.dtype.kind != "f":
                continue
            if (part := _pullback(node, cotangent, position)) is not None:
                crosses = sum_examples and node.per_example and not source.per_example
                (parts_by_example if crosses else parts)[source].append(_unstretched(part, source))
    return [cotangent_of(node) or broadcast(constant(0, node.dtype), node.shape) for node in inputs]


def _pullback(node: Node, cotangent: Node, position: int) -> Node | None:
    if not isinstance(node.op, ew.Elementwise):
        return node.op.pullback(node, cotangent, position)
    if node.op.partials is None:
        if node.op.expansion:
            raise FitlingError(f"Fitling has no derivative for {node.op.name}.")
        return None
    result = Traced(node)
    slope = node.op.partials(result, *map(result.like, node.inputs))[position]
    if slope is None:
        return None
    return ew.cast(_times(cotangent, lift(slope, result).node), node.inputs[position].dtype)


def _times(cotangent: Node, slope: Node) -> Node:
    if slope.dtype == BOOL:
        return ew.where(slope, cotangent, constant(0, cotangent.dtype))
    if number_in(slope) == -1:
        return ew.negative(cotangent)
    if any(map(_is_ordinary_constant, (cotangent, slope))):
        return ew.multiply(cotangent, slope)
    return ew.chain(cotangent, slope)


def _is_ordinary_constant(node: Node) -> bool:
    """Neither zero nor infinite, so a product with it needs no guard."""
    return 0 < abs(number_in(node) or 0) < float("inf")


def _unstretched(part: Node, source: Node) -> Node:
    """Sums the axes along which the source was broadcast."""
    stretched = tuple(k for k, length in enumerate(source.shape) if length < part.shape[k])
    return reshape(reduce(part, "add", stretched), source.shape)


def _totals(parts: list[Node]) -> list[Node]:
    fusing = [part for part in parts if part.op in (contract, scatter_add)]
    others = [spread(part) for part in parts if part.op not in (contract, scatter_add)]
    return [total(part) for part in fusing + ([_added(others)] if others else [])]


def _added(parts: list[Node]) -> Node:
    # Unpacking an array gives one part for each element. Adding those as whole arrays is quadratic.
    slices = [part for part in parts if part.op is assemble]
    if len(slices) > 1:
        pieces = [piece for part in slices for piece in part.inputs]
        regions = tuple(region for part in slices for region in part.attrs[1])
        parts = [part for part in parts if part.op is not assemble]
        parts.append(assemble(*pieces, shape=slices[0].shape, regions=regions))
    return functools.reduce(ew.add, parts)
