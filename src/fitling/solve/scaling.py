"""The one scaling: a change of variables, after which a step of 1 suits every parameter.

The solver sees φ, where θ = scale * φ - shift. Users see only θ, as their function means it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.graph.derivatives import gradients
from fitling.graph.elementwise import add, subtract
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, constant, substitute
from fitling.graph.traced import Traced
from fitling.losses.baseline import rough_constant_loss
from fitling.losses.problem import AnyProblem, DataProblem, Problem
from fitling.solve.input_layers import input_layers
from fitling.solve.magnitudes import Magnitudes
from fitling.solve.solution import Solution
from fitling.solve.structure import embeddings, linear_parameters

_FAR_MORE = 100
_ORDINARY = 2.0**100
"""Numbers from 1 over this to this can be squared and multiplied without leaving float64."""


@dataclass(frozen=True)
class Scaling:
    problem: Problem
    scales: Mapping[Node, Array | float] = field(default_factory=dict)
    shifts: Mapping[Node, Node] = field(default_factory=dict)
    """For a bias, what its weights make of the mean example."""
    y_unit: float = 1.0

    @classmethod
    def for_gradients(
        cls, problem: Problem, given: Mapping[Node, Array], is_block: bool
    ) -> Scaling:
        """Standardizes what the first layers see, and brings the rest to the size of the data."""
        # A few boundary values say nothing of the size of an equation's solution.
        if not isinstance(problem, DataProblem) or _is_led_by_its_penalty(problem):
            return cls(problem, {p: max(float(abs(v).max()), 1.0) for p, v in given.items()})
        layers = input_layers(problem)
        scales: dict[Node, Array | float] = dict(_output_scales(problem)) if is_block else {}
        if not is_block:
            magnitudes = Magnitudes.of(problem, [layer.product for layer in layers])
            scales = {p: magnitudes.typical(p) for p in problem.parameters}
            # Adam's steps are of one size, so a row that few examples move would learn their noise.
            scales |= {table: 0.1 * scales[table] for table in embeddings(problem)}
        shifts: dict[Node, Node] = {}
        for _, weights, scale, bias, shift, _ in layers:
            scales[weights] = scales.get(weights, 1.0) * scale
            if bias and shift and all(bias is not layer.weights for layer in layers):
                shifts[bias] = add(shifts[bias], shift) if bias in shifts else shift
        return cls(problem, scales, shifts)

    @classmethod
    def for_least_squares(cls, problem: DataProblem) -> Scaling:
        """Marquardt's steps ignore units, so these are needed only where squares would overflow."""
        x, y = (abs(a[:: len(a) // 64 + 1]).max() or 1.0 for a in problem.arrays[:2])
        if all(1 / _ORDINARY < size < _ORDINARY for size in (x, y)):
            return cls(problem)
        magnitudes, loss = Magnitudes.of(problem), problem.loss
        scales = {p: _power_of_two(magnitudes.typical(p)) for p in problem.parameters}
        has_units = problem.data.sigma is None and loss.targets == "numbers"
        return cls(problem, scales, y_unit=_power_of_two(y) if has_units else 1.0)

    @functools.cached_property
    def vector(self) -> Array:
        return self.problem.vector_of(self.scales, 1)

    def applied(self, problem: AnyProblem) -> AnyProblem:
        """The problem in φ."""
        if not self.scales:
            return problem
        values = {p: (Traced(p) * scale).node for p, scale in self.scales.items()}
        for bias, shift in self.shifts.items():
            values[bias] = subtract(values.get(bias, bias), substitute([shift], values)[0])
        units = {p: self.scales.get(p, 1) for p in problem.bounds}
        bounds = {p: (lo / units[p], hi / units[p]) for p, (lo, hi) in problem.bounds.items()}
        problem = replace(problem.substituted(values), bounds=bounds)
        if isinstance(problem, DataProblem) and self.y_unit != 1:
            data = replace(problem.data, y=problem.data.y / self.y_unit)
            prediction = (Traced(problem.prediction) * (1 / self.y_unit)).node
            loss = problem.loss.in_units_of(self.y_unit)
            return replace(problem, data=data, prediction=prediction).with_loss(loss)  # type: ignore[return-value]
        return problem

    def _shifts(self, thetas: Array) -> Array | float:
        if not self.shifts:
            return 0.0
        rows = []
        for theta in thetas:
            values = self.problem.values_of(theta)
            shifts = evaluate(list(self.shifts.values()), values)
            rows.append(self.problem.vector_of(dict(zip(self.shifts, shifts, strict=True)), 0))
        return np.array(rows)

    def to_solver(self, thetas: Array) -> Array:
        return (thetas + self._shifts(thetas)) / self.vector

    def to_user(self, phis: Array) -> Array:
        thetas = phis * self.vector
        return np.clip(thetas - self._shifts(thetas), *self.problem.limits)

    def restored(self, solution: Solution) -> Solution:
        """The solution in θ."""
        if not self.scales:
            return solution
        for name in ("thetas", "path", "rival", "twin"):
            if (phis := getattr(solution, name)) is not None:
                setattr(solution, name, self.to_user(np.atleast_2d(phis)).reshape(phis.shape))
        if curvature := solution.curvature:
            curvature.directions *= self.vector / self.y_unit
            curvature.norm *= self.y_unit
        if isinstance(self.problem, DataProblem):
            with np.errstate(all="ignore"):
                unit = np.float64(self.y_unit) ** (1 + self.problem.loss.is_smooth)
                solution.losses *= unit
                solution.history["loss"] *= unit
        return solution


def _is_led_by_its_penalty(problem: DataProblem) -> bool:
    penalty = problem.penalty_at_zero
    return penalty > 0 and penalty > _FAR_MORE * (rough_constant_loss(problem) or 0)


def _power_of_two(size: float) -> float:
    """Multiplying by one rounds nothing."""
    return float(2.0 ** np.round(np.log2(size)))


def _output_scales(problem: DataProblem) -> dict[Node, Array]:
    """For the last layer, if it is linear: the deviation of the output that each number feeds."""
    if not problem.is_regression:
        return {}
    data, output = problem.data.sample(10_000), problem.prediction
    deviation = Standardizer.of(data.y).deviation
    deviation = np.where(deviation > 0, deviation, deviation.max() or 1)
    last = linear_parameters(output, problem.parameters[::-1])
    rng = np.random.default_rng(0)
    given = problem.values_of(rng.uniform(-0.1, 0.2, problem.size)) | {problem.model.x: data.x[:16]}
    if deviation.size == 1:
        return dict.fromkeys(last, deviation.reshape(()))
    seeds = (constant(seed, output.dtype) for seed in (deviation, np.ones_like(deviation)))
    weighted, plain = (evaluate(gradients(output, last, seed), given) for seed in seeds)
    usual, scales = np.exp(np.log(deviation).mean()), {}
    for parameter, slopes, unweighted in zip(last, weighted, plain, strict=True):
        with np.errstate(all="ignore"):
            ratios = np.clip(abs(slopes / unweighted), deviation.min(), deviation.max())
        # A weight from a unit that is off for these rows feeds the same output as its neighbours.
        neighbours = np.ma.masked_invalid(np.atleast_1d(ratios)).mean(axis=-1, keepdims=True)
        filled = np.where(np.isfinite(ratios), ratios, neighbours.filled(usual))
        scales[parameter] = filled.reshape(parameter.shape)
    return scales
