"""The loop on JAX, and so on whatever device JAX uses. An epoch is one `lax.scan`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fitling.engines.jax_primitives import Lowering
from fitling.engines.loop import BATCH_ROWS, ROW, Batches, Loop, Runner, State, Task
from fitling.engines.shuffle import shuffled_rows
from fitling.graph.interpreter import Interpreter
from fitling.graph.lookup import bad_index
from fitling.graph.node import Array


class _Compiled:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.faults = loop, list[bool]()
        library = Lowering(lambda: self.faults.append(True)).library
        new = dict(loop.changes)
        wanted = [*loop.outputs, *(new.get(node, node) for node in loop.state)]
        self._compute = Interpreter([*loop.state, BATCH_ROWS, ROW, *loop.columns], wanted, library)
        ending = dict(loop.ending)
        self.ending = jax.jit(
            Interpreter(loop.state, [ending.get(node, node) for node in loop.state], library)
        )
        self.epoch, self.whole_batches = jax.jit(self._epoch), jax.jit(self._whole_batches)

    def _update(
        self, state: list[Any], rows: Any, batch: Sequence[Any]
    ) -> tuple[list[Any], list[Any], Any]:
        """The new state, the outputs, and the value to log."""
        loop = self.loop
        made = self._compute([*state, np.array([len(rows)], float), rows, *batch], len(rows))
        state = list(map(jnp.asarray, made[len(loop.outputs) :]))
        return (
            state,
            made[: len(loop.outputs)],
            state[loop.state.index(loop.logged)][0] if loop.logged else jnp.zeros(()),
        )

    def _epoch(self, state: list[Any], columns: Sequence[Any], batches: Any) -> Any:
        def update(state: list[Any], rows: Any) -> Any:
            state, outputs, logged = self._update(state, rows, [column[rows] for column in columns])
            return state, (outputs, logged)

        state, (outputs, logged) = jax.lax.scan(update, state, batches)
        return state, outputs, logged.sum()

    def _whole_batches(
        self, state: list[Any], columns: Sequence[Any], rows: Any, updates: Any, log: Any
    ) -> Any:
        """Updates on all the rows, until they are done or the state says that it has finished."""
        loop = self.loop

        def goes_on(carry: Any) -> Any:
            return (carry[0] < updates) & (
                ~carry[1][loop.state.index(loop.finished)][0] if loop.finished else True
            )

        def update(carry: Any) -> Any:
            state, outputs, logged = self._update(carry[1], rows, columns)
            return carry[0] + 1, state, outputs, carry[3].at[carry[0]].set(logged)

        outputs = [jnp.zeros((len(rows), *node.shape), node.dtype) for node in loop.outputs]
        return jax.lax.while_loop(goes_on, update, (0, state, outputs, log))[1:]


_compiled = functools.lru_cache(maxsize=16)(_Compiled)
_UPDATES_IN_A_CALL = 1024


class JaxRunner(Runner):
    engine = "jax"
    takes_whole_epochs = True

    def __init__(self, loop: Loop, batches: Batches) -> None:
        super().__init__(loop, batches)
        self._compiled = _compiled(loop)
        self._on_device: tuple[Sequence[Array], list[Any]] = (), []

    def run(self, state: State, task: Task) -> None:
        with jax.enable_x64(True):
            # Training comes back for the same rows again and again, so they stay on the device.
            is_resident = self.loop.changes and list(map(id, self._on_device[0])) == list(
                map(id, task.columns)
            )
            if not is_resident or task.has_new_rows:
                self._on_device = task.columns, list(map(jnp.asarray, task.columns))
            for problem in range(len(state)):
                first, rows = (0, task.rows) if task.spans is None else task.spans[problem].tolist()
                own = [array[problem : problem + 1] for array in state.arrays.values()]
                advance = self._in_whole_batches if self.batches.size is None else self._in_epochs
                own = advance(own, task, problem, first, rows)
                for array, values in zip(
                    state.arrays.values(),
                    self._compiled.ending(own) if self.loop.ending else own,
                    strict=True,
                ):
                    array[problem] = np.asarray(values)[0]
            jax.effects_barrier()
        if self._compiled.faults:
            self._compiled.faults.clear()
            raise bad_index()

    def _in_whole_batches(
        self, state: list[Any], task: Task, problem: int, first: int, rows: int
    ) -> list[Any]:
        columns = [
            column[first : first + rows] if rows < task.rows else column
            for column in self._on_device[1]
        ]
        for done in range(0, task.updates, _UPDATES_IN_A_CALL):
            count = min(task.updates - done, _UPDATES_IN_A_CALL)
            numbers = np.arange(first, first + rows, dtype=np.int32)
            state, outputs, log = self._compiled.whole_batches(
                state, columns, numbers, count, np.zeros(_UPDATES_IN_A_CALL)
            )
            for output, values in zip(task.outputs, outputs, strict=True):
                output[first : first + rows] = values
            if task.log is not None:
                task.log[problem, done : done + count] += np.asarray(log)[:count]
        return state

    def _in_epochs(
        self, state: list[Any], task: Task, problem: int, first: int, rows: int
    ) -> list[Any]:
        size, in_epoch = min(self.batches.size or rows, rows), self.batches.in_epoch(rows)
        start, end, losses = task.first_update, task.first_update + task.updates, []
        for epoch in range(start // in_epoch, -(-end // in_epoch)):
            places = np.arange(
                max(start - epoch * in_epoch, 0) * size, min((end - epoch * in_epoch) * size, rows)
            )
            order = first + shuffled_rows(places, rows, self.batches.seed + problem, epoch)
            whole = len(order) // size * size
            for batches in (order[:whole].reshape(-1, size), order[None, whole:]):
                if batches.size:
                    state, outputs, loss = self._compiled.epoch(state, self._on_device[1], batches)
                    losses.append((epoch - start // in_epoch, loss))
                    for output, values in zip(task.outputs, outputs, strict=True):
                        output[batches] = values
        for entry, loss in losses if task.log is not None else ():
            task.log[problem, entry] += float(loss)  # type: ignore[index]
        return state
