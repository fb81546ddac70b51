"""How large each parameter is likely to be: dimensional analysis on the graph.

Terms that are added are of a size, the argument of exp or sin is about 1, and the output is like
y. In logarithms those are linear equations, and the data give the sizes that are known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph import transcendental
from fitling.graph.interpreter import evaluate
from fitling.graph.lookup import take
from fitling.graph.node import Array, Node, downstream, in_order, number_in
from fitling.graph.reductions import contract, reduce, terms_in_sum
from fitling.graph.views import View, assemble, unviewed
from fitling.losses.problem import DataProblem

SAMPLE_ROWS = 512
_WEAK = 0.02
"""The weight of an equation that should count only where nothing else decides."""

_MEASURES: tuple[Callable[[Array], float], ...] = (
    lambda values: _root_mean_square(values),
    lambda values: _root_mean_square(values - values.mean()),
    lambda values: np.exp(np.mean(np.log(abs(values)))),
)
_SIZE, _DEVIATION = 0, 1
_KEEPING_SIZE = {ew.negative, ew.absolute, ew.cast, ew.copysign, take}
_ROUNDING = {ew.floor, ew.ceil, ew.rint, ew.trunc}
_JOINING = {ew.add, ew.subtract, ew.maximum, ew.minimum, ew.where, ew.fmod, assemble}


def _root_mean_square(values: Array) -> float:
    unit = abs(values).max() or 1
    return np.sqrt(np.mean((values / unit) ** 2)) * unit


@dataclass(frozen=True)
class Magnitudes:
    sizes: dict[Node, Array]
    """For each parameter, one estimate by each way to measure the data."""
    places: dict[Node, Array]
    """For a parameter that shifts a function of the data, or is compared with it, those values."""

    def typical(self, parameter: Node) -> float:
        return float(self.sizes[parameter][_SIZE])

    @classmethod
    def of(cls, problem: DataProblem, standardized: Sequence[Node] = ()) -> Magnitudes:
        """In the `standardized` products of weights and data, the data count as of size 1."""
        data, parameters = problem.data.sample(SAMPLE_ROWS), problem.parameters
        order = in_order([problem.prediction])
        varying = downstream(order, parameters)
        fixed = list({s: None for n in order if n in varying for s in n.inputs if s not in varying})
        known = dict(zip(fixed, evaluate(fixed, {problem.model.x: data.x}), strict=True))
        equations = _Equations(parameters, known)
        for node in order:
            if node in varying and node.inputs:
                equations.add(node, node in standardized)
        if problem.prediction in varying:
            wanted = equations.of_values(data.y if problem.is_regression else np.ones(1))
            # A network's terms make the variation of y, and one offset makes the rest.
            wanted[len(parameters) + _SIZE] = wanted[len(parameters) + _DEVIATION]
            equations.rows.append(equations.sizes[problem.prediction] - wanted)
        sizes = np.exp(np.clip(equations.solved(), -700, 700))
        return cls(dict(zip(parameters, sizes, strict=True)), equations.places)


def _is_a_guard(node: Node) -> bool:
    """Such as 1e-12, 1e10 or NaN, which keep a function away from where it is not defined."""
    return (number := number_in(unviewed(node))) is not None and not 1e-6 < abs(number) < 1e6


class _Equations:
    """A log size is a vector: a multiple of each parameter's, then a constant for each measure."""

    def __init__(self, parameters: Sequence[Node], known: dict[Node, Array]) -> None:
        self.count, self.known = len(parameters), known
        units = np.eye(self.count, self.count + len(_MEASURES))
        self.sizes = dict(zip(parameters, units, strict=True))
        self.sizes |= {node: self.of_values(values) for node, values in known.items()}
        self.rows = [_WEAK**2 * unit for unit in units]
        self.places: dict[Node, Array] = {}

    @np.errstate(all="ignore")
    def of_values(self, values: Array) -> Array:
        usable = np.asarray(values, float)[np.isfinite(values) & (values != 0)]
        sizes = np.array([measure(usable) if usable.size else 1.0 for measure in _MEASURES])
        sizes = np.where(sizes > 1e-14 * sizes[_SIZE], sizes, sizes[_SIZE])
        return np.append(np.zeros(self.count), np.nan_to_num(np.log(sizes), posinf=0, neginf=0))

    def add(self, node: Node, is_standardized: bool) -> None:
        op, one = node.op, self.of_values(np.ones(1))
        inputs = [one if is_standardized and s.per_example else self.sizes[s] for s in node.inputs]
        if isinstance(op, View) or op in _KEEPING_SIZE | _ROUNDING:
            size = inputs[0]
        elif op in (reduce, contract):
            terms = terms_in_sum(node) if op is contract else node.inputs[0].size // node.size
            size = sum(inputs) + self.of_values(np.array([math.sqrt(terms)]))
        elif op in (ew.multiply, ew.divide):
            size = inputs[0] + inputs[1] if op is ew.multiply else inputs[0] - inputs[1]
        elif op in (ew.sqrt, transcendental.cbrt):
            size = inputs[0] / (2 if op is ew.sqrt else 3)
        elif op is transcendental.power:
            size = self._power(node, *inputs)
        elif op in _JOINING or op is transcendental.hypot or node.dtype.kind == "b":
            size = self._joined(node) * (node.dtype.kind != "b")
        else:
            self.rows += [size * (0.2 if op is transcendental.log else 1) for size in inputs]
            size = one
        self.sizes[node] = size

    def _power(self, node: Node, base: Array, exponent: Array) -> Array:
        if (number := number_in(node.inputs[1])) is not None and math.isfinite(number):
            return base * number
        self.rows += [exponent, _WEAK * base]
        return base * (number_in(node.inputs[0]) is None)

    def _joined(self, node: Node) -> Array:
        # Zero, as in a ReLU, is of any size. What a constant bounds, as in a clip, is of its size.
        terms = [s for s in node.inputs if s.dtype.kind != "b" and number_in(s) != 0]
        if node.op in (ew.maximum, ew.minimum, ew.where):
            terms = [term for term in terms if not _is_a_guard(term)]
        if not terms:
            return self.of_values(np.ones(1))
        self.rows += [self.sizes[term] - self.sizes[terms[0]] for term in terms[1:]]
        if node.op in (ew.maximum, ew.minimum) and len(terms) == 1:
            self.rows.append(_WEAK * self.sizes[terms[0]])
        data = next((t for t in terms if t in self.known and (t.per_example or t.size > 1)), None)
        if data is None or len(terms) != 2:
            return self.sizes[terms[0]]
        other = unviewed(terms[1] if data is terms[0] else terms[0])
        if not other.inputs and (finite := self.known[data][np.isfinite(self.known[data])]).size:
            self.places[other] = -finite if node.op is ew.add else finite
        # A shift takes the data's centre away, and leaves their deviation.
        shifted = self.sizes[data].copy()
        shifted[self.count + _SIZE] = shifted[self.count + _DEVIATION]
        return shifted

    def solved(self) -> Array:
        rows = np.array(self.rows)
        return np.linalg.lstsq(rows[:, : self.count], -rows[:, self.count :])[0]
