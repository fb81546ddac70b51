"""What the solvers need to know of a loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from fitling.graph.node import Array, Shape
from fitling.graph.traced import Tensor
from fitling.graph.views import squeezed
from fitling.pickling import Immutable

Comparison = Callable[[Tensor, Tensor], Tensor]
"""A function of one example's prediction and its y."""
Targets = Literal["numbers", "counts", "shares", "classes", "any"]


def squared_error(prediction: Tensor, y: Tensor) -> Tensor:
    return (prediction - y) ** 2


def _mean(y: Array, weights: Array | None) -> Array:
    return np.average(y, axis=0, weights=weights)


@dataclass(frozen=True)
class Criterion(Immutable):
    function: Comparison
    _: KW_ONLY
    name: str = "loss"
    is_sum: bool = False
    """Whether to add up the examples, and each one's outputs, rather than to average them."""
    targets: Targets = "any"
    best_constant: Callable[[Array, Array | None], Array] = _mean
    reweighting: Comparison | None = None
    """The weight at which a squared error has this loss's slope. Least squares then lowers it."""
    is_smooth: bool = True
    is_centred: bool = True
    """Whether the best prediction lies in the middle of y's scatter, as a quantile's need not."""
    rescaled: Callable[[float], Criterion] | None = None
    """Makes a loss that has a size of its own, as Huber's has, for another unit."""
    scores_each_label: bool = False
    """Whether each output is the logit of a label of its own, rather than of a rival class."""
    for_several_labels: Criterion | None = None
    """What takes this loss's place where an example has several labels."""

    def suited_to(self, output_shape: Shape, y: Array) -> Criterion:
        is_alike = squeezed(y.shape[1:]) == squeezed(output_shape) and y[0].size > 1
        if not (self.for_several_labels and is_alike):
            return self
        are_ones = (y.reshape(-1, output_shape[-1]).sum(axis=-1) > 1).any() or output_shape[-1] == 1
        return self.for_several_labels if are_ones and ((y == 0) | (y == 1)).all() else self

    def in_units_of(self, unit: float) -> Criterion:
        """The same loss, for y divided by this."""
        return self.rescaled(unit) if self.rescaled else self

    @property
    def is_squared(self) -> bool:
        return self.function is squared_error

    @property
    def sets_the_noise(self) -> bool:
        """Whether y's variance follows from its mean."""
        return self.targets in ("counts", "shares", "classes")

    @property
    def is_robust(self) -> bool:
        return self.targets == "numbers" and not self.is_squared
