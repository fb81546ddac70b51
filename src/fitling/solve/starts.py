"""Random starting values for networks, read off the way that each parameter is used."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from fitling.engines import Hardware
from fitling.graph import elementwise as ew
from fitling.graph.node import Array, Node, in_order
from fitling.graph.reductions import contract, terms_in_sum
from fitling.graph.transcendental import power
from fitling.graph.views import View, unviewed
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem, Problem
from fitling.solve.magnitudes import SAMPLE_ROWS, Magnitudes
from fitling.solve.plan import Plan
from fitling.solve.scaling import Scaling
from fitling.solve.structure import embeddings, offset_of

_TRIES = 8
_FOR_EMBEDDINGS = 0.02
"""Each row of a table sees few examples, too few to unlearn a large random start."""


def random_starts(
    problem: Problem, given: Mapping[Node, Array], plan: Plan, scaling: Scaling, seed: int
) -> Array:
    """A θ for each group, with the given values in it."""
    rng, known = np.random.default_rng(seed), problem.vector_of(given, np.nan)
    if len(given) == len(problem.parameters):
        return np.tile(known, (len(problem.groups), 1))

    def completed(phis: Array) -> Array:
        return np.where(np.isnan(known), scaling.to_user(phis), known)

    if not isinstance(problem, DataProblem):
        return completed(rng.uniform(0.5, 1.5, (1, problem.size)))
    if plan.request.is_block:
        sizes = {p: plan.tuning.first_sizes.get(p.attrs[0], 1) for p in problem.parameters}
        phis = np.array([_he_start(problem, rng) for _ in problem.groups])
        thetas = completed(phis * problem.vector_of(sizes, 1))
        return _levelled(problem, thetas, given) if scaling.scales else thetas
    sizes = dict.fromkeys(embeddings(problem), _FOR_EMBEDDINGS)
    thetas = completed(rng.standard_normal((_TRIES, problem.size)) * problem.vector_of(sizes, 1))
    for parameter, places in Magnitudes.of(problem).places.items():
        if parameter in problem.parameters and parameter not in given:
            thetas[:, problem.is_among([parameter])] = rng.choice(places, (_TRIES, parameter.size))
    thetas = _levelled(problem, np.clip(thetas, *problem.limits), given)
    losses = Evaluator(problem.sample(256), Hardware("numpy")).losses(thetas)
    return thetas[[np.argmin(np.nan_to_num(losses, nan=np.inf))]]


def _he_start(problem: DataProblem, rng: np.random.Generator) -> Array:
    """He initialization: weights are normal with variance 2 / inputs, biases 0 and gains 1."""
    first_user: dict[Node, Node] = {}
    for node in reversed(in_order([problem.prediction])):
        first_user.update(dict.fromkeys(node.inputs, node))
    theta: dict[Node, Array | float] = {}
    for parameter in problem.parameters:
        user = first_user.get(parameter)
        while user is not None and isinstance(user.op, View):
            user = first_user.get(user)
        op = user.op if user else None
        if op in (ew.multiply, ew.divide, power) and parameter.ndim < 2:
            theta[parameter] = 1
        elif op not in (ew.add, ew.subtract):
            is_layer = user and op is contract
            inputs = terms_in_sum(user) if user and is_layer else 2 * math.prod(parameter.shape[1:])
            draw = rng.standard_normal(parameter.shape, parameter.dtype)
            theta[parameter] = draw * math.sqrt(2 / inputs)
    branches = _ends_of_branches(problem)
    for parameter in {p for ends in branches for p in ends if p in theta and p.ndim > 1}:
        # Each branch adds to the variance, so many at full size would multiply it without bound.
        theta[parameter] = theta[parameter] / math.sqrt(len(branches))
    return problem.vector_of(theta, 0)


def _ends_of_branches(problem: DataProblem) -> list[list[Node]]:
    """For each residual connection, x + f(x), the weights that f applies last."""
    branches = []
    for node in in_order([problem.prediction]):
        if node.op is not ew.add or not all(source.per_example for source in node.inputs):
            continue
        shortcut, last = sorted(node.inputs, key=lambda source: source.depth)
        if any(shortcut in n.inputs for n in in_order([last], stop_at=[shortcut])):
            while last.op is not contract and last.inputs and last is not shortcut:
                last = max(last.inputs, key=lambda source: source.depth)
            branches += [list(map(unviewed, last.inputs))] * (last.op is contract)
    return branches


def _levelled(problem: DataProblem, thetas: Array, given: Mapping[Node, Array]) -> Array:
    """With the model's offset, if it has one, set so that the mean prediction is right."""
    if (offset := offset_of(problem)) is None or offset in given:
        return thetas
    sample, is_offset = problem.sample(SAMPLE_ROWS), problem.is_among([offset])
    for theta in thetas:
        missing = np.mean(sample.data.y - sample.predictions(theta[None], Hardware("numpy")), 0)
        theta[is_offset] += missing.ravel() if missing.size == offset.size else missing.mean()
    return thetas
