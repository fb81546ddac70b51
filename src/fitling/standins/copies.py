"""A copy of a function that sees stand-ins where the original sees its globals.

The copy also has its own lists, dicts and attributes, so nothing traced is left in the user's.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fitling.graph.branches import CannotJoin, every_path
from fitling.graph.symbolic import StandIn
from fitling.standins.arrays import NumpyFunction, vectorized
from fitling.standins.known import borrowed
from fitling.standins.registry import ADAPTERS, stand_in_for

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)
_LIBRARIES = {*sys.stdlib_module_names, "fitling", "numpy", "scipy", "pandas", "polars"}
_WRITTEN_IN_NUMPY = ("numpy.polynomial.", "scipy.stats._continuous", "scipy.stats._dis")
"""The parts of those libraries that trace as a user's code does."""
_MOST_ITEMS_COPIED = 1000


def tracing_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each call of it makes a fresh copy, and calls that."""

    @functools.wraps(function, updated=())
    def copy(*arguments: Any) -> Any:
        return Copier()(function)(*arguments)

    return copy


def _is_users(module: str | None) -> bool:
    name = module or ""
    is_a_librarys = name.partition(".")[0] in _LIBRARIES and ".tests." not in name
    return not is_a_librarys or name.startswith(_WRITTEN_IN_NUMPY)


def _is_copied(function: types.FunctionType) -> bool:
    """A library's wrapper around a user's function is, so that the function inside is too."""
    home = function.__globals__.get("__name__", "")
    is_our_wrapper = home.startswith("fitling.") and hasattr(function, "__wrapped__")
    return is_our_wrapper or _is_users(home) or _is_users(function.__module__)


class Copier:
    """Gives what a copy is to see in place of a value, and the same each time."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, _Globals] = {}
        self.has_begun = False

    def __call__(self, value: Any) -> Any:
        is_made = type(value) in (Proxy, _Namespace, _Function)
        return value if is_made or isinstance(value, _PLAIN) else self._once(value, self._copy)

    def _once(self, value: Any, make: Callable[[Any], Any]) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # For a container that holds itself.
            self._made[id(value)] = value, make(value)
        return self._made[id(value)][1]

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if (stand_in := stand_in_for(value)) is not None:
            return stand_in
        if isinstance(value, types.ModuleType):
            return _Namespace(value, self)
        if kind is types.FunctionType and _is_copied(value):
            return _Function(value, self)
        if kind is types.MethodType:
            owner = self(value.__self__)
            if owner is value.__self__ or type(owner) is Proxy:
                return kind(self(value.__func__), owner)
            return getattr(owner, value.__name__)
        if kind is functools.partial:
            return kind(self(value.func), *self(value.args), **self(value.keywords))
        if kind is np.vectorize:
            return vectorized(self(value.pyfunc), value.excluded, value.signature)
        if kind is np.ndarray:
            return borrowed(value)
        if isinstance(value, dict) and kind.__module__ in ("builtins", "collections"):
            twin = value.copy()
            dict.update(twin, zip(value, self._each(value.values()), strict=True))
            return twin
        if kind in (set, collections.deque):
            return value.copy()
        if kind in (list, tuple):
            return kind(self._each(value))
        if kind.__module__.startswith("numba.") or hasattr(kind, "cache_info"):
            return self(inspect.unwrap(value))
        return self._of_an_object(value)

    def _each(self, items: Any) -> Any:
        return map(self, items) if len(items) <= _MOST_ITEMS_COPIED else items

    def _of_an_object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, type | enum.Enum | StandIn) or hasattr(kind, "__array__"):
            return value
        for ancestor in kind.__mro__:
            if ancestor.__module__.startswith("scipy.") and ancestor.__name__ in ADAPTERS:
                return ADAPTERS[ancestor.__name__](value, self)
        is_numpys = callable(value) and f"{getattr(value, '__module__', '')}.".startswith("numpy.")
        if kind is np.ufunc or (is_numpys and hasattr(value, "__name__")):
            return NumpyFunction(value)
        has_state = hasattr(value, "__dict__") and not isinstance(value, tuple)
        is_users = kind is types.SimpleNamespace or (has_state and _is_users(kind.__module__))
        return Proxy(value, self) if is_users else value

    def function_like(self, original: types.FunctionType) -> types.FunctionType:
        if (key := id(original.__globals__)) not in self._globals:
            self._globals[key] = _Globals(original.__globals__, self)
        names = self._globals[key]
        cells = tuple(self._once(cell, self._cell_like) for cell in original.__closure__ or ())
        defaults = self(original.__defaults__)
        copy = types.FunctionType(original.__code__, names, original.__name__, defaults, cells)
        copy.__kwdefaults__ = self(original.__kwdefaults__)
        return copy

    def _cell_like(self, cell: types.CellType) -> types.CellType:
        try:
            return types.CellType(self(cell.cell_contents))
        except ValueError:
            return types.CellType()


class _Globals(dict[str, Any]):
    """A module's names, each copied when it is first read."""

    def __init__(self, original: dict[str, Any], copier: Copier) -> None:
        self._original, self._copier = original, copier
        kept = {name: original.get(name) for name in ("__name__", "__package__")}
        super().__init__(
            kept, super=self._super, __builtins__=vars(builtins) | {"__import__": self._import}
        )

    def __missing__(self, name: str) -> Any:
        source = self._original if name in self._original else vars(builtins)
        return self.setdefault(name, self._copier(source[name]))

    def _super(self, *arguments: Any) -> _Namespace:
        caller = sys._getframe(1)
        own = (caller.f_locals[name] for name in ("__class__", *caller.f_code.co_varnames[:1]))
        return _Namespace(super(*(arguments or own)), self._copier)

    def _import(self, *arguments: Any, **options: Any) -> Any:
        return self._copier(builtins.__import__(*arguments, **options))


class _Namespace:
    """A module, or what `super` gives."""

    def __init__(self, original: Any, copier: Copier) -> None:
        self._found = lambda name: copier(getattr(original, name))

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "_found")(name)


class _Function:
    """Its branches are joined where it returns, so that several calls do not multiply the paths."""

    def __init__(self, original: types.FunctionType, copier: Copier) -> None:
        self.__copy = functools.cache(lambda: copier.function_like(original))
        self.__original, self.__copier = original, copier

    def __getattr__(self, name: str) -> Any:
        return self.__copier(getattr(self.__original, name))

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        run = functools.partial(self.__copy(), *arguments, **options)
        given = [*arguments, *options.values()]
        arrays = [value for value in given if isinstance(value, StandIn)]
        # The model itself is run again from a fresh copy, which forgets what a path has stored.
        is_a_helper = self.__copier.has_begun
        self.__copier.has_begun |= _is_users(self.__original.__globals__.get("__name__"))
        if not is_a_helper or not all(
            isinstance(v, (*_PLAIN, StandIn, Proxy, _Function)) for v in given
        ):
            return run()
        before, runs = [(type(a), vars(a).copy()) for a in arrays], list[None]()

        def rewound() -> Any:
            if runs and any(map(_has_changed, arrays, before)):
                raise CannotJoin("This changes its argument.")
            runs.append(None)
            return run()

        try:
            result = every_path(rewound)
            if not (runs[1:] and any(map(_has_changed, arrays, before))):
                return result
        except CannotJoin:
            pass
        for array, (kind, state) in zip(arrays, before, strict=True):
            array.__class__, array.__dict__ = kind, state
        return run()


def _has_changed(array: Any, before: tuple[type, dict[str, Any]]) -> bool:
    return any(vars(array).get(name) is not value for name, value in before[1].items())


class Proxy:
    """An object whose methods are copies, and whose attributes are set on the proxy alone."""

    __slots__ = ("__copier", "__dict__", "__original")

    def __init__(self, original: Any, copier: Copier) -> None:
        self.__original, self.__copier = original, copier

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance` and `super`."""
        return type(self.__original)

    def __getattr__(self, name: str) -> Any:
        found = inspect.getattr_static(self.__original, name, None)
        if isinstance(found, property):
            return self.__copier(found.fget)(self)
        if isinstance(found, types.FunctionType) and name not in vars(self.__original):
            return types.MethodType(self.__copier(found), self)
        return self.__copier(getattr(self.__original, name))

    def __bool__(self) -> bool:
        return bool(self.__original)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: self.__getattr__(name)(*arguments, **options)


for _name in ("call", "getitem", "len", "iter", "contains", "float", "enter", "exit"):
    setattr(Proxy, f"__{_name}__", _forwarded(f"__{_name}__"))
