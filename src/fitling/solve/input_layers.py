"""Finding where weights meet the data, and the centre and deviation of what each weight meets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fitling.data.standardize import Standardizer
from fitling.graph import elementwise as ew
from fitling.graph.derivatives import pull_back
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, constant, downstream, in_order, substitute
from fitling.graph.recurrence import Nodes, scan
from fitling.graph.reductions import contract
from fitling.graph.traced import Traced
from fitling.graph.views import View, assemble, unviewed, with_rank
from fitling.losses.problem import DataProblem

_MOST_ROWS, _MOST_NUMBERS = 10_000, 2**22
_MANY_COLUMNS = 32
_FOR_A_CONSTANT = 1e-6
"""The weight of a constant column all but stays where it starts."""


class InputLayer(NamedTuple):
    product: Node
    weights: Node
    scale: Array
    """For each weight, one over the size of the numbers that it multiplies."""
    bias: Node | None
    shift: Node | None
    """What the weights make of the mean example, which the bias is to take away."""
    is_idle: Array
    """For each weight, whether those numbers are constant."""


def input_layers(problem: DataProblem) -> list[InputLayer]:
    """At most one for each parameter, inside recurrences too."""
    x, order = problem.model.x, in_order([problem.prediction])
    widest = max(node.size for node in order if node.per_example)
    rows = problem.data.sample(int(np.clip(_MOST_NUMBERS // widest, 256, _MOST_ROWS))).x
    free = [p for p in problem.parameters if p not in problem.bounds]
    found = _layers_in([problem.prediction], {x: rows}, problem.parameters, free)
    if problem.penalty is not None:  # It may well have a use for weights that the data have not.
        found = (layer._replace(scale=np.where(layer.is_idle, 1, layer.scale)) for layer in found)
    return list({layer.weights: layer for layer in reversed(list(found))}.values())


def _layers_in(
    outputs: Sequence[Node], data: Mapping[Node, Array], learnt: Nodes, free: Sequence[Node]
) -> Iterator[InputLayer]:
    order = in_order(outputs)
    varying = downstream(order, learnt)
    sums = {unviewed(source): n for n in order if n.op is ew.add for source in n.inputs}
    for node in order:
        if node.op is scan:
            body = node.attrs[0]
            outer = dict(zip(body.placeholders, node.inputs, strict=True))
            known = [n for n in body.sliced if n.per_example and outer[n] not in varying]
            values = evaluate([outer[name] for name in known], data)
            slices = {n: v.reshape(-1, *n.shape) for n, v in zip(known, values, strict=True)}
            shared = {name: outer[name] for name in body.captured if not name.per_example}
            unknown = (*learnt, *(set(body.placeholders) - set(known) - set(shared)))
            yield from _layers_in(substitute(body.outputs, shared), slices, unknown, free)
        if node.op not in (contract, ew.multiply) or not node.per_example:
            continue
        for side in (0, 1):
            weights, factor = node.inputs[side], node.inputs[1 - side]
            raw = _raw_values(factor, varying, data) if unviewed(weights) in free else None
            if raw is not None:
                yield _layer(node, side, raw, _bias_of(node, sums, free))


def _raw_values(factor: Node, varying: set[Node], data: Mapping[Node, Array]) -> Array | None:
    """If the data reach the factor unweighted, as through a skip connection, its likely values."""
    pending, learnt, has_data = [factor], [], False
    for node in pending:
        if node not in varying:
            has_data |= node.per_example
        elif node.op in (ew.add, ew.subtract, assemble) or isinstance(node.op, View):
            pending += [source for source in node.inputs if source not in pending]
        else:
            learnt.append(node)
    if not (has_data and data):
        return None
    rng, rows = np.random.default_rng(0), len(next(iter(data.values())))
    noise = {n: rng.normal(size=(rows,) * n.per_example + n.shape) for n in learnt}
    (values,) = evaluate([factor], {**data, **noise})
    return values if np.isfinite(values).all() else None


def _bias_of(node: Node, sums: Mapping[Node, Node], free: Sequence[Node]) -> Node | None:
    """The parameter that is added to the node, perhaps after other terms are."""
    while node in sums:
        node = sums[node]
        if biases := [p for p in map(unviewed, node.inputs) if p in free]:
            return biases[0]
    return None


def _layer(product: Node, side: int, values: Array, bias: Node | None) -> InputLayer:
    view, factor = product.inputs[side], product.inputs[1 - side]
    weights = unviewed(view)
    # One weight serves every position along the axes that it lacks, as in a convolution.
    if product.op is contract:
        own, labels = product.attrs[side], product.attrs[1 - side]
        positions = [k for k, label in enumerate(labels) if label not in own]
    else:
        lengths = with_rank(view, product.ndim).shape[product.ndim - factor.ndim :]
        positions = [k for k, length in enumerate(lengths) if length == 1]
    # The median keeps the zeros that pad a signal's ends from counting as its variation.
    own_columns = Standardizer.of(values)
    columns = Standardizer(*(np.median(part, positions) for part in vars(own_columns).values()))
    if not columns.deviation.all():
        columns = Standardizer.of(values, (0, *(k + 1 for k in positions)))
    if not positions:
        columns = Standardizer(columns.centre, _with_rare_ones_raised(columns.deviation, values))

    def with_factor(statistic: Array) -> Node:
        stretched = np.broadcast_to(np.expand_dims(statistic, positions), factor.shape)
        inputs = [view, constant(stretched, factor.dtype)]
        return product.rebuilt_on(inputs[:: 1 - 2 * side])

    def for_each_weight(statistic: Array) -> Array:
        seeds = {with_factor(statistic): constant(1, product.dtype)}
        return evaluate(pull_back(seeds, [weights], sum_examples=False), {})[0].astype(float)

    shift = None if bias is None else _as_bias(with_factor(columns.centre), bias)
    sizes = np.hypot(columns.centre, columns.deviation) if shift is None else columns.deviation
    is_idle = for_each_weight(sizes) == 0
    sizes = np.where(sizes > 0, sizes, np.maximum(abs(columns.centre), 1) / _FOR_A_CONSTANT)
    met = for_each_weight(sizes)
    scale = np.where(met > 0, for_each_weight(np.ones_like(sizes)) / np.where(met > 0, met, 1), 1)
    return InputLayer(product, weights, scale, shift and bias, shift, is_idle)


def _with_rare_ones_raised(deviations: Array, values: Array) -> Array:
    """Where most columns have one range, as pixels do, one that is rarely lit has it too."""
    spans = np.ptp(values, axis=0)
    if spans.size < _MANY_COLUMNS or np.median(spans) < 0.9 * spans.max():
        return deviations
    is_rare = (deviations > 0) & (np.mean(values == values.min(axis=0), axis=0) > 0.5)
    return np.where(is_rare, np.maximum(deviations, np.median(deviations) / 2), deviations)


def _as_bias(mean: Node, bias: Node) -> Node | None:
    """The product at its first position, if the bias has a number for each of its last ones."""
    if not any(np.prod(mean.shape[k:]) == bias.size for k in range(mean.ndim + 1)):
        return None
    return Traced(mean).reshape(-1, bias.size)[0].reshape(bias.shape).node
