"""What kind of model a graph is: which parameters are linear, and whether it has hidden layers."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph import transcendental
from fitling.graph.derivatives import jacobian_row
from fitling.graph.interpreter import evaluate
from fitling.graph.lookup import take
from fitling.graph.node import Node, constant, downstream, in_order
from fitling.graph.recurrence import scan
from fitling.graph.reductions import contract, reduce
from fitling.graph.views import View, assemble, unviewed
from fitling.losses.problem import DataProblem

_SUMS = (ew.add, ew.subtract, ew.negative, ew.where, assemble)
_ACTIVATIONS = (ew.maximum, transcendental.tanh, transcendental.expit)


@functools.lru_cache(maxsize=16)
def linear_parameters(prediction: Node, parameters: tuple[Node, ...]) -> list[Node]:
    """Those that enter jointly linearly, so can be solved for. In a*b*x only the first does."""
    order, linear = in_order([prediction]), list[Node]()
    for parameter in parameters:
        degrees = dict.fromkeys([*linear, parameter], 1)
        for node in order:
            if any(of_inputs := [degrees.get(source, 0) for source in node.inputs]):
                degrees[node] = _degree(node, of_inputs)
        if degrees.get(prediction, 0) <= 1:
            linear.append(parameter)
    return linear


def nonlinear_size(problem: DataProblem, but: Collection[Node] = ()) -> int:
    linear = linear_parameters(problem.prediction, problem.parameters)
    return sum(p.size for p in problem.parameters if p not in linear and p not in but)


def _degree(node: Node, degrees: list[int]) -> int:
    """As a polynomial in the parameters, with 2 for anything that is not linear."""
    op = node.op
    if op in (ew.multiply, contract):
        return sum(degrees)
    if op in (ew.divide, take):
        return 2 if degrees[1] else degrees[0]
    is_sum = op in _SUMS or (op is reduce and node.attrs[0] == "add")
    return max(degrees) if is_sum or isinstance(op, View) else 2


def offset_of(problem: DataProblem) -> Node | None:
    """A parameter that is simply added to a prediction that is compared with y."""
    if problem.loss.targets not in ("numbers", "counts"):
        return None
    slopes = jacobian_row(problem.prediction, problem.parameters)
    for parameter, slope in zip(problem.parameters, slopes, strict=True):
        is_constant = all(node.inputs or node.op is constant for node in in_order([slope]))
        is_plain = is_constant and not slope.per_example and parameter not in problem.bounds
        if is_plain and np.all(evaluate([slope], {})[0] == 1):
            return parameter
    return None


def embeddings(problem: DataProblem) -> list[Node]:
    """The parameters that are tables of vectors, from which the data choose."""
    lookups = [n for n in in_order([problem.prediction]) if n.op is take and n.per_example]
    tables = {unviewed(node.inputs[0]) for node in lookups}
    return [p for p in problem.parameters if p in tables and p.ndim > 1]


def has_hidden_layer(problem: DataProblem) -> bool:
    """Whether a matrix of weights makes values that other parameters then take further."""
    order, matrices = in_order([problem.prediction]), [p for p in problem.parameters if p.ndim > 1]
    layers = [node for node in order if node.op in (contract, take) and node.per_example]
    weights = {unviewed(source) for layer in layers for source in layer.inputs}
    products = [node.inputs for node in order if node.op in (contract, ew.multiply)]
    for matrix in matrices:
        made = downstream(order, [matrix])
        learnt = downstream(order, set(problem.parameters) - {matrix})
        is_recurrent = any(node.op is scan for node in made)
        pairs = (pair for factors in products for pair in (factors, factors[::-1]))
        goes_on = any(a in made and a.per_example and b in learnt for a, b in pairs if a is not b)
        if is_recurrent or (matrix in weights and goes_on):
            return True
    return False


def has_neurons(problem: DataProblem) -> bool:
    """Whether a vector of learnt values passes through a ReLU, a tanh or a sigmoid."""
    order = in_order([problem.prediction])
    learnt = downstream(order, problem.parameters)
    return any(n.op in _ACTIVATIONS and n.size > 1 and n.per_example for n in learnt)
