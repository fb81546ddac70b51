"""Running a user's function on traced values, and saying where it went wrong."""

from __future__ import annotations

import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.branches import every_path
from fitling.graph.node import Node
from fitling.graph.symbolic import Untraceable
from fitling.graph.traced import Traced, converted, in_model, lift, on_constant, refusals

_LIBRARY_FOLDERS = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))
_TRIES_AT_CATCHING_CHANCE = 40


class Varies(FitlingError):
    """The function gives other values each time that it is called."""


def trace(
    function: Callable[..., Any],
    inputs: Sequence[Node],
    *,
    is_model: bool = False,
    once: bool = False,
) -> Node:
    """The graph of a function that returns one number or array.

    `once` skips the check for randomness, where another trace of the function makes it.
    """

    def one_path() -> Any:
        values = [Traced(node) for node in inputs]
        result = _required(function(*values), function)
        return lift(result, values[-1])

    def run() -> list[Node]:
        result = every_path(one_path)
        return [converted(result, result.precision).node]

    token = in_model.set(is_model)
    try:
        return record(run, function, once)[0]
    finally:
        in_model.reset(token)


def record(
    run: Callable[[], list[Node]], function: Callable[..., Any], once: bool = False
) -> list[Node]:
    """What `run` makes by calling the user's function, checked to be the same every time."""
    noted: list[str] = []
    function = inspect.unwrap(function)
    token = refusals.set(noted)
    try:
        nodes = run()
        if noted:
            raise Untraceable(noted[0])
        # NumPy's protocols never see np.random, but a graph that differs when made again shows it.
        mentions_chance = "random" in getattr(getattr(function, "__code__", None), "co_names", ())
        for _ in range(_TRIES_AT_CATCHING_CHANCE if mentions_chance else 0 if once else 1):
            if run() != nodes:
                break
        else:
            return nodes
    except NameError:
        raise  # No stand-in causes one.
    except Exception as error:
        # NumPy wraps what __float__ raised in an error of its own.
        cause = error.__cause__ if isinstance(error.__cause__, FitlingError) else error
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        said = cause if isinstance(cause, FitlingError) else f"Tracing stopped here, at: {cause}."
        raise Untraceable(f"{_users_line(frames)}{said}") from error
    finally:
        refusals.reset(token)
    raise varies(_line_that_varies(run, function))


def varies(line: str = "") -> Varies:
    return Varies(
        f"{line}This gives another value on each call, as np.random does, and a fit needs a fixed "
        "function. Draw the numbers once, outside the function, and pass them in as a column of "
        "x; for dropout, use fl.dropout."
    )


def _required(result: Any, function: Callable[..., Any]) -> Any:
    if result is None:
        name = getattr(function, "__name__", "The function")
        raise FitlingError(f"{name} returns nothing. End it with a return statement.")
    return result


def _quote(file: str, line: int) -> str:
    source = linecache.getline(file, line).strip()
    return f"{file}, line {line}:\n" + (f"    {source}\n" if source else "")


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost line that belongs to the user rather than to a library."""
    lines = [(frame.f_code.co_filename, line) for frame, line in frames]
    lines = [(file, line) for file, line in lines if not file.startswith(_LIBRARY_FOLDERS)]
    own = [(file, line) for file, line in lines if "site-packages" not in file] or lines
    return _quote(*own[0]) if own else ""


def _line_that_varies(run: Callable[[], list[Node]], function: Callable[..., Any]) -> str:
    import dis

    if code := getattr(function, "__code__", None):
        for instruction in dis.get_instructions(code):
            if instruction.argval == "random" and instruction.positions:
                return _quote(code.co_filename, instruction.positions.lineno or 0)

    def constants_of_a_run() -> list[tuple[Node, str]]:
        found: list[tuple[Node, str]] = []
        token = on_constant.set(
            lambda node: found.append((node, _users_line(traceback.walk_stack(sys._getframe()))))
        )
        try:
            run()
        finally:
            on_constant.reset(token)
        return found

    pairs = zip(constants_of_a_run(), constants_of_a_run(), strict=False)
    return next((line for (node, line), (other, _) in pairs if node is not other), "")
