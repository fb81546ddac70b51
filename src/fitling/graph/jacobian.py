"""All the slopes of one example's outputs, in as few passes as their shape allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fitling.graph.derivatives import pull_back
from fitling.graph.forward import push_forward
from fitling.graph.lookup import take
from fitling.graph.node import FLOAT64, Node, constant, downstream, in_order
from fitling.graph.recurrence import scanned
from fitling.graph.traced import Tensor, Traced, converted

_MOST_UNROLLED_PASSES = 8


def jacobian(output: Node, inputs: Sequence[Node], *beside: Tensor) -> Tensor:
    """In float64, a row for each number in the output, and a column for each in the inputs.

    Arrays of the output's shape may stand `beside` it, as more columns.
    """
    sizes = [node.size for node in inputs]

    def row(seed: Tensor, *more: Tensor) -> Tensor:
        slopes = pull_back({output: seed.reshape(output.shape).node}, inputs, sum_examples=False)
        return np.concatenate([*(converted(Traced(s), FLOAT64) for s in slopes), *more], axis=None)

    def with_columns(matrix: Tensor) -> Tensor:
        return np.concatenate([matrix, *(values.reshape(-1, 1) for values in beside)], axis=1)

    if output.size > sum(sizes) or _reads_a_computed_table(output, inputs):
        columns = [columns_by(output, inputs, node) for node in inputs]
        return with_columns(np.concatenate(columns, axis=1))
    if output.size == 1:
        return row(Traced(constant(1, output.dtype)), *beside)[None]
    return with_columns(_for_each_axis(row, output.size, output))


def _reads_a_computed_table(output: Node, inputs: Sequence[Node]) -> bool:
    """Backwards, each example would go through the whole table's computation on its own."""
    order = in_order([output], stop_at=inputs)
    varying, size = downstream(order, inputs), sum(node.size for node in inputs)
    tables = [node.inputs[0] for node in order if node.op is take and node.per_example]
    return any(t in varying and not t.per_example and t.size > size for t in tables)


def columns_by(output: Node, inputs: Sequence[Node], moved: Node) -> Tensor:
    """Those of one input. Each is a pass forwards, through only what that input reaches."""

    def column(direction: Tensor) -> Tensor:
        (change,) = push_forward([output], {moved: direction.reshape(moved.shape).node}, inputs)
        return converted(Traced(change), FLOAT64).flatten()

    return _for_each_axis(column, moved.size, moved).T


def _for_each_axis(function: Callable[[Tensor], Tensor], count: int, like: Node) -> Tensor:
    """The function's results on each of `count` unit vectors, stacked."""
    if count <= _MOST_UNROLLED_PASSES:
        return np.stack([function(Traced(constant(unit, like.dtype))) for unit in np.eye(count)])
    positions = Traced(constant(np.arange(count), like.dtype))

    def step(_: Sequence[Node], slices: Sequence[Node]) -> tuple[list[Node], ...]:
        return [], [function(converted(positions == Traced(slices[0]), like.dtype)).node], []

    return Traced(scanned(step, [], [positions.node], reverse=False)[0])  # type: ignore[arg-type]
