"""Which function stands in for which. No module is imported, or changed, to find out."""

from __future__ import annotations

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fitling.graph.symbolic import contains_traced
from fitling.standins.known import known

Function = Callable[..., Any]
Maker = Callable[[Any], Any]
"""From the original to what stands in for it."""

ADAPTERS: dict[str, Callable[[Any, Callable[[Any], Any]], Any]] = {}
"""For the objects of one of SciPy's classes, by its name. Each also gets a way to copy."""

_waiting: dict[str, dict[str, Maker]] = defaultdict(dict)
_lock = threading.Lock()
_by_identity: dict[int, tuple[Any, Any]] = {}


def replaces(*names: str) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        for name in names:
            module, _, attribute = name.rpartition(".")
            _waiting[module][attribute] = make
        return make

    return register


def stands_for(*names: str) -> Callable[[Function], Function]:
    """Registers a function for the calls in which some argument is traced."""

    def register(function: Function) -> Function:
        replaces(*names)(lambda original: functools.partial(_either, original, function))
        return function

    return register


def _either(original: Function, traced: Function, /, *arguments: Any, **options: Any) -> Any:
    if contains_traced([*arguments, *options.values()]):
        return traced(*arguments, **options)
    return known(original(*arguments, **options))


def stand_in_for(value: object) -> Any:
    """None if there is none."""
    with _lock:
        for module in _waiting.keys() & sys.modules.keys():
            for attribute, make in _waiting.pop(module).items():
                if (original := getattr(sys.modules[module], attribute, None)) is not None:
                    _by_identity[id(original)] = original, make(original)
    return _by_identity.get(id(value), (None, None))[1]
