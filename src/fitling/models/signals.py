"""Blocks for signals, whose examples are shaped length × channels."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitling.errors import FitlingError, check_count
from fitling.graph.node import Shape
from fitling.graph.scanning import scan
from fitling.graph.traced import Tensor
from fitling.models.activations import sigmoid, softmax
from fitling.models.blocks import (
    Activation,
    Block,
    activated,
    as_block,
    check_activation,
    named_by_its_call,
    one_array,
)

_live_items: ContextVar[Tensor] = ContextVar("live_items", default=None)


@contextlib.contextmanager
def padded_beyond(is_live: Tensor) -> Iterator[None]:
    """Makes convolutions and attention see nothing past a sequence's end in a longer row."""
    token = _live_items.set(is_live)
    try:
        yield
    finally:
        _live_items.reset(token)


def _channels(shape: Shape) -> int:
    if len(one_array(shape)) not in (1, 2):
        raise FitlingError(
            f"A signal is shaped (length, channels) or (length,), but this is {shape}."
        )
    return shape[1] if len(shape) == 2 else 1


def _as_signal(x: Tensor) -> Tensor:
    return np.reshape(x, (len(x), -1))


@named_by_its_call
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
        signal = _as_signal(x)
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


@named_by_its_call
def signal_mean() -> Block:
    """The mean of each channel along a signal, or over an image.

    Examples
    --------
    >>> fl.signal_mean()(np.array([[1, 10], [3, 30]]))
    array([ 2., 20.])
    """
    return as_block(lambda x: np.mean(x, axis=(0, 1) if np.ndim(x) == 3 else 0))


def _recurrent_shapes(gates: int, width: int, shape: Shape) -> dict[str, Shape]:
    rows = gates * width
    return {"W": (rows, _channels(shape)), "U": (rows, width), "b": (rows,)}


@named_by_its_call
def lstm(width: int) -> Block:
    """Long short-term memory along a signal. It gives its state at every step.

    The rows of W, U and b hold the input, forget, cell and output gates, in that order.

    Examples
    --------
    >>> fl.lstm(16).output_shape((40, 3))
    (40, 16)
    """
    check_count("An LSTM's width", width)

    def remember(x: Tensor, W: Tensor, U: Tensor, b: Tensor) -> Tensor:
        def step(state: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
            hidden, cell = state
            enter, keep, new, leave = np.split(W @ item + U @ hidden + b, 4)
            cell = sigmoid(keep) * cell + sigmoid(enter) * np.tanh(new)
            hidden = sigmoid(leave) * np.tanh(cell)
            return (hidden, cell), hidden

        return scan(step, (np.zeros(width), np.zeros(width)), _as_signal(x))[1]

    return Block(remember, functools.partial(_recurrent_shapes, 4, width))


@named_by_its_call
def gru(width: int) -> Block:
    """A gated recurrent unit along a signal. It gives its state at every step.

    The rows of W, U and b hold the reset gate, the update gate and the new state. c is the bias
    of the part that the reset gate scales.

    Examples
    --------
    >>> fl.gru(16).output_shape((40, 3))
    (40, 16)
    """
    check_count("A GRU's width", width)

    def remember(x: Tensor, W: Tensor, U: Tensor, b: Tensor, c: Tensor) -> Tensor:
        def step(hidden: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
            seen, held = np.split(W @ item + b, 3), np.split(U @ hidden, 3)
            reset, keep = sigmoid(seen[0] + held[0]), sigmoid(seen[1] + held[1])
            new = np.tanh(seen[2] + reset * (held[2] + c))
            hidden = new + keep * (hidden - new)
            return hidden, hidden

        return scan(step, np.zeros(width), _as_signal(x))[1]

    return Block(remember, lambda shape: _recurrent_shapes(3, width, shape) | {"c": (width,)})


@named_by_its_call
def attention(heads: int, causal: bool = False) -> Block:
    """Self-attention along a signal, whose shape it keeps. If causal, no step sees a later one.

    The rows of W and b make the queries, keys and values. V and c mix the heads' results.

    Examples
    --------
    >>> fl.attention(4).shapes((24, 32))
    {'W': (96, 32), 'b': (96,), 'V': (32, 32), 'c': (32,)}
    """
    check_count("The number of heads", heads)

    def attend(x: Tensor, W: Tensor, b: Tensor, V: Tensor, c: Tensor) -> Tensor:
        signal, steps = _as_signal(x), np.arange(len(x))
        parts = np.reshape(signal @ W.T + b, (len(x), 3, heads, -1))
        queries, keys, values = parts.swapaxes(0, 1)
        scores = np.einsum("thd,shd->hts", queries, keys) * keys.shape[-1] ** -0.5
        if causal:
            scores = np.where(steps <= steps[:, None], scores, -np.inf)
        elif (is_live := _live_items.get()) is not None:
            scores = np.where(is_live | (steps == 0), scores, -np.inf)
        found = np.einsum("hts,shd->thd", softmax(scores), values)
        return np.reshape(np.reshape(found, signal.shape) @ V.T + c, np.shape(x))

    def shapes(shape: Shape) -> dict[str, Shape]:
        if (width := _channels(shape)) % heads:
            raise FitlingError(
                f"{heads} heads cannot share {width} channels equally. Put a layer such as "
                f"fl.dense({8 * heads}) before the attention."
            )
        return {"W": (3 * width, width), "b": (3 * width,), "V": (width, width), "c": (width,)}

    return Block(attend, shapes)
