"""The one loop that every engine runs. Training, evaluation and prediction are all instances.

for each batch of rows:
    run the shared part that comes *before* the examples
    run the per-example part, write its outputs, and add up its totals
    run the shared part that comes *after*, which gives the next state
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fitling.graph import serial
from fitling.graph.node import FLOAT64, INT32, Array, Node, in_order, placeholder
from fitling.graph.recurrence import scan
from fitling.graph.reductions import contract, terms_in_sum
from fitling.graph.transcendental import is_costly
from fitling.graph.views import View

BATCH_ROWS = placeholder("batch rows", (), FLOAT64)
"""How many rows the present batch has. The engine fills it in."""

ROW = placeholder("row", (), INT32, per_example=True)
"""The example's row in the data. The engine fills it in."""

_USUAL_TURNS, _CALLS_INTO_NATIVE_CODE = 3, 150
MOST_ROWS = 2**31 - 2**17


@dataclass(unsafe_hash=True)
class Loop:
    columns: tuple[Node, ...]
    state: tuple[Node, ...]
    changes: tuple[tuple[Node, Node], ...] = ()
    """Pairs of a state and its value after the batch."""
    outputs: tuple[Node, ...] = ()
    """Per-example values, written to the row that they came from."""
    logged: Node | None = None
    """A float64 state. Its new values are added up over each epoch."""
    finished: Node | None = None
    """A boolean state. The loop ends early when it turns true."""
    ending: tuple[tuple[Node, Node], ...] = ()
    """Changes that are made once, from the state alone, after a call's last batch."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as one graph, in which common parts stand once."""
        roles: list[Any] = [
            self.columns,
            self.state,
            self.outputs,
            (self.logged,) * bool(self.logged),
            (self.finished,) * bool(self.finished),
        ]
        roles += [tuple(itertools.chain(*pairs)) for pairs in (self.changes, self.ending)]
        return _loop_from_record, (
            serial.to_record([*itertools.chain(*roles)]),
            list(map(len, roles)),
        )

    def __post_init__(self) -> None:
        self.nodes = in_order([*self.outputs, *(new for _, new in (*self.changes, *self.ending))])
        self.totals = [node for node in self.nodes if node.op.sums_examples(node)]
        self.calls = _calls(self.nodes)
        """How many operations an interpreter would run for one batch."""
        self.work_by_kind = kinds = Counter[tuple[bool, bool]]()
        """By whether it is done for each example, and whether it is in products."""
        for node in self.nodes:
            kinds[node.per_example or node.op.sums_examples(node), node.op is contract] += work_of(
                node
            )
        self.work = kinds[True, True] + kinds[True, False], kinds[False, True] + kinds[False, False]
        """Roughly how many operations on numbers an example takes, and a batch besides."""


def _loop_from_record(record: Any, counts: list[int]) -> Loop:
    nodes = iter(serial.from_record(record))
    columns, state, outputs, logged, finished, *flat = (
        tuple(itertools.islice(nodes, count)) for count in counts
    )
    changes, ending = (tuple(zip(pairs[::2], pairs[1::2], strict=True)) for pairs in flat)
    return Loop(
        columns,
        state,
        changes,
        outputs,
        next(iter(logged), None),
        next(iter(finished), None),
        ending,
    )


def _calls(nodes: Sequence[Node]) -> int:
    def of_a_scan(node: Node) -> int:
        body = node.attrs[0]
        return (
            _CALLS_INTO_NATIVE_CODE
            if body.is_open_ended
            else scan.steps(node) * _calls(in_order(body.outputs))
        )

    return sum(of_a_scan(node) if node.op is scan else 1 for node in nodes)


def work_of(node: Node) -> int:
    """In units of a product's multiply-add. Other operations are slower: they load and store."""
    if node.op is contract:
        return node.size * terms_in_sum(node)
    if node.op is scan:
        steps = _USUAL_TURNS if node.attrs[0].going else scan.steps(node)
        return steps * sum(map(work_of, in_order(node.attrs[0].outputs)))
    if not node.inputs:
        return node.size * node.per_example * 8
    if isinstance(node.op, View):
        return 0
    return max(node.size, node.inputs[0].size) * (24 if is_costly(node) else 2)


@dataclass(frozen=True)
class Batches:
    """Which rows each update sees."""

    size: int | None = None
    """Rows in a batch, shuffled anew in each epoch. None means all the rows, in order."""
    seed: int = 0
    problems: int = 1
    """How many run side by side. If several, threads take whole problems, not parts of batches."""
    usual_rows: int | None = None
    """Where those are small, a hint at how many rows each has."""

    def in_epoch(self, rows: int) -> int:
        return -(-rows // (self.size or rows))


@dataclass
class State:
    """The loop's state, for one problem or many. Each array has a leading axis of problems."""

    arrays: dict[Node, Array]
    memory: Any = None

    def __getitem__(self, node: Node) -> Array:
        return self.arrays[node]

    def __setitem__(self, node: Node, value: Any) -> None:
        self.arrays[node][...] = value

    def fill(self, values: Iterable[tuple[Node, Any]]) -> None:
        """Sets a new state. What all problems share is copied in whole rows, which is sooner."""
        own = {}
        for node, value in values:
            if np.ndim(value) > node.ndim:
                own[node] = value
            else:
                self[node][0] = value
        for array in self.arrays.values() if self.memory is None else [self.memory]:
            array[1:] = array[0]
        for node, value in own.items():
            self[node] = value

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values()))) if self.arrays else 1


@dataclass
class Task:
    """One call's worth of the loop."""

    columns: Sequence[Array]
    """Contiguous, and of their placeholders' shapes and types."""
    updates: int = 1
    first_update: int = 0
    outputs: Sequence[Array] = ()
    log: Array | None = None
    """Shaped (problems, epochs), from the epoch of the first update on."""
    spans: Array | None = None
    """The first row and the row count of each problem, as int64. By default, all the rows."""
    has_new_rows: bool = False
    """Whether the columns, though the same arrays as last time, have been filled anew."""

    @property
    def rows(self) -> int:
        return len(self.columns[0]) if self.columns else 1


class Runner(ABC):
    """A loop, made ready to run on one engine."""

    engine: str
    takes_whole_epochs: ClassVar[bool] = False
    """Whether a task that ends within an epoch costs it a compilation."""

    def __init__(self, loop: Loop, batches: Batches) -> None:
        self.loop, self.batches = loop, batches

    def new_state(self, problems: int = 1) -> State:
        """A state of zeros."""
        return State({s: np.zeros((problems, *s.shape), s.dtype) for s in self.loop.state})

    def state_of(self, values: Sequence[Any]) -> State:
        """The state of one problem, from values for its first few entries."""
        state = self.new_state()
        for node, value in zip(self.loop.state, values, strict=False):
            state[node] = value
        return state

    @abstractmethod
    def run(self, state: State, task: Task) -> None:
        """Changes the state in place, and fills the task's outputs and log."""
