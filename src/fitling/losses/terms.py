"""One example's loss as a graph, and the checks that a model, a loss and y suit one another."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fitling.data.examples import first_row_where, in_row
from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.node import (
    BYTE,
    Array,
    DType,
    Node,
    Shape,
    in_order,
    number_in,
    placeholder,
    substitute,
)
from fitling.graph.reductions import reduce
from fitling.graph.traced import Tensor, Traced
from fitling.graph.tracing import trace
from fitling.graph.transcendental import erf, erfc, expit, tanh
from fitling.graph.views import reshape, squeezed, unviewed
from fitling.losses.criterion import Comparison, Criterion
from fitling.models.faithful import check_faithful
from fitling.models.model import Model
from fitling.standins.copies import tracing_copy


def columns_of(data: Data) -> dict[str, Node]:
    return {name: placeholder(name, a.shape[1:], a.dtype, True) for name, a in data.named.items()}


def term_of(loss: Criterion, prediction: Node, columns: Mapping[str, Node]) -> Node:
    """One example's weighted loss, as a single number."""
    # A user's loss may read a global that has changed, so only built-in ones are remembered.
    build = _term if loss.targets == "any" else _remembered_term
    return build(loss, prediction, **columns)


def from_bytes(prediction: Node, x: Node, dtype: DType) -> Node:
    """Where the column x is kept as bytes, the prediction that converts each example of it."""
    if x.dtype != BYTE:
        return prediction
    return substitute([prediction], {placeholder("x", x.shape, dtype, True): ew.cast(x, dtype)})[0]


def _traceable(loss: Criterion) -> Comparison:
    return tracing_copy(loss.function) if loss.targets == "any" else loss.function


def _term(loss: Criterion, prediction: Node, **columns: Node) -> Node:
    prediction = from_bytes(prediction, columns["x"], columns["y"].dtype)
    compared = [Traced(ew.cast(prediction, columns["y"].dtype)), Traced(columns["y"])]
    if "sigma" in columns:
        compared = [value * (1 / Traced(columns["sigma"])) for value in compared]
    term = trace(_traceable(loss), [value.node for value in compared])
    if prediction.shape != columns["y"].shape and loss.targets == "any":
        _refuse_broadcasting(term, compared[0].node, compared[1].node)
    cells: Tensor = Traced(term)
    if "observed" in columns:
        cells = np.where(Traced(columns["observed"]) > 0, cells, 0)
    single: Tensor = np.sum(cells) if loss.is_sum else np.mean(cells)
    return (single * Traced(columns["weights"]) if "weights" in columns else single).node


_remembered_term = functools.lru_cache(maxsize=16)(_term)


def check_loss_is_faithful(loss: Criterion, predictions: Array, y: Array) -> None:
    """Compares the graph of a user's own loss with real calls of it."""
    inputs = {
        placeholder(name, values.shape[1:], y.dtype, True): values
        for name, values in (("prediction", predictions), ("y", y))
    }
    check_faithful(loss.function, trace(_traceable(loss), list(inputs), once=True), inputs)


def matched(model: Model, loss: Criterion, data: Data) -> tuple[Model, Data]:
    """Makes the axes of length 1 agree, so that nothing broadcasts by accident, and checks y."""
    given, wanted = model.output.shape, data.y.shape[1:]
    if loss.targets == "classes" and _gives_probabilities(model.output):
        step = "sigmoid" if model.output.size == 1 or loss.scores_each_label else "softmax"
        raise FitlingError(
            f"The model gives probabilities, but {loss.name} takes logits. Leave the last step "
            f"out, and get probabilities afterwards, as in fl.{step}(fit.predict(x))."
        )
    if squeezed(given) == squeezed(wanted):
        model = model.with_outputs(lambda output: reshape(output, wanted))
    elif (
        loss.targets == "classes"
        and not loss.scores_each_label
        and squeezed(given[:-1]) == squeezed(wanted)
    ):
        data = replace(data, y=data.y.reshape(len(data), *given[:-1]))
    elif loss.targets != "any":
        raise _mismatch(model.output, wanted)
    if data.observed is not None and not _scores_each_cell(loss, model.output, data):
        data = replace(data, observed=None)[~in_row(data.observed == 0)]
        if not len(data):
            raise FitlingError(f"This {loss.name} needs whole rows, but each has a masked cell.")
    _check_targets(loss, model.output, data)
    return model, data


def _scores_each_cell(loss: Criterion, prediction: Node, data: Data) -> bool:
    y = columns_of(data)["y"]
    return trace(_traceable(loss), [ew.cast(prediction, y.dtype), y], once=True).shape == y.shape


_RANGES = {expit: (0, 1), erf: (-1, 1), erfc: (0, 2), tanh: (-1, 1)}


def _range_of(node: Node) -> Array:
    """The least and greatest value of an S-shaped curve, through any stretch and shift."""
    node = unviewed(node)
    if (number := number_in(node)) is not None or node.op in _RANGES:
        return np.array(_RANGES.get(node.op, (number, number)), float)  # type: ignore[call-overload]
    if node.op not in (ew.add, ew.subtract, ew.multiply, ew.divide):
        return np.array([-np.inf, np.inf])
    numbers = [number_in(unviewed(source)) is not None for source in node.inputs]
    if not (numbers[1] or (numbers[0] and node.op is not ew.divide)):
        return np.array([-np.inf, np.inf])
    return np.sort(node.op.function(*map(_range_of, node.inputs)))


@np.errstate(all="ignore")
def _gives_probabilities(output: Node) -> bool:
    """Whether it is an S-shaped curve from 0 to 1, 1 / (1 + exp(...)), or shares of a sum."""
    output, (low, high) = unviewed(output), _range_of(output)
    if output.op is not ew.divide or np.isfinite(low):
        return bool(0 <= low < high < 1 + 1e-6)
    top, bottom = map(unviewed, output.inputs)
    is_share = bottom.op in (reduce, ew.add) and top in map(unviewed, bottom.inputs)
    return is_share and (bottom.op is reduce or any(n.op.name == "exp" for n in bottom.inputs))


def _mismatch(prediction: Node, target_shape: Shape) -> FitlingError:
    hint = " For class labels, pass loss=fl.cross_entropy_loss." * (not target_shape)
    if prediction.ndim > max(len(target_shape), 1):
        hint = " After an image or a signal, put fl.flatten() or fl.signal_mean() before it."
    return FitlingError(
        f"For one example the model gives shape {prediction.shape}, but a row of y has shape "
        f"{target_shape}. Make the last layer as wide as y.{hint} If a parameter is meant to be an "
        "array, give its shape, as in theta={'w': fl.unknown(3)}."
    )


def _refuse_broadcasting(term: Node, prediction: Node, y: Node) -> None:
    """A user's loss may take labels, or a mean and a variance, but may not stretch one side."""
    for node in in_order([term], stop_at=[prediction, y]):
        sources = [source.inputs[0] if source.op is reshape else source for source in node.inputs]
        if isinstance(node.op, ew.Elementwise) and prediction in sources and y in sources:
            raise _mismatch(prediction, y.shape)


def _check_targets(loss: Criterion, prediction: Node, data: Data) -> None:
    y = data.y
    if data.sigma is not None and loss.sets_the_noise:
        raise FitlingError(f"sigma does not apply to {loss.name}. Use weights.")
    if loss.targets == "counts":
        wrong, rule = y < 0, "Counts cannot be negative."
    elif loss.targets == "shares":
        wrong = (y < 0) | (y > 1) | ((data.weights is None) & (y != np.rint(y)))
        rule = "Give the share of trials, k / n, with the numbers of trials as weights."
    elif loss.targets != "classes":
        return
    elif loss.scores_each_label:
        wrong, rule = (y < 0) | (y > 1), "Each label is 0 or 1, or a probability."
    elif prediction.size == 1:
        wrong = (y < 0) | (y > 1)
        rule = "With one output, labels are 0 or 1. For more classes, give each an output."
    elif y.shape[1:] == prediction.shape:
        wrong = (y.min(axis=-1) < 0) | (abs(y.sum(axis=-1) - 1) > 1e-3)
        rule = (
            "Probabilities are not negative, and add up to 1. If several labels can hold at once, "
            "use fl.binary_cross_entropy_loss."
        )
    else:
        wrong = (y < 0) | (y >= prediction.shape[-1]) | (y != np.rint(y))
        rule = (
            f"With {prediction.shape[-1]} outputs, labels run from 0 to {prediction.shape[-1] - 1}."
        )
    if wrong.any():
        row = first_row_where(wrong)
        shown = np.array2string(y[row], threshold=12, edgeitems=2) if y.ndim > 1 else y[row]
        raise FitlingError(f"y is {shown} in row {row} (counting from 0). {rule}")
