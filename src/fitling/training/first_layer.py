"""Training a hand-written network on standardized columns, and giving θ back for the raw ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, in_order
from fitling.graph.reductions import contract
from fitling.graph.views import View
from fitling.losses.problem import DataProblem
from fitling.training.magnitudes import SAMPLE_ROWS
from fitling.training.scaling import centre_and_spread


@dataclass(frozen=True)
class FirstLayer:
    """W @ x + b, which can absorb any shift and stretch of x's columns."""

    weights: int
    """The position of W in θ."""
    axis: int
    """Of W, along x's columns."""
    bias: int
    centre: Array
    spread: Array

    @classmethod
    def of(cls, problem: DataProblem) -> FirstLayer | None:
        """None unless the layer is all that the model sees of x."""
        if problem.model.x.ndim != 1 or problem.bounds:
            return None
        centre, spread = centre_and_spread(problem.data.sample(20 * SAMPLE_ROWS).x)
        spread = np.where(spread > 0, spread, 1)
        layers = (cls(*places, centre, spread) for places in _candidates(problem))
        return next((layer for layer in layers if layer._keeps_predictions(problem)), None)

    def standardized(self, problem: DataProblem) -> DataProblem:
        return problem.on(replace(problem.data, x=(problem.data.x - self.centre) / self.spread))

    def for_raw_columns(self, theta: Sequence[Array]) -> list[Array]:
        theta, weights = list(theta), np.moveaxis(theta[self.weights], self.axis, -1) / self.spread
        theta[self.weights] = np.ascontiguousarray(np.moveaxis(weights, -1, self.axis))
        shift = (weights @ self.centre).reshape(theta[self.bias].shape)
        theta[self.bias] = np.asarray(theta[self.bias] - shift)
        return theta

    def _keeps_predictions(self, problem: DataProblem) -> bool:
        def predictions(some: DataProblem, theta: Sequence[Array]) -> Array:
            values = dict(zip(some.parameters, theta, strict=True))
            return evaluate([some.prediction], {some.model.x: some.data.x, **values})[0]

        rng, some = np.random.default_rng(0), problem.on(problem.data.sample(SAMPLE_ROWS))
        theta = [rng.normal(0, 0.3, parameter.shape) for parameter in problem.parameters]
        expected = predictions(self.standardized(some), theta)
        error = abs(predictions(some, self.for_raw_columns(theta)) - expected).max()
        return bool(error < 1e-6 * np.ptp(expected))


def _candidates(problem: DataProblem) -> Iterator[tuple[int, int, int]]:
    """Where W, its axis and b might be."""
    x, theta = problem.model.x, list(problem.parameters)
    for total in (node for node in in_order([problem.prediction]) if node.op is ew.add):
        bias, product = sorted(map(_viewed, total.inputs), key=lambda node: node.per_example)
        if product.op is contract and bias in theta:
            weights, factor = sorted(map(_viewed, product.inputs), key=lambda n: n.per_example)
            if factor is x and weights in theta and weights.size == x.size * bias.size:
                for axis in np.flatnonzero(np.equal(weights.shape, x.size)):
                    yield theta.index(weights), int(axis), theta.index(bias)


def _viewed(node: Node) -> Node:
    return _viewed(node.inputs[0]) if isinstance(node.op, View) else node
