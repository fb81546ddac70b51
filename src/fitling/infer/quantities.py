"""What an interval or an error is wanted for: a parameter, or a formula of parameters."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Mapping

import numpy as np

from fitling.errors import FitlingError, suggest
from fitling.graph.interpreter import Interpreter
from fitling.graph.jacobian import jacobian
from fitling.graph.node import FLOAT64, Array, Shape, placeholder
from fitling.graph.traced import Traced, lift
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.infer.uncertainty import Uncertainty
from fitling.models.formula import Formula


class Quantity:
    """A function of the free numbers of θ. Its own numbers are flattened into a last axis."""

    shape: Shape
    columns: Array | None = None
    """Where it is just some of those numbers, their positions."""
    only_column: int | None = None
    """Where it is a formula of just one, that one's position."""

    def values(self, thetas: Array) -> Array:
        return thetas[:, self.columns]

    def slopes(self, thetas: Array) -> Array:
        """With one more axis, for θ."""
        rows = np.eye(thetas.shape[1])[self.columns]
        return np.broadcast_to(rows, (len(thetas), *rows.shape))


class Numbers(Quantity):
    def __init__(self, columns: Array) -> None:
        self.shape, self.columns = columns.shape, columns.ravel()


class Restricted(Quantity):
    """A quantity of the numbers at some places in a longer θ."""

    def __init__(self, quantity: Quantity, places: Array) -> None:
        self._quantity, self._places, self.shape = quantity, places, quantity.shape
        self.columns = None if quantity.columns is None else places[quantity.columns]

    def values(self, thetas: Array) -> Array:
        return self._quantity.values(thetas[:, self._places])

    def slopes(self, thetas: Array) -> Array:
        return (
            self._quantity.slopes(thetas[:, self._places]) @ np.eye(thetas.shape[1])[self._places]
        )


class _Derived(Quantity):
    def __init__(self, formula: Formula, places: Mapping[str, Array], fixed: Mapping[str, Array]):
        size = sum(own.size for own in places.values())
        theta = placeholder("theta", (size,), FLOAT64, per_example=True)
        function, names = formula.bound_to((), is_table=False)

        def of_theta(vector: Traced) -> Traced:
            named = {name: lift(value) for name, value in fixed.items()}
            for name, own in places.items():
                named[name] = vector[own.flat[0] :][: own.size].reshape(own.shape)
            return function(vector, *(named[name] for name in names))

        node = spread(trace(of_theta, [theta], once=True))
        self.shape, slopes = node.shape, spread(jacobian(node, [theta]).node)
        used = [k for name in names if name in places for k in places[name].flat]
        self.only_column = int(used[0]) if len(used) == 1 and not self.shape else None
        self._values, self._slopes = Interpreter([theta], [node]), Interpreter([theta], [slopes])

    @np.errstate(all="ignore")
    def values(self, thetas: Array) -> Array:
        return self._values([thetas], len(thetas))[0].reshape(len(thetas), -1)

    @np.errstate(all="ignore")
    def slopes(self, thetas: Array) -> Array:
        return self._slopes([thetas], len(thetas))[0]


class Estimates:
    """A quantity at each group's θ, with errors from its slopes."""

    def __init__(self, quantity: Quantity, thetas: Array, uncertainty: Uncertainty) -> None:
        self.quantity, self.thetas, self.uncertainty = quantity, thetas, uncertainty
        self.values = quantity.values(thetas)

    @property
    def errors(self) -> Array:
        return self.uncertainty.error_along(self.quantity.slopes(self.thetas))

    def linear(self, level: float) -> Array:
        """With a last axis for the two ends."""
        reach = self.uncertainty.reach(level).reshape(-1, 1) * self.errors
        return np.stack([self.values - reach, self.values + reach], axis=-1)

    def shaped(self, flat: Array) -> Array:
        return flat.reshape(len(flat), *self.quantity.shape)


def quantity_of(text: str, params: Mapping[str, float | Array], fixed: Collection[str]) -> Quantity:
    shapes = {name: np.shape(value) for name, value in params.items() if name not in fixed}
    ends = itertools.accumulate(map(math.prod, shapes.values()))
    places = {
        name: np.arange(end - math.prod(shape), end).reshape(shape)
        for (name, shape), end in zip(shapes.items(), ends, strict=True)
    }
    if not isinstance(text, str):
        raise FitlingError(f"Name a parameter, or write a formula of them, not {text!r:.60}.")
    if text in places:
        return Numbers(places[text])
    formula = _parsed(text)
    for name in formula.names:
        if name not in (*params, "pi"):
            raise FitlingError(f"The fit has no parameter {name!r}. {suggest(name, params)}")
    return _Derived(formula, places, {name: np.asarray(params[name]) for name in fixed})


_parsed = functools.lru_cache(maxsize=64)(Formula)
