"""All the slopes of one example's outputs, in as few passes as their shape allows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from fitling.graph.derivatives import pull_back
from fitling.graph.node import FLOAT64, Node, constant, placeholder, substitute
from fitling.graph.recurrence import scanned, zeros_like
from fitling.graph.traced import Tensor, Traced, converted
from fitling.graph.views import spread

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

    if output.size == 1:
        return row(Traced(constant(1, output.dtype)), *beside)[None]
    if output.size <= sum(sizes):
        return with_columns(_for_each_axis(row, output.size, output))

    # The backward pass is linear in its seed, so its own backward pass runs forwards.
    seed = placeholder("seed of a jacobian", output.shape, output.dtype, output.per_example)
    slopes = pull_back({output: seed}, inputs, sum_examples=False)
    any_seed = spread(zeros_like(seed)) if seed.per_example else zeros_like(seed)
    ends = list(itertools.accumulate(sizes))

    def column(direction: Tensor) -> Tensor:
        along: Tensor = sum(
            np.sum(Traced(slope).flatten() * direction[end - slope.size : end])
            for slope, end in zip(slopes, ends, strict=True)
        )
        (change,) = pull_back({along.node: constant(1, along.dtype)}, [seed], sum_examples=False)
        (change,) = substitute([change], {seed: any_seed})
        return converted(Traced(change), FLOAT64).flatten()

    return with_columns(_for_each_axis(column, sum(sizes), output).T)


def _for_each_axis(function: Callable[[Tensor], Tensor], count: int, like: Node) -> Tensor:
    """The function's results on each of `count` unit vectors, stacked."""
    if count <= _MOST_UNROLLED_PASSES:
        return np.stack([function(Traced(constant(unit, like.dtype))) for unit in np.eye(count)])
    positions = Traced(constant(np.arange(count), like.dtype))

    def step(_: Sequence[Node], slices: Sequence[Node]) -> tuple[list[Node], ...]:
        return [], [function(converted(positions == Traced(slices[0]), like.dtype)).node], []

    return Traced(scanned(step, [], [positions.node], reverse=False)[0])  # type: ignore[arg-type]
