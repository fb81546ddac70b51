"""Predictions that need the user's function itself, beside its graph or in place of one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.data.examples import Table, as_numbers
from fitling.data.form import as_complex, as_pairs, shape_of
from fitling.data.inputs import by_name
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.records import Record
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array
from fitling.graph.traced import lift
from fitling.graph.views import broadcast, spread
from fitling.models.calls import Function, called_in, quietly, unpacker
from fitling.models.differences import differences
from fitling.models.equations import Equations, are_equations
from fitling.models.model import Model, Whole, on_rows
from fitling.models.parameters import positional
from fitling.models.predictor import Predictor
from fitling.models.subject import presented
from fitling.pickling import Held


class BackedPredictor(Predictor):
    """Where the graph gives NaN, as a fixed rule does on a rough integrand, it calls instead."""

    def __call__(self, x: Table) -> Array:
        predicted = super().__call__(x)
        if np.isnan(predicted).any():
            with contextlib.suppress(Exception), quietly():  # Then it is not defined there.
                return self._by_calling(x).reshape(np.shape(predicted))[()]
        return predicted

    def slopes(self, x: Table, fixed: Collection[str]) -> Array:
        if np.isnan(super().__call__(x)).any():
            with contextlib.suppress(Exception):
                return self._by_differences(x, fixed)
        return super().slopes(x, fixed)

    @property
    def _vector(self) -> Array:
        return np.concatenate(list(self.theta.values()), axis=None)

    def _by_calling(self, x: Table) -> Array:
        values = self._values(x, self._vector)
        return as_complex(values) if self.model.form.is_complex else values

    def _values(self, x: Table, theta: Array) -> Array:
        model, form = self.model, self.model.form
        assert model.function
        x = form.joined(x)
        if form.takes_numbers:
            x = as_numbers(by_name(x, model.columns, model.meanings), "x")
        has_rows = not form.columns and (not model.whole or model.whole.has_rows)
        is_single = has_rows and len(shape_of(x)) <= len(self.example_shape)
        is_single &= math.prod(shape_of(x)) <= math.prod(self.example_shape)
        x = presented(np.asarray(x)[None] if is_single else x)
        arguments = unpacker([value.shape for value in self.theta.values()])(theta)
        values = called_in(
            form, model.function, x.copy() if type(x) is np.ndarray else x, arguments
        )
        return values[0] if is_single and values.ndim else values

    def _by_differences(self, x: Table, fixed: Collection[str]) -> Array:
        sizes = [value.size for value in self.theta.values()]
        is_free, theta = np.repeat([name not in fixed for name in self.theta], sizes), self._vector
        endless, value = np.full(len(theta), np.inf), self._values(x, theta)

        def at(moved: Array) -> Array:
            try:
                return self._values(x, moved)
            except Exception:
                return value * np.nan

        with quietly():
            slopes = differences(at, theta, value, -endless, endless, is_free)
        return slopes[is_free].reshape(is_free.sum(), -1).T


class WholePredictor(BackedPredictor):
    """A graph of the whole array holds only for the x that was fitted. Others need the function."""

    def __init__(self, model: Model, theta: Mapping[str, Array], hardware: Hardware) -> None:
        super().__init__(model, theta, hardware)
        assert model.whole
        self.whole = model.whole

    def __call__(self, x: Table) -> Array:
        return self._by_calling(x)[()]

    def slopes(self, x: Table, fixed: Collection[str]) -> Array:
        return self._by_differences(x, fixed)

    def _values(self, x: Table, theta: Array) -> Array:
        if self.model.function:
            return super()._values(x, theta)
        return self._from_the_graph(x, unpacker([v.shape for v in self.theta.values()])(theta))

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
    kind = WholePredictor if model.whole else BackedPredictor if model.function else Predictor
    return kind(model, theta, hardware)


def predictor_from(record: Record, function: Function | None = None) -> Predictor:
    plain, whole = Predictor.from_record(record), None
    if "whole" in record:
        whole = Whole(as_numbers(record["whole"]["rows"], "x"), bool(record["whole"]["has_rows"]))
    if function is None and whole and are_equations(plain.model.name):
        function = Equations(plain.model.name)
    if function is not None and not isinstance(function, Held):
        form = plain.model.form
        function = on_rows(positional(function, plain.theta, form.is_starred), form)
    model = replace(plain.model, whole=whole, function=function)
    return predictor_for(model, plain.theta, plain.hardware)
