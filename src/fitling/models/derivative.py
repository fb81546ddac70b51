"""`derivative`: a function's slope by its input, as another function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.forward import push_forward
from fitling.graph.interpreter import evaluate
from fitling.graph.jacobian import columns_by
from fitling.graph.node import Node, constant, in_order, placeholder, substitute
from fitling.graph.pointwise import is_pointwise
from fitling.graph.symbolic import contains_traced
from fitling.graph.traced import Tensor, Traced, as_floats, converted, in_model, lift
from fitling.graph.tracing import trace
from fitling.graph.views import broadcast
from fitling.models.blocks import Block
from fitling.standins.arrays import as_array
from fitling.standins.copies import tracing_copy

_depth: ContextVar[int] = ContextVar("depth", default=0)


def derivative(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """df/dx, as a function with f's arguments. It works on numbers, and in a model or a loss.

    Where x is an array, its axes follow those of f's result, as in a gradient or a Jacobian.
    But if f treats each number of x on its own, as `np.sin` does, the result keeps x's shape.
    The derivative of a block is a block.

    Examples
    --------
    >>> cube = lambda x, a: a * x**3
    >>> float(fl.derivative(cube)(2.0, 1.0)), float(fl.derivative(fl.derivative(cube))(1.0, 5.0))
    (12.0, 30.0)
    """
    if not callable(f):
        raise FitlingError(f"derivative takes a function f(x, *theta) or a block, not {f!r:.60}.")

    def slope(x: Tensor, *theta: Tensor, **options: Tensor) -> Tensor:
        return _slope(f, x, theta, options)

    if isinstance(f, Block):
        block = Block(slope, f.shapes)
        block.name = f"derivative({f.name})"
        return block
    return functools.wraps(f, updated=())(slope)


def _slope(f: Callable[..., Tensor], x: Tensor, theta: Tensor, options: Tensor) -> Tensor:
    traced = [value for value in (x, *theta) if contains_traced(value)]
    at = as_floats([x, *traced])[0].node
    # Under a name of its own, x is told apart from any equal value that f's closure holds.
    name = placeholder(f"variable {_depth.get()}", at.shape, at.dtype, at.per_example)
    copy = tracing_copy(functools.partial(f, **options))
    token = _depth.set(_depth.get() + 1)
    try:
        value = trace(
            lambda x: as_array(copy(x, *theta)), [name], is_model=in_model.get(), once=True
        )
    finally:
        _depth.reset(token)
    (slopes,) = substitute([_slopes_by(name, value)], {name: at})
    is_known = not traced and all(node.op is not placeholder for node in in_order([slopes]))
    return evaluate([slopes], {})[0].copy()[()] if is_known else Traced(slopes)


def _slopes_by(x: Node, value: Node) -> Node:
    if not x.shape or is_pointwise(value, x):
        return push_forward([value], {x: broadcast(constant(1, x.dtype), x.shape)})[0]
    columns = converted(columns_by(value, [x], x), value.dtype)
    return lift(np.reshape(columns, value.shape + x.shape)).node
