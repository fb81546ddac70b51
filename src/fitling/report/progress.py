"""A progress bar on standard error."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from fitling.report.text import named_figures

_SECONDS_BEFORE_A_FIT_IS_LONG = 1.0


@contextlib.contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[..., None]]:
    """With None, a bar appears once a fit has proved long, if a person is there to see it."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield lambda done, planned, loss, **metrics: None
        return
    appears = time.monotonic() + (0 if wanted else _SECONDS_BEFORE_A_FIT_IS_LONG)
    bar: Any = None
    with contextlib.ExitStack() as stack:

        def show(done: int, planned: int, loss: float, **metrics: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() >= appears:
                bar = stack.enter_context(_new_bar())
            if bar is not None:
                said = named_figures({"loss": loss, **metrics})
                bar.update(bar.task_ids[0], completed=done, total=planned, figures=said)

        yield show
        if bar is not None:
            bar.update(bar.task_ids[0], total=bar.tasks[0].completed)


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "Fitting",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.completed:,} updates, {task.fields[figures]}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    bar.add_task("", figures="")
    return bar
