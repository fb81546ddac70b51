"""Keeping NumPy's linear algebra to one thread."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock, _holders = threading.Lock(), list[Any]()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products. On a busy machine, their threads take fifty times as long."""
    with _lock:
        # The limit is the whole process's, so the first fit to come sets it and the last lifts it.
        _holders.append(_holders[0] if _holders else _pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@functools.cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
