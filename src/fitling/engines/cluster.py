"""The loop on a Dask cluster. Workers receive the graph, and compile it for their own processor.

Many problems are dealt out whole. For one problem, the rows are dealt out once and stay on the
workers, which send back only their totals for each update.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import numpy as np

from fitling.engines.loop import BATCH_ROWS, Batches, Loop, Runner, State, Task
from fitling.engines.numpy_engine import NumpyRunner
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array, placeholder, substitute

_SHARES_FOR_EACH_THREAD = 2
_TRIES = 4


class ClusterRunner(NumpyRunner):
    """The shared work after each batch is small, and runs here on NumPy."""

    def __init__(
        self,
        loop: Loop,
        batches: Batches,
        client: Any,
        runner_for: Callable[..., Runner],
        engine: str,
    ) -> None:
        if batches.size is not None:
            raise FitlingError(
                "A cluster runs fits that take all their rows at once. For batches, leave client "
                "out, or use fl.search to spread whole fits."
            )
        super().__init__(loop, batches)
        self.client, self.engine = client, engine
        self._whole = pickle.dumps((runner_for, loop, batches))
        self._summing = pickle.dumps((runner_for, _summing_loop(loop), Batches()))
        self._resident: tuple[Sequence[Array], list[Any]] | None = None

    def _shares(self, count: int) -> list[slice]:
        threads = max(sum(self.client.nthreads().values()), 1)
        size = -(-count // (threads * _SHARES_FOR_EACH_THREAD))
        return [slice(start, start + size) for start in range(0, count, size)]

    def run(self, state: State, task: Task) -> None:
        if task.spans is None:
            super().run(state, task)
            return
        spans, shares = task.spans, self._shares(len(state))

        def parcel(some: slice) -> tuple[list[Array], Task]:
            first, end = spans[some, 0].min(), spans[some].sum(axis=1).max()
            own = replace(
                task,
                columns=[column[first:end] for column in task.columns],
                spans=spans[some] - [first, 0],
            )
            return [values[some] for values in state.arrays.values()], own

        def submit() -> list[Any]:
            parcels = self.client.scatter([_Parcel(parcel(some)) for some in shares], hash=False)
            return [
                self.client.submit(_run_problems, self._whole, one, pure=False) for one in parcels
            ]

        for some, results in zip(shares, self._gathered(submit), strict=True):
            for values, result in zip(state.arrays.values(), results, strict=True):
                values[some] = result

    def _totals(self, shared: list[Array], task: Task, batch: Array | range) -> list[Array]:
        def submit() -> list[Any]:
            if self._resident is None or any(
                a is not b for a, b in zip(self._resident[0], task.columns, strict=True)
            ):
                pieces = [
                    _Parcel([column[some] for column in task.columns])
                    for some in self._shares(task.rows)
                ]
                self._resident = task.columns, self.client.scatter(pieces, hash=False)
            work = functools.partial(_sum_rows, self._summing, shared)
            return [self.client.submit(work, piece, pure=False) for piece in self._resident[1]]

        return [np.sum(parts, axis=0) for parts in zip(*self._gathered(submit), strict=True)]

    def _gathered(self, submit: Callable[[], list[Any]]) -> list[Any]:
        """A worker that dies takes its rows with it, so they are dealt out again."""
        from distributed import KilledWorker

        for _ in range(_TRIES):
            try:
                return self.client.gather(submit())
            except (CancelledError, KilledWorker, OSError) as error:
                self._resident, cause = None, error
        raise FitlingError(
            f"The cluster lost its workers {_TRIES} times in a row. Check their logs."
        ) from cause


class _Parcel:
    """Dask looks inside lists and tuples for tasks of its own, but not inside this."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _summing_loop(loop: Loop) -> Loop:
    """The loop's totals alone, over some of a batch's rows."""
    whole_batch = placeholder("rows in all parts", (), FLOAT64)
    sums = [placeholder(f"sum {k}", node.shape, node.dtype) for k, node in enumerate(loop.totals)]
    changes = zip(sums, substitute(loop.totals, {BATCH_ROWS: whole_batch}), strict=True)
    return Loop(loop.columns, (*loop.state, whole_batch, *sums), tuple(changes))


@functools.lru_cache(maxsize=16)
def _runner(pickled: bytes) -> Runner:
    runner_for, loop, batches = pickle.loads(pickled)
    return runner_for(loop, 1, 1, batches)


def _run_problems(pickled: bytes, parcel: _Parcel) -> list[Array]:
    (values, task), runner = parcel.content, _runner(pickled)
    state = runner.new_state(len(task.spans))
    for node, value in zip(runner.loop.state, values, strict=True):
        state[node] = value
    runner.run(
        state,
        replace(
            task, columns=[np.require(column, requirements=["C", "A"]) for column in task.columns]
        ),
    )
    return [array.copy() for array in state.arrays.values()]


def _sum_rows(pickled: bytes, shared: list[Array], piece: _Parcel) -> list[Array]:
    runner = _runner(pickled)
    state = runner.state_of([value[0] for value in shared])
    runner.run(
        state, Task([np.require(column, requirements=["C", "A"]) for column in piece.content])
    )
    return [state[total].copy() for total, _ in runner.loop.changes]
