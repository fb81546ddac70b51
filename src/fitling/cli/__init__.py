"""The command line: argument parsing and printing only."""

from __future__ import annotations

import io
import os
import sys

from fitling.errors import FitlingError


def main() -> None:
    """Runs a command. A refusal is one message on standard error, and a non-zero exit."""
    from fitling.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="fitling")
    except FitlingError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(
            "Error: This job needs more memory than the machine has. Use fewer rows or columns."
        )
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
