"""What kind of model a graph is: which parameters are linear, and whether it has hidden layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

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

_ACTIVATIONS = (ew.maximum, transcendental.tanh, transcendental.expit)


@functools.lru_cache(maxsize=16)
def linear_parameters(prediction: Node, parameters: tuple[Node, ...]) -> list[Node]:
    """Parameters that enter jointly linearly, so can be solved for. In a*b*x only the first does."""
    order, linear = in_order([prediction]), list[Node]()
    for parameter in parameters:
        degrees = dict.fromkeys([*linear, parameter], 1)
        for node in order:
            if any(of_inputs := [degrees.get(source, 0) for source in node.inputs]):
                degrees[node] = _degree(node, of_inputs)
        if degrees.get(prediction, 0) <= 1:
            linear.append(parameter)
    return linear


def _degree(node: Node, degrees: list[int]) -> int:
    """As a polynomial in the parameters, with 2 for anything that is not linear."""
    op = node.op
    if op in (ew.multiply, contract):
        return sum(degrees)
    if op in (ew.divide, take):
        return 2 if degrees[1] else degrees[0]
    is_sum = op in (ew.add, ew.subtract, ew.negative, ew.where, assemble) or (
        op is reduce and node.attrs[0] == "add"
    )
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
    matrices = tuple(p for p in problem.parameters if p.ndim > 1)
    linear, order = linear_parameters(problem.prediction, matrices), in_order([problem.prediction])
    layers = [n for n in order if n.op in (contract, take, scan) and n.per_example]
    weights = {unviewed(source) for layer in layers for source in layer.inputs}
    return any(
        p in weights and p not in linear and _meets_other_parameters(order, p, problem.parameters)
        for p in matrices
    )


def _meets_other_parameters(order: Sequence[Node], one: Node, parameters: Sequence[Node]) -> bool:
    own, others = (downstream(order, some) for some in ([one], set(parameters) - {one}))
    products = (node for node in order if node.op in (contract, ew.multiply, scan))
    return any(
        a in own and a.per_example and b in others and a is not b
        for node in products
        for a in node.inputs
        for b in node.inputs
    ) or any(node.op is scan and node in own for node in order)


def has_neurons(problem: DataProblem) -> bool:
    """Whether a vector of learnt values passes through a ReLU, a tanh or a sigmoid."""
    order = in_order([problem.prediction])
    learnt = downstream(order, problem.parameters)
    return any(n.op in _ACTIVATIONS and n.size > 1 and n.per_example for n in learnt)
