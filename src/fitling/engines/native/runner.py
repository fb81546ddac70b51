"""Calling a compiled loop: its memory, its threads and its arguments."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fitling.engines.loop import MOST_ROWS, Batches, Loop, Runner, State, Task
from fitling.engines.native import threads as board
from fitling.engines.native.job import Field
from fitling.engines.native.memory import Space, address_of, aligned_block
from fitling.engines.native.program import WORK_WORTH_A_THREAD, parts_for, program_for, tiling_for
from fitling.graph.lookup import bad_index
from fitling.graph.node import Array, value_of

_WORK_WORTH_STARTING_THREADS = 100 * WORK_WORTH_A_THREAD
_WORK_THAT_DWARFS_WAITING = 100 * WORK_WORTH_A_THREAD
_USUAL_UPDATES = 12
"""Of a loop that stops by itself."""
_SHARES_FOR_EACH_THREAD = 4
_CALLS_ALONE_AFTER_A_LOSS = 8


class NativeRunner(Runner):
    engine = "native"

    def __init__(self, loop: Loop, batches: Batches, threads: int) -> None:
        super().__init__(loop, batches)
        self._threads = threads
        self._tiling = tiling_for(loop, batches, threads if batches.problems == 1 else 1)
        self._program = program_for(loop, self._tiling)
        self._constants = aligned_block(1, self._program.sizes[Space.CONSTANTS])
        for position, access in self._program.constants.items():
            node = loop.nodes[position]
            access.as_array(self._constants, node.shape)[0] = value_of(node)
        self._idle_workspaces: list[_Workspace] = []
        self._teamwork = _Teamwork()

    def new_state(self, problems: int = 1) -> State:
        block = aligned_block(problems, self._program.sizes[Space.STATE])
        places = zip(self.loop.state, self._program.state, strict=True)
        return State({node: access.as_array(block, node.shape) for node, access in places}, block)

    def run(self, state: State, task: Task) -> None:
        self._check(task)
        problems, (per_example, shared) = len(state), self.loop.work
        spans = np.array([[0, task.rows]] * problems) if task.spans is None else task.spans
        longest = task.rows if task.spans is None else int(spans[:, 1].max())
        batch_rows = min(self.batches.size or longest, longest)
        updates = min(task.updates, _USUAL_UPDATES) if self.loop.finished else task.updates
        work = (per_example * batch_rows + shared) * updates * problems
        threads = self._threads if work > _WORK_WORTH_STARTING_THREADS else 1
        if problems == 1:
            parts = parts_for(self.loop, batch_rows, self._threads) if self._tiling.threaded else 1
            helpers = min(threads, parts) - 1
            if helpers and work < _WORK_THAT_DWARFS_WAITING * updates:
                with self._teamwork.trial(work) as is_worthwhile:
                    self._call(state, task, spans, range(1), parts, helpers * is_worthwhile)
            else:
                self._call(state, task, spans, range(1), parts, helpers)
            return
        share = -(-problems // (threads * _SHARES_FOR_EACH_THREAD if threads > 1 else 1))
        shares = iter([range(k, min(k + share, problems)) for k in range(0, problems, share)])
        _on_threads(lambda some: self._call(state, task, spans, some), shares, threads)

    def _check(self, task: Task) -> None:
        """Compiled code trusts these arrays, so a mistake here must not get that far."""
        nodes, arrays = (*self.loop.columns, *self.loop.outputs), (*task.columns, *task.outputs)
        for node, array in zip(nodes, arrays, strict=True):
            is_right = array.shape == (task.rows, *node.shape) and array.dtype == node.dtype
            assert is_right and array.flags.c_contiguous and array.flags.aligned
        assert 0 < task.rows <= MOST_ROWS and task.updates > 0

    def _call(
        self,
        state: State,
        task: Task,
        spans: Array,
        problems: range,
        parts: int = 1,
        helpers: int = 0,
    ) -> None:
        workspace = self._workspace(parts)
        job, first = workspace.job, problems.start
        job[Field.STATES] = address_of(state.memory) + first * state.memory.shape[1]
        job[Field.PROBLEMS], job[Field.SPANS] = len(problems), address_of(spans) + first * 16
        job[Field.FIRST_UPDATE], job[Field.UPDATES] = task.first_update, task.updates
        job[Field.FIRST_SEED], job[Field.BAD_INDEX] = self.batches.seed + first, 0
        job[Field.LOG] = job[Field.LOG_BYTES] = 0
        if task.log is not None:
            job[Field.LOG], job[Field.LOG_BYTES] = address_of(task.log[first]), task.log.strides[0]
        job[Field.ARRAYS :] = [address_of(array) for array in (*task.columns, *task.outputs)]
        workspace.board[0, board.ROUND] = workspace.board[1:] = 0
        crew = [
            threading.Thread(target=self._assist, args=(workspace, k + 1), daemon=True)
            for k in range(helpers)
        ]
        try:
            for thread in crew:
                thread.start()
            self._program.run(workspace.address)
        finally:
            workspace.board[0, board.ROUND] = board.CLOSED
        for thread in crew:
            thread.join()
        has_bad_index = job[Field.BAD_INDEX]
        self._idle_workspaces.append(workspace)
        if has_bad_index:
            raise bad_index()

    def _assist(self, workspace: _Workspace, part: int) -> None:
        assert self._program.assist
        self._program.assist(workspace.address, part)

    def _workspace(self, parts: int) -> _Workspace:
        try:
            workspace = self._idle_workspaces.pop()
            if workspace.job[Field.PARTS] == parts:
                return workspace
        except IndexError:
            pass
        workspace = _Workspace(
            self._program.sizes, parts, len(self.loop.columns) + len(self.loop.outputs)
        )
        workspace.job[Field.CONSTANTS] = address_of(self._constants)
        workspace.job[Field.BATCH_SIZE] = min(self.batches.size or MOST_ROWS, MOST_ROWS)
        return workspace


class _Teamwork:
    """Whether helpers pay on small batches. That depends on how near the cores are, and how busy.

    The parts and their order are fixed whoever runs them, so this never changes a result.
    """

    def __init__(self) -> None:
        self._pace_alone = math.inf
        self._calls_alone = 1

    @contextlib.contextmanager
    def trial(self, work: int) -> Iterator[bool]:
        began, together = time.perf_counter(), not self._calls_alone
        yield together
        pace = (time.perf_counter() - began) / work
        if together:
            self._calls_alone = _CALLS_ALONE_AFTER_A_LOSS * (pace > self._pace_alone)
        else:
            self._pace_alone, self._calls_alone = pace, self._calls_alone - 1


class _Workspace:
    """The working memory of one call. Calls from several threads each have their own."""

    def __init__(self, sizes: dict[Space, int], parts: int, arrays: int) -> None:
        self._shared = aligned_block(1, sizes[Space.SHARED])
        self._parts = aligned_block(parts, sizes[Space.PART])
        self.board = aligned_block(1 + parts, 8 * board.FIELDS_IN_A_ROW).view(np.int64)
        self.board[0, board.YIELD] = _yield_function()
        self.job = aligned_block(1, 8 * (Field.ARRAYS + arrays)).view(np.int64)[0]
        self.job[Field.SHARED], self.job[Field.PART] = (
            address_of(self._shared),
            address_of(self._parts),
        )
        self.job[Field.PARTS], self.job[Field.PART_BYTES] = parts, sizes[Space.PART]
        self.job[Field.BOARD], self.address = address_of(self.board), address_of(self.job)


@functools.cache
def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _on_threads(work: Callable[[range], None], shares: Iterable[range], threads: int) -> None:
    if threads == 1:
        for share in shares:
            work(share)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, shares))
