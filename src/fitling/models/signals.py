"""Blocks for signals, whose examples are shaped length × channels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitling.errors import FitlingError, check_count
from fitling.graph.node import Shape
from fitling.graph.traced import Tensor
from fitling.models.blocks import Activation, Block, activated, as_block, check_activation

_live_items: ContextVar[Tensor] = ContextVar("live_items", default=None)


@contextlib.contextmanager
def padded_beyond(is_live: Tensor) -> Iterator[None]:
    """Makes convolutions see zeros past a sequence's end, however long its row is."""
    token = _live_items.set(is_live)
    try:
        yield
    finally:
        _live_items.reset(token)


def _channels(shape: Shape) -> int:
    if len(shape) not in (1, 2):
        raise FitlingError(
            f"A signal is shaped (length, channels) or (length,), but this is {shape}."
        )
    return shape[1] if len(shape) == 2 else 1


def conv1d(filters: int, width: int, activation: Activation | None = None) -> Block:
    """Slides (filters, width, channels) weights along a signal. Zero padding keeps its length.

    Examples
    --------
    >>> fl.conv1d(8, 5).output_shape((100, 2))
    (100, 8)
    """
    check_count("The number of filters", filters)
    check_count("A filter's width", width)
    check_activation(activation)

    def correlate(x: Tensor, W: Tensor, b: Tensor) -> Tensor:
        signal = np.reshape(x, (len(x), -1))
        if (is_live := _live_items.get()) is not None:
            signal = np.where(is_live[:, None], signal, 0)
        before, after = (
            np.zeros((count, signal.shape[1])) for count in ((width - 1) // 2, width // 2)
        )
        windows = sliding_window_view(np.concatenate([before, signal, after]), width, axis=0)
        return activated(np.einsum("twc,fwc->tf", windows.transpose(0, 2, 1), W) + b, activation)

    return Block(
        correlate, lambda shape: {"W": (filters, width, _channels(shape)), "b": (filters,)}
    )


def signal_mean() -> Block:
    """The mean of each channel along the signal.

    Examples
    --------
    >>> fl.signal_mean()(np.array([[1, 10], [3, 30]]))
    array([ 2., 20.])
    """
    return as_block(lambda x: np.mean(x, axis=0))


def residual(block: Block) -> Block:
    """x + block(x). If the block changes the last axis, x passes through a learnt matrix.

    Examples
    --------
    >>> fl.residual(fl.dense(8)).shapes((3,))
    {'W': (8, 3), 'b': (8,), 'skip': (8, 3)}
    """
    block = as_block(block)

    def shapes(shape: Shape) -> dict[str, Shape]:
        made, given = block.output_shape(shape), shape
        if len(made) == len(shape) + 1:
            given = (*shape, 1)
        if made[:-1] != given[:-1]:
            raise FitlingError(
                f"A residual block may change only the last axis, not {shape} into {made}."
            )
        own = block.shapes(shape)
        name = "skip" + "_" * sum(name.startswith("skip") for name in own)
        return own | ({} if made == given else {name: (made[-1], given[-1])})

    def add_shortcut(x: Tensor, *theta: Tensor) -> Tensor:
        count = len(block.shapes(np.shape(x)))
        result = block(np.copy(x), *theta[:count])
        x = np.reshape(x, (*np.shape(result)[:-1], -1)) if np.ndim(result) else x
        return result + (x @ theta[count].T if theta[count:] else x)

    return Block(add_shortcut, shapes)
