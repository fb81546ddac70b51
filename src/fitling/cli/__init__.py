"""The command line: argument parsing and printing only."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
from types import FrameType

from fitling.errors import FitlingError


def main() -> None:
    """Runs a command. A refusal is one message on standard error, and a non-zero exit."""
    # The libraries' objects last to the end, so looking for cycles among them is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        # SIGTERM would end Python at once, and leave its temporary files behind.
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        _run()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        # Libraries turn an interrupt into errors of their own, so the signal itself decides.
        if received:
            print("Interrupted.", file=sys.stderr)
            sys.exit(128 + received[0])


def _run() -> None:
    from fitling.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        try:
            app(prog_name="fitling")
        finally:
            sys.stdout.flush()
    except FitlingError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(
            "Error: This job needs more memory than the machine has. Use fewer rows or columns."
        )
    except OSError as error:
        # Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A closed pipe is no fault: its reader, such as `head`, has had enough.
        is_closed = isinstance(error, BrokenPipeError)
        sys.exit(
            1
            if is_closed
            else f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}."
        )
