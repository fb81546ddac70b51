"""Several problems as one, in which each row knows the part that it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fitling.data.rows import Data
from fitling.graph.lookup import take
from fitling.graph.node import FLOAT64, Array, Node, placeholder, substitute
from fitling.graph.traced import Tensor, Traced, converted
from fitling.losses.problem import DataProblem
from fitling.models.model import Model


def _flat(values: Array, width: int, fill: float = 0) -> Array:
    rows = values.reshape(len(values), -1)
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])], constant_values=fill)


def _reading(row: Node, model: Model) -> Node:
    """The model's x, which stands first in a wider row."""
    return converted(Traced(row)[: model.x.size].reshape(model.x.shape), model.x.dtype).node


def joined(problems: Sequence[DataProblem]) -> DataProblem:
    """Parameters of one name are one parameter."""
    width, cells = (
        max(n.size for n in own)
        for own in zip(*((p.model.x, p.prediction) for p in problems), strict=True)
    )
    row, output = placeholder("x", (width + 1,), FLOAT64, per_example=True), None
    columns: dict[str, list[Array]] = {name: [] for name in ("x", "y", "sigma", "observed")}
    for k, problem in enumerate(problems):
        model, data = problem.model, problem.data
        is_own = Traced(row)[-1] == k
        # Each model runs on every row, so on the others' it is given an x that it can take.
        x: Tensor = np.where(is_own, Traced(_reading(row, model)), data.x[0])
        own: Tensor = converted(Traced(substitute([model.output], {model.x: x.node})[0]), FLOAT64)
        own = np.pad(own.flatten(), (0, cells - own.size))
        output = own if output is None else np.where(is_own, own, output)
        ones = np.ones(data.y.shape)
        sigma = ones if data.sigma is None else (ones.T * data.sigma.T).T
        columns["x"].append(np.column_stack([_flat(data.x, width), np.full(len(data), k)]))
        columns["y"].append(_flat(data.y, cells))
        columns["sigma"].append(_flat(sigma, cells, fill=1))
        columns["observed"].append(_flat(ones if data.observed is None else data.observed, cells))
    arrays = {name: np.concatenate(parts, dtype=float) for name, parts in columns.items()}
    arrays = {n: a for n, a in arrays.items() if n in ("x", "y") or (a != 1).any()}
    parameters = {name: p for problem in problems for name, p in problem.model.parameters.items()}
    assert output is not None
    model = Model(row, parameters, output.node, output.node, name="several models")
    return DataProblem.of(model, problems[0].loss, Data(**arrays))


def ungrouped(problem: DataProblem) -> tuple[DataProblem, Array]:
    """Groups that share parameters, as one problem; and where each group's θ lies in its θ."""
    model, count = problem.model, len(problem.groups)
    row = placeholder("x", (model.x.size + 1,), FLOAT64, per_example=True)
    wide = {
        p: p if p in problem.shared else placeholder(p.attrs[0], (count, *p.shape), p.dtype)
        for p in problem.parameters
    }
    own = {p: take(table, Traced(row)[-1].node) for p, table in wide.items() if table is not p}
    (output,) = substitute([problem.prediction], own | {model.x: _reading(row, model)})
    groups = np.repeat(np.arange(count), problem.groups[:, 1])
    x = np.column_stack([problem.data.x.reshape(len(groups), -1), groups])
    named = {p.attrs[0]: p for p in wide.values()}
    whole = DataProblem.of(
        Model(row, named, output, output), problem.loss, replace(problem.data, x=x)
    )
    whole = replace(whole, bounds={wide[p]: pair for p, pair in problem.bounds.items()})
    places = zip(problem.parameters, whole.unflattened(np.arange(whole.size)), strict=True)
    each = [np.broadcast_to(k, (count, *p.shape)).reshape(count, -1) for p, k in places]
    return whole, np.hstack(each).astype(int)
