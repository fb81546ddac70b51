"""Blocks: a function together with the shapes of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fitling.errors import FitlingError, check_count
from fitling.graph.node import FLOAT32, Shape, placeholder
from fitling.graph.numpy_shapes import take
from fitling.graph.traced import contains_traced
from fitling.graph.tracing import trace
from fitling.models.chance import with_chance
from fitling.pickling import Immutable

Activation = Callable[[Any], Any]


class Block(Immutable):
    """`function(x, *parameters)`, and `shapes(input_shape) -> {name: shape}` for its parameters.

    A block is called like any model: `block(x, *theta)`.
    """

    def __init__(
        self, function: Callable[..., Any], shapes: Callable[[Shape], Mapping[str, Any]]
    ) -> None:
        if not (callable(function) and callable(shapes)):
            raise FitlingError(
                "A block takes two functions, as in "
                "fl.Block(lambda x, w: w * x, lambda shape: {'w': shape})."
            )
        self.function, self._shapes = function, shapes
        code = getattr(function, "__code__", None)
        self._argument_names = set(
            code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
        )

    def shapes(self, input_shape: Shape) -> dict[str, Shape]:
        """The shape of each parameter, in the order of θ, for one example of this shape."""
        given = self._shapes(tuple(input_shape))
        return {name: tuple(map(int, np.atleast_1d(shape))) for name, shape in given.items()}

    def __call__(self, x: Any, *theta: Any) -> Any:
        names = list(self.shapes(np.shape(x)))
        if len(theta) != len(names):
            raise FitlingError(f"The block takes the parameters {names}, but got {len(theta)}.")
        if names and set(names) <= self._argument_names:
            return self.function(x, **dict(zip(names, theta, strict=True)))
        return self.function(x, *theta)

    def output_shape(self, input_shape: Shape) -> Shape:
        parameters = [placeholder(*item, FLOAT32) for item in self.shapes(input_shape).items()]
        x = placeholder("x", input_shape, FLOAT32, per_example=True)
        return trace(self, [x, *parameters], once=True).shape


def as_block(part: Block | Activation) -> Block:
    if not callable(part):
        raise FitlingError(f"{part!r} is neither a block nor a function of one array.")
    return part if isinstance(part, Block) else Block(part, lambda shape: {})


def activated(x: Any, activation: Activation | None) -> Any:
    return x if activation is None else activation(x)


def check_activation(activation: Any) -> None:
    if activation is not None and not callable(activation):
        raise FitlingError(f"An activation is a function, such as fl.relu, not {activation!r}.")


def dense(width: int, activation: Activation | None = None) -> Block:
    """activation(W @ x + b) along the last axis, with W shaped (width, inputs)."""
    check_count("A layer's width", width)
    check_activation(activation)
    return Block(
        lambda x, W, b: activated(np.atleast_1d(x) @ W.T + b, activation),
        lambda shape: {"W": (width, shape[-1] if shape else 1), "b": (width,)},
    )


def dropout(rate: float) -> Block:
    """In training, zeroes this share of the values and scales up the rest. Otherwise nothing."""
    if not 0 <= rate < 1:
        raise FitlingError(f"A dropout rate lies from 0 up to but not including 1, not at {rate}.")

    def drop(x: Any) -> Any:
        dropped = with_chance(rate, np.shape(x)) if rate else None
        return x if dropped is None else np.where(dropped, 0, x * (1 / (1 - rate)))

    return as_block(drop)


def embedding(count: int, width: int) -> Block:
    """A learnt vector for each whole number below `count`. It adds a last axis of this width."""
    check_count("An embedding's count", count)
    check_count("An embedding's width", width)
    return Block(
        # A negative number would count from the end, so it is sent out of range instead.
        lambda x, table: lookup(table, np.where(np.less(x, 0), count, x)),
        lambda shape: {"table": (count, width)},
    )


def lookup(table: Any, index: Any) -> Any:
    """`table[index]`, also where the table is a fixed array and the index comes from the data."""
    if contains_traced([table, index]):
        return take(table, index, axis=0)
    return np.take(table, np.asarray(index, np.intp), axis=0)


class _Stack(Block):
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks

    def shapes(self, input_shape: Shape) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        layer, shape = 0, tuple(input_shape)
        for block in self.blocks:
            own = block.shapes(shape)
            layer += bool(own)
            shapes |= {f"{name}{'_' * name[-1].isdigit()}{layer}": s for name, s in own.items()}
            shape = block.output_shape(shape)
        return shapes

    def __call__(self, x: Any, *theta: Any) -> Any:
        for block in self.blocks:
            count = len(block.shapes(np.shape(x)))
            x, theta = block(x, *theta[:count]), theta[count:]
        if theta:
            raise FitlingError(f"The stack got {len(theta)} more parameters than it takes.")
        return x


def stack(*blocks: Block | Activation) -> Block:
    """Blocks, or plain functions of one array, in turn. Names are numbered: W1, b1, W2..."""
    parts = [as_block(block) for block in blocks]
    return _Stack(
        [b for part in parts for b in (part.blocks if isinstance(part, _Stack) else [part])]
    )
