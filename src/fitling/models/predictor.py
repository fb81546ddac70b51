"""A model together with its θ, ready to predict."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import as_numbers, holds_bytes
from fitling.data.form import Form
from fitling.data.inputs import by_name
from fitling.data.meaning import Meaning
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.graph import serial
from fitling.graph.jacobian import jacobian
from fitling.graph.node import Array, Shape, placeholder
from fitling.graph.views import squeezed
from fitling.models.model import Model
from fitling.pickling import by_record

_BYTES_CONVERTED_AT_ONCE = 2**21


class Predictor:
    def __init__(self, model: Model, theta: Mapping[str, Array], hardware: Hardware) -> None:
        self.model, self.theta, self.hardware = (
            model,
            {name: theta[name] for name in model.parameters},
            replace(hardware, client=None),
        )
        self.values = {node: theta[name] for name, node in model.parameters.items()}
        self._rowwise = Rowwise([model.x], [model.output], self.values, self.hardware)

    def __call__(self, x: ArrayLike) -> Array:
        if holds_bytes(x) and np.size(x) > max(_BYTES_CONVERTED_AT_ONCE, self.model.x.size):
            pieces = min(-(-np.size(x) // _BYTES_CONVERTED_AT_ONCE), len(np.asarray(x)))
            if np.shape(x)[1:] == self.example_shape:
                return np.concatenate([self(piece) for piece in np.array_split(x, pieces)])
        rows, is_single = self.rows_of(x)
        (predictions,) = self._rowwise([rows])
        return self.model.form.y_of(predictions[0] if is_single else predictions, x)

    def slopes(self, x: ArrayLike, fixed: Collection[str]) -> Array:
        """A row for each number in the prediction, and a column for each in θ that is free."""
        model = self.model
        rows = jacobian(model.output, [p for n, p in model.parameters.items() if n not in fixed])
        slopes_at = Rowwise([model.x], [rows.node], self.values, self.hardware)
        return slopes_at([self.rows_of(x)[0]])[0].reshape(-1, rows.shape[-1])

    @property
    def example_shape(self) -> Shape:
        return self.model.x.shape

    def rows_of(self, x: ArrayLike) -> tuple[Array, bool]:
        """x as rows of examples, and whether it was one example with no axis of rows."""
        wanted, x = self.example_shape, self.model.form.x_rows(x)
        if type(x) is not np.ndarray or self.model.meanings:
            x = by_name(x, self.model.columns, self.model.meanings)
        rows = as_numbers(x, "x", self.model.x.dtype)
        if rows.ndim and rows.shape[1:] == wanted:
            return rows, False
        if rows.ndim and squeezed(rows.shape[1:]) == squeezed(wanted):
            return rows.reshape(len(rows), *wanted), False
        if squeezed(rows.shape) == squeezed(wanted):
            return rows.reshape(1, *wanted), True
        raise FitlingError(
            f"The model takes examples of shape {wanted}, one in each row, but x has shape "
            f"{rows.shape}."
        )

    def to_record(self) -> Record:
        model = self.model
        graph = serial.to_record([model.x, model.output, *model.parameters.values()])
        theta = [
            [name, np.asarray(self.theta[name], p.dtype)] for name, p in model.parameters.items()
        ]
        return {
            "graph": graph,
            "theta": theta,
            "columns": model.columns and list(model.columns),
            "name": model.name,
            **({"meanings": list(map(vars, model.meanings))} if model.meanings else {}),
            **({"form": vars(model.form)} if model.form != Form() else {}),
        }

    @classmethod
    def from_record(cls, record: Record, hardware: Hardware | None = None) -> Predictor:
        x, output, *nodes = serial.from_record(record["graph"])
        theta = dict(record["theta"])
        parameters = dict(zip(theta, nodes, strict=True))
        serial.check_closed([output], [x, *nodes])
        for name, node in parameters.items():
            if node is not placeholder(name, theta[name].shape, theta[name].dtype):
                raise FitlingError(f"the values of {name} do not suit the graph")
        if x.op is not placeholder or not all(
            n.per_example and n.dtype.kind == "f" for n in (x, output)
        ):
            raise FitlingError("the graph does not map an example to numbers")
        columns = None if record["columns"] is None else tuple(map(str, record["columns"]))
        meanings = tuple(built(Meaning, meaning) for meaning in record.get("meanings", ()))
        about = columns, str(record["name"]), meanings, built(Form, record.get("form", {}))
        return cls(Model(x, parameters, output, output, *about), theta, hardware or Hardware())

    def __reduce__(self) -> tuple[object, ...]:
        return by_record(Predictor, self.to_record(), self.hardware)
