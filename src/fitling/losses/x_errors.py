"""Errors in x: each residual is the distance from its point to the nearest place on the curve.

That is orthogonal distance regression. Here it is one more model, whose x holds the point itself:
x, x's error, y and y's error. It predicts y plus the distance.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.calls import call
from fitling.graph.node import FLOAT64, Array, Node, placeholder, substitute, value_of
from fitling.graph.scanning import scan
from fitling.graph.traced import Tensor, Traced, stop_gradient
from fitling.graph.views import concatenate, reshape
from fitling.losses.problem import DataProblem
from fitling.models.calls import Calls, called_in, quietly, unpacker
from fitling.models.model import Model, Whole
from fitling.models.readings import POSITION
from fitling.models.watchdog import Watchdog

_STEPS, _NUDGE = 12, 1e-4
Miss = Callable[[Tensor], Tensor]
"""From a shift of x, in its errors and along a last axis, to the curve less y, in y's error."""


def _nearest(miss: Miss, none: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The shift to the nearest place, the signed distance, and its share along y."""
    nudges = _NUDGE * np.eye(np.shape(none)[-1])

    def measured(shift: Tensor) -> tuple[Tensor, ...]:
        value = miss(shift)[..., None]
        ahead, behind = (np.stack([miss(shift + s * n) for n in nudges], -1) for s in (1, -1))
        slope, bend = (ahead - behind) / (2 * _NUDGE), (ahead + behind - 2 * value) / _NUDGE**2
        # At the edge of the curve's domain, the point stays where it is.
        slope, bend = (np.where(abs(ahead - behind) < np.inf, own, 0) for own in (slope, bend))
        return shift, value, slope, bend, value**2 + _sum(shift**2)

    def step(state: Tensor, _: Tensor) -> tuple[Tensor, None]:
        shift, value, slope, bend, square, boldness = state
        diagonal, downhill = np.maximum(1 + value * bend, 0.1), -(shift + value * slope)
        along = _sum(slope * downhill / diagonal) / (1 + _sum(slope**2 / diagonal))
        tried = measured(shift + boldness * (downhill - slope * along) / diagonal)
        is_nearer = tried[-1] <= square * (1 + 1e-12)
        kept = (np.where(is_nearer, new, old) for new, old in zip(tried, state, strict=False))
        return (*kept, np.where(is_nearer, 1, boldness / 4)), None

    first = measured(none)
    state = scan(step, (*first, np.ones_like(first[-1])), np.arange(_STEPS))[0]
    shift, value, slope, _, square, _ = state
    distance = np.copysign(np.sqrt(square), value - _sum(slope * shift))
    return shift, distance[..., 0], 1 / np.sqrt(1 + _sum(slope**2))[..., 0]


def _sum(values: Tensor) -> Tensor:
    return np.sum(values, axis=-1, keepdims=True)


def with_x_errors(problem: DataProblem, x_sigma: Array) -> DataProblem:
    """`x_sigma` has a row for each of the problem's."""
    model, data = problem.model, problem.data
    if data.y[0].size > 1 or not problem.loss.targets == "numbers" or problem.penalty:
        raise FitlingError(
            "x_sigma needs one real number of y for each point, and a squared, absolute or Huber "
            "loss with no penalty."
        )
    if not (x_sigma >= 0).all():
        raise FitlingError("x_sigma must be 0 or more for every point.")
    x = model.points(data.x).reshape(len(data), -1)
    sigma = np.ones(len(data)) if data.sigma is None else data.sigma
    rows = np.column_stack([x, x_sigma.reshape(x.shape), data.y.ravel(), sigma.ravel()])
    wide = _called(problem, rows) if model.whole else _traced(model)
    data = replace(data, x=np.arange(float(len(rows))) if model.whole else rows)
    fixed = {p.attrs[0]: value_of(value) for p, value in problem.fixed.items()}
    own = DataProblem.of(wide, problem.loss, data, fixed)
    return replace(own, bounds=problem.bounds, spans=problem.spans, shared=problem.shared)


def _split(rows: Tensor) -> tuple[Tensor, ...]:
    count = np.shape(rows)[-1] // 2 - 1
    return rows[..., :count], rows[..., count:-2], rows[..., -2], rows[..., -1]


def _traced(model: Model) -> Model:
    row = placeholder("x", (2 * model.x.size + 2,), FLOAT64, per_example=True)
    x, x_sigma, y, sigma = _split(Traced(row))
    frozen = {p: stop_gradient(Traced(p)).node for p in model.parameters.values()}

    def miss(shift: Tensor, values: Mapping[Node, Node] = frozen) -> Tensor:
        moved = (x + x_sigma * shift).reshape(model.x.shape).node
        curve = Traced(substitute([model.output], {**values, model.x: moved})[0])
        return (curve.reshape(()) - y) / sigma

    # The nearest place is a minimum, so its moving with θ adds nothing to the slope.
    shift, distance, share = _nearest(miss, 0 * x)
    change = miss(shift, {}) - miss(shift)
    output = (y + sigma * (distance + share * change)).node
    return Model(row, model.parameters, output, output, name=model.name)


def _called(problem: DataProblem, rows: Array) -> Model:
    model, whole, function = problem.model, problem.model.whole, problem.model.function
    assert whole and function
    if not whole.has_rows or (model.columns and not model.form.takes_numbers):
        raise FitlingError("With x_sigma, a function of the whole array must take x as numbers.")
    unpacked = unpacker([p.shape for p in model.parameters.values()])

    @quietly()
    def predicted(own: Array, theta: Array) -> Array:
        x, x_sigma, y, sigma = _split(own)

        def miss(shift: Array) -> Array:
            moved = (x + x_sigma * shift).reshape(len(x), *whole.rows.shape[1:])
            given = moved.T if model.form.columns else moved
            return (called_in(model.form, function, given, unpacked(theta)).ravel() - y) / sigma

        return y + sigma * _nearest(miss, np.zeros_like(x))[1]

    inputs = np.split(rows, problem.groups[1:, 0])
    ends = np.array([[-np.inf], [np.inf]]).repeat(sum(p.size for p in model.parameters.values()), 1)
    limits = model.calls.limits if model.calls else ends
    calls = Calls(predicted, inputs, list(map(len, inputs)), (), limits, Watchdog())
    theta = concatenate([reshape(p, (p.size,)) for p in model.parameters.values()], 0)
    output = call(POSITION, theta, calls)
    whole_rows = Whole(rows, True, calls, whole.why_called or "With x_sigma, it is given other x.")
    return Model(POSITION, model.parameters, output, output, name=model.name, whole=whole_rows)
