"""Predictions of a function that needs the whole array, or that is called as it is."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.data.examples import Table, as_numbers
from fitling.data.form import as_complex, as_pairs
from fitling.data.inputs import by_name
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.records import Record
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array
from fitling.graph.traced import lift
from fitling.graph.views import broadcast, spread
from fitling.models.calls import Function, one_by_one, quietly, real_result, unpacker
from fitling.models.differences import differences
from fitling.models.model import Model, Whole
from fitling.models.parameters import positional
from fitling.models.predictor import Predictor
from fitling.models.subject import presented
from fitling.pickling import Held


class WholePredictor(Predictor):
    """A graph of the whole array holds only for the x that was fitted. Others need the function."""

    def __init__(self, model: Model, theta: Mapping[str, Array], hardware: Hardware) -> None:
        super().__init__(model, theta, hardware)
        assert model.whole
        self.whole, self._unpacked = model.whole, unpacker([v.shape for v in self.theta.values()])

    def __call__(self, x: Table) -> Array:
        values = self._values(x, np.concatenate(list(self.theta.values()), axis=None))
        return as_complex(values) if self.model.form.is_complex else values[()]

    def _values(self, x: Table, theta: Array) -> Array:
        model, form, arguments = self.model, self.model.form, self._unpacked(theta)
        if self.whole.function is None:
            return self._from_the_graph(x, arguments)
        if form.takes_numbers:
            x = as_numbers(by_name(x, model.columns, model.meanings), "x")
        is_single = self.whole.has_rows and np.ndim(x) < self.whole.rows.ndim
        x = presented(np.asarray(x)[None] if is_single and not form.columns else x)
        x = x.copy() if type(x) is np.ndarray else x
        function = one_by_one(self.whole.function) if form.one_by_one else self.whole.function
        values = real_result(function(x, *arguments), form.is_complex)
        return values[0] if is_single and not form.columns and values.ndim else values

    def _from_the_graph(self, x: Table, arguments: Any) -> Array:
        model, rows = self.model, self.whole.rows
        if not len(rows) or not np.array_equal(self.rows_of(x)[0], rows):
            cause = "takes the whole array, and its file holds for the x that was fitted alone"
            raise FitlingError(
                f"This model's function {cause if len(rows) else 'is not in its file'}. To "
                "predict, open the file in Python with fl.load(path, model=function)."
            )
        values = dict(zip(model.parameters.values(), arguments, strict=True))
        (found,) = evaluate([model.output], {model.x: np.arange(len(rows)), **values})
        predicted = model.form.y_of(found, x)
        return as_pairs(predicted) if model.form.is_complex else predicted

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.whole.rows.shape[1:]

    def slopes(self, x: Table, fixed: Collection[str]) -> Array:
        theta = np.concatenate(list(self.theta.values()), axis=None)
        is_free = np.repeat(
            [name not in fixed for name in self.theta], [v.size for v in self.theta.values()]
        )
        room, value = np.where(is_free, np.inf, 0), self._values(x, theta)

        def at(moved: Array) -> Array:
            try:
                return self._values(x, moved)
            except Exception:
                return value * np.nan

        with quietly():
            slopes = differences(at, theta, value, theta - room, theta + room)
        return slopes[is_free].reshape(is_free.sum(), -1).T

    def to_record(self) -> Record:
        whole, model = self.whole, self.model
        has_graph = whole.calls is None and whole.has_rows and len(whole.rows)
        if not has_graph:
            nothing = spread(broadcast(lift(np.nan).node, model.output.shape))
            model = model.with_outputs(lambda _: nothing)
        record = Predictor(model, self.theta, self.hardware).to_record()
        return record | {
            "whole": {
                "rows": whole.rows if has_graph else whole.rows[:0],
                "has_rows": whole.has_rows,
            }
        }


def predictor_for(model: Model, theta: Mapping[str, Array], hardware: Hardware) -> Predictor:
    return (WholePredictor if model.whole else Predictor)(model, theta, hardware)


def predictor_from(record: Record, function: Function | None = None) -> Predictor:
    plain = Predictor.from_record(record)
    if "whole" not in record:
        return plain
    rows = as_numbers(record["whole"]["rows"], "x")
    if function is not None and not isinstance(function, Held):
        function = positional(function, plain.theta, plain.model.form.is_starred)
    whole = Whole(function, rows, bool(record["whole"]["has_rows"]))
    return WholePredictor(replace(plain.model, whole=whole), plain.theta, plain.hardware)
