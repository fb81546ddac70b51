"""The loop on NumPy. It is the oracle for the other engines, and runs jobs too short to compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fitling.engines.cancellation import check_cancelled
from fitling.engines.loop import BATCH_ROWS, ROW, Batches, Loop, Runner, State, Task
from fitling.engines.shuffle import shuffled_rows
from fitling.graph.interpreter import Interpreter
from fitling.graph.node import Array, Node

_ELEMENTS_IN_A_BLOCK = 2**20
_ROWS_SHUFFLED_AT_ONCE = 2**14


class NumpyRunner(Runner):
    engine = "numpy"

    def __init__(self, loop: Loop, batches: Batches) -> None:
        super().__init__(loop, batches)
        shared = [*loop.state, BATCH_ROWS]
        self._examples = Interpreter([*shared, ROW, *loop.columns], [*loop.outputs, *loop.totals])
        self._after = Interpreter([*shared, *loop.totals], [new for _, new in loop.changes])
        self._ending = Interpreter(loop.state, [new for _, new in loop.ending])
        footprint = sum(node.size for node in loop.nodes if node.per_example)
        self._block_rows = max(_ELEMENTS_IN_A_BLOCK // max(footprint, 1), 64)

    @np.errstate(all="ignore")
    def run(self, state: State, task: Task) -> None:
        loop = self.loop
        for problem in range(len(state)):
            own = {node: array[problem : problem + 1] for node, array in state.arrays.items()}
            first_row, rows = (0, task.rows) if task.spans is None else task.spans[problem].tolist()
            for epoch, batch in self._batches(task, first_row, rows, problem):
                if loop.finished is not None and own[loop.finished][0]:
                    break
                check_cancelled()
                self._update(own, task, batch)
                if loop.logged is not None and task.log is not None:
                    task.log[problem, epoch] += own[loop.logged][0]
            _change(own, loop.ending, self._ending(list(own.values())))

    def _batches(
        self, task: Task, first_row: int, rows: int, problem: int
    ) -> Iterator[tuple[int, Array | range]]:
        """Each update's rows, with its epoch as counted from the task's first."""
        size, in_epoch = self.batches.size, self.batches.in_epoch(rows)
        ready = np.empty(0, np.int32)
        for update in range(task.first_update, task.first_update + task.updates):
            epoch, batch = divmod(update, in_epoch)
            if size is None:
                yield epoch - task.first_update, range(first_row, first_row + rows)
                continue
            if not len(ready):
                ahead = size * max(_ROWS_SHUFFLED_AT_ONCE // size, 1)
                places = np.arange(batch * size, min(batch * size + ahead, rows))
                ready = first_row + shuffled_rows(places, rows, self.batches.seed + problem, epoch)
            yield epoch - task.first_update // in_epoch, ready[:size]
            ready = ready[size:]

    def _update(self, state: dict[Node, Array], task: Task, batch: Array | range) -> None:
        shared = [*state.values(), np.array([len(batch)], float)]
        _change(
            state, self.loop.changes, self._after([*shared, *self._totals(shared, task, batch)])
        )

    def _totals(self, shared: list[Array], task: Task, batch: Array | range) -> list[Array]:
        totals: list[Array] = []
        for start in range(0, len(batch), self._block_rows):
            rows = batch[start : start + self._block_rows]
            chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
            numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
            given = [*shared, numbers.astype(np.int32), *(c[chosen] for c in task.columns)]
            results = self._examples(given, len(rows))
            for output, result in zip(task.outputs, results, strict=False):
                output[chosen] = result
            results = results[len(self.loop.outputs) :]
            totals = list(map(np.add, totals, results)) if totals else results
        return totals


def _change(
    state: dict[Node, Array], changes: Sequence[tuple[Node, Node]], values: list[Array]
) -> None:
    # A new value may be a view of another state, so all are copied before any is written.
    for (node, _), value in zip(changes, [value.copy() for value in values], strict=True):
        state[node][...] = value
