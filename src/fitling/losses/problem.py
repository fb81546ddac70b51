"""A problem: the loss as a graph of θ, with the data that it is summed over."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import Loop, Task
from fitling.errors import FitlingError
from fitling.graph.derivatives import gradients
from fitling.graph.elementwise import Elementwise, cast
from fitling.graph.node import FLOAT64, Array, Node, constant, in_order, placeholder, substitute
from fitling.graph.reductions import total
from fitling.graph.traced import Traced
from fitling.graph.tracing import trace
from fitling.graph.views import reshape, squeezed
from fitling.losses.data import Data
from fitling.losses.loss import Loss
from fitling.models.examples import first_row_where
from fitling.models.model import Model
from fitling.models.parameters import element_name

LOSS_SUM = placeholder("loss sum", (), FLOAT64)


@dataclass(frozen=True)
class Problem:
    """Any function of θ to minimize."""

    parameters: tuple[Node, ...]
    """Those that are free."""
    term: Node
    """One example's loss, or the whole loss where there are no data."""
    bounds: Mapping[Node, tuple[Array, Array]] = field(default_factory=dict)
    spans: Array | None = None
    """Where several θ are trained side by side: the first row and the row count for each."""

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
        return 1

    @property
    def is_mean(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def element_names(self) -> list[str]:
        """A name for each number in θ, such as "b" or "W[0, 2]"."""
        return [
            element_name(p.attrs[0], index)
            for p in self.parameters
            for index in np.ndindex(p.shape)
        ]

    def flattened(self, theta: Sequence[Array]) -> Array:
        return np.concatenate([np.ravel(value) for value in theta], dtype=float)

    def unflattened(self, vector: Array) -> list[Array]:
        """θ from a vector, or many θ from rows of vectors."""
        pieces = np.split(vector, np.cumsum([p.size for p in self.parameters])[:-1], axis=-1)
        shapes = [vector.shape[:-1] + parameter.shape for parameter in self.parameters]
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def limits(self) -> tuple[Array, Array]:
        """The lower and upper bounds, as vectors."""
        limits, start = np.empty((2, self.size)), 0
        for parameter in self.parameters:
            for side, limit in enumerate(self.bounds.get(parameter, (-np.inf, np.inf))):
                limits[side, start : start + parameter.size] = np.ravel(np.array(limit))
            start += parameter.size
        return limits[0], limits[1]


@dataclass(frozen=True, kw_only=True)
class DataProblem(Problem):
    """A model's loss on data."""

    model: Model
    loss: Loss
    data: Data
    fixed: Mapping[Node, Node]
    prediction: Node

    @classmethod
    def of(
        cls, model: Model, loss: Loss, data: Data, fixed: Mapping[str, Array] | None = None
    ) -> DataProblem:
        if not isinstance(loss, Loss):
            raise FitlingError(
                f"{loss!r:.60} is not a loss. Pass one such as fl.mse_loss or fl.huber_loss(1.0), "
                "or wrap your own as fl.Loss(lambda prediction, y: ...)."
            )
        model, data = _with_matching_shapes(model, loss, data)
        _check_targets(loss, model.output, data)
        held = {
            (node := model.parameters[name]): constant(value, node.dtype)
            for name, value in (fixed or {}).items()
        }
        (prediction,) = substitute([model.output], held) if held else (model.output,)
        return cls(
            tuple(node for node in model.parameters.values() if node not in held),
            term_of(loss, prediction, columns_of(data)),
            model=model,
            loss=loss,
            data=data,
            fixed=held,
            prediction=prediction,
        )

    @property
    def training_term(self) -> Node:
        if self.model.training_output is self.model.output:
            return self.term
        (prediction,) = substitute([self.model.training_output], self.fixed)
        return term_of(self.loss, prediction, columns_of(self.data))

    @property
    def columns(self) -> tuple[Node, ...]:
        return tuple(columns_of(self.data).values())

    @property
    def arrays(self) -> list[Array]:
        return self.data.columns

    @property
    def rows(self) -> int:
        return len(self.data) if self.spans is None else int(self.spans[0, 1])

    @property
    def is_mean(self) -> bool:
        return not self.loss.is_sum

    def on(self, data: Data) -> DataProblem:
        """The same problem on other rows."""
        if columns_of(data) == columns_of(self.data):
            _check_targets(self.loss, self.prediction, data)
            return replace(self, data=data)
        if squeezed(data.x.shape[1:]) != squeezed(self.model.x.shape):
            raise FitlingError(
                f"These examples have shape {data.x.shape[1:]}, but the model's have "
                f"{self.model.x.shape}."
            )
        data = replace(data, x=data.x.reshape(len(data), *self.model.x.shape))
        model, data = _with_matching_shapes(self.model, self.loss, data)
        _check_targets(self.loss, model.output, data)
        (prediction,) = substitute([model.output], self.fixed)
        term = term_of(self.loss, prediction, columns_of(data))
        return replace(self, model=model, data=data, prediction=prediction, term=term)


def columns_of(data: Data) -> dict[str, Node]:
    return {name: placeholder(name, a.shape[1:], a.dtype, True) for name, a in data.named.items()}


def term_of(loss: Loss, prediction: Node, columns: Mapping[str, Node]) -> Node:
    """One example's weighted loss, as a single number."""
    # A user's loss may read a global that has changed, so only built-in ones are remembered.
    build = _term if loss.targets == "any" else _remembered_term
    return build(loss, prediction, **columns)


def _term(loss: Loss, prediction: Node, **columns: Node) -> Node:
    compared = [Traced(cast(prediction, columns["y"].dtype)), Traced(columns["y"])]
    if "sigma" in columns:
        compared = [value * (1 / Traced(columns["sigma"])) for value in compared]
    term = trace(loss.function, [value.node for value in compared])
    if prediction.shape != columns["y"].shape and loss.targets == "any":
        _refuse_broadcasting(term, compared[0].node, compared[1].node)
    single: Any = np.sum(Traced(term)) if loss.is_sum else np.mean(Traced(term))
    return (single * Traced(columns["weights"]) if "weights" in columns else single).node


_remembered_term = functools.lru_cache(maxsize=16)(_term)


def _mismatch(prediction: Node, target_shape: tuple[int, ...]) -> FitlingError:
    return FitlingError(
        f"For one example the model gives shape {prediction.shape}, but a row of y has shape "
        f"{target_shape}. Make the last layer as wide as y. If a parameter is meant to be an "
        "array, give its shape, as in theta={'w': fl.unknown(3)}."
    )


def _with_matching_shapes(model: Model, loss: Loss, data: Data) -> tuple[Model, Data]:
    """Makes the axes of length 1 agree, so that nothing broadcasts by accident."""
    given, wanted = model.output.shape, data.y.shape[1:]
    if squeezed(given) == squeezed(wanted):
        return model.with_outputs(lambda output: reshape(output, wanted)), data
    if loss.targets == "classes" and squeezed(given[:-1]) == squeezed(wanted):
        return model, replace(data, y=data.y.reshape(len(data), *given[:-1]))
    if loss.targets != "any":
        raise _mismatch(model.output, wanted)
    return model, data


def _refuse_broadcasting(term: Node, prediction: Node, y: Node) -> None:
    """A user's loss may take labels, or a mean and a variance, but may not stretch one side."""
    for node in in_order([term], stop_at=[prediction, y]):
        sources = [source.inputs[0] if source.op is reshape else source for source in node.inputs]
        if isinstance(node.op, Elementwise) and prediction in sources and y in sources:
            raise _mismatch(prediction, y.shape)


def _check_targets(loss: Loss, prediction: Node, data: Data) -> None:
    y = data.y
    if data.sigma is not None and loss.targets in ("counts", "classes"):
        raise FitlingError(f"sigma does not apply to {loss.name}. Use weights.")
    if loss.targets == "counts":
        wrong, rule = y < 0, "Counts cannot be negative."
    elif loss.targets != "classes":
        return
    elif prediction.size == 1:
        wrong = (y < 0) | (y > 1)
        rule = "With one output, labels are 0 or 1. For more classes, give each an output."
    elif y.shape[1:] == prediction.shape:
        wrong = (y.min(axis=-1) < 0) | (abs(y.sum(axis=-1) - 1) > 1e-3)
        rule = "Probabilities are not negative, and add up to 1."
    else:
        wrong = (y < 0) | (y >= prediction.shape[-1]) | (y != np.rint(y))
        rule = (
            f"With {prediction.shape[-1]} outputs, labels run from 0 to {prediction.shape[-1] - 1}."
        )
    if wrong.any():
        row = first_row_where(wrong)
        raise FitlingError(f"y is {y[row]} in row {row} (counting from 0). {rule}")


def summed(term: Node) -> Node:
    """The loss over a batch, in float64."""
    wide = cast(term, FLOAT64)
    return total(wide) if wide.per_example else wide


class Meter:
    """Measures a problem's loss on all its rows, for any θ, or for several at once."""

    def __init__(
        self, problem: Problem, hardware: Hardware, calls: int = 1, with_gradient: bool = False
    ) -> None:
        self._problem = problem
        self._slopes = [
            placeholder(f"slope {k}", p.shape, p.dtype)
            for k, p in enumerate(problem.parameters if with_gradient else ())
        ]
        found = gradients(problem.term, problem.parameters) if with_gradient else []
        changes = ((LOSS_SUM, summed(problem.term)), *zip(self._slopes, found, strict=True))
        loop = Loop(problem.columns, (*problem.parameters, LOSS_SUM, *self._slopes), changes)
        self.runner = hardware.runner(loop, problem.rows, calls)
        self._new_state = functools.cache(self.runner.new_state)
        self._divisor = problem.rows if problem.is_mean else 1

    def losses(self, thetas: Sequence[Array]) -> Array:
        """Each parameter has a leading axis, with one entry for each θ."""
        state = self._new_state(len(thetas[0]) if thetas else 1)
        for parameter, values in zip(self._problem.parameters, thetas, strict=True):
            state[parameter] = values
        self.runner.run(state, Task(self._problem.arrays, spans=self._problem.spans))
        return state[LOSS_SUM] / self._divisor

    def loss(self, theta: Sequence[Array]) -> float:
        return float(self.losses([np.asarray(value)[None] for value in theta])[0])

    def loss_and_gradient(self, theta: Sequence[Array]) -> tuple[float, list[Array]]:
        loss = self.loss(theta)
        return loss, [self._new_state(1)[slope][0] / self._divisor for slope in self._slopes]
