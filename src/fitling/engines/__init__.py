"""How a graph runs: on NumPy, as native machine code, on JAX, or on a cluster."""

from __future__ import annotations

import os
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fitling.engines import long_loops
from fitling.engines.cores import usable_cores
from fitling.engines.loop import Batches, Loop, Runner
from fitling.engines.numpy_engine import NumpyRunner
from fitling.errors import FitlingError, check_count, require, suggest
from fitling.graph.recurrence import scan
from fitling.graph.views import window

scan.compiled = long_loops.compiled

_ENGINES = ("auto", "native", "numpy", "jax")

# Seconds, as measured on one machine. Only their ratios matter, and those vary little.
_NUMPY_PER_NODE = 1.3e-6
_NUMPY_PER_UPDATE = 12e-6
_NUMPY_PER_OPERATION = 0.25e-9
_NUMPY_PER_MULTIPLY_ADD = 0.015e-9
_NUMPY_PER_COPY = 3e-9
_COMPILING = 0.05
_COMPILING_PER_NODE = 0.5e-3

threads_for_each_job: ContextVar[int | None] = ContextVar("threads_for_each_job", default=None)
"""Set where jobs already run side by side, so that each does not ask for every core."""


@dataclass(frozen=True)
class Hardware:
    """The user's choice of engine and thread count."""

    engine: str = "auto"
    threads: int | None = None
    client: Any = None
    """A Dask client, whose workers then do the work."""

    def __post_init__(self) -> None:
        if self.engine not in _ENGINES:
            raise FitlingError(
                f"No engine is named {self.engine!r}. {suggest(str(self.engine), _ENGINES)}"
            )
        if self.threads is not None:
            check_count("threads", self.threads)
        if self.client is not None and not hasattr(self.client, "scatter"):
            raise FitlingError(f"client is a dask.distributed.Client, not {self.client!r:.60}.")

    def thread_count(self) -> int:
        """`threads`, or else OMP_NUM_THREADS, and never more than the CPUs that we may use."""
        cpus = usable_cores()
        from_environment = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        asked = (
            self.threads
            or threads_for_each_job.get()
            or (int(from_environment) if from_environment.isdecimal() else 0)
        )
        return min(asked or cpus, cpus)

    def engine_for(self, loop: Loop, batch_rows: int, updates: int) -> str:
        if self.engine != "auto":
            return self.engine
        return "native" if compiling_pays(loop, batch_rows, updates) else "numpy"

    def runner(
        self, loop: Loop, rows: int, updates: int = 1, batches: Batches | None = None
    ) -> Runner:
        """A runner that suits about this many updates on this many rows."""
        batches = batches or Batches()
        engine = self.engine_for(loop, min(batches.size or rows, rows), updates)
        if self.client is not None:
            from fitling.engines.cluster import ClusterRunner

            return ClusterRunner(loop, batches, self.client, Hardware(engine, 1).runner, engine)
        if engine == "numpy":
            return NumpyRunner(loop, batches)
        if engine == "jax":
            require("jax", "engine='jax'", extra="jax")
            from fitling.engines.jax_engine import JaxRunner

            return JaxRunner(loop, batches)
        from fitling.engines.native.runner import NativeRunner

        return NativeRunner(loop, batches, self.thread_count())


def compiling_pays(loop: Loop, batch_rows: int, updates: int) -> bool:
    """Whether NumPy would take longer than compiling does. It never looks at a clock or a cache."""
    seconds = _NUMPY_PER_UPDATE + _NUMPY_PER_NODE * loop.calls
    for (per_example, is_product), work in loop.work_by_kind.items():
        rate = _NUMPY_PER_MULTIPLY_ADD if is_product else _NUMPY_PER_OPERATION
        seconds += rate * work * (batch_rows if per_example else 1)
    # Before NumPy can multiply windows, it must copy each one out.
    copied = sum(n.size for n in loop.nodes if n.op is window and n.per_example)
    seconds += _NUMPY_PER_COPY * copied * batch_rows
    return seconds * updates > _COMPILING + _COMPILING_PER_NODE * len(loop.nodes)
