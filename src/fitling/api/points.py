"""One fit's x and y: as the user's function wants them, and as rows for the solvers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitling.data.examples import Table, as_numbers, column_names, holds_bytes, in_row, mask_of
from fitling.data.form import shape_of
from fitling.data.inputs import by_name
from fitling.data.rows import Data
from fitling.data.standardize import needs_float64
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array, Shape
from fitling.models.model import Model, Recipe
from fitling.models.parameters import Start
from fitling.models.readings import Inputs
from fitling.models.subject import Subject, presented


@dataclass(frozen=True)
class Points:
    recipe: Recipe
    x: Table
    inputs: Table
    """x with a point in each row, or None where only the function can read it."""
    targets: Sequence[Table]
    """y, the weights and sigma, as rows."""
    data: Data
    refusal: FitlingError | None = None
    """Why there are no inputs."""
    first: int = 0
    """The position of the first point, where other points come before."""

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        x: Table,
        y: Table,
        weights: Table,
        sigma: Table,
        may_widen: bool,
        keeps_bytes: bool = False,
    ) -> Points:
        x = recipe.form.joined(x)
        targets = [recipe.form.y_rows(values) for values in (y, weights, sigma)]
        rows, inputs = shape_of(targets[0])[:1], None
        try:
            read = recipe.with_meanings(x)
            inputs = read.inputs_in(x)
            if may_widen and (needs_float64(targets[0], "y") or needs_float64(inputs, "x")):
                read = replace(read, dtype=FLOAT64)
            data = Data.of(read.dtype, inputs, *targets, keeps_bytes=keeps_bytes)  # type: ignore[misc]
            return cls(read, x, inputs, targets, data)
        except FitlingError as refusal:
            if not (recipe.is_function and rows) or _are_rows(inputs, rows):
                raise
            data = Data.of(recipe.dtype, np.arange(*rows), *targets)
            return cls(replace(recipe, columns=None), x, None, targets, data, refusal)

    def others(self, x: Table, y: Table, weights: Table = None) -> Points:
        """Read in the same way, and numbered after these."""
        targets = [self.recipe.form.y_rows(values) for values in (y, weights, None)]
        x = self.recipe.form.joined(x)
        inputs = None if self.inputs is None else self.recipe.inputs_in(x)
        rows = np.arange(len(targets[0])) if inputs is None else inputs
        data = Data.of(self.recipe.dtype, rows, *targets, keeps_bytes=holds_bytes(self.data.x))  # type: ignore[misc]
        return replace(self, x=x, inputs=inputs, targets=targets, data=data, first=self.count)

    @property
    def count(self) -> int:
        """With those that are masked."""
        return len(self.targets[0])

    @property
    def example_shape(self) -> Shape:
        return self.data.x.shape[1:]

    @property
    def rows(self) -> Array:
        if self.inputs is None:
            return np.arange(float(self.count))
        is_all = len(self.data) == self.count or not self.recipe.is_function
        return self.data.x if is_all else as_numbers(self.inputs, "x")

    def errors_of_x(self, x_sigma: Table) -> Array:
        """For the rows that are fitted."""
        errors = spread_over(x_sigma, self.inputs, self.recipe)
        if self.inputs is None or errors.shape != shape_of(self.inputs):
            raise FitlingError(
                f"x_sigma has shape {errors.shape}, which is not that of x's numbers."
            )
        return errors[self._by_position().x.astype(int)]

    def data_for(self, model: Model) -> Data:
        return self._by_position() if model.whole else self.data

    def _by_position(self) -> Data:
        positions: Table = self.first + np.arange(self.count)
        if (mask := mask_of(self.inputs)) is not None:
            positions = np.ma.array(positions, mask=in_row(mask))
        return Data.of(FLOAT64, positions, *self.targets)

    def subject(self, start: Start, limits: Array) -> Subject:
        rows, y_shape = (
            None if self.inputs is None else self.rows,
            (self.count, *self.data.y.shape[1:]),
        )
        subject = Subject(self.recipe, self.x, rows, y_shape, start, limits)
        subject.refusal = self.refusal
        return subject


def spread_over(x_sigma: Table, inputs: Table, recipe: Recipe) -> Array:
    """x_sigma, with a number for each of the inputs'."""
    shape = shape_of(inputs)
    if recipe.form.columns and isinstance(x_sigma, tuple) and len(x_sigma) == shape[1]:
        x_sigma = np.column_stack([np.broadcast_to(np.ravel(one), shape[0]) for one in x_sigma])
    elif column_names(x_sigma) and recipe.columns:
        x_sigma = by_name(x_sigma, recipe.columns, ())
    errors = as_numbers(x_sigma, "x_sigma")
    errors = errors[:, None] if shape == (*errors.shape, 1) else errors
    try:
        return np.broadcast_to(errors, np.broadcast_shapes(errors.shape, shape))
    except ValueError:
        raise FitlingError(f"x_sigma has shape {errors.shape}, but x has {shape}.") from None


def inputs_of(parts: Sequence[Points]) -> Inputs:
    return Inputs([presented(part.x) for part in parts], [part.rows for part in parts])


def _are_rows(inputs: Table, count: Shape) -> bool:
    try:
        return inputs is not None and as_numbers(inputs, "x").shape[:1] == count
    except FitlingError:
        return False
