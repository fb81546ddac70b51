"""Primitives that combine many elements: `reduce`, `contract` and the total over examples."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.lookup import scatter_add
from fitling.graph.node import Array, Node, Primitive, Shape, constant
from fitling.graph.views import broadcast, reshape, spread, transpose

IDENTITIES = {"add": 0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}


class _Reduce(Primitive):
    attributes = ("combine", "axes")

    def __call__(self, x: Node, combine: str, axes: Shape) -> Node:
        if combine not in IDENTITIES or x.dtype.kind != "f" or not set(axes) <= set(range(x.ndim)):
            raise FitlingError(f"Cannot {combine} along the axes {axes} of shape {x.shape}.")
        axes = tuple(sorted(set(axes)))
        shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
        if math.prod(shape) == x.size:
            return reshape(x, shape)
        return self.node((x,), (combine, axes), shape, x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        combine, axes = getattr(np, node.attrs[0]).reduce, tuple(a + 1 for a in node.attrs[1])
        return lambda x: combine(x, axes)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        (x,), (combine, axes) = node.inputs, node.attrs
        upright = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
        cotangent, zero, one = (
            reshape(cotangent, upright),
            constant(0, x.dtype),
            constant(1, x.dtype),
        )

        def along(values: Node, how: str) -> Node:
            return reshape(reduce(values, how, axes), upright)

        if combine == "add":
            return broadcast(cotangent, x.shape)
        if combine == "multiply":
            # Each slope is the product of the other factors, which may include zeros.
            is_zero = ew.equal(x, zero)
            zeros, factors = ew.cast(is_zero, x.dtype), ew.where(is_zero, one, x)
            others = ew.divide(along(factors, "multiply"), factors)
            return ew.where(ew.equal(along(zeros, "add"), zeros), ew.chain(cotangent, others), zero)
        wins = ew.equal(x, reshape(node, upright))
        return ew.where(wins, ew.divide(cotangent, along(ew.cast(wins, x.dtype), "add")), zero)

    def pushforward(self, node: Node, tangent: Node, position: int) -> Node:
        if node.attrs[0] != "add":
            ones = broadcast(constant(1, node.dtype), node.shape)
            tangent = ew.chain(tangent, self.pullback(node, ones, position))
        return self(tangent, "add", node.attrs[1])


class _Contract(Primitive):
    """Sums of products of two arrays, with their axes labelled as in einsum.

    Every label stands in at least two of `left`, `right` and `result`, and once in each.
    """

    attributes = ("left", "right", "result", "over_examples")

    def __call__(
        self,
        a: Node,
        b: Node,
        left: Sequence[Hashable],
        right: Sequence[Hashable],
        result: Sequence[Hashable],
        over_examples: bool = False,
    ) -> Node:
        (a, left), (b, right) = _untransposed(a, left), _untransposed(b, right)
        lengths = dict(zip(left, a.shape, strict=True))
        labels = [*left, *right, *result]
        if (
            any(lengths.setdefault(k, n) != n for k, n in zip(right, b.shape, strict=True))
            or any(len(set(part)) != len(part) for part in (left, right, result))
            or any(labels.count(label) < 2 for label in labels)
            or a.dtype != b.dtype
            or a.dtype.kind != "f"
        ):
            raise FitlingError(f"The shapes {a.shape} and {b.shape} do not line up for a product.")
        number = {label: index for index, label in enumerate(lengths)}
        numbered = (tuple(number[label] for label in part) for part in (left, right, result))
        shape = tuple(lengths[label] for label in result)
        if over_examples:
            return self.node((spread(a), spread(b)), (*numbered, True), shape, a.dtype, False)
        return self.node((a, b), (*numbered, False), shape, a.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        """One matmul, in which the examples are one more label, -1."""
        (a, b), (left, right, result, _) = node.inputs, node.attrs
        lengths = dict(zip((*left, *right), (*a.shape, *b.shape), strict=True))
        in_a, in_b, in_result = (
            (-1,) * n.per_example + labels for n, labels in ((a, left), (b, right), (node, result))
        )
        if -1 in in_b and -1 not in in_a:
            swapped = self.numpy(self(b, a, right, left, result))
            return lambda x, y: swapped(y, x)
        batch = [k for k in in_a if k in in_b and k in in_result]
        summed = [k for k in in_a if k not in in_result]
        rows, columns = [k for k in in_a if k not in in_b], [k for k in in_b if k not in in_a]

        def sizes(*groups: Sequence[int]) -> Shape:
            return tuple(-1 if -1 in g else math.prod(lengths[k] for k in g) for g in groups)

        def order(have: Sequence[int], want: Sequence[int]) -> Shape:
            """A shared array's leading axis of length 1 stays in front."""
            return (
                tuple(map(have.index, want))
                if -1 in have
                else (0, *(have.index(k) + 1 for k in want))
            )

        a_order, b_order = order(in_a, batch + rows + summed), order(in_b, batch + summed + columns)
        stacked = [batch] if batch else []
        a_shape, b_shape = sizes(*stacked, rows, summed), sizes(*stacked, summed, columns)
        made = batch + rows + columns
        made_shape = (1,) * (-1 not in made) + sizes(*([k] for k in made))
        result_order = order(made, in_result)

        def multiply(x: Array, y: Array) -> Array:
            product = x.transpose(a_order).reshape(a_shape) @ y.transpose(b_order).reshape(b_shape)
            return np.asarray(product).reshape(made_shape).transpose(result_order)

        return multiply

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        labels, other = node.attrs, 1 - position
        return self(cotangent, node.inputs[other], labels[2], labels[other], labels[position])


def terms_in_sum(product: Node) -> int:
    """How many products a `contract` adds up for each element of one example's result."""
    left, _, result, _ = product.attrs
    return math.prod(
        n for n, k in zip(product.inputs[0].shape, left, strict=True) if k not in result
    )


def _untransposed(x: Node, labels: Sequence[Hashable]) -> tuple[Node, Sequence[Hashable]]:
    """Moves a transpose into the labels, so that a gradient is made in its parameter's layout."""
    if x.op is not transpose:
        return x, labels
    return x.inputs[0], [labels[x.attrs[0].index(axis)] for axis in range(x.ndim)]


class _Total(Primitive):
    """The sum over a batch's examples. It fuses into a product or a scatter."""

    def __call__(self, x: Node) -> Node:
        if x.dtype.kind != "f":
            raise FitlingError(f"Cannot total values of type {x.dtype}.")
        if x.op is contract and not x.attrs[-1]:
            return contract(x.inputs[0], x.inputs[1], *x.attrs[:-1], over_examples=True)  # type: ignore[misc]
        if x.op is scatter_add and not x.attrs[-1]:
            return scatter_add(x.inputs[0], x.inputs[1], x.attrs[0], over_examples=True)
        return self.node((spread(x),), (), x.shape, x.dtype, per_example=False)

    def numpy(self, node: Node) -> Callable[..., Array]:
        # NumPy sums pairwise only along a contiguous axis, so long float32 columns would drift.
        dtype = node.dtype
        return lambda x: np.add.reduce(x, 0, np.float64, keepdims=True).astype(dtype, copy=False)


reduce = _Reduce("reduce")
contract = _Contract("contract")
total = _Total("total")
