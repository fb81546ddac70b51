"""The simplest use of the loop: compute some values for every row."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from fitling.engines import Hardware
from fitling.engines.cancellation import check_cancelled
from fitling.engines.loop import Loop, Runner, State, Task
from fitling.graph.interpreter import Interpreter
from fitling.graph.node import Array, Node, placeholder
from fitling.graph.recurrence import Nodes
from fitling.graph.views import spread

_EXPECTED_CALLS = 8
"""A model that is asked for many rows is likely to be asked again."""
_WORK_BETWEEN_INTERRUPTS = 10**10
_LITTLE_WORK = 10**6


def by_group(
    wanted: Sequence[Node],
    columns: Mapping[Node, Array],
    shared: Mapping[Node, Array],
    spans: Array,
    hardware: Hardware,
) -> list[Array]:
    """Values for each row, or totals for each span of rows. `shared` has values for each span."""
    loop = _loop_by_group(tuple(wanted), tuple(columns), tuple(shared))
    rows, totals = len(next(iter(columns.values()))), {total: name for name, total in loop.changes}
    outputs = {node: np.zeros((rows, *node.shape), node.dtype) for node in loop.outputs}
    engine = hardware.engine_for(loop, int(spans[:, 1].mean()), len(spans))
    runner = _runner(loop, Hardware(engine, hardware.thread_count()))
    state = runner.new_state(len(spans))
    for node, values in shared.items():
        state[node] = values
    runner.run(state, Task(list(columns.values()), outputs=list(outputs.values()), spans=spans))
    return [outputs[node] if node.per_example else state[totals[node]] for node in wanted]


@functools.lru_cache(maxsize=16)
def _loop_by_group(wanted: Nodes, columns: Nodes, shared: Nodes) -> Loop:
    totals = [node for node in wanted if not node.per_example]
    names = [placeholder(f"total {k}", node.shape, node.dtype) for k, node in enumerate(totals)]
    outputs = tuple({node: None for node in wanted if node.per_example})
    return Loop(columns, (*shared, *names), tuple(zip(names, totals, strict=True)), outputs)


@functools.lru_cache(maxsize=16)
def _runner(loop: Loop, hardware: Hardware) -> Runner:
    return hardware.runner(loop, 1)


class Rowwise:
    def __init__(
        self,
        columns: Sequence[Node],
        outputs: Sequence[Node],
        shared: Mapping[Node, Array],
        hardware: Hardware,
        calls: int = _EXPECTED_CALLS,
    ) -> None:
        self._loop = Loop(tuple(columns), tuple(shared), outputs=tuple(map(spread, outputs)))
        self._values = [np.array([value], node.dtype) for node, value in shared.items()]
        self._hardware, self._calls = hardware, calls
        self._interpreter: Interpreter | None = None
        self._ready: dict[str, tuple[Runner, State]] = {}

    def engine_for(self, rows: int, calls: int | None = None) -> str:
        return self._hardware.engine_for(self._loop, rows, calls or self._calls)

    def __call__(self, columns: Sequence[Array], shared: Sequence[Array] = ()) -> list[Array]:
        """The outputs for each row. Shared values, if given, stand in for the first ones."""
        loop, rows = self._loop, len(columns[0])
        values = [value[None] for value in shared] or self._values
        work = max(loop.work[0], 1)
        if 0 < rows * work < _LITTLE_WORK and self._hardware.engine in ("auto", "numpy"):
            return self._directly(columns, values, rows)
        if (engine := self.engine_for(rows)) not in self._ready:
            runner = Hardware(engine, self._hardware.threads).runner(loop, rows)
            self._ready[engine] = runner, runner.state_of([value[0] for value in self._values])
        runner, state = self._ready[engine]
        state = runner.state_of(shared) if shared else state
        outputs = [np.empty((rows, *node.shape), node.dtype) for node in loop.outputs]
        block = max(_WORK_BETWEEN_INTERRUPTS // work, 1024)
        for start in range(0, rows, block):
            check_cancelled()
            some = slice(start, start + block)
            runner.run(state, Task([c[some] for c in columns], outputs=[o[some] for o in outputs]))
        return outputs

    @np.errstate(all="ignore")
    def _directly(
        self, columns: Sequence[Array], values: Sequence[Array], rows: int
    ) -> list[Array]:
        """For a few rows, the loop's bookkeeping would take longer than the arithmetic."""
        loop = self._loop
        if self._interpreter is None:
            self._interpreter = Interpreter([*loop.columns, *loop.state], loop.outputs)
        return [result.copy() for result in self._interpreter([*columns, *values], rows)]
