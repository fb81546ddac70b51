"""A problem: the loss as a graph of θ, with the data that it is summed over."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.engines.rowwise import by_group
from fitling.errors import FitlingError
from fitling.graph.elementwise import cast
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Node, constant, substitute
from fitling.graph.traced import Traced
from fitling.graph.views import squeezed
from fitling.losses.criterion import Criterion
from fitling.losses.terms import columns_of, from_bytes, matched, term_of
from fitling.models.model import Model
from fitling.models.parameters import element_name


@dataclass(frozen=True)
class Problem:
    """Any function of θ to minimize. A batch of θ is a matrix, with a vector in each row."""

    parameters: tuple[Node, ...]
    """Those that are free."""
    term: Node
    """One example's loss, or the whole loss where there are no data."""
    bounds: Mapping[Node, tuple[Array, Array]] = field(default_factory=dict)
    spans: Array | None = None
    """Where groups of rows each have a θ: the first row and the row count of each."""
    shared: Sequence[Node] = ()
    """The parameters that take one value for all the groups."""
    penalty: Node | None = None
    """A function of θ alone, which is added to the loss."""

    def penalized(self, term: Node) -> Node:
        """One example's loss, with its share of the penalty."""
        if self.penalty is None:
            return term
        return (
            Traced(term) + Traced(cast(self.penalty, term.dtype)) * (self.divisor / self.rows)
        ).node

    @property
    def penalty_at_zero(self) -> float:
        """It is 0 for one that only shrinks θ, but not for an equation with a source."""
        if self.penalty is None:
            return 0.0
        (value,) = evaluate([self.penalty], self.values_of(np.zeros(self.size)))
        return float(np.nan_to_num(abs(value), nan=0, posinf=0))

    @property
    def training_term(self) -> Node:
        return self.term

    @property
    def columns(self) -> tuple[Node, ...]:
        return ()

    @property
    def arrays(self) -> list[Array]:
        return []

    @property
    def rows(self) -> int:
        """In a usual group."""
        return 1

    @property
    def divisor(self) -> float:
        """What the sum of a usual group's terms is divided by, to give its loss."""
        return 1

    @functools.cached_property
    def groups(self) -> Array:
        """The spans, or else the one span of all the rows."""
        return np.array([[0, self.rows]]) if self.spans is None else self.spans

    @functools.cached_property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def substituted(self, values: Mapping[Node, Node]) -> Self:
        """The problem with other nodes in place of some parameters."""
        penalty = self.penalty and substitute([self.penalty], values)[0]
        return replace(self, term=substitute([self.term], values)[0], penalty=penalty)

    def element_names(self) -> list[str]:
        """A name for each number in θ, such as "b" or "W[0, 2]"."""
        return [element_name(p.attrs[0], k) for p in self.parameters for k in np.ndindex(p.shape)]

    def flattened(self, theta: Sequence[Array]) -> Array:
        return np.concatenate([np.ravel(value) for value in theta], dtype=float)

    def vector_of(self, values: Mapping[Node, Array | float], otherwise: float) -> Array:
        """θ as a vector, from values or single numbers for some of the parameters."""
        return self.flattened([np.full(p.shape, values.get(p, otherwise)) for p in self.parameters])

    def is_among(self, parameters: Sequence[Node]) -> Array:
        """For each number in θ, whether it belongs to one of these parameters."""
        return self.vector_of(dict.fromkeys(parameters, 1), 0) > 0

    def unflattened(self, vectors: Array) -> list[Array]:
        """θ from a vector, or many θ from rows of vectors."""
        ends, batch = itertools.accumulate(p.size for p in self.parameters), vectors.shape[:-1]
        return [
            vectors[..., end - p.size : end].reshape(batch + p.shape).astype(p.dtype, copy=False)
            for p, end in zip(self.parameters, ends, strict=True)
        ]

    def values_of(self, vectors: Array) -> dict[Node, Array]:
        return dict(zip(self.parameters, self.unflattened(vectors), strict=True))

    @functools.cached_property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper bounds, as vectors."""
        lower, upper = ({p: pair[side] for p, pair in self.bounds.items()} for side in (0, 1))
        return self.vector_of(lower, -np.inf), self.vector_of(upper, np.inf)


AnyProblem = TypeVar("AnyProblem", bound=Problem)


@dataclass(frozen=True, kw_only=True)
class DataProblem(Problem):
    """A model's loss on data."""

    model: Model
    loss: Criterion
    data: Data
    fixed: Mapping[Node, Node]
    prediction: Node

    @classmethod
    def of(
        cls, model: Model, loss: Criterion, data: Data, fixed: Mapping[str, Array] | None = None
    ) -> DataProblem:
        if not isinstance(loss, Criterion):
            raise FitlingError(
                f"{loss!r:.60} is not a loss. Pass one such as fl.mse_loss or fl.huber_loss(1.0), "
                "or wrap your own as fl.Loss(lambda prediction, y: ...)."
            )
        loss = loss.suited_to(model.output.shape, data.y)
        model, data = matched(model, loss, data)
        constants = {
            (node := model.parameters[name]): constant(value, node.dtype)
            for name, value in (fixed or {}).items()
        }
        (prediction,) = substitute([model.output], constants) if constants else (model.output,)
        free = tuple(node for node in model.parameters.values() if node not in constants)
        term = term_of(loss, prediction, columns_of(data))
        return cls(
            free, term, model=model, loss=loss, data=data, fixed=constants, prediction=prediction
        )

    @property
    def has_dropout(self) -> bool:
        return self.model.training_output is not self.model.output

    @property
    def is_regression(self) -> bool:
        """Whether the prediction is of y's own kind and shape."""
        return self.loss.targets != "classes" and self.prediction.shape == self.data.y.shape[1:]

    @property
    def training_term(self) -> Node:
        if not self.has_dropout:
            return self.term
        (prediction,) = substitute([self.model.training_output], self.fixed)
        return term_of(self.loss, prediction, columns_of(self.data))

    @property
    def columns(self) -> tuple[Node, ...]:
        return tuple(columns_of(self.data).values())

    @property
    def arrays(self) -> list[Array]:
        return self.data.columns

    @functools.cached_property
    def rows(self) -> int:
        return len(self.data) if self.spans is None else int(np.median(self.spans[:, 1]))

    @functools.cached_property
    def divisor(self) -> float:
        observed = 1 if self.data.observed is None else float(self.data.observed.mean())
        return 1 if self.loss.is_sum else self.rows * observed

    @functools.cached_property
    def cells(self) -> Array:
        """How many numbers of y each group holds."""
        if self.data.observed is None:
            return self.groups[:, 1] * self.data.y[0].size
        return self.group_sums(self.data.observed)

    @functools.cached_property
    def points(self) -> Array:
        """How many of those have any weight."""
        weights, observed = self.data.weights, self.data.observed
        if weights is None or weights.all():
            return self.cells
        cells = self.data.y[0].size if observed is None else observed.reshape(len(weights), -1).T
        return self.group_sums(np.transpose((weights > 0) * cells))

    def group_sums(self, *factors: Array) -> Array:
        """Each group's sum of the factors' products, over its rows. The groups must be in order."""
        counts, size = self.groups[:, 1], factors[0].size
        if counts.min() * len(counts) == len(factors[0]):
            rows = [factor.reshape(len(counts), -1) for factor in factors]
            return np.einsum(",".join(["ij"] * len(rows)) + "->i", *rows)
        edges = (np.cumsum(self.groups, axis=1) * (size // len(factors[0]))).ravel()
        return np.add.reduceat(functools.reduce(np.multiply, factors).ravel(), edges[edges < size])[
            ::2
        ]

    def predictions(self, thetas: Array, hardware: Hardware) -> Array:
        """For each row, at its group's θ."""
        x = columns_of(self.data)["x"]
        wanted, values = from_bytes(self.prediction, x, self.model.x.dtype), self.values_of(thetas)
        return by_group([wanted], {x: self.data.x}, values, self.groups, hardware)[0]

    def group(self, position: int) -> DataProblem:
        """One group's problem."""
        first, count = self.groups[position]
        return replace(self, data=self.data[first : first + count], spans=None, shared=())

    def of_groups(self, positions: Array) -> DataProblem:
        """The problem of these groups, with their rows laid end to end."""
        firsts, counts = self.groups[positions].T
        starts = np.cumsum(counts) - counts
        rows = np.arange(counts.sum()) + np.repeat(firsts - starts, counts)
        return replace(self, data=self.data[rows], spans=np.stack([starts, counts], axis=1))

    def sample(self, most_rows: int, seed: int = 0) -> DataProblem:
        return replace(self, data=self.data.sample(most_rows, seed), spans=None, shared=())

    def with_loss(self, loss: Criterion) -> DataProblem:
        return replace(self, loss=loss, term=term_of(loss, self.prediction, columns_of(self.data)))

    def substituted(self, values: Mapping[Node, Node]) -> Self:
        (prediction,) = substitute([self.prediction], values)
        model = self.model.with_outputs(lambda output: substitute([output], values)[0])
        return replace(super().substituted(values), prediction=prediction, model=model)

    def on(self, data: Data) -> DataProblem:
        """The same loss on other rows, where it measures the fit and so has no penalty."""
        if squeezed(data.x.shape[1:]) != squeezed(self.model.x.shape):
            raise FitlingError(
                f"These examples have shape {data.x.shape[1:]}, but the model's have "
                f"{self.model.x.shape}."
            )
        data = replace(data, x=data.x.reshape(len(data), *self.model.x.shape))
        model, data = matched(self.model, self.loss, data)
        (prediction,) = substitute([model.output], self.fixed)
        other = replace(self, model=model, data=data, prediction=prediction, penalty=None)
        return other.with_loss(self.loss)

    def split(self, share: float, seed: int) -> tuple[DataProblem, DataProblem]:
        """Rows for training, and a random share of them held out."""
        if not 0 < (held_out := round(self.rows * share)) < self.rows:
            raise FitlingError(
                f"A validation share of {share} leaves one side of {self.rows} rows empty."
            )
        order = np.random.default_rng(seed).permutation(self.rows)
        training, others = (self.data[np.sort(r)] for r in (order[held_out:], order[:held_out]))
        return replace(self, data=training), replace(self, data=others, penalty=None)
