"""Blocks: a function together with the shapes of its parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec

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
InputShape = tuple[Any, ...]
"""An example's shape or, where it is a tuple of arrays, their shapes."""
Settings = ParamSpec("Settings")


def input_shape_of(x: Tensor) -> InputShape:
    is_several = type(x) is tuple and any(getattr(part, "ndim", 0) for part in x)
    return tuple(map(np.shape, x)) if is_several else np.shape(x)


def are_several(shape: InputShape) -> bool:
    return bool(shape) and isinstance(shape[0], tuple)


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
        self.name = getattr(function, "__name__", "").replace("<lambda>", "") or "a function"
        code = getattr(function, "__code__", None)
        self._argument_names = set(
            code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
        )

    def shapes(self, input_shape: InputShape) -> dict[str, Shape]:
        """The shape of each parameter, in the order of θ, for one example of this shape."""
        given = self._shapes(tuple(input_shape))
        return {name: tuple(map(int, np.atleast_1d(shape))) for name, shape in given.items()}

    def __call__(self, x: Tensor, *theta: Tensor) -> Tensor:
        names = list(self.shapes(input_shape_of(x)))
        if len(theta) != len(names):
            raise FitlingError(f"The block takes the parameters {names}, but got {len(theta)}.")
        if names and set(names) <= self._argument_names:
            return self.function(x, **dict(zip(names, theta, strict=True)))
        return self.function(x, *theta)

    def output_shape(self, input_shape: InputShape) -> Shape:
        parameters = [placeholder(*item, FLOAT32) for item in self.shapes(input_shape).items()]
        if not are_several(input_shape):
            x = placeholder("x", input_shape, FLOAT32, per_example=True)
            return trace(self, [x, *parameters], once=True).shape
        xs = [placeholder("x", shape, FLOAT32, per_example=True) for shape in input_shape]
        return trace(
            lambda *given: self(given[: len(xs)], *given[len(xs) :]), xs + parameters, once=True
        ).shape

    def layers(self, input_shape: InputShape) -> Iterator[tuple[str, Shape, int]]:
        """For each block in it: its name, its output's shape, and how many parameters it takes."""
        yield self.name, self.output_shape(input_shape), len(self.shapes(input_shape))

    def __repr__(self) -> str:
        return self.name


def named_by_its_call(make: Callable[Settings, Block]) -> Callable[Settings, Block]:
    """Makes a kind of block print as it was written."""

    @functools.wraps(make)
    def named(*arguments: Settings.args, **options: Settings.kwargs) -> Block:
        block = make(*arguments, **options)
        said = [*map(_spelt, arguments), *(f"{key}={_spelt(v)}" for key, v in options.items())]
        block.name = f"{make.__name__}({', '.join(said)})"
        return block

    return named


def _spelt(argument: object) -> str:
    if callable(argument):
        return as_block(argument).name
    return repr(argument) if isinstance(argument, str) else str(argument)


def as_block(part: Block | Activation) -> Block:
    if not callable(part):
        raise FitlingError(f"{part!r} is neither a block nor a function of one array.")
    return part if isinstance(part, Block) else Block(part, lambda shape: {})


def activated(x: Tensor, activation: Activation | None) -> Tensor:
    return x if activation is None else activation(x)


def check_activation(activation: Tensor) -> None:
    if activation is not None and not callable(activation):
        raise FitlingError(f"An activation is a function, such as fl.relu, not {activation!r}.")


@named_by_its_call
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
        lambda shape: {"W": (width, last_length(shape)), "b": (width,)},
    )


def one_array(shape: InputShape) -> Shape:
    if are_several(shape):
        raise FitlingError(
            f"This block takes one array, but an example is {len(shape)}, of shapes {shape}. Start "
            "with fl.parallel, which has a block for each."
        )
    return shape


def last_length(shape: InputShape) -> int:
    return (one_array(shape) or (1,))[-1]


@named_by_its_call
def flatten() -> Block:
    """All of an example's numbers in one row.

    Examples
    --------
    >>> fl.flatten().output_shape((7, 7, 16))
    (784,)
    """
    return as_block(np.ravel)


@named_by_its_call
def layer_norm() -> Block:
    """Brings the last axis to mean 0 and variance 1, then applies a learnt gain and bias.

    Examples
    --------
    >>> fl.layer_norm()(np.array([10, 30]), np.ones(2), np.zeros(2)).round(3)
    array([-1.,  1.])
    """

    def normalize(x: Tensor, gain: Tensor, b: Tensor) -> Tensor:
        centred = x - np.mean(x, axis=-1, keepdims=True)
        variance = np.mean(centred * centred, axis=-1, keepdims=True)
        return centred * (1 / np.sqrt(variance + 1e-5)) * gain + b

    def shapes(shape: Shape) -> dict[str, int]:
        if (width := last_length(shape)) < 2:
            raise FitlingError(
                f"layer_norm works along the last axis, so it would turn shape {shape} into zeros."
            )
        return {"gain": width, "b": width}

    return Block(normalize, shapes)


@named_by_its_call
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


@named_by_its_call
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
