"""Reverse-mode derivatives, built in the same graph as the function."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fitling.graph import elementwise as ew
from fitling.graph.lookup import scatter_add
from fitling.graph.node import BOOL, Node, constant, downstream, in_order, number_in, substitute
from fitling.graph.recurrence import Nodes, scan_result, scanned, zeros_like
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
    of_results: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node, seed in seeds.items():
        parts[node].append(broadcast(seed, node.shape))

    def cotangent_of(node: Node) -> Node | None:
        collected = parts[node] + _totals(parts_by_example[node])
        return added_up(collected) if collected else None

    for node in reversed(order):
        if node.op is scan_result and node in varying and (cotangent := cotangent_of(node)):
            of_results[node.inputs[0]][node.attrs[0]] = cotangent
            continue
        if node in of_results:
            for source, share in _pull_back_scan(node, of_results[node], varying, sum_examples):
                crosses = sum_examples and share.per_example and not source.per_example
                (parts_by_example if crosses else parts)[source].append(share)
        if node not in varying or (cotangent := cotangent_of(node)) is None:
            continue
        for position, source in enumerate(node.inputs):
            if source not in varying or source.dtype.kind != "f":
                continue
            if (part := _pullback(node, cotangent, position)) is not None:
                crosses = sum_examples and node.per_example and not source.per_example
                (parts_by_example if crosses else parts)[source].append(_unstretched(part, source))
    return [cotangent_of(node) or zeros_like(node) for node in inputs]


def _pull_back_scan(
    loop: Node, cotangents: Mapping[int, Node], varying: set[Node], sum_examples: bool
) -> list[tuple[Node, Node]]:
    """A scan the other way. It computes again whatever was not kept of each step."""
    body, reverse = loop.attrs
    value = dict(zip(body.placeholders, loop.inputs, strict=True))
    sliced, captured = (
        [n for n in names if value[n] in varying and n.dtype.kind == "f"]
        for names in (body.sliced, body.captured)
    )
    # A shared value's slope is totalled as the steps go. Any other is carried along and added to.
    totalled = [
        name for name in captured if sum_examples and loop.per_example and not name.per_example
    ]
    gathered = [name for name in captured if name not in totalled]
    count, seeded = len(body.carried), [k for k in cotangents if body.is_stack(k)]
    terms: list[tuple[Node, Node]] = []

    def step(carried: Nodes, slices: Nodes) -> tuple[list[Node], list[Node], list[Node]]:
        own = body.carried + body.sliced
        stand_ins = value | dict(zip(own, slices, strict=False))
        results = substitute(body.results, stand_ins)
        seeds: dict[Node, list[Node]] = defaultdict(list)
        for k, seed in (
            *enumerate(carried[:count]),
            *zip(seeded, slices[len(own) :], strict=False),
        ):
            seeds[results[k]].append(seed)
        wanted = [*body.carried, *sliced, *gathered, *totalled]
        found = pull_back(
            {n: added_up(s) for n, s in seeds.items()},
            [stand_ins[n] for n in wanted],
            sum_examples=bool(totalled),
        )
        kept = zip(
            results[len(body.outputs) + count :], slices[len(own) + len(seeded) :], strict=True
        )
        slope = dict(zip(wanted, substitute(found, dict(kept)), strict=True))
        terms[:] = [(name, term) for name in totalled for term in _terms(slope[name])]
        added = [
            ew.add(so_far, slope[name])
            for so_far, name in zip(carried[count:], gathered, strict=True)
        ]
        return (
            [*(slope[name] for name in body.carried), *added],
            [slope[name] for name in sliced],
            list({term: None for _, term in terms}),
        )

    starts = [cotangents.get(k) or zeros_like(name) for k, name in enumerate(body.carried)]
    history = [scan_result(loop, k) for k in range(len(body.outputs), len(body.results))]
    arrays = [*history[:count], *(value[name] for name in body.sliced)]
    arrays += [*(cotangents[k] for k in seeded), *history[count:]]
    results = scanned(step, [*starts, *map(zeros_like, gathered)], arrays, not reverse)
    names = [*body.carried, *gathered, *sliced]
    sums = dict(zip({term: None for _, term in terms}, results[len(names) :], strict=True))
    parts = [*zip(names, results, strict=False), *((name, sums[term]) for name, term in terms)]
    return [(value[name], part) for name, part in parts]


def _terms(slope: Node) -> list[Node]:
    """The totals that a shared value's slope adds up."""
    if slope.op is ew.add:
        return [term for source in slope.inputs for term in _terms(source)]
    return [slope] if slope.op.sums_examples(slope) else []


def _pullback(node: Node, cotangent: Node, position: int) -> Node | None:
    if not isinstance(node.op, ew.Elementwise):
        return node.op.pullback(node, cotangent, position)
    if (slope := slopes_of(node)[position]) is None:
        return None
    return ew.cast(times(cotangent, slope), node.inputs[position].dtype)


def slopes_of(node: Node) -> list[Node | None]:
    """An elementwise node's derivative by each of its inputs."""
    assert isinstance(node.op, ew.Elementwise)
    if node.op.partials is None:
        return [None] * len(node.inputs)
    result = Traced(node)
    slopes = node.op.partials(result, *map(result.like, node.inputs))
    return [None if slope is None else lift(slope, result).node for slope in slopes]


def times(cotangent: Node, slope: Node) -> Node:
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
    return [total(part) for part in fusing + ([added_up(others)] if others else [])]


def added_up(parts: list[Node]) -> Node:
    # Unpacking an array gives one part for each element. Adding those as whole arrays is quadratic.
    slices = [part for part in parts if part.op is assemble]
    if len(slices) > 1:
        pieces = [piece for part in slices for piece in part.inputs]
        regions = tuple(region for part in slices for region in part.attrs[1])
        parts = [part for part in parts if part.op is not assemble]
        parts.append(assemble(*pieces, shape=slices[0].shape, regions=regions))
    return functools.reduce(ew.add, parts)
