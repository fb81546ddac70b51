"""A problem as least squares: the graphs of its Jacobian, and of Marquardt's loop on that."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import Batches, Loop, Runner, State
from fitling.engines.rowwise import Rowwise
from fitling.graph import elementwise as ew
from fitling.graph.integrator import TOLERANCE
from fitling.graph.jacobian import jacobian
from fitling.graph.node import (
    BOOL,
    FLOAT64,
    Array,
    Node,
    in_order,
    number_in,
    placeholder,
    substitute,
    value_of,
)
from fitling.graph.recurrence import Nodes, has_open_ended_loop
from fitling.graph.reductions import total
from fitling.graph.traced import Tensor, Traced, converted, lift
from fitling.graph.views import spread
from fitling.losses.criterion import Criterion
from fitling.losses.problem import DataProblem
from fitling.losses.terms import term_of
from fitling.solve.marquardt import (
    NULL_BELOW,
    Measurement,
    NormalEquations,
    Search,
    advanced,
    concluded,
)
from fitling.solve.structure import linear_parameters

AS_SQUARES = placeholder("as squares", (), BOOL)
"""Makes any loss a plain squared error, for finding a start."""
MOST_WEIGHT = placeholder("most weight", (), FLOAT64)
"""At a corner of the loss the weight is infinite, and would pin the fit to that point."""
Slopes = Callable[[Array, Array | bool], Array]
"""From θ and a mask of the columns wanted, to the Jacobian with the residuals beside it."""
_SHARPEST_CORNER = 1e-7
_ELEMENTS_IN_A_BLOCK = 2**18


def cell_factors(columns: Sequence[Node]) -> tuple[Tensor, Tensor]:
    """For each cell of y, one over its sigma, and its weight, which is 0 where it is masked."""
    named = {column.attrs[0]: converted(Traced(column), FLOAT64) for column in columns}
    one = lift(1, named["y"])
    return 1 / named.get("sigma", one), named.get("weights", one) * named.get("observed", one)


def weighted(prediction: Node, columns: Nodes, loss: Criterion) -> tuple[Tensor, Node, Node]:
    """What each residual is multiplied by, the example's loss, and its y's weighted square."""
    named = {column.attrs[0]: column for column in columns}
    guess, y = (converted(Traced(node), FLOAT64) for node in (prediction, named["y"]))
    per_sigma, weight = cell_factors(columns)
    if not loss.is_squared:
        assert loss.reweighting
        own = loss.reweighting(guess * per_sigma, y * per_sigma)
        own = own if loss.is_smooth else np.minimum(own, Traced(MOST_WEIGHT))
        weight = weight * np.where(Traced(AS_SQUARES), 1, own)
    root = per_sigma * (weight if number_in(weight.node) == 1 else np.sqrt(weight))
    term = Traced(term_of(loss, prediction, named)) * (1 if loss.is_sum else prediction.size)
    return root, converted(term, FLOAT64).node, np.sum((y * root) ** 2).node


def most_weight(problem: DataProblem) -> Array:
    data = problem.data.sample(1000)
    y = data.y / (1 if data.sigma is None else np.median(data.sigma))
    size = np.median(abs(y - np.median(y))) or y.std() or abs(y).max() or 1
    return np.array(1 / (_SHARPEST_CORNER * size))


class Residuals:
    """The graphs for one model and loss. They hold no data."""

    null_below = NULL_BELOW

    def __init__(
        self, prediction: Node, parameters: Nodes, columns: Nodes, loss: Criterion, settings: Nodes
    ) -> None:
        self.settings = dict.fromkeys(settings, np.zeros(()))
        """The numbers in the model. Models that differ only in these share their graphs."""
        self.settings |= {} if loss.is_smooth else {MOST_WEIGHT: np.zeros(())}
        self.columns, self.size = columns, sum(parameter.size for parameter in parameters)
        self.eps = float(np.finfo(parameters[0].dtype).eps)
        self.eps = TOLERANCE if has_open_ended_loop(prediction) else self.eps
        self.linear = linear_parameters(prediction, parameters)
        self.is_linear = len(self.linear) == len(parameters) and loss.is_squared
        self.nodes = Search(*(self._placeholder(name) for name in Search._fields))

        root, term, y_square = weighted(prediction, columns, loss)
        guess, y = (converted(Traced(node), FLOAT64) for node in (prediction, columns[1]))
        rows = jacobian(prediction, parameters, guess - y)
        found = [(rows * (root.reshape(-1, 1) if root.shape else root)).node, term, y_square]
        self.rows, self.term, self.y_square = substitute(found, self._pieces(parameters))
        self.cells = self.rows.size
        """In the Jacobian of one example."""
        self._is_squared = loss.is_squared

        # What follows is shared with the copies that `of` makes.
        self._runners: dict[tuple[Hardware, Batches], Runner] = {}
        self._rowwise: dict[Hardware, Rowwise] = {}
        self.loop = functools.cache(self._loop)
        self.uses = itertools.count(1)

    @staticmethod
    def of(problem: DataProblem) -> Residuals:
        graphs = problem.prediction, problem.parameters, problem.columns
        residuals = _with_settings(*graphs, problem.loss)
        if not problem.loss.is_smooth:
            residuals = copy.copy(residuals)
            residuals.settings = residuals.settings | {MOST_WEIGHT: most_weight(problem)}
        return residuals

    def _placeholder(self, name: str) -> Node:
        is_vector = name in ("trial", "lower", "upper", "theta", "scale")
        squares = {"matrix": (self.size + 1,) * 2, "root": (self.size,) * 2}
        dtype = BOOL if name in ("finished", "has_arrived") else FLOAT64
        return placeholder(f"search {name}", squares.get(name, (self.size,) * is_vector), dtype)

    def _pieces(self, parameters: Sequence[Node]) -> dict[Node, Node]:
        ends, trial = itertools.accumulate(p.size for p in parameters), Traced(self.nodes.trial)
        return {
            p: ew.cast(trial[end - p.size : end].reshape(p.shape).node, p.dtype)
            for p, end in zip(parameters, ends, strict=True)
        }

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
        last = zip(nodes, concluded(search, NormalEquations()), strict=True)
        return Loop(
            self.columns,
            (*nodes, AS_SQUARES, *self.settings),
            tuple((old, new.node) for old, new in zip(nodes, following, strict=True)),
            logged=nodes.loss,
            finished=nodes.finished,
            ending=tuple((old, new.node) for old, new in last if new.node is not old),
        )

    def runner(self, hardware: Hardware, rows: int, steps: int) -> Runner:
        """`rows` is the usual count for one problem, and `steps` the usual count for all."""
        engine = hardware.engine_for(self.loop(), rows, steps)
        # A tile need not be longer than the problems are. One choice serves all the longer ones.
        batches = Batches(usual_rows=next((length for length in (16, 32) if rows <= length), None))
        if hardware.client is not None:
            return hardware.runner(self.loop(), rows, steps, batches)
        key = Hardware(engine, hardware.thread_count()), batches
        if key not in self._runners:
            self._runners[key] = key[0].runner(self.loop(), rows, steps, batches)
        return self._runners[key]

    def state_for(self, runner: Runner, first: Search) -> tuple[State, Search]:
        """A search from each row of `first.trial`: the state, and a view of it by name."""
        state = runner.new_state(len(first.trial))
        state.fill([*zip(self.nodes, first, strict=True), *self.settings.items()])
        return state, Search(*[state[node] for node in self.nodes])

    def _rowwise_on(self, hardware: Hardware) -> Rowwise:
        if hardware not in self._rowwise:
            unset = dict.fromkeys([self.nodes.trial, AS_SQUARES, *self.settings], np.zeros(()))
            wanted = [self.rows, self.term, self.y_square]
            self._rowwise[hardware] = Rowwise(self.columns, wanted, unset, hardware)
        return self._rowwise[hardware]

    def engine_for(self, hardware: Hardware, rows: int, uses: int) -> str:
        """For taking the slopes about this many times."""
        return self._rowwise_on(hardware).engine_for(rows, uses)

    def slopes_on(self, hardware: Hardware, arrays: Sequence[Array]) -> Slopes:
        rowwise = self._rowwise_on(hardware)
        others = np.array(True), *self.settings.values()
        return lambda theta, _: rowwise(arrays, [theta, *others])[0].reshape(-1, self.size + 1)

    def measurer(
        self, hardware: Hardware, arrays: Sequence[Array], by_qr: bool, as_squares: bool
    ) -> Callable[[Search], Measurement]:
        """Measures a trial on these rows, a block at a time, as normal equations or a QR factor."""
        rowwise = self._rowwise_on(hardware)
        # A block is to fill the lanes, and to outnumber the rows of the factor that it joins.
        least = max(4 * self.size // self.rows.shape[0], min(64, 2**23 // self.rows.size), 1)
        block = max(_ELEMENTS_IN_A_BLOCK // self.rows.size, least)

        def measure(search: Search) -> Measurement:
            matrix: Tensor = np.zeros((self.size + 1,) * 2)
            totals = np.zeros(2)
            values = [search.trial, np.array(as_squares), *self.settings.values()]
            for start in range(0, len(arrays[0]), block):
                rows, terms, y_squares = rowwise([a[start : start + block] for a in arrays], values)
                rows = rows.reshape(-1, self.size + 1)
                if not np.isfinite(rows).all():
                    return Measurement(np.array(np.inf), matrix, totals[1])
                stacked = np.vstack([rows, matrix]) if by_qr else rows
                matrix = np.linalg.qr(stacked, "r") if by_qr else matrix + rows.T @ rows
                totals += [np.sum(rows[:, -1] ** 2 if as_squares else terms), y_squares.sum()]
            return Measurement(totals[0], matrix, totals[1])

        return measure


_residuals = functools.lru_cache(maxsize=16)(Residuals)


@functools.lru_cache(maxsize=16)
def _with_settings(
    prediction: Node, parameters: Nodes, columns: Nodes, loss: Criterion
) -> Residuals:
    floats = [node for node in in_order([prediction]) if node.dtype.kind == "f"]
    numbers = [node for node in floats if number_in(node) not in (None, 0, 1, 2)]
    names = {n: placeholder(f"setting {k}", n.shape, n.dtype) for k, n in enumerate(numbers)}
    (general,) = substitute([prediction], names)
    residuals = copy.copy(_residuals(general, parameters, columns, loss, tuple(names.values())))
    residuals.settings = {name: value_of(number) for number, name in names.items()}
    return residuals
