"""Pickling for objects that hold lambdas and closures, which `pickle` itself cannot name."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable
from typing import Any, Self


class HoldsFunctions:
    def __getstate__(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


class Immutable(HoldsFunctions):
    def __deepcopy__(self, memo: object) -> Self:
        return self


class Held(Immutable):
    """A function that pickles, even if it is a lambda."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def by_record(kind: type, *arguments: object) -> tuple[object, ...]:
    """For `__reduce__`. cloudpickle would copy a class method itself, with the globals it uses."""
    return operator.methodcaller("from_record", *arguments), (kind,)
