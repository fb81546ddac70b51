"""`math` and SciPy raise where a graph gives NaN. Inside a `try`, that is one more branch."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from fitling.graph.branches import Undefined
from fitling.graph.symbolic import Symbolic


class _OutOfDomain(Undefined, ValueError):
    pass


class _Overflow(Undefined, OverflowError):
    pass


@functools.lru_cache(maxsize=256)
def _has_except(code: CodeType) -> bool:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)


def _is_handled() -> bool:
    """A copy of the user's function is the only code whose globals are no plain dict."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(type(f.f_globals) is not dict and _has_except(f.f_code) for f in frames)


def may_raise(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        if isinstance(result, Symbolic) and result.dtype.kind == "f" and _is_handled():
            for error, is_wrong in (
                (_OutOfDomain, ~(result > -np.inf)),
                (_Overflow, result == np.inf),
            ):
                if np.any(is_wrong) if np.prod(result.shape) > 1 else is_wrong:
                    raise error
        return result

    return call
