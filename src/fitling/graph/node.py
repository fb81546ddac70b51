"""Nodes, the values of a traced function, and the primitives that make them."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fitling.errors import FitlingError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
BYTE: DType = np.dtype(np.uint8)
"""Only a column of the data has this type, and only a cast reads it."""
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

MOST_ELEMENTS = 2**28
"""The largest array in a graph. It keeps every offset within 32 bits."""

MOST_AXES = 16

PRIMITIVES: dict[str, Primitive] = {}
_DEPTH = operator.attrgetter("depth")


class Node:
    """One value in a graph: either *shared*, or different for each example.

    Equal computations are the same object, so `is` compares whole graphs.
    """

    __slots__ = (
        "__weakref__",
        "attrs",
        "depth",
        "dtype",
        "inputs",
        "op",
        "per_example",
        "shape",
        "size",
    )

    op: Primitive
    inputs: tuple[Node, ...]
    attrs: tuple[Any, ...]
    shape: Shape
    size: int
    dtype: DType
    per_example: bool
    depth: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def rebuilt_on(self, inputs: Sequence[Node]) -> Node:
        """The same operation on other inputs."""
        return self.op(*inputs, **dict(zip(self.op.attributes, self.attrs, strict=True)))

    def __repr__(self) -> str:
        return show([self])


_living_nodes: dict[tuple[Any, ...], Any] = {}
"""A weak reference to each node, by what it computes. A node that dies removes its entry."""


class Primitive:
    """An operation that every engine knows.

    Calling it checks its inputs, simplifies, and returns a node. Nothing else makes nodes, so a
    graph that was read from a file is as sound as a traced one.
    """

    attributes: ClassVar[tuple[str, ...]] = ()
    folds: ClassVar[bool] = True
    """Whether it may be computed at once when all its inputs are constants."""

    def __init__(self, name: str) -> None:
        self.name = name
        PRIMITIVES[name] = self

    def __call__(self, *inputs: Any, **attrs: Any) -> Node:
        raise NotImplementedError

    def numpy(self, node: Node) -> Callable[..., Array]:
        """The node as a NumPy function. Arrays gain a leading axis: examples, or 1 if shared."""
        raise NotImplementedError

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        """What the node's cotangent adds to that of its input at this position."""
        raise NotImplementedError

    def pushforward(self, node: Node, tangent: Node, position: int) -> Node | None:
        """What the tangent of the input at this position adds to the node's. Most are linear."""
        return node.rebuilt_on([*node.inputs[:position], tangent, *node.inputs[position + 1 :]])

    def sums_examples(self, node: Node) -> bool:
        """Whether the node is a total over the examples of a batch."""
        return not node.per_example and any(source.per_example for source in node.inputs)

    def node(
        self,
        inputs: tuple[Node, ...],
        attrs: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        per_example: bool | None = None,
    ) -> Node:
        # A node keeps its inputs alive, so their ids are unique for as long as its entry lasts.
        key = (self, attrs, *map(id, inputs))
        if (reference := _living_nodes.get(key)) and (known := reference()):
            return known
        if shape:
            check_shape(shape)
        node = Node()
        node.op, node.inputs, node.attrs, node.shape, node.dtype = self, inputs, attrs, shape, dtype
        node.size = math.prod(shape)
        node.per_example, node.depth, foldable = False, 0, bool(inputs) and not per_example
        for source in inputs:
            node.per_example |= source.per_example
            if source.depth >= node.depth:
                node.depth = source.depth + 1
            foldable &= source.op is constant
        if per_example is not None:
            node.per_example = per_example
        if foldable and self.folds and node.size <= max(source.size for source in inputs):
            with np.errstate(all="ignore"):
                folded = self.numpy(node)(*(value_of(source)[None] for source in inputs))
            return constant(folded[0], dtype)
        # Where two threads make the same node at once, both must get the first.
        reference = weakref.ref(node, functools.partial(_living_nodes.pop, key))
        return _living_nodes.setdefault(key, reference)() or node


def check_shape(shape: Shape) -> None:
    if min(shape) < 1:
        raise FitlingError(f"An array of shape {shape} is empty. Check the slice or the data.")
    if len(shape) > MOST_AXES or math.prod(shape) > MOST_ELEMENTS:
        raise FitlingError(
            f"An array of shape {shape} is too large: the limits are {MOST_ELEMENTS:,} elements "
            f"and {MOST_AXES} axes."
        )


class _Placeholder(Primitive):
    """A value that is given when the graph runs: a column of the data, or a parameter."""

    attributes = ("name", "shape", "dtype", "per_example")

    def __call__(
        self, name: str, shape: Shape, dtype: DTypeLike, per_example: bool = False
    ) -> Node:
        kind = np.dtype(dtype)
        return self.node((), (name, shape, kind, per_example), shape, kind, per_example)


class _Constant(Primitive):
    attributes = ("bytes", "shape", "dtype")

    def __call__(self, value: Any, dtype: DTypeLike) -> Node:
        array = np.asarray(value, dtype)
        return self.node((), (array.tobytes(), array.shape, array.dtype), array.shape, array.dtype)


placeholder = _Placeholder("placeholder")
constant = _Constant("constant")


def value_of(node: Node) -> Array:
    """The array that a constant holds."""
    return np.ndarray(node.shape, node.dtype, node.attrs[0])


def number_in(node: Node) -> float | None:
    """The node's value if it is a single constant number."""
    is_number = node.op is constant and len(node.attrs[0]) == node.dtype.itemsize
    return _number(node.attrs[0], node.dtype) if is_number else None


@functools.lru_cache(maxsize=1024)
def _number(data: bytes, dtype: DType) -> float:
    return np.frombuffer(data, dtype).item()


def in_order(outputs: Iterable[Node], stop_at: Iterable[Node] = ()) -> list[Node]:
    """All that the outputs depend on, inputs first.

    The deepest input of a node comes first, so that a value is made just before it is needed.
    """
    order: list[Node] = []
    seen = set(stop_at)
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, inputs_are_done = stack.pop()
        if inputs_are_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            sources = sorted(node.inputs, key=_DEPTH) if len(node.inputs) > 1 else node.inputs
            stack += [(source, False) for source in sources if source not in seen]
    return order


def downstream(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of the ordered nodes that depend on one."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The outputs, computed from other values."""
    new = dict(replacements)
    for node in in_order(outputs, stop_at=replacements):
        if any(source in new for source in node.inputs):
            new[node] = node.rebuilt_on([new.get(source, source) for source in node.inputs])
    return [new.get(node, node) for node in outputs]


def show(outputs: Sequence[Node]) -> str:
    """The graph as text, one operation on a line."""
    names: dict[Node, str] = {}
    lines: list[str] = []
    for node in in_order(outputs):
        if node.op is placeholder:
            names[node] = node.attrs[0]
        elif node.op is constant:
            names[node] = f"{number_in(node):g}" if node.size == 1 else f"constant{node.shape}"
        else:
            names[node] = f"v{len(lines)}"
            arguments = [names[source] for source in node.inputs]
            arguments += [f"{k}={v}" for k, v in zip(node.op.attributes, node.attrs, strict=True)]
            kind = f"{node.dtype}{list(node.shape)}{' per example' * node.per_example}"
            lines.append(f"{names[node]} = {node.op.name}({', '.join(arguments)})  # {kind}")
    return "\n".join([*lines, "return " + ", ".join(names[node] for node in outputs)])
