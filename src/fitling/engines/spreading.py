"""Independent jobs, spread over this machine's cores or over a Dask cluster's workers."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from fitling.engines import Hardware, threads_for_each_job
from fitling.engines.cancellation import cancellation

Job = TypeVar("Job")
Result = TypeVar("Result")


def is_in_a_job() -> bool:
    return threads_for_each_job.get() is not None


def map_over(
    work: Callable[[Job], Result], jobs: Sequence[Job], hardware: Hardware
) -> list[Result]:
    """The results in order. Each job gets one thread, so results do not depend on where it ran."""
    if (client := hardware.client) is not None:
        return client.gather([client.submit(_Alone(work, job), pure=False) for job in jobs])
    threads = min(hardware.thread_count(), len(jobs))
    if threads <= 1:
        return [_Alone(work, job)() for job in jobs]
    from concurrent.futures import ThreadPoolExecutor, wait

    is_over = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=cancellation.set, initargs=(is_over,))
    try:
        futures = [pool.submit(_Alone(work, job)) for job in jobs]
        for future in futures:
            # A wait with no end would miss Ctrl-C where a library, such as Polars, has hooked it.
            while not wait([future], timeout=0.1).done:
                pass
            future.result()
        return [future.result() for future in futures]
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)


class _Alone(Generic[Job, Result]):
    """A job as one opaque callable. Dask looks inside tuples and lists for tasks of its own."""

    def __init__(self, work: Callable[[Job], Result], job: Job) -> None:
        self.work, self.job = work, job

    def __call__(self) -> Result:
        context = contextvars.copy_context()
        context.run(threads_for_each_job.set, 1)
        return context.run(self.work, self.job)
