"""Only the main thread sees Ctrl-C, so long work on the others asks here whether to stop."""

from __future__ import annotations

import threading
from contextvars import ContextVar

cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def check_cancelled() -> None:
    if (event := cancellation.get()) is not None and event.is_set():
        raise KeyboardInterrupt
