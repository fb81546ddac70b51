"""Putting a network between steps that bring x, and take its output, to the scale of the data."""

from __future__ import annotations

import numpy as np

from fitling.graph.lookup import take
from fitling.graph.node import Array, Node, in_order, placeholder
from fitling.graph.traced import Traced, converted
from fitling.graph.views import squeezed
from fitling.losses.data import Data
from fitling.losses.loss import Loss
from fitling.models.model import Model
from fitling.training.candidates import degrees_in, linear_parameters

_MOST_ROWS = 100_000


def centre_and_spread(values: Array) -> tuple[Array, Array]:
    """By column, or for signals by channel. The spread of a constant column is 0."""
    values = values.reshape(-1, *values.shape[1:][-1:]).astype(float)
    low, high = values.min(axis=0), values.max(axis=0)
    size = np.maximum(abs(low), abs(high))
    # One number, stored once as float32 and once as float64, is no variation to magnify.
    has_two_values = ((values == low) | (values == high)).all(axis=0)
    is_constant = high - low <= size * np.where(has_two_values, 2**-23, 2**-50)
    unit = np.where(size > 0, size, 1)
    return values.mean(axis=0), np.where(is_constant, 0, (values / unit).std(axis=0) * unit)


def scaled(model: Model, loss: Loss, data: Data) -> Model:
    """The model on standardized inputs. It takes x, and gives its output, in the data's type."""
    data = data.sample(_MOST_ROWS)
    x = Traced(placeholder("x", model.x.shape, data.x.dtype, per_example=True))
    inner = x
    if _starts_linearly(model):
        centre, spread = centre_and_spread(data.x)
        inner = (x - centre) * np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    inner = converted(inner, model.x.dtype)
    centre, spread = np.zeros(()), np.ones(())
    is_like_y = loss.targets != "classes" and squeezed(model.output.shape) == squeezed(
        data.y.shape[1:]
    )
    is_rescaled = is_like_y and _ends_linearly(model)
    if is_rescaled:
        centre, spread = centre_and_spread(data.y.reshape(len(data), *model.output.shape))

    def outside(output: Node) -> Node:
        result = converted(Traced(output), data.x.dtype) * spread
        # A mean count must stay positive.
        is_count = loss.targets == "counts" and is_rescaled
        return (
            centre * np.exp(result / np.maximum(centre + spread, 1e-30))
            if is_count
            else result + centre
        ).node

    return model.fed_by(x.node, inner.node).with_outputs(outside)


def _starts_linearly(model: Model) -> bool:
    """Whether x meets θ as it is. A logarithm, a threshold or a lookup needs x's own values."""
    order = in_order([model.output])
    learnt = degrees_in(list(model.parameters.values()), order)
    return not any(
        (degree > 1 and node not in learnt) or (node.op is take and node.inputs[1].per_example)
        for node, degree in degrees_in([model.x], order).items()
    )


def _ends_linearly(model: Model) -> bool:
    """Whether θ can stretch the output. A final softmax or ReLU sets a range that must stay."""
    used = set(in_order([model.output]))
    return bool(
        linear_parameters(model.output, [p for p in model.parameters.values() if p in used])
    )
