"""Independent jobs, spread over this machine's cores or over a Dask cluster's workers."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fitling.engines import Hardware, threads_for_each_job

Job = TypeVar("Job")
Result = TypeVar("Result")


def map_over(
    work: Callable[[Job], Result], jobs: Sequence[Job], hardware: Hardware
) -> list[Result]:
    """The results in order. Each job gets one thread, so results do not depend on where it ran."""
    if (client := hardware.client) is not None:
        return client.gather([client.submit(_Alone(work, job), pure=False) for job in jobs])
    threads = min(hardware.thread_count(), len(jobs))
    if threads <= 1:
        return [_Alone(work, job)() for job in jobs]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda job: _Alone(work, job)(), jobs))


class _Alone:
    """A job as one opaque callable. Dask looks inside tuples and lists for tasks of its own."""

    def __init__(self, work: Callable[[Any], Any], job: Any) -> None:
        self.work, self.job = work, job

    def __call__(self) -> Any:
        context = contextvars.copy_context()
        context.run(threads_for_each_job.set, 1)
        return context.run(self.work, self.job)
