"""Stopping a call that takes far longer than the others, as a solver does on a wild θ."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fitling.graph.node import Array

_SECONDS_BETWEEN_LOOKS = 0.01


class Overdue(BaseException):
    """It is no Exception, so that the function's own `except` lets it pass."""


class Watchdog:
    """A call may take `patience` times as long as a quick one. It counts the processor's time."""

    def __init__(self) -> None:
        self.patience, self.first_seconds = 2000, float("inf")
        self._usual = deque[float](maxlen=256)
        self._lock, self._running, self._has_barked = threading.Lock(), 0.0, False

    def run(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Raises `Overdue` if the call was stopped."""
        self._running = started = time.perf_counter()
        try:
            result = function(*arguments)
        finally:
            with self._lock:
                self._running, was_stopped, self._has_barked = 0.0, self._has_barked, False
                if was_stopped:
                    _raise_in(threading.get_ident(), None)
        if was_stopped:
            raise Overdue
        # A guard that returns a constant at once says nothing of how long the work takes.
        if result.size < 2 or abs(result.item(-1) - result.item(result.size // 2 - 1)) > 0:
            self._usual.append(time.perf_counter() - started)
        return result

    def _limit(self) -> float:
        if not (usual := sorted(self._usual.copy())):
            return self.first_seconds
        return self.patience * max(usual[len(usual) // 10], 2e-3)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Over the calls that this thread makes."""
        thread, is_over = threading.get_ident(), threading.Event()

        def watch() -> None:
            seen, since = 0.0, 0.0
            while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
                with self._lock:
                    if self._running != seen:
                        seen, since = self._running, time.process_time()
                    elif seen and time.process_time() - since > self._limit():
                        self._has_barked, since = True, time.process_time()
                        _raise_in(thread, ctypes.py_object(Overdue))

        threading.Thread(target=watch, daemon=True, name="fitling watchdog").start()
        try:
            yield
        finally:
            with self._lock:
                self._running = 0.0
            is_over.set()


def _raise_in(thread: int, error: Any) -> None:
    """With None, an error that has not yet arrived is taken back."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
