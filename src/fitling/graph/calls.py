"""A function that is called as it is, as two primitives. Only the NumPy engine runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from fitling.graph.node import FLOAT64, PRIMITIVES, Array, Node, Primitive, Shape
from fitling.graph.reductions import contract


class Source(Protocol):
    shape: Shape
    """Of what the function gives for one point."""

    def values(self, positions: Array, theta: Array) -> Array: ...

    def slopes(self, positions: Array, theta: Array) -> Array:
        """With one more axis, last, for θ."""


class _Call(Primitive):
    """For the point at a position, and θ as one vector."""

    attributes = ("source",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        del PRIMITIVES[name]  # No file can name it.

    def __call__(self, position: Node, theta: Node, source: Source) -> Node:
        shape = source.shape + (theta.shape if self is _call_slopes else ())
        return self.node((position, theta), (source,), shape, FLOAT64)

    def numpy(self, node: Node) -> Callable[..., Array]:
        compute = node.attrs[0].slopes if self is _call_slopes else node.attrs[0].values
        return lambda positions, thetas: compute(positions, thetas[0])

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        axes = range(node.ndim)
        return contract(cotangent, self._slopes(node), axes, [*axes, "θ"], ["θ"])

    def pushforward(self, node: Node, tangent: Node, position: int) -> Node:
        axes = range(node.ndim)
        return contract(self._slopes(node), tangent, [*axes, "θ"], ["θ"], axes)

    def _slopes(self, node: Node) -> Node:
        return _call_slopes(node.inputs[0], node.inputs[1], node.attrs[0])


call, _call_slopes = _Call("call"), _Call("call slopes")
