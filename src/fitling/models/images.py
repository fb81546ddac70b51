"""Blocks for images, whose examples are shaped height × width × channels."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fitling.errors import FitlingError, check_count
from fitling.graph.node import Shape
from fitling.graph.traced import Tensor
from fitling.models.blocks import (
    Activation,
    Block,
    activated,
    check_activation,
    named_by_its_call,
    one_array,
)

Size = int | tuple[int, int]
"""A height and a width, or one number for both."""


def _pair(what: str, size: Size) -> tuple[int, int]:
    down, across = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    check_count(what, down)
    check_count(what, across)
    return down, across


def _channels(shape: Shape, least: Shape) -> int:
    if len(one_array(shape)) not in (2, 3):
        raise FitlingError(
            f"An image is shaped (height, width, channels) or (height, width), not {shape}. "
            "If its pixels are in one row, reshape x, as in x.reshape(-1, 28, 28)."
        )
    if shape[0] < least[0] or shape[1] < least[1]:
        raise FitlingError(
            f"A window of {least[0]} × {least[1]} does not fit into an image of {shape[0]} × "
            f"{shape[1]}. Use fewer or smaller windows, and check that the channels come last."
        )
    return shape[2] if len(shape) == 3 else 1


@named_by_its_call
def conv2d(
    filters: int,
    size: Size,
    activation: Activation | None = None,
    stride: Size = 1,
    padding: str = "same",
) -> Block:
    """Slides (filters, height, width, channels) weights over an image.

    Parameters
    ----------
    size, stride : int, or (down, across)
    padding : "same" or "valid"
        "same" centres a window on every pixel, with zeros beyond the edges. "valid" takes only the
        windows that lie inside. A stride of n keeps every nth of those, from the first.

    Examples
    --------
    >>> fl.conv2d(8, 3, stride=2).output_shape((28, 28, 1))
    (14, 14, 8)
    """
    check_count("The number of filters", filters)
    window, (down, across) = _pair("A filter's size", size), _pair("A stride", stride)
    check_activation(activation)
    if padding not in ("same", "valid"):
        raise FitlingError(
            f"padding is 'same', like PyTorch's size // 2, or 'valid', not {padding!r}."
        )
    margins = [((n - 1) // 2, n // 2) if padding == "same" else (0, 0) for n in (*window, 1)]

    def correlate(x: Tensor, W: Tensor, b: Tensor) -> Tensor:
        image = np.pad(np.reshape(x, (*np.shape(x)[:2], -1)), margins)
        if image.shape[-1] != np.shape(W)[-1]:
            raise FitlingError(
                f"These filters are for {np.shape(W)[-1]} channels, but the image has shape "
                f"{np.shape(x)}. A block takes one example; for many, use fit.predict."
            )
        windows = sliding_window_view(image, window, axis=(0, 1))[::down, ::across]
        return activated(np.einsum("hwcij,fijc->hwf", windows, W, optimize=True) + b, activation)

    def shapes(shape: Shape) -> dict[str, Shape]:
        channels = _channels(shape, (1, 1) if padding == "same" else window)
        return {"W": (filters, *window, channels), "b": (filters,)}

    return Block(correlate, shapes)


@named_by_its_call
def max_pool(size: Size) -> Block:
    """The largest value in each whole patch of an image, or in each stretch of a signal.

    With one number as the size, an example of two axes is a signal: length × channels.

    Examples
    --------
    >>> fl.max_pool(2).output_shape((28, 28, 8)), fl.max_pool(2).output_shape((28, 8))
    ((14, 14, 8), (14, 8))
    """
    window = _pair("A pool's size", size)

    def pool(x: Tensor) -> Tensor:
        is_a_signal = np.ndim(x) == 2 and np.ndim(size) == 0
        down, across = (window[0], 1) if is_a_signal else window
        _channels(np.shape(x), (down, across))
        rows, columns, rest = len(x) // down, np.shape(x)[1] // across, np.shape(x)[2:]
        patches = x[: rows * down, : columns * across].reshape(rows, down, columns, across, *rest)
        return np.max(patches, axis=(1, 3))

    return Block(pool, lambda shape: {})
