"""Activations. Like everything in a model, they run on plain arrays too."""

from __future__ import annotations

import numpy as np

from fitling.graph.traced import Tensor, Traced, apply, stop_gradient
from fitling.graph.transcendental import expit


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x)), without overflow.

    Examples
    --------
    >>> fl.sigmoid(np.array([-1000, 0, 1000]))
    array([0. , 0.5, 1. ])
    """
    return apply(expit, x) if isinstance(x, Traced) else expit.function(np.multiply(x, 1.0))


def hard_sigmoid(x: Tensor) -> Tensor:
    """A ramp from 0 at x = -3 to 1 at x = 3.

    Examples
    --------
    >>> fl.hard_sigmoid(np.array([-5, 1.5, 5]))
    array([0.  , 0.75, 1.  ])
    """
    return np.clip(np.divide(x, 6) + 0.5, 0, 1)


def relu(x: Tensor) -> Tensor:
    """max(x, 0).

    Examples
    --------
    >>> fl.relu(np.array([-2, 3]))
    array([0, 3])
    """
    return np.maximum(x, 0)


def softmax(x: Tensor) -> Tensor:
    """Probabilities from logits, along the last axis.

    Examples
    --------
    >>> fl.softmax(np.log([1, 3]))
    array([0.25, 0.75])
    """
    weights = np.exp(x - stop_gradient(np.max(x, axis=-1, keepdims=True)))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def log_softmax(x: Tensor) -> Tensor:
    shifted = x - stop_gradient(np.max(x, axis=-1, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))
