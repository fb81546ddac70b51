"""Whether a computation treats each number of an array on its own."""

from __future__ import annotations

import math

from fitling.graph.elementwise import Elementwise
from fitling.graph.node import Node, in_order
from fitling.graph.reductions import contract, reduce
from fitling.graph.views import assemble, broadcast, cut, detach, reshape, spread, transpose


def is_pointwise(result: Node, x: Node) -> bool:
    """Whether each number of the result depends on the same number of x, and on no other."""
    axes = (axis for axis, length in enumerate(x.shape) if length > 1)
    return result.shape == x.shape and all(_followed(result, x, axis) == axis for axis in axes)


def _followed(result: Node, x: Node, axis: int) -> int | None:
    """The result's axis that stands for this one of x. None if its positions mix on the way."""
    axes: dict[Node, int | None] = {x: axis}
    for node in in_order([result], stop_at=[x]):
        if found := {_passed(node, k, axes[s]) for k, s in enumerate(node.inputs) if s in axes}:
            own = found.pop() if len(found) == 1 else None
            axes[node] = own if own is not None and node.shape[own] == x.shape[axis] else None
    return axes.get(result, axis)


def _passed(node: Node, position: int, axis: int | None) -> int | None:
    """The node's axis that this one of an input becomes."""
    op, attrs, shape = node.op, node.attrs, node.inputs[position].shape
    if axis is None or isinstance(op, Elementwise) or op in (broadcast, detach, spread):
        return axis
    if op in (cut, assemble):
        region = attrs[0] if op is cut else attrs[1][position]
        return axis if region[axis][:2] == (0, 1) else None
    if op is reshape:
        starts = [
            k for k in range(node.ndim) if math.prod(node.shape[:k]) == math.prod(shape[:axis])
        ]
        return max(starts, default=None)
    if op is contract:
        label, kept = attrs[position][axis], attrs[2]
    elif op is reduce:
        label, kept = axis, [k for k in range(len(shape)) if k not in attrs[1]]
    else:
        label, kept = axis, attrs[0] if op is transpose else ()
    return kept.index(label) if label in kept else None
