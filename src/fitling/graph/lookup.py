"""Indexing by values that are known only when the graph runs: `take`, and its reverse."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array, Node, Primitive
from fitling.graph.views import spread


def bad_index() -> FitlingError:
    return FitlingError(
        "An index in the model is out of range, or is not a whole number. Check the data that "
        "serve as indices (class labels, categories) against the length of the array they index."
    )


def _checked(index: Array, length: int) -> Array:
    if not np.all((index >= -length) & (index < length) & (index == np.trunc(index))):
        raise bad_index()
    return index.astype(np.intp)


def _example_numbers(count: int, index: Array) -> Array:
    return np.arange(count).reshape((-1,) + (1,) * (index.ndim - 1))


class _Take(Primitive):
    """`table[index]`. An index is a whole number of any type, and may count from the end."""

    def __call__(self, table: Node, index: Node) -> Node:
        if not table.shape or index.dtype.kind == "b":
            raise FitlingError(f"Cannot index the shape {table.shape} with {index.dtype}.")
        return self.node((table, index), (), index.shape + table.shape[1:], table.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        length = node.inputs[0].shape[0]
        return lambda table, at: table[_example_numbers(len(table), at), _checked(at, length)]

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        table, index = node.inputs
        return None if position else scatter_add(cotangent, index, table.shape[0])

    def pushforward(self, node: Node, tangent: Node, position: int) -> Node | None:
        return None if position else self(tangent, node.inputs[1])


class _ScatterAdd(Primitive):
    """A table of zeros, with each of the values added to the row that its index names."""

    attributes = ("length", "over_examples")

    def __call__(self, values: Node, index: Node, length: int, over_examples: bool = False) -> Node:
        kinds_suit = values.dtype.kind == "f" and index.dtype.kind != "b"
        if values.shape[: index.ndim] != index.shape or not kinds_suit:
            raise FitlingError(f"Cannot scatter the shape {values.shape} by {index.shape}.")
        shape = (length, *values.shape[index.ndim :])
        if over_examples:
            return self.node((spread(values), index), (length, True), shape, values.dtype, False)
        return self.node((values, index), (length, False), shape, values.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        shape, per_example = node.shape, node.per_example

        def scatter(values: Array, index: Array) -> Array:
            examples = max(len(values), len(index))
            table = np.zeros((examples if per_example else 1, *shape), values.dtype)
            rows = np.broadcast_to(_checked(index, shape[0]), (examples, *index.shape[1:]))
            np.add.at(table, (_example_numbers(len(table), index), rows), values)
            return table

        return scatter

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        return None if position else take(cotangent, node.inputs[1])


take = _Take("take")
scatter_add = _ScatterAdd("scatter_add")
