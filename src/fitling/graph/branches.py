"""Both sides of a branch: a function is run once for each way, and `where` joins the results."""

from __future__ import annotations

import dis
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from fitling.graph import elementwise as ew
from fitling.graph.node import FLOAT64, Node
from fitling.graph.symbolic import KINDS, Untraceable
from fitling.graph.views import reshape

_MOST_PATHS, _MOST_IN_A_ROW = 128, 24
_OPPOSITES = {ew.less: ew.greater_equal, ew.greater: ew.less_equal, ew.equal: ew.not_equal}
_OPPOSITES |= {opposite: op for op, opposite in _OPPOSITES.items()}

_answers: ContextVar[dict[Node, bool] | None] = ContextVar("answers", default=None)
"""What the present run has been told, in the order in which it asked."""


class Undefined(Exception):
    """A stand-in raises one where the function that it stands for would."""


class CannotJoin(Untraceable):
    pass


def decide(condition: Node) -> bool:
    """The way to take in this run. A new question is answered True first."""
    if (answers := _answers.get()) is None:
        raise Untraceable("This condition can change during the fit. Write it with np.where.")
    if condition.op is reshape:
        return decide(condition.inputs[0])
    if condition.op is ew.invert:
        return not decide(condition.inputs[0])
    opposite = _OPPOSITES[condition.op](*condition.inputs) if condition.op in _OPPOSITES else None
    if opposite in answers:
        return not answers[opposite]
    if condition not in answers and len(answers) >= _MOST_IN_A_ROW:
        raise _too_many()
    return answers.setdefault(condition, True)


def _too_many() -> Untraceable:
    return Untraceable(
        "Too many branches here depend on the data or the parameters, as those of a while loop do."
    )


def every_path(run: Callable[[], Any]) -> Any:
    """What `run` returns, whichever way its branches go. Where it raises, the result is NaN."""
    outer, paths = _answers.get() or {}, iter(range(_MOST_PATHS))

    def explored(given: Mapping[Node, bool]) -> Any:
        if next(paths, None) is None:
            raise _too_many()
        token = _answers.set(answers := dict(given))
        try:
            result = run()
        except (Exception, SystemExit) as error:
            if len(answers) == len(outer) or not _is_deliberate(error):
                raise
            result = error
        finally:
            _answers.reset(token)
        while len(answers) > len(given):
            condition, _ = answers.popitem()
            result = _joined(condition, result, explored(answers | {condition: False}))
        return result

    if isinstance(result := explored(outer), BaseException):
        raise result
    return result


def _is_deliberate(error: BaseException) -> bool:
    """Whether the function itself refuses these values, rather than the stand-ins for them."""
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    is_raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    package = last.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    is_own = is_raised and package not in ("fitling", "numpy", "scipy", "pandas")
    return is_own or isinstance(error, SystemExit | Undefined)


def _joined(condition: Node, *both: Any) -> Any:
    sides = [side for side in both if not isinstance(side, BaseException)]
    if not sides or both[0] is both[1]:
        return both[0]
    if {type(side) for side in sides} in ({tuple}, {list}) and len(set(map(len, sides))) == 1:
        parts = [[s] * len(sides[0]) if isinstance(s, BaseException) else s for s in both]
        return type(sides[0])(_joined(condition, *pair) for pair in zip(*parts, strict=True))
    are_numbers = all(isinstance(s, int | float | complex) or hasattr(s, "shape") for s in sides)
    # A whole number may go on to be an index or a count, which must be plain.
    if not are_numbers or all(isinstance(side, int) for side in sides):
        raise CannotJoin("The branches here return other things than arrays of numbers.")
    choices = [np.nan if isinstance(side, BaseException) else side for side in both]
    like = next((side for side in sides if isinstance(side, KINDS["f"])), None)
    traced: Any = KINDS["f"]
    return np.where(traced(reshape(condition, ()), getattr(like, "precision", FLOAT64)), *choices)
