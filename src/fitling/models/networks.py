"""Blocks that are made of other blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Shape
from fitling.graph.traced import Tensor
from fitling.models.blocks import (
    Activation,
    Block,
    InputShape,
    are_several,
    as_block,
    input_shape_of,
    named_by_its_call,
    one_array,
)


def _numbered(layers: Iterable[Mapping[str, Shape]]) -> dict[str, Shape]:
    return {
        f"{name}{'_' * name[-1].isdigit()}{number}": shape
        for number, own in enumerate(filter(None, layers), 1)
        for name, shape in own.items()
    }


class _Stack(Block):
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks, self.name = blocks, f"stack({', '.join(block.name for block in blocks)})"

    def _with_inputs(self, shape: InputShape) -> Iterator[tuple[Block, InputShape]]:
        for block in self.blocks:
            yield block, shape
            shape = block.output_shape(shape)

    def shapes(self, input_shape: InputShape) -> dict[str, Shape]:
        return _numbered(block.shapes(s) for block, s in self._with_inputs(tuple(input_shape)))

    def __call__(self, x: Tensor, *theta: Tensor) -> Tensor:
        for block in self.blocks:
            count = len(block.shapes(input_shape_of(x)))
            x, theta = block(x, *theta[:count]), theta[count:]
        if theta:
            raise FitlingError(f"The stack got {len(theta)} more parameters than it takes.")
        return x

    def layers(self, input_shape: InputShape) -> Iterator[tuple[str, Shape, int]]:
        for block, shape in self._with_inputs(input_shape):
            yield from block.layers(shape)

    def __repr__(self) -> str:
        return "\n".join(["stack(", *(f"    {block.name}," for block in self.blocks), ")"])


class Unpacking(Block):
    """A block of several inputs, given the one row that holds them."""

    def __init__(self, block: Block, shapes: InputShape, split: Callable[[Tensor], Tensor]) -> None:
        super().__init__(
            lambda row, *theta: block(split(row), *theta), lambda _: block.shapes(shapes)
        )
        self._block, self._input_shapes = block, shapes

    def layers(self, input_shape: InputShape) -> Iterator[tuple[str, Shape, int]]:
        return self._block.layers(self._input_shapes)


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


def _thinned(x: Tensor, shape: Shape) -> Tensor:
    steps = [-(-have // want) for have, want in zip(np.shape(x)[:-1], shape, strict=False)]
    return x[tuple(slice(None, None, step) for step in steps)] if steps else x


@named_by_its_call
def residual(block: Block) -> Block:
    """x + block(x). If the block changes the last axis, x passes through a learnt matrix.

    If the block has a stride, x is thinned by it too.

    Examples
    --------
    >>> fl.residual(fl.dense(8)).shapes((3,))
    {'W': (8, 3), 'b': (8,), 'skip': (8, 3)}
    """
    block = as_block(block)

    def shapes(shape: Shape) -> dict[str, Shape]:
        made, given = block.output_shape(one_array(shape)), shape
        if len(made) == len(shape) + 1:
            given = (*shape, 1)
        if len(made) != len(given) or _thinned(np.empty(given, bool), made).shape[:-1] != made[:-1]:
            raise FitlingError(
                "A residual block may change the last axis, and stride along the others, but not "
                f"turn {shape} into {made}."
            )
        own = block.shapes(shape)
        name = "skip" + "_" * sum(name.startswith("skip") for name in own)
        return own | ({} if made[-1:] == given[-1:] else {name: (made[-1], given[-1])})

    def add_shortcut(x: Tensor, *theta: Tensor) -> Tensor:
        count = len(block.shapes(np.shape(x)))
        result = block(np.copy(x), *theta[:count])
        x = _thinned(np.expand_dims(x, -1) if np.ndim(x) < np.ndim(result) else x, np.shape(result))
        return result + (x @ theta[count].T if theta[count:] else x)

    return Block(add_shortcut, shapes)


@named_by_its_call
def parallel(*blocks: Block | Activation) -> Block:
    """A block for each of several inputs. Their outputs are flattened, and joined in one row.

    Examples
    --------
    >>> fl.parallel(fl.dense(8), fl.flatten()).output_shape(((3,), (2, 2)))
    (12,)
    """
    parts = [as_block(block) for block in blocks]

    def shapes(shape: InputShape) -> dict[str, Shape]:
        shape = ((),) * len(parts) if shape == (len(parts),) else shape  # A number for each block.
        if not are_several(shape) or len(shape) != len(parts):
            raise FitlingError(
                f"parallel has {len(parts)} blocks, so x must be a tuple of {len(parts)} arrays, "
                f"but an example has shape {shape}."
            )
        return _numbered(part.shapes(own) for part, own in zip(parts, shape, strict=True))

    def join(inputs: Tensor, *theta: Tensor) -> Tensor:
        outputs = []
        for part, x in zip(parts, inputs, strict=True):
            count = len(part.shapes(np.shape(x)))
            outputs.append(np.ravel(part(x, *theta[:count])))
            theta = theta[count:]
        return np.concatenate(outputs)

    return Block(join, shapes)
