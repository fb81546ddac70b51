"""Least squares on a function that is called as it is: its numbers, from as few calls as can be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from fitling.engines import Hardware
from fitling.graph.calls import call
from fitling.graph.interpreter import Interpreter, evaluate
from fitling.graph.node import FLOAT64, Array, Node, in_order, placeholder
from fitling.graph.recurrence import Nodes
from fitling.graph.views import broadcast, spread
from fitling.losses.criterion import Criterion
from fitling.losses.problem import DataProblem
from fitling.models.differences import differences
from fitling.solve.marquardt import Measurement, Search
from fitling.solve.residuals import (
    AS_SQUARES,
    MOST_WEIGHT,
    Residuals,
    Slopes,
    most_weight,
    weighted,
)

_PLACES_PROBED = 8


class CalledResiduals:
    """It answers as `Residuals` does. Slopes are taken only where a step is to start."""

    eps, null_below, is_linear = 1e-14, 1e-7, False
    """A difference has half the digits of the values, and so hides a fainter direction."""

    def __init__(self, problem: DataProblem) -> None:
        assert problem.model.calls
        self.problem, self.calls = problem, problem.model.calls
        self.cells = problem.prediction.size * (problem.size + 1)
        self._weigh = _weigher(problem.prediction.shape, problem.columns, problem.loss)
        self._most_weight = np.zeros(1) if problem.loss.is_smooth else most_weight(problem)[None]
        # Fixed values and scales stand between the solver's numbers and the function's.
        called = next(node for node in in_order([problem.prediction]) if node.op is call)
        zeros, ones = (
            evaluate([called.inputs[1]], problem.values_of(np.full(problem.size, k)))[0]
            for k in (0.0, 1.0)
        )
        self._base, self._free = zeros, np.flatnonzero(zeros != ones)
        self._scales = ones[self._free]
        self._y_scale = float(
            evaluate([problem.prediction], {called: np.ones((1, *called.shape))})[0].flat[0]
        )

    @property
    def linear(self) -> Sequence[Node]:
        return self.calls.linear or ()

    def curve_on(self, positions: Array) -> Callable[[Array], Array]:
        """The prediction for these points, as a flat function of θ."""
        (group, places), curve = self.calls.located(positions), self.calls.curve
        is_plain = len(self._free) == len(self._base) and (self._scales == 1).all()
        if is_plain and self._y_scale == 1:
            return lambda theta: curve(group, theta)[places].ravel()

        def of_own(theta: Array) -> Array:
            own = self._base.copy()
            own[self._free] = theta * self._scales
            return curve(group, own)[places].ravel() * self._y_scale

        return of_own

    def engine_for(self, hardware: Hardware, rows: int, uses: int) -> str:
        return "numpy"

    def slopes_on(self, hardware: Hardware, arrays: Sequence[Array]) -> Slopes:
        curve, y = self.curve_on(arrays[0]), arrays[1]
        root = self._weigh([y, *arrays, np.array([True]), self._most_weight], len(y))[0].ravel()

        def slopes(theta: Array, wanted: Array | bool) -> Array:
            rows, value = np.zeros((len(theta) + 1, y.size)), curve(theta)
            if np.isfinite(value).all():
                differences(curve, theta, value, *self.problem.limits, wanted, rows[:-1])
            rows[-1] = value - y.ravel()
            return (rows * root).T

        return slopes

    def measurer(
        self, hardware: Hardware, arrays: Sequence[Array], by_qr: bool, as_squares: bool
    ) -> Callable[[Search], Measurement]:
        """What it returns may move the trial's linear parameters, in place."""
        curve, y, size = self.curve_on(arrays[0]), arrays[1].ravel(), self.problem.size
        given = [*arrays, np.array([as_squares]), self._most_weight]
        limits: tuple[Array, Array] = self.problem.limits
        is_linear = self.problem.is_among(self.linear if self.problem.loss.is_squared else ())

        def weighed(value: Array) -> tuple[Array, Array, Array]:
            shaped = value.reshape(len(arrays[0]), *self.problem.prediction.shape)
            root, terms, y_squares = self._weigh([shaped, *given], len(shaped))
            errors = (value - y) * root.ravel()
            return root.ravel(), errors @ errors if as_squares else terms.sum(), y_squares.sum()

        def measure(search: Search) -> Measurement:
            theta, rows = search.trial, np.zeros((size + 1, len(y)))
            value, is_free = curve(theta), search.lower < search.upper
            # A parameter that is pinned because groups share it still needs its slope.
            wanted, solved = is_free | (not as_squares), is_free & is_linear
            root, loss, y_square = weighed(value)
            if search.steps and not as_squares and loss < np.inf and solved.any():
                # Solving again for the linear parameters keeps a step on the floor of its valley.
                differences(curve, theta, value, *limits, solved, rows[:-1])
                theta[solved] -= _solved(rows[:-1][solved] * root, (value - y) * root)
                np.clip(theta, search.lower, search.upper, out=theta)
                value, wanted = curve(theta), ~solved
                root, loss, y_square = weighed(value)
            if not loss < search.loss:
                return Measurement(np.array(np.inf), search.matrix, y_square)
            if as_squares and search.steps:  # The solve for the linear parameters takes one step.
                return Measurement(loss, search.matrix, y_square)
            differences(curve, theta, value, *limits, wanted, rows[:-1])
            rows[-1] = value - y
            rows *= root
            if by_qr and np.isfinite(rows).all():
                padded = np.vstack([rows.T, np.zeros((size + 1, size + 1))])
                return Measurement(loss, np.linalg.qr(padded, "r"), y_square)
            return Measurement(loss, rows @ rows.T, y_square)

        return measure

    def find_linear(self, positions: Array, draw: Callable[[int], Array]) -> None:
        """Probes for the parameters that enter jointly linearly: a chord then lies on the curve."""
        if self.calls.linear is not None:
            return
        curve, problem = self.curve_on(positions), self.problem
        tried = ((theta, curve(theta)) for theta in draw(8 * _PLACES_PROBED))
        usable = (pair for pair in tried if 0 < np.ptp(pair[1]) < np.inf)
        places = [pair for pair, _ in zip(usable, range(_PLACES_PROBED), strict=False)]
        self.calls.linear = linear = list[Node]()
        for parameter in problem.parameters:
            is_moved, is_seen = problem.is_among([*linear, parameter]), False
            for (theta, near), other in zip(places, draw(len(places)), strict=True):
                far, middle = (
                    curve(theta + share * is_moved * (other - theta)) for share in (1, 0.5)
                )
                if not abs(near + far - 2 * middle).max() <= 1e-9 * (abs(near) + abs(far)).max():
                    break
                is_seen |= not np.allclose(
                    near, curve(np.where(problem.is_among([parameter]), other, theta)), 1e-3, 0
                )
            else:
                linear += [parameter] * is_seen


def residuals_of(problem: DataProblem) -> Residuals | CalledResiduals:
    return CalledResiduals(problem) if problem.model.calls else Residuals.of(problem)


def _solved(columns: Array, errors: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=1)
    if not np.isfinite(lengths).all():
        return np.zeros(len(columns))
    lengths[lengths == 0] = 1
    return np.linalg.lstsq(columns.T / lengths, errors, rcond=1e-7)[0] / lengths


@functools.lru_cache(maxsize=16)
def _weigher(shape: tuple[int, ...], columns: Nodes, loss: Criterion) -> Interpreter:
    prediction = placeholder("prediction", shape, FLOAT64, per_example=True)
    root, term, y_square = weighted(prediction, columns, loss)
    wanted = [spread(broadcast(root.node, shape)), term, y_square]
    return Interpreter([prediction, *columns, AS_SQUARES, MOST_WEIGHT], wanted)
