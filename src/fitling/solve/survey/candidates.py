"""Random values for a formula's parameters, drawn from the scales of the data themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fitling.graph.calls import call
from fitling.graph.node import Array, in_order
from fitling.graph.recurrence import has_open_ended_loop
from fitling.graph.transcendental import cos, sin
from fitling.losses.problem import DataProblem
from fitling.solve.magnitudes import Magnitudes
from fitling.solve.survey.leftover import Grid

Draw = Callable[[int], Array]
_STRONGEST_WAVES = 4
_MOST_POINTS_IN_A_SPECTRUM = 2**18


def mixture(rng: np.random.Generator, draws: Sequence[tuple[float, Draw]]) -> Draw:
    shares = np.array([share for share, _ in draws])

    def draw(count: int) -> Array:
        counts = rng.multinomial(count, shares / shares.sum())
        parts = [one(n) for (_, one), n in zip(draws, counts, strict=True)]
        return rng.permutation(np.concatenate(parts))

    return draw


def around(
    rng: np.random.Generator, sizes: Array | Sequence[float], low: float, high: float
) -> Draw:
    """One of the sizes, times a power of ten from low to high. Most are positive."""
    signs = [1, 1, 1, -1]
    return lambda n: rng.choice(sizes, n) * 10 ** rng.uniform(low, high, n) * rng.choice(signs, n)


@np.errstate(all="ignore")
def from_data_alone(rng: np.random.Generator, x: Array, y: Array) -> Draw:
    """For a parameter of which nothing is known."""
    columns = x.reshape(len(x), -1)
    spans, sizes = (np.where(s > 0, s, 1) for s in (np.ptp(columns, 0), abs(columns).max(axis=0)))
    powers = np.outer(np.log(sizes), [-3, -2, -1, -1, 1, 1, 2, 3]).ravel()
    of_y = np.log([np.ptp(y) or 1, abs(y).max() or 1])
    mixed = np.add.outer([*of_y, *-of_y], [0, 0, 0, *powers]).ravel()
    draws: list[tuple[float, Draw]] = [(3, _one_of(rng, columns.ravel()))]
    draws += [(3, around(rng, spans, -2.5, 0.5)), (3, around(rng, 1 / spans, -1, 2.5))]
    draws += [(3, around(rng, [1], -1, 1)), (2, around(rng, np.exp(powers), -1.5, 1.5))]
    draws += [(2, around(rng, np.exp(of_y), -0.7, 0.3)), (2, around(rng, np.exp(mixed), -1, 1))]
    return mixture(rng, [*draws, (1, around(rng, [1], -12, 12))])


def has_waves(problem: DataProblem) -> bool:
    """Whether the model may be periodic."""
    return any(node.op in (sin, cos, call) for node in in_order([problem.prediction]))


def _wave_numbers(x: Array, y: Array) -> Array:
    """The angular frequencies of the strongest peaks in y's spectrum, along each column of x."""
    found, y = [np.empty(0)], y.reshape(len(y), -1)[:, :1].astype(float)
    for column in x.reshape(len(x), -1).T[:4]:
        if span := np.ptp(column):
            lines = np.vander((column - column.min()) / span, 2)
            waves = Grid(column).waves(y - lines @ np.linalg.lstsq(lines, y)[0])
            found.append(waves.frequencies[:_STRONGEST_WAVES, 0])
    return np.concatenate(found)


def drawer(problem: DataProblem, rng: np.random.Generator) -> Draw:
    """A way to draw rows of θ. Most draws follow the size that the graph implies."""
    is_wavy = has_waves(problem)
    data = problem.data.sample(_MOST_POINTS_IN_A_SPECTRUM if is_wavy else 20_000)
    x = problem.model.points(data.x)
    uninformed = from_data_alone(rng, x, data.y)
    cycles = [1, 1, 1 / 2, 1 / 2 / np.pi, 1 / 2 / np.pi]
    waves = np.outer(_wave_numbers(x, data.y) if is_wavy else [], cycles).ravel()
    waves = np.concatenate([waves, 1 / waves])
    if problem.model.calls:
        spans = np.ptp(x.reshape(len(x), -1), axis=0)
        widths = around(rng, np.where(spans > 0, spans, 1), -1.7, -0.5)
        parts = [
            (10, uninformed),
            (4, _near(rng, x.ravel())),
            (2, widths),
            (2, _one_of(rng, waves)),
        ]
        draws = [mixture(rng, parts[: 3 + bool(waves.size)])] * problem.size
    elif has_open_ended_loop(problem.prediction):
        draws = [
            _of_an_equation(rng, x, data.y, *ends) for ends in zip(*problem.limits, strict=True)
        ]
    else:
        draws = list(_by_the_graph(problem, rng, uninformed, waves))
    draws = [_within(rng, *details) for details in zip(draws, *problem.limits, strict=True)]
    return lambda count: np.stack([draw(count) for draw in draws], axis=-1)


def _of_an_equation(
    rng: np.random.Generator, x: Array, y: Array, lower: float, upper: float
) -> Draw:
    """A rate, a rate for each unit of another state, a first value, or a plain number."""
    span, size = float(np.ptp(x)) or 1.0, float(abs(y).mean()) or 1.0
    first = y[np.argmin(x.reshape(len(x), -1)[:, 0])].ravel()
    parts = [(5, around(rng, [1 / span], -0.5, 2)), (3, around(rng, [1 / span / size], -0.5, 2))]
    parts += [
        (2, around(rng, np.where(first != 0, first, size), -0.3, 0.3)),
        (1, around(rng, [size], -1, 3)),
    ]
    parts += [(1, around(rng, [1], -2, 2))]
    if lower > 0 and upper < np.inf:
        parts.append((6, lambda n: lower * (upper / lower) ** rng.random(n)))
    draw = mixture(rng, parts)
    return lambda n: abs(draw(n)) if upper > 0 else draw(n)


def echoes(rng: np.random.Generator, thetas: Array) -> Array:
    """With no graph to give sizes, a good θ gives them: one term's values may suit the next."""
    count, size = thetas.shape
    sources = (np.arange(size) + rng.integers(-4, 5, (count, 1))) % size
    factors = rng.lognormal(0, 0.25, thetas.shape) * rng.choice([1, 1, 1, 1, -1], thetas.shape)
    return np.take_along_axis(thetas, sources, axis=1) * factors


def neighbours(rng: np.random.Generator, count: int, among: Array) -> Array:
    """Masks of a few parameters in a row, since people write a term's parameters together."""
    places, total = np.cumsum(among) - 1, max(int(among.sum()), 1)
    lengths = rng.choice([1, 2, 2, 2, 3, 4], (count, 1))
    return among & ((places - rng.integers(total, size=(count, 1))) % total < lengths)


def _by_the_graph(
    problem: DataProblem, rng: np.random.Generator, uninformed: Draw, waves: Array
) -> Iterator[Draw]:
    magnitudes = Magnitudes.of(problem)
    for parameter in problem.parameters:
        sizes = magnitudes.sizes[parameter]
        parts = [(3, around(rng, sizes, -reach, reach)) for reach in (0.7, 2.2)] + [(2, uninformed)]
        if (places := magnitudes.places.get(parameter)) is not None:
            parts.append((12, _near(rng, places)))
        if (like_waves := waves[abs(np.log10(waves / sizes[1])) < 5.5]).size:
            parts.append((3, _one_of(rng, like_waves)))
        yield from [mixture(rng, parts)] * parameter.size


def _one_of(rng: np.random.Generator, values: Array) -> Draw:
    return lambda n: rng.choice(values, n)


def _near(rng: np.random.Generator, places: Array) -> Draw:
    """Mostly among the places, and sometimes just beyond either end, where a pole might lie."""
    ends, span = np.array([places.min(), places.max()]), np.ptp(places)

    def beyond(n: int) -> Array:
        side = rng.integers(2, size=n)
        return ends[side] + (2 * side - 1) * span * 10 ** rng.uniform(-2.5, 0.5, n)

    between: Draw = lambda n: rng.uniform(ends[0], ends[1], n)  # noqa: E731
    return mixture(rng, [(3, _one_of(rng, places)), (2, between), (1, beyond)])


def _within(rng: np.random.Generator, draw: Draw, lower: float, upper: float) -> Draw:
    """Moves the draws that fall outside the bounds to somewhere inside."""
    if lower == -np.inf and upper == np.inf:
        return draw

    def bounded(count: int) -> Array:
        values = draw(count)
        if np.isfinite(upper - lower):
            inside = rng.uniform(lower, upper, count)
        else:
            inside = lower + abs(values) if np.isfinite(lower) else upper - abs(values)
        return np.where((values > lower) & (values < upper), values, inside)

    return bounded
