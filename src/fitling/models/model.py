"""A traced model: the graph from one example and θ to a prediction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import Table, column_names
from fitling.data.form import Form, holds_complex, shape_of
from fitling.data.inputs import by_name, meanings_of
from fitling.data.meaning import Meaning
from fitling.errors import FitlingError
from fitling.graph.complex import Complex, is_complex, is_zero
from fitling.graph.elementwise import cast
from fitling.graph.node import FLOAT32, FLOAT64, Array, DType, Node, Shape, placeholder, substitute
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.models import chance
from fitling.models.blocks import Block
from fitling.models.calls import Calls, ComplexBesideReal, real_result
from fitling.models.equations import Equations, are_equations
from fitling.models.formula import Formula
from fitling.models.networks import Unpacking
from fitling.models.parameters import (
    Start,
    Theta,
    Unknown,
    as_list,
    is_starred,
    parameters_of,
    positional,
    start_from,
)
from fitling.standins.arrays import as_array
from fitling.standins.copies import tracing_copy

ModelLike = Callable[..., Tensor] | Block | str
"""A model as users give it: a function, a block or a formula."""


@dataclass(frozen=True, eq=False)
class Whole:
    """What a model needs beside its graph, if it knows a point only by its position."""

    rows: Array
    """The point at each position."""
    has_rows: bool
    """Whether x could be read as points. If not, the rows only count."""
    calls: Calls | None = None
    why_called: str = ""


@dataclass(frozen=True)
class Model:
    x: Node
    parameters: dict[str, Node]
    output: Node
    training_output: Node
    """The output with dropout at work."""
    columns: tuple[str, ...] | None = None
    """The table columns that make up x, where it came from a table."""
    name: str = "a model"
    meanings: tuple[Meaning, ...] = ()
    """Those of the inputs that came as more than plain numbers."""
    form: Form = field(default_factory=Form)
    whole: Whole | None = None
    function: Callable[..., Tensor] | None = None
    """Where the graph does not hold for every x. A model file does not keep it."""

    @property
    def calls(self) -> Calls | None:
        """Where the function is called as it is."""
        return self.whole.calls if self.whole else None

    def points(self, x: Array) -> Array:
        """The user's own x, for some rows of the model's."""
        return self.whole.rows[x.astype(np.intp)] if self.whole else x

    @property
    def x_label(self) -> str:
        """For the axis of a model with one input."""
        return self.meanings[0].label if self.meanings else (self.columns or ("x",))[0]

    def with_outputs(self, change: Callable[[Node], Node]) -> Model:
        return replace(
            self, output=change(self.output), training_output=change(self.training_output)
        )

    def in_float64(self) -> Model:
        """The model, taking x and giving its output as float64 whatever it computes in."""
        x = placeholder("x", self.x.shape, FLOAT64, per_example=True)
        narrowed = {self.x: cast(x, self.x.dtype)}
        wide = self.with_outputs(lambda output: cast(substitute([output], narrowed)[0], FLOAT64))
        return replace(wide, x=x)


def on_rows(function: Callable[..., Tensor], form: Form) -> Callable[..., Tensor]:
    """A function of a tuple of arrays, as one of the row that holds them."""
    if not form.parts:
        return function
    if isinstance(function, Block):
        return Unpacking(
            function, tuple(map(tuple, form.parts)), replace(form, integer_parts=()).split
        )

    @functools.wraps(function, updated=())
    def call(rows: Tensor, *theta: Tensor) -> Tensor:
        return function(form.split(rows), *theta)

    return call


@dataclass(frozen=True)
class Recipe:
    """A model as the user gave it, with what it says about the data that it will take."""

    function: Callable[..., Tensor]
    columns: tuple[str, ...] | None
    dtype: DType
    names: Sequence[str] | None = None
    """A formula's parameters. A function or a block names its own."""
    text: str | None = None
    meanings: tuple[Meaning, ...] = ()
    form: Form = field(default_factory=Form)
    gives_y: bool = True
    """Whether a prediction has y's shape, as logits have not."""

    @classmethod
    def of(cls, model: ModelLike, x: Table, theta: Theta) -> Recipe:
        return cls.bare(model, x, theta, ()).with_meanings(x)

    def with_meanings(self, x: Table, by: object = None) -> Recipe:
        """A column that is named `by` holds groups, and is an input only if a formula says so."""
        columns = self.columns
        if isinstance(by, str) and self.text is None and columns:
            columns = tuple(name for name in columns if name != by)
        meanings = () if self.form.columns or x is None else meanings_of(x, columns)
        return replace(self, columns=columns, meanings=meanings)

    def suited_to(self, x: Table, y: Table, y_shape: Shape, gives_y: bool) -> Recipe:
        """For one fit's x and y."""
        form = replace(self.form, is_complex=holds_complex(y)).on(x, y_shape, self.is_function)
        is_short_list = self.is_block and type(x) is list and len(x) not in y_shape[:1]
        if is_short_list and {shape_of(part)[:1] for part in x} == {y_shape[:1]}:
            raise FitlingError("x is a list of arrays. For several inputs, make it a tuple.")
        are_arrays = type(x) is tuple and all(hasattr(part, "shape") for part in x)
        # A function that is given frames, or grids like y, keeps them as they are.
        is_plain = are_arrays and not form.columns and all(isinstance(p, np.ndarray) for p in x)
        if y_shape and (are_arrays if self.is_block else is_plain and self.is_function):
            form = form.with_parts(x, y_shape[0])
        function = self.function
        if isinstance(function, Equations):
            function = function.observing(column_names(y) or [getattr(y, "name", "")])
        return replace(self, function=on_rows(function, form), form=form, gives_y=gives_y)

    def inputs_in(self, x: Table) -> Table:
        return by_name(self.form.x_rows(x), self.columns, self.meanings)

    @classmethod
    def bare(cls, model: ModelLike, x: Table, theta: Theta, declared: Sequence[str]) -> Recipe:
        """Without what the columns mean."""
        columns = column_names(x)
        named = [*declared, *(theta if isinstance(theta, Mapping) else ())]
        if isinstance(model, str) and are_equations(model):
            equations = Equations(model)
            return cls(
                equations, columns and tuple(equations.inputs_among(columns).values()), FLOAT64
            )
        if isinstance(model, str):
            return cls._of_formula(Formula(model), x, columns, named)
        if not isinstance(model, Block):
            form = Form(is_starred=is_starred(model, theta))
            return cls(positional(model, named, form.is_starred), columns, FLOAT64, form=form)
        values = theta.values() if isinstance(theta, Mapping) else as_list(theta)
        is_double = any(getattr(value, "dtype", None) == np.float64 for value in values)
        return cls(model, columns, FLOAT64 if is_double else FLOAT32)

    @classmethod
    def _of_formula(
        cls, formula: Formula, x: ArrayLike, columns: Sequence[str] | None, declared: Sequence[str]
    ) -> Recipe:
        own_name = getattr(x, "name", None)
        is_used = own_name in formula.names
        lone = [str(own_name)] if is_used else ["x"]
        inputs = formula.inputs_among(lone if columns is None else columns, declared)
        if not inputs:
            raise FitlingError(
                f"The formula uses no input. Its names are {formula.names}, and "
                + (
                    "the input is called x."
                    if columns is None
                    else f"the columns are {list(columns)}."
                )
            )
        function, names = formula.bound_to(list(inputs), is_table=columns is not None)
        used = None if columns is None else tuple(inputs.values())
        return cls(function, used, FLOAT64, names, formula.text)

    @property
    def is_block(self) -> bool:
        return isinstance(self.function, Block)

    @property
    def is_function(self) -> bool:
        return self.text is None and not self.is_block

    @property
    def traceable(self) -> Callable[..., Tensor]:
        """The function as it is traced, with complex numbers as pairs."""
        function = tracing_copy(self.function) if self.is_function else self.function

        @functools.wraps(function, updated=())
        def in_real_numbers(*arguments: Tensor) -> Tensor:
            result = as_array(function(*arguments))
            if self.form.is_complex:
                return np.stack(Complex.of(result).parts, axis=-1)
            if is_complex(result) and not is_zero(Complex.of(result).im):
                raise ComplexBesideReal
            return result.real if is_complex(result) else result

        return in_real_numbers

    def real_function(self, *arguments: Tensor) -> Array:
        return real_result(self.function(*arguments), self.form.is_complex)

    def start(self, x_shape: Shape, theta: Theta) -> Start:
        if self.names is not None:
            return start_from(dict.fromkeys(self.names, Unknown(())), theta, self.dtype)
        if not isinstance(self.function, Block):
            return start_from(parameters_of(self.function, theta, inputs=1), theta, self.dtype)
        shapes = self.function.shapes(x_shape)
        start = start_from({name: Unknown(s) for name, s in shapes.items()}, theta, self.dtype)
        for name, shape in shapes.items():
            if start[name].shape != shape:
                raise FitlingError(
                    f"{name} has shape {start[name].shape}, but the block needs {shape}."
                )
        return start

    def traced(
        self, x_shape: Shape, start: Mapping[str, Array | Unknown] | None = None, once: bool = False
    ) -> Model:
        """`once` skips the check for randomness."""
        start = self.start(x_shape, None) if start is None else start
        x = placeholder("x", x_shape, self.dtype, per_example=True)
        parameters = {name: placeholder(name, v.shape, self.dtype) for name, v in start.items()}
        inputs = [x, *parameters.values()]
        with chance.watching() as masks:
            output = trained = spread(trace(self.traceable, inputs, is_model=True, once=once))
        if masks:
            trained = spread(trace(self._in_training, inputs, is_model=True, once=True))
        return self.model_of(x, parameters, output, trained)

    def model_of(self, x: Node, parameters: dict[str, Node], output: Node, trained: Node) -> Model:
        own = "a network" if self.is_block else getattr(self.function, "__name__", "<lambda>")
        name = (self.text or own).replace("<lambda>", "a function")
        return Model(x, parameters, output, trained, self.columns, name, self.meanings, self.form)

    def _in_training(self, *arguments: Any) -> Any:
        with chance.training():
            return self.traceable(*arguments)
