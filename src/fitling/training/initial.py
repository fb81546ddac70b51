"""Random starting values for networks, read off the way that each parameter is used."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph.derivatives import jacobian_row
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, constant, in_order
from fitling.graph.reductions import contract, terms_in_sum
from fitling.graph.transcendental import power
from fitling.graph.views import View
from fitling.losses.problem import DataProblem
from fitling.training.magnitudes import SAMPLE_ROWS, Magnitudes


def he_start(output: Node, parameters: Sequence[Node], rng: np.random.Generator) -> list[Array]:
    """He initialization, without a look at the data.

    Weights are normal with variance 2 / inputs, biases are 0 and gains are 1.
    """
    first_user: dict[Node, Node] = {}
    for node in reversed(in_order([output])):
        first_user.update(dict.fromkeys(node.inputs, node))
    theta = []
    for parameter in parameters:
        user = first_user.get(parameter)
        while user is not None and isinstance(user.op, View):
            user = first_user.get(user)
        op = user.op if user else None
        if op in (ew.add, ew.subtract) or (
            op in (ew.multiply, ew.divide, power) and parameter.ndim < 2
        ):
            theta.append(np.full(parameter.shape, op not in (ew.add, ew.subtract), parameter.dtype))
            continue
        inputs = (
            terms_in_sum(user) if user and op is contract else 2 * math.prod(parameter.shape[1:])
        )
        draw = rng.standard_normal(parameter.shape, parameter.dtype)
        theta.append(np.asarray(draw * math.sqrt(2 / inputs), parameter.dtype))
    return theta


def network_start(
    problem: DataProblem,
    given: Mapping[Node, Array],
    magnitudes: Magnitudes,
    rng: np.random.Generator,
) -> list[Array]:
    """Random values at which every term of a function is of a size that suits the data."""
    theta = {}
    for parameter in problem.parameters:
        if (places := magnitudes.places.get(parameter)) is not None:
            value = rng.choice(places, parameter.shape)
        else:
            value = magnitudes.typical(parameter) * rng.standard_normal(parameter.shape)
        value = np.clip(value, *problem.bounds.get(parameter, (None, None)))
        theta[parameter] = np.asarray(given.get(parameter, value), parameter.dtype)
    offset = next((p for p in theta if p not in given and _is_offset(problem, p)), None)
    if offset is not None:
        data = problem.data.sample(SAMPLE_ROWS)
        (predictions,) = evaluate([problem.prediction], {problem.model.x: data.x, **theta})
        missing = np.mean(data.y - predictions, axis=0)
        theta[offset] += (
            missing.reshape(offset.shape) if missing.size == offset.size else missing.mean()
        )
    return list(theta.values())


def _is_offset(problem: DataProblem, parameter: Node) -> bool:
    """Whether the parameter is simply added to a prediction that is compared with y."""
    if problem.loss.targets not in ("numbers", "counts") or parameter in problem.bounds:
        return False
    (slope,) = jacobian_row(problem.prediction, [parameter])
    is_constant = all(node.inputs or node.op is constant for node in in_order([slope]))
    return is_constant and not slope.per_example and bool(np.all(evaluate([slope], {})[0] == 1))
