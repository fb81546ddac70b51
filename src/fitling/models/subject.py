"""The user's function with its x, and what real calls show: it is the truth for any graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.data.examples import Table, as_numbers, column_names, in_row, is_all_finite
from fitling.data.form import Form, rows_among, shape_of
from fitling.errors import FitlingError
from fitling.graph.interpreter import evaluate
from fitling.graph.node import Array, Shape
from fitling.graph.symbolic import Untraceable
from fitling.graph.views import squeezed
from fitling.models.calls import called_in, quietly, unpacker
from fitling.models.faithful import check_faithful, compare, rows_to_compare
from fitling.models.model import Model, Recipe
from fitling.models.parameters import Start, Unknown
from fitling.models.watchdog import Overdue, Watchdog

_TRIALS, _ROWS_IN_A_SAMPLE, _MOST_ROWS_COMPARED, _SECONDS_FOR_A_TRIAL = 40, 24, 4096, 2.0


def presented(x: Table) -> Table:
    """Arrays and single columns become floats, which cannot overflow. A Series stays one."""
    shape = shape_of(x)
    is_a_column = hasattr(x, "to_numpy") and len(shape) == 1
    if getattr(getattr(x, "dtype", None), "kind", "") == "i" and x.size and np.max(abs(x)) > 2**53:
        return x  # Floats would round them, and times in nanoseconds need every digit.
    with contextlib.suppress(ValueError, TypeError):
        if hasattr(x, "iloc"):
            is_lone = shape[1:] in ((), (1,)) and np.asarray(x).dtype.kind in "iuf"
            return x.astype(float) if is_lone else x
        if isinstance(x, np.ndarray | list | tuple | range) or is_a_column:
            return as_numbers(x, "x")
    return x


@np.errstate(invalid="ignore")
def _drawn(trial: int, lower: Array, upper: Array) -> Array:
    """Near 1 at first, and then ever further. Whole and equal values are where poles lie."""
    shares = np.arange(1, len(lower) + 1) * (0.618034 + 0.754878 * trial) % 1
    drawn = 10 ** ((shares - 0.6) * (0.3 + trial / 4))
    inside = np.where(np.isfinite(lower), lower + drawn, upper - drawn)
    inside = np.where(np.isfinite(upper - lower), lower + shares * (upper - lower), inside)
    return np.where((lower < drawn) & (drawn < upper), drawn, inside)


def _are_alike_inside(values: Array, usual: Array, count: int) -> bool:
    if values.shape != usual.shape or values.size % count:
        return values.size % count > 0
    inner, expected = (curve.reshape(count, -1)[1:-1] for curve in (values, usual))
    return np.allclose(inner, expected, 1e-6, 1e-9 * np.nanmax(abs(usual)), equal_nan=True)


class Subject:
    """`rows` is x with a point in each row, if it can be read so. `y_shape` has rows first too."""

    def __init__(
        self,
        recipe: Recipe,
        x: Table,
        rows: Array | None,
        y_shape: Shape,
        start: Start,
        limits: Array,
        is_whole: bool = False,
    ) -> None:
        """`is_whole` says that the function is known to take the whole array, as SciPy's do."""
        self.recipe, self._x, self.rows, self.y_shape = recipe, x, rows, y_shape
        self.start, self.limits = start, limits
        self.is_whole = is_whole or bool(recipe.form.columns)
        self.unpacked = unpacker([value.shape for value in start.values()])
        self.watchdog, self._may_change_x = Watchdog(), True
        self.roughness = 0.0
        """The tolerance of any differential equation that the function solves."""
        self.refusal: FitlingError | None = None
        """Why x could not be read as rows. It stands if the function cannot take x either."""

    @functools.cached_property
    def x(self) -> Table:
        return presented(self._x)

    def trials(self) -> Iterator[Array]:
        """Values of θ to call the function with: the start, with others for what it lacks."""
        parts = [
            np.full(v.shape, np.nan) if isinstance(v, Unknown) else v for v in self.start.values()
        ]
        known = np.concatenate(parts, axis=None)
        if not np.isnan(known).any():
            return iter([known])
        return (np.where(np.isnan(known), _drawn(k, *self.limits), known) for k in range(_TRIALS))

    def result(self, x: Table, theta: Array, form: Form) -> Array:
        given = x.copy() if self._may_change_x and type(x) is np.ndarray else x
        values = called_in(form, self.recipe.function, given, self.unpacked(theta))
        if given is not x and np.isfinite(values).all():
            self._may_change_x = not np.array_equal(given, x)
        return values

    def x_for(self, form: Form) -> Table:
        return self.rows if form.takes_numbers else self.x

    @functools.cached_property
    @quietly()
    def settled(self) -> tuple[Form, Array, Array]:
        """How the function takes x, a θ at which it works, and its rows there."""
        forms, errors = self._forms(), list[BaseException]()
        is_guessed = any(isinstance(value, Unknown) for value in self.start.values())
        self.watchdog.first_seconds = _SECONDS_FOR_A_TRIAL if is_guessed else np.inf
        with self.watchdog.watching() if is_guessed else contextlib.nullcontext():
            for theta in self.trials():
                for form in forms:
                    try:
                        values = self.watchdog.run(self.result, self.x_for(form), theta, form)
                        return form, theta, self._as_rows(values, form)
                    except Overdue:
                        self.watchdog.first_seconds *= 1.5
                        errors.append(FitlingError("The function does not return. Give a start."))
                        break
                    except Exception as error:
                        errors.append(error)
        # An `if` on an array fails first, and hides the error on a single example.
        raise next((e for e in errors if "truth value" not in str(e)), errors[0])

    def takes_the_whole(self) -> bool:
        try:
            return not self.settled[0].one_by_one
        except Exception:
            return False

    def _forms(self) -> list[Form]:
        """The ways in which the function may take x, the likeliest first."""
        form = self.recipe.form
        as_array = replace(form, takes_numbers=True)
        each = replace(as_array, one_by_one=True)
        if self.rows is None or form.columns:
            return [form]
        whole = [form] if isinstance(self.x, np.ndarray) else [form, as_array]
        whole = whole[::-1] if self.recipe.meanings else whole
        forms = [*whole, each] if self.rows[0].size == 1 else [each, *whole]
        forms = whole if self.is_whole else forms
        are_whole_numbers = np.array_equal(self.rows, np.rint(self.rows))
        return forms + [replace(one, takes_integers=True) for one in forms if are_whole_numbers]

    def _as_rows(self, values: Array, form: Form) -> Array:
        count, pair = self.y_shape[0], (2,) * form.is_complex
        if self.is_whole and values.size == len(pair) + 1:
            return np.broadcast_to(values.reshape(pair), self.y_shape)
        is_flat = values.ndim <= 1 + len(pair) or form.columns
        has_cells = is_flat and values.size == np.prod(self.y_shape)
        if has_cells or squeezed(values.shape) == squeezed(self.y_shape):
            return values.reshape(self.y_shape)
        if values.shape[:1] == (count,) and not self.recipe.gives_y:
            return values
        raise FitlingError(
            f"The function gives shape {values.shape[: values.ndim - len(pair)]}, but y has shape "
            f"{self.y_shape[: len(self.y_shape) - len(pair)]}."
        )

    @quietly()
    def is_fixed(self) -> bool:
        form, theta, first = self.settled
        again = self._as_rows(self.result(self.x_for(form), theta, form), form)
        size = np.max(abs(first), where=np.isfinite(first), initial=0)
        return not (abs(first - again) > 1e-9 * size).any()

    def check_example(self, model: Model, theta: Array) -> None:
        """Where an example is one number, a function that can take many is meant to."""
        assert self.rows is not None
        if self.recipe.is_function and (self.is_whole or model.x.size == 1):
            try:
                self.check_sample(model, theta)
                return
            except Raises:
                if self.is_whole:
                    raise
        some = self.rows[rows_to_compare(self.rows)].astype(model.x.dtype)
        inputs = {model.x: some, **self._values(model, theta)}
        has_compared = check_faithful(self.recipe.real_function, model.output, inputs)
        if not has_compared and self.recipe.is_function and self.takes_the_whole():
            raise Untraceable("The function takes the whole array, and no single example.")

    @quietly()
    def check_sample(self, model: Model, theta: Array) -> None:
        """Calls the function on a few points. Their count is no length of the model's own."""
        assert self.rows is not None
        count = _ROWS_IN_A_SAMPLE + 1 + max((n for n in model.output.shape if n < 99), default=0)
        x, rows = self._some(count)
        found = self._evaluated(model, rows, theta)
        self._compare(self.recipe.form, x, theta, found, slice(None), found.shape)

    @quietly()
    def check_points_are_independent(self, theta: Array) -> None:
        """A test such as `x.max() > 10` may do nothing here. A far point shows that it is there."""
        (form, _, _), (x, rows) = self.sample.settled, self._some(_ROWS_IN_A_SAMPLE)
        size = abs(rows).max(axis=0) + 1
        with contextlib.suppress(Raises):
            usual = self._call(form, x, theta)
            for place, far in ((-1, 30 * size), (-1, 1e4 * size), (0, -30 * size), (0, np.nan)):
                moved = rows.copy()
                moved[place] = far
                with contextlib.suppress(Raises):
                    values = self._call(form, self._like(x, moved), theta)
                    if not _are_alike_inside(values, usual, len(rows)):
                        raise Untraceable("The value at one point depends on the other points.")

    def _call(self, form: Form, x: Table, theta: Array) -> Array:
        try:
            return self.result(x, theta, form)
        except Exception as error:
            raise Raises("The function fails where its graph was tried.") from error

    def _like(self, x: Table, rows: Array) -> Table:
        """These rows, as the function takes that x."""
        if isinstance(x, np.ndarray):
            return (rows.T if self.recipe.form.columns else rows).reshape(x.shape)
        if hasattr(x, "iloc"):
            return x.astype(float) * 0 + rows.reshape(x.shape)
        return type(x)(dict(zip(column_names(x) or (), rows.T, strict=False)))

    def _some(self, count: int) -> tuple[Table, Array]:
        """A few of the points: as the function takes them, and as rows."""
        assert self.rows is not None
        some, x = rows_to_compare(self.rows, count), self.x
        if not is_all_finite(self.rows[some]):
            some = np.flatnonzero(~in_row(np.isnan(self.rows)))[:count]
        rows = self.rows[some]
        if columns := self.recipe.form.columns:
            return rows.T.reshape(columns, -1, *[1] * (len(shape_of(x)) - 2)), rows
        is_plain = (isinstance(x, np.ndarray) and x.dtype == float) or self.recipe.meanings
        return rows if is_plain else rows_among(x, some), rows

    @functools.cached_property
    def sample(self) -> Subject:
        """On a few points, where a call costs little."""
        if (
            self.y_shape[0] <= _ROWS_IN_A_SAMPLE
            and self.rows is not None
            and is_all_finite(self.rows)
        ):
            return self
        x, rows = self._some(_ROWS_IN_A_SAMPLE)
        y_shape = len(rows), *self.y_shape[1:]
        return Subject(self.recipe, x, rows, y_shape, self.start, self.limits, self.is_whole)

    @quietly()
    def check_all(self, model: Model, theta: Array) -> None:
        """Calls the function on the whole of x."""
        count = self.y_shape[0]
        some = slice(None, None, -(-count // _MOST_ROWS_COMPARED))
        rows = np.arange(float(count)) if model.whole or self.rows is None else self.rows
        found = self._evaluated(model, rows[some], theta)
        form = (self if model.whole else self.sample).settled[0]
        self._compare(form, self.x_for(form), theta, found, some, (count, *found.shape[1:]))

    def _compare(
        self, form: Form, x: Table, theta: Array, found: Array, some: slice, shape: Shape
    ) -> None:
        def call(arguments: Sequence[Any]) -> Array | None:
            try:
                values = self.result(arguments[1] if arguments[1:] else x, arguments[0], form)
                is_one = self.is_whole and values.size == 1
                is_alike = self.is_whole or squeezed(values.shape) == squeezed(shape)
                values = np.broadcast_to(values, shape) if is_one else values.reshape(shape)
                return values[some] if is_alike else None
            except Exception:
                return None

        arguments = [theta, x] if isinstance(x, np.ndarray) and x.dtype == float else [theta]
        was_called = "settled" in vars(self) and x is self.x and theta is self.settled[1]
        real = (
            self.settled[2].reshape(shape)[some]
            if was_called and self.roughness
            else call(arguments)
        )
        if real is not None:
            compare(self.recipe.function, call, arguments, real, found, roughness=self.roughness)
        else:
            raise Raises("The function fails on points, or at a θ, where its graph was tried.")

    def _evaluated(self, model: Model, rows: Array, theta: Array) -> Array:
        try:
            return evaluate([model.output], {model.x: rows, **self._values(model, theta)})[0]
        except FitlingError as error:
            raise Raises(str(error)) from error

    def _values(self, model: Model, theta: Array) -> Mapping[Any, Array]:
        return dict(
            zip(model.parameters.values(), map(np.asarray, self.unpacked(theta)), strict=True)
        )


class Raises(Untraceable):
    """There was nothing to compare the graph with."""
