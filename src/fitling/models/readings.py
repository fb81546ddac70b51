"""The ways to read a function as a model, the fastest first. The last is to call it as it is."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fitling.data.examples import Table, as_numbers, column_names
from fitling.data.form import Form, shape_of
from fitling.errors import FitlingError
from fitling.graph.calls import call
from fitling.graph.elementwise import where
from fitling.graph.lookup import take
from fitling.graph.node import FLOAT64, Array, Node, in_order, number_in, placeholder
from fitling.graph.recurrence import has_open_ended_loop
from fitling.graph.symbolic import Untraceable, allowance
from fitling.graph.traced import Tensor
from fitling.graph.tracing import Varies, trace, varies
from fitling.graph.views import concatenate, reshape, spread, squeezed
from fitling.models.calls import Calls, quietly
from fitling.models.faithful import nudged
from fitling.models.model import Model, Whole
from fitling.models.subject import Raises, Subject
from fitling.standins.copies import Copier
from fitling.standins.known import borrowed
from fitling.standins.odes import tolerances

POSITION = placeholder("x", (), FLOAT64, per_example=True)
"""A model of the whole array knows a point by its place in that."""
CHOSEN = "you chose it"
_STEPS_WORTH_COMPILING, _MOST_STEPS = 400, 20_000

Result = TypeVar("Result")
Check = Callable[[Model, Array], None]


@dataclass(frozen=True)
class Inputs:
    """The x of each group, with its points as rows. One stands for all, if they are the same."""

    each: Sequence[Table]
    rows: Sequence[Array]


class Readings:
    """`is_repeated` says that there are many fits, for which a long compilation pays."""

    def __init__(
        self,
        subject: Subject,
        engine: str,
        inputs: Callable[[], Inputs] | None = None,
        is_repeated: bool = False,
    ) -> None:
        self.subject, self.recipe, self.engine = subject, subject.recipe, engine
        self._inputs = inputs
        self._refusal: FitlingError | None = None
        self._allowance = _MOST_STEPS if is_repeated or engine != "auto" else _STEPS_WORTH_COMPILING

    def fitted(self, attempt: Callable[[Model], tuple[Result, Array | None]]) -> Result:
        """The attempt on the first reading that agrees with the function at the θ that it finds."""
        if not self.recipe.is_function:
            result, theta = attempt(only := self._by_example())
            if self.recipe.is_block and theta is not None:
                self.subject.check_example(only, theta)
            return result
        for read, quick, full in self._graphs() if self.engine != "python" else ():
            if not (model := self._unless_refused(read, quick)):
                continue
            result, theta = attempt(self._backed(model))
            try:
                if theta is not None:
                    self._check_answer(model, theta, quick, full)
                return result
            except Untraceable as error:
                self._refusal = error
        model = self._as_it_is()
        with quietly(), self.subject.watchdog.watching():
            return attempt(model)[0]

    def _graphs(self) -> Iterator[tuple[Callable[[], Model], Check, Check]]:
        """Each way to trace the function, with a quick check of the graph and a full one."""
        subject = self.subject
        if subject.rows is not None:
            yield self._by_example, subject.check_example, subject.check_example
            if subject.sample.takes_the_whole() and not subject.sample.settled[0].takes_integers:
                yield self._by_point, subject.check_sample, subject.check_all
        if not self._form.one_by_one:
            yield self._as_a_whole, subject.check_all, subject.check_all

    def _unless_refused(self, read: Callable[[], Model], check: Check) -> Model | None:
        try:
            model = read()
            if read != self._by_example:
                check(model, (self.subject if model.whole else self.subject.sample).settled[1])
            else:
                # The function may not be defined at this θ. The check at the answer will tell.
                with contextlib.suppress(Raises):
                    check(model, next(self.subject.trials()))
        except Varies:
            raise
        except FitlingError as error:
            self._refusal = error
            return None
        return model

    def _backed(self, model: Model) -> Model:
        """With the function itself, for predictions where the graph gives up."""
        if model.whole or not _has_edges(model):
            return model
        with contextlib.suppress(Exception):
            return replace(
                model, form=self.subject.sample.settled[0], function=self.recipe.function
            )
        return model

    def _check_answer(self, model: Model, theta: Array, quick: Check, full: Check) -> None:
        # A slip can hide at the answer, where it leaves a parameter at 0. And a graph that is NaN
        # somewhere may have stopped the fit at that edge, on either side.
        for sign in (1, -1) if _has_edges(model) else () if model.whole else (1,):
            with contextlib.suppress(Raises):
                quick(model, np.clip(nudged(theta, sign), *self.subject.limits))
        if self._may_look_across_points(model, full):
            self.subject.check_points_are_independent(theta)
        full(model, theta)

    def _may_look_across_points(self, model: Model, full: Check) -> bool:
        """A graph of one example can only by a branch. One of a lone point can in many ways."""
        subject = self.subject
        if model.whole or not (subject.is_whole or model.x.size == 1 or full == subject.check_all):
            return False
        may_branch = full == subject.check_all or any(
            n.op is where for n in in_order([model.output])
        )
        return may_branch and subject.sample.takes_the_whole()

    @property
    def _form(self) -> Form:
        """If no real call works, tracing may have met the same mistake, and can name its line."""
        try:
            return self.subject.settled[0]
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = self._refusal and self._refusal.__cause__
            is_telling = isinstance(cause, ValueError | LookupError) and not isinstance(
                cause, Untraceable
            )
            traced = self._refusal if is_telling else None
            raise (self.subject.refusal or traced or error) from error

    def _by_example(self) -> Model:
        subject = self.subject
        assert subject.rows is not None
        model = self.recipe.traced(subject.rows.shape[1:], subject.start, self.recipe.is_function)
        shape, wanted = model.output.shape, subject.y_shape
        is_suspect = self.recipe.is_function and (self.recipe.gives_y or wanted[0] in shape)
        if is_suspect and squeezed(shape) != squeezed(wanted[1:]) and subject.takes_the_whole():
            raise Untraceable("The function takes the whole array.")
        return model

    def _by_point(self) -> Model:
        """On an array of one point, a loop over the points runs once, and a mask is a branch."""
        subject, (form, _, values) = self.subject, self.subject.sample.settled
        assert subject.rows is not None
        names = None if form.takes_numbers else column_names(subject.x)
        grid = (1,) * (len(shape_of(subject.x)) - 1)

        def on_one_point(example: Tensor, *theta: Tensor) -> Tensor:
            x = example.reshape(-1, *grid) if form.columns else example.reshape(1, *example.shape)
            if names and self.recipe.columns:
                x = _Table(zip(self.recipe.columns, x.T, strict=True))
            result = self.recipe.traceable(x, *theta)
            # Masks that rule each other out may all be false, on a path that no point takes.
            return _of_shape(
                result if np.size(result) == values[0].size else np.nan, values.shape[1:]
            )

        x = placeholder("x", subject.rows.shape[1:], FLOAT64, per_example=True)
        return self._model(x, spread(self._traced(on_one_point, x)))

    def _as_a_whole(self) -> Model:
        """The curve is computed once for each θ, and each point is read off it."""
        form, _, values = self.subject.settled
        if len(self.inputs.each) > 1:
            raise Untraceable("This function needs the whole array, and the groups' x differ.")

        def on_all_points(*theta: Tensor) -> Tensor:
            x = self.inputs.rows[0] if form.takes_numbers else self.inputs.each[0]
            x = x.astype(int) if form.takes_integers else _standing_in(x)
            return _of_shape(self.recipe.traceable(x, *theta), values.shape)

        token, other = allowance.set([self._allowance]), tolerances.set(noted := list[float]())
        try:
            curve = self._traced(on_all_points)
        finally:
            allowance.reset(token)
            tolerances.reset(other)
        self.subject.roughness = max(noted, default=0)
        return self._of_the_whole(take(curve, POSITION), None)

    def _as_it_is(self) -> Model:
        subject, form, (_, first, values) = self.subject, self._form, self.subject.settled
        if not subject.is_fixed():
            with contextlib.suppress(Untraceable):  # Tracing twice finds the line.
                self.recipe.traced(
                    () if subject.rows is None else subject.rows.shape[1:], subject.start
                )
            raise varies()
        if self.engine not in ("auto", "python"):
            raise Untraceable(
                f"{self._refusal} So engine={self.engine!r} cannot run this function. Leave engine "
                "out, and it is called as it is."
            )
        inputs = self.inputs
        calls = Calls(
            lambda x, theta: subject.result(x, theta, form),
            inputs.rows if form.takes_numbers else inputs.each,
            list(map(len, inputs.rows)),
            values.shape[1:],
            subject.limits,
            subject.watchdog,
        )
        if len(inputs.each) == 1:
            calls.remember(first, values)
        theta = concatenate([reshape(p, (p.size,)) for p in self._parameters.values()], 0)
        return self._of_the_whole(call(POSITION, theta, calls), calls)

    @functools.cached_property
    def inputs(self) -> Inputs:
        if self._inputs:
            return self._inputs()
        rows = self.subject.rows
        return Inputs(
            [self.subject.x], [np.arange(float(self.subject.y_shape[0])) if rows is None else rows]
        )

    @functools.cached_property
    def _parameters(self) -> dict[str, Node]:
        return {name: placeholder(name, v.shape, FLOAT64) for name, v in self.subject.start.items()}

    def _traced(self, function: Callable[..., Tensor], *x: Node) -> Node:
        function = functools.wraps(self.recipe.function, updated=())(function)
        return trace(function, [*x, *self._parameters.values()], once=True)

    def _model(self, x: Node, output: Node) -> Model:
        return self.recipe.model_of(x, self._parameters, output, output)

    def _of_the_whole(self, output: Node, calls: Calls | None) -> Model:
        inputs, form = self.inputs, self.subject.settled[0]
        why = CHOSEN if self.engine == "python" else " ".join(str(self._refusal).split())
        has_rows = self.subject.rows is not None
        whole = Whole(np.concatenate(inputs.rows), has_rows, calls, why)
        return replace(
            self._model(POSITION, output), form=form, whole=whole, function=self.recipe.function
        )


def _has_edges(model: Model) -> bool:
    """Where an integrator gives out is no edge of the function's own."""
    has_nan = any(np.isnan(number_in(node) or 0) for node in in_order([model.output]))
    return has_nan and not has_open_ended_loop(model.output)


class _Table(dict[str, Any]):
    """Stands for a frame, whose columns are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise Untraceable(f"A table's .{name} cannot be traced.")
        return self[name]


def _standing_in(x: Table) -> Any:
    if names := column_names(x):
        with contextlib.suppress(FitlingError):
            return _Table({name: borrowed(as_numbers(x[name], name)) for name in names})
    elif hasattr(x, "iloc") and x.ndim == 1 and x.dtype.kind == "f":
        return borrowed(as_numbers(x, "x"))
    return Copier()(x)


def _of_shape(result: Tensor, shape: tuple[int, ...]) -> Tensor:
    if np.size(result) == 1:
        return np.broadcast_to(np.reshape(result, ()), shape)
    if np.size(result) != np.prod(shape):
        raise Untraceable(f"Traced, the function gives shape {np.shape(result)}, not {shape}.")
    return np.reshape(result, shape)
