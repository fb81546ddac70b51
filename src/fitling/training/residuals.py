"""A problem as least squares: its Jacobian's rows, and the two ways to run Marquardt's steps."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import Batches, Loop, Runner, State, Task
from fitling.engines.rowwise import Rowwise
from fitling.graph import elementwise as ew
from fitling.graph.derivatives import jacobian_row
from fitling.graph.interpreter import Interpreter
from fitling.graph.node import (
    BOOL,
    FLOAT64,
    Array,
    Node,
    constant,
    in_order,
    number_in,
    placeholder,
    substitute,
    value_of,
)
from fitling.graph.reductions import total
from fitling.graph.traced import Traced, converted, lift
from fitling.graph.views import spread
from fitling.losses.loss import Loss, is_squared
from fitling.losses.problem import DataProblem, term_of
from fitling.training.candidates import linear_parameters
from fitling.training.marquardt import (
    Algebra,
    Measurement,
    NormalEquations,
    Search,
    advanced,
    concluded,
)
from fitling.training.uncertainty import from_normal_equations

MOST_COMPILED_PARAMETERS = 40
AS_SQUARES = placeholder("as squares", (), BOOL)
"""Makes any loss a plain squared error, for finding a start."""

_MOST_STIFFNESS = placeholder("most stiffness", (), FLOAT64)
"""At a corner of the loss the stiffness is infinite, and would pin the fit to that point."""
_SHARPEST_CORNER = 1e-7
_ELEMENTS_IN_A_BLOCK = 2**18


def jacobian(prediction: Node, parameters: Sequence[Node], *extra: Traced) -> Any:
    """For one example, a row of slopes for each output. The extra values end each row."""
    outputs = Traced(prediction).flatten()
    rows = []
    for k, output in enumerate(outputs):
        slopes = [
            converted(Traced(slope), FLOAT64) for slope in jacobian_row(output.node, parameters)
        ]
        rows.append(
            np.concatenate([*slopes, *(values.flatten()[k] for values in extra)], axis=None)
        )
    return np.stack(rows)


class Residuals:
    """The graphs for one model and loss. They hold no data."""

    def __init__(
        self,
        prediction: Node,
        parameters: tuple[Node, ...],
        columns: tuple[Node, ...],
        loss: Loss,
        settings: tuple[Node, ...],
    ) -> None:
        self.settings: dict[Node, Any] = dict.fromkeys(
            settings + (_MOST_STIFFNESS,) * (not loss.is_smooth)
        )
        """The numbers in the model. Models that differ only in these share their graphs."""
        self.columns, self.size = columns, sum(parameter.size for parameter in parameters)
        self.eps = float(np.finfo(parameters[0].dtype).eps)
        self.linear = linear_parameters(prediction, parameters)
        self.is_linear = len(self.linear) == len(parameters) and is_squared(loss)
        self.nodes = Search(*(self._placeholder(name) for name in Search._fields))
        named = {column.attrs[0]: column for column in columns}
        guess, y = (converted(Traced(node), FLOAT64) for node in (prediction, named["y"]))
        per_sigma = converted(1 / Traced(named["sigma"]), FLOAT64) if "sigma" in named else 1
        root = lift(per_sigma, y) * (np.sqrt(Traced(named["weights"])) if "weights" in named else 1)
        if not is_squared(loss):
            assert loss.stiffness
            stiffness = loss.stiffness(guess * per_sigma, y * per_sigma)
            stiffness = (
                stiffness if loss.is_smooth else np.minimum(stiffness, Traced(_MOST_STIFFNESS))
            )
            root = root * np.where(Traced(AS_SQUARES), 1, np.sqrt(stiffness))
        root = np.broadcast_to(root, y.shape) if root.shape else root
        rows = jacobian(prediction, parameters, guess - y)
        rows = rows * (root.reshape(-1, 1) if root.shape else root)
        own_term = Traced(term_of(loss, prediction, named)) * (
            1 if loss.is_sum else prediction.size
        )
        found = [rows.node, converted(own_term, FLOAT64).node, np.sum((y * root) ** 2).node]
        self.rows, self.term, self.y_square = substitute(found, self._pieces(parameters))
        self._is_squared = is_squared(loss)
        self._predict = Interpreter([named["x"], *parameters, *self.settings], [prediction])
        # What follows is shared with the copies that `of` makes.
        self._runners: dict[tuple[Hardware, Batches], Runner] = {}
        self._cached_loop = functools.cache(self._loop)
        self.uses = itertools.count(1)

    @staticmethod
    def of(problem: DataProblem) -> Residuals:
        residuals = _with_settings(
            problem.prediction, problem.parameters, problem.columns, problem.loss
        )
        if not problem.loss.is_smooth:
            data, residuals = problem.data.sample(1000), copy.copy(residuals)
            y = data.y / (1 if data.sigma is None else np.median(data.sigma))
            size = np.median(abs(y - np.median(y))) or y.std() or abs(y).max() or 1
            residuals.settings = residuals.settings | {
                _MOST_STIFFNESS: np.array(1 / (_SHARPEST_CORNER * size))
            }
        return residuals

    @property
    def loop(self) -> Loop:
        return self._cached_loop()

    def predictions(self, x: Array, theta: Sequence[Array]) -> Array:
        return self._predict(
            [x, *(value[None] for value in (*theta, *self.settings.values()))], len(x)
        )[0]

    def _placeholder(self, name: str) -> Node:
        is_vector = name in ("trial", "lower", "upper", "theta", "scale")
        squares = {"matrix": (self.size + 1,) * 2, "inverse": (self.size,) * 2}
        dtype = BOOL if name in ("finished", "has_arrived") else FLOAT64
        return placeholder(f"search {name}", squares.get(name, (self.size,) * is_vector), dtype)

    def _pieces(self, parameters: Sequence[Node]) -> dict[Node, Node]:
        pieces, start = {}, 0
        for parameter in parameters:
            piece = Traced(self.nodes.trial)[start : start + parameter.size].reshape(
                parameter.shape
            )
            pieces[parameter], start = ew.cast(piece.node, parameter.dtype), start + parameter.size
        return pieces

    def _loop(self) -> Loop:
        """One pass over the rows sums the normal equations, and one step follows."""
        rows = Traced(spread(self.rows))
        matrix = Traced(total(np.einsum("ki,kj->ij", rows, rows).node))
        loss = matrix[-1, -1]
        if not self._is_squared:
            loss = np.where(Traced(AS_SQUARES), loss, Traced(total(self.term)))
        measured = Measurement(loss, matrix, Traced(total(self.y_square)))
        nodes, search = self.nodes, Search(*map(Traced, self.nodes))
        following = advanced(search, measured, NormalEquations(), self.eps)
        ending = concluded(search).theta, *from_normal_equations(search)
        return Loop(
            self.columns,
            (*nodes, AS_SQUARES, *self.settings),
            tuple((old, new.node) for old, new in zip(nodes, following, strict=True)),
            logged=nodes.loss,
            finished=nodes.finished,
            ending=tuple(
                zip(
                    (nodes.theta, nodes.inverse, nodes.has_arrived),
                    (new.node for new in ending),
                    strict=True,
                )
            ),
        )

    def runner(self, hardware: Hardware, rows: int, steps: int) -> Runner:
        """`rows` is the usual count for one problem, and `steps` the usual count for all."""
        engine = hardware.engine_for(self.loop, rows, steps)
        # A tile need not be longer than the problems are. One choice serves all the longer ones.
        usual_rows = next((length for length in (16, 32) if rows <= length), None)
        if hardware.client is not None:
            return hardware.runner(self.loop, rows, steps, Batches(usual_rows=usual_rows))
        key = Hardware(engine, hardware.thread_count()), Batches(usual_rows=usual_rows)
        if key not in self._runners:
            self._runners[key] = key[0].runner(self.loop, rows, steps, key[1])
        return self._runners[key]

    def state_for(self, runner: Runner, first: Search) -> tuple[State, Search]:
        """A search from each row of `first.trial`: the state, and a view of it by name."""
        state = runner.new_state(len(first.trial))
        for node, value in (*zip(self.nodes, first, strict=True), *self.settings.items()):
            if type(value) is np.ndarray or value:
                state[node] = value
        return state, Search(*[state[node] for node in self.nodes])

    def run(self, runner: Runner, first: Search, task: Task, as_squares: bool = False) -> Search:
        state, searches = self.state_for(runner, first)
        state[AS_SQUARES] = as_squares
        runner.run(state, task)
        return searches

    def triangular_factor(
        self, hardware: Hardware, arrays: Sequence[Array]
    ) -> Callable[[Array], Measurement]:
        """Measures θ by a QR factorization that takes in one block of rows at a time."""
        outputs = substitute(
            [self.rows, self.term, self.y_square], {AS_SQUARES: constant(False, BOOL)}
        )
        rowwise = Rowwise(
            self.columns,
            outputs,
            {self.nodes.trial: np.zeros(self.size), **self.settings},
            hardware,
        )
        block = max(_ELEMENTS_IN_A_BLOCK // self.rows.size, 4 * self.size)

        def measure(theta: Array) -> Measurement:
            factor: Any = np.zeros((self.size + 1,) * 2)
            loss = y_squares = 0.0
            for start in range(0, len(arrays[0]), block):
                rows, terms, squares = rowwise(
                    [a[start : start + block] for a in arrays], [theta, *self.settings.values()]
                )
                if not np.isfinite(rows).all():
                    return Measurement(np.inf, factor, y_squares)
                factor = np.linalg.qr(
                    np.vstack([rows.reshape(-1, self.size + 1), factor]), mode="r"
                )
                loss, y_squares = loss + terms.sum(), y_squares + squares.sum()
            return Measurement(loss, factor, y_squares)

        return measure


_residuals = functools.lru_cache(maxsize=16)(Residuals)


@functools.lru_cache(maxsize=16)
def _with_settings(
    prediction: Node, parameters: tuple[Node, ...], columns: tuple[Node, ...], loss: Loss
) -> Residuals:
    numbers = [
        n
        for n in in_order([prediction])
        if n.dtype.kind == "f" and number_in(n) not in (None, 0, 1, 2)
    ]
    names = {n: placeholder(f"setting {k}", n.shape, n.dtype) for k, n in enumerate(numbers)}
    (general,) = substitute([prediction], names)
    residuals = copy.copy(_residuals(general, parameters, columns, loss, tuple(names.values())))
    residuals.settings = {name: value_of(number) for number, name in names.items()}
    return residuals


@np.errstate(all="ignore")
def stepped_in_python(
    search: Search,
    measure: Callable[[Array], Measurement],
    algebra: Algebra,
    eps: float,
    most_steps: int,
    losses: list[float],
) -> tuple[Search, bool]:
    """Steps until finished, adding to the list of losses. Also says whether Ctrl-C ended it."""
    try:
        while not search.finished and search.steps < most_steps:
            search = advanced(search, measure(search.trial), algebra, eps)
            losses.append(float(search.loss))
    except KeyboardInterrupt:
        if not search.steps:
            raise
        return search, True
    return concluded(search) if search.finished else search, False
