"""Activations. Like everything in a model, they run on plain arrays too."""

from __future__ import annotations

from typing import Any

import numpy as np

from fitling.graph.traced import Traced, apply, stop_gradient
from fitling.graph.transcendental import expit


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), without overflow."""
    return apply(expit, x) if isinstance(x, Traced) else expit.function(np.multiply(x, 1.0))


def hard_sigmoid(x: Any) -> Any:
    """A ramp from 0 at x = -3 to 1 at x = 3."""
    return np.clip(np.divide(x, 6) + 0.5, 0, 1)


def relu(x: Any) -> Any:
    """max(x, 0)."""
    return np.maximum(x, 0)


def softmax(x: Any) -> Any:
    """Probabilities from logits, along the last axis."""
    weights = np.exp(x - stop_gradient(np.max(x, axis=-1, keepdims=True)))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def log_softmax(x: Any) -> Any:
    shifted = x - stop_gradient(np.max(x, axis=-1, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))
