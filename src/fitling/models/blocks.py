"""Blocks: a function together with the shapes of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from fitling.errors import FitlingError, check_count
from fitling.graph.node import FLOAT32, Shape, placeholder
from fitling.graph.numpy_shapes import take
from fitling.graph.symbolic import contains_traced
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace
from fitling.models.chance import with_chance
from fitling.pickling import Immutable

Activation = Callable[[Tensor], Tensor]


class Block(Immutable):
    """A function together with the shapes of its parameters. Call it as `block(x, *theta)`.

    Parameters
    ----------
    function : function
        `function(x, *parameters)`, in plain NumPy, for one example.
    shapes : function
        `shapes(input_shape)` gives a dict of each parameter's shape.

    Examples
    --------
    >>> gain = fl.Block(lambda x, g: g * x, lambda shape: {"g": shape})
    >>> gain(np.array([1, 2]), np.array([3, 4]))
    array([3, 8])
    """

    def __init__(
        self, function: Callable[..., Tensor], shapes: Callable[[Shape], Mapping[str, Tensor]]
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

    def __call__(self, x: Tensor, *theta: Tensor) -> Tensor:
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


def activated(x: Tensor, activation: Activation | None) -> Tensor:
    return x if activation is None else activation(x)


def check_activation(activation: Tensor) -> None:
    if activation is not None and not callable(activation):
        raise FitlingError(f"An activation is a function, such as fl.relu, not {activation!r}.")


def dense(width: int, activation: Activation | None = None) -> Block:
    """activation(W @ x + b) along the last axis, with W shaped (width, inputs).

    Examples
    --------
    >>> fl.dense(16, fl.relu).shapes((3,))
    {'W': (16, 3), 'b': (16,)}
    """
    check_count("A layer's width", width)
    check_activation(activation)
    return Block(
        lambda x, W, b: activated(np.atleast_1d(x) @ W.T + b, activation),
        lambda shape: {"W": (width, shape[-1] if shape else 1), "b": (width,)},
    )


def dropout(rate: float) -> Block:
    """In training, zeroes this share of the values and scales up the rest. Otherwise nothing.

    Examples
    --------
    >>> fl.dropout(0.5)(np.ones(3))
    array([1., 1., 1.])
    """
    if not 0 <= rate < 1:
        raise FitlingError(f"A dropout rate lies from 0 up to but not including 1, not at {rate}.")

    def drop(x: Tensor) -> Tensor:
        dropped = with_chance(rate, np.shape(x)) if rate else None
        return x if dropped is None else np.where(dropped, 0, x * (1 / (1 - rate)))

    return as_block(drop)


def embedding(count: int, width: int) -> Block:
    """A learnt vector for each whole number below `count`. It adds a last axis of this width.

    Examples
    --------
    >>> fl.embedding(100, 8).output_shape((5,))
    (5, 8)
    """
    check_count("An embedding's count", count)
    check_count("An embedding's width", width)
    return Block(
        # A negative number would count from the end, so it is sent out of range instead.
        lambda x, table: lookup(table, np.where(np.less(x, 0), count, x)),
        lambda shape: {"table": (count, width)},
    )


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, also where the table is a fixed array and the index comes from the data.

    Examples
    --------
    >>> masses = np.array([1.0, 4.0])
    >>> round(fl.fit(lambda x, g: g * fl.lookup(masses, x), [0, 1], [9.8, 39.2]).params["g"], 6)
    9.8
    """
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

    def __call__(self, x: Tensor, *theta: Tensor) -> Tensor:
        for block in self.blocks:
            count = len(block.shapes(np.shape(x)))
            x, theta = block(x, *theta[:count]), theta[count:]
        if theta:
            raise FitlingError(f"The stack got {len(theta)} more parameters than it takes.")
        return x


def stack(*blocks: Block | Activation) -> Block:
    """Blocks, or plain functions of one array, in turn. Their parameters' names are numbered.

    Examples
    --------
    >>> list(fl.stack(fl.dense(8), np.tanh, fl.dense(1)).shapes((3,)))
    ['W1', 'b1', 'W2', 'b2']
    """
    parts = [as_block(block) for block in blocks]
    return _Stack(
        [b for part in parts for b in (part.blocks if isinstance(part, _Stack) else [part])]
    )
