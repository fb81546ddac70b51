"""Randomness in a model: a hash of (seed, update, row, layer, element), alike on all engines."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from fitling.engines.loop import ROW
from fitling.graph.hashing import mixed
from fitling.graph.node import INT32, Shape, placeholder
from fitling.graph.traced import Tensor, Traced

NOISE_KEY = placeholder("noise key", (), INT32)
"""Training starts it from the seed, and changes it with every update."""

_layer_numbers: ContextVar[Iterator[int] | None] = ContextVar("layer_numbers", default=None)
_requests: ContextVar[list[Shape] | None] = ContextVar("requests", default=None)


@contextlib.contextmanager
def training() -> Iterator[None]:
    token = _layer_numbers.set(itertools.count())
    try:
        yield
    finally:
        _layer_numbers.reset(token)


@contextlib.contextmanager
def watching() -> Iterator[list[Shape]]:
    """Collects the shapes of the masks that a function asks for."""
    token = _requests.set(requests := list[Shape]())
    try:
        yield requests
    finally:
        _requests.reset(token)


def with_chance(probability: float, shape: Shape) -> Tensor:
    """A fresh mask that is true with this probability. Outside training there is none."""
    if (numbers := _layer_numbers.get()) is None:
        if (requests := _requests.get()) is not None:
            requests.append(shape)
        return None
    key = mixed(mixed(Traced(NOISE_KEY) + next(numbers) * 1_000_003) ^ Traced(ROW))
    bits = mixed(key + np.arange(math.prod(shape)).reshape(shape))
    return ((bits >> 8) & 0xFFFFFF) < round(probability * 2**24)
