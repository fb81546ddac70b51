"""A traced model: the graph from one example and θ to a prediction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import Table, column_names
from fitling.data.inputs import by_name, meanings_of
from fitling.data.meaning import Meaning
from fitling.errors import FitlingError
from fitling.graph.elementwise import cast
from fitling.graph.node import FLOAT32, FLOAT64, Array, DType, Node, Shape, placeholder, substitute
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.models import chance
from fitling.models.blocks import Block
from fitling.models.formula import Formula
from fitling.models.parameters import (
    Start,
    Theta,
    Unknown,
    as_list,
    parameters_of,
    positional,
    start_from,
)

ModelLike = Callable[..., Tensor] | Block | str
"""A model as users give it: a function, a block or a formula."""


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

    @classmethod
    def of(
        cls,
        model: ModelLike,
        x: Table,
        theta: Theta,
        declared: Sequence[str] = (),
        by: object = None,
    ) -> Recipe:
        """A column that is named `by` holds groups, and is an input only if a formula says so."""
        recipe = cls._of_model(model, x, theta, declared)
        if isinstance(by, str) and recipe.text is None and recipe.columns:
            recipe = replace(recipe, columns=tuple(name for name in recipe.columns if name != by))
        return replace(recipe, meanings=meanings_of(x, recipe.columns))

    def inputs_in(self, x: Table) -> Table:
        return by_name(x, self.columns, self.meanings)

    @classmethod
    def _of_model(
        cls, model: ModelLike, x: ArrayLike, theta: Theta, declared: Sequence[str]
    ) -> Recipe:
        columns = column_names(x)
        named = [*declared, *(theta if isinstance(theta, Mapping) else ())]
        if isinstance(model, str):
            return cls._of_formula(Formula(model), x, columns, named)
        if not isinstance(model, Block):
            return cls(positional(model, named), columns, FLOAT64)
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
            output = training_output = spread(
                trace(self.function, inputs, is_model=True, once=once)
            )
        if masks:
            training_output = spread(trace(self._in_training, inputs, is_model=True, once=True))
        name = self.text or (
            "a network" if self.is_block else getattr(self.function, "__name__", "<lambda>")
        )
        return Model(
            x,
            parameters,
            output,
            training_output,
            self.columns,
            name.replace("<lambda>", "a function"),
            self.meanings,
        )

    def _in_training(self, *arguments: Any) -> Any:
        with chance.training():
            return self.function(*arguments)
