"""What all stand-ins for arrays share: NumPy's protocols, which lead to a rewrite by name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Shape

Rewrite = Callable[..., Any]

REWRITES: dict[str, Rewrite] = {}
"""NumPy's functions and ufuncs, by their names below `np`, written in terms of primitives."""

allowance: ContextVar[list[int] | None] = ContextVar("allowance", default=None)
"""How many more operations may be recorded, where there is a limit."""

_FUNCTIONS_AS_METHODS = frozenset([
    "all", "any", "argmax", "argmin", "clip", "conj", "conjugate", "copy", "cumprod", "cumsum",
    "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round",
    "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
])  # fmt: skip


class Untraceable(FitlingError):
    """The function is valid NumPy, but not in a form that can be recorded."""


class _NoSuchAttribute(Untraceable, AttributeError):
    """It is an AttributeError too, so that `hasattr` answers."""


def rewrites(*names: str) -> Callable[[Rewrite], Rewrite]:
    def register(function: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(names, function))
        return function

    return register


def _operator(name: str, reflected: bool = False) -> Rewrite:
    return lambda *operands: dispatch(name, operands[::-1] if reflected else operands, {})


def _operators(name: str) -> tuple[Rewrite, Rewrite, Rewrite]:
    """The plain operator, the reflected one, and the one that works in place."""

    def in_place(self: Symbolic, other: Any) -> Any:
        result = dispatch(name, (self, other), {})
        # As in NumPy, every name for an array sees the change, but a number is only replaced.
        is_an_array = self.shape and np.shape(result) == self.shape
        return overwrite(self, result) if is_an_array else result

    return _operator(name), _operator(name, reflected=True), in_place


class StandIn:
    """Whatever is in the guise of an array. A write may turn one kind into another."""

    base: tuple[Any, Any] | None = None
    """For a view, the array and the index that it came from."""
    __pandas_priority__ = 5000


class Symbolic(StandIn):
    """A value that is not known until the graph runs."""

    rank: ClassVar[int] = 0
    """Among a function's operands, the kind of highest rank says what the function means."""

    @staticmethod
    def call(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __round__ = _operator("round")
    real, imag = property(_operator("real")), property(_operator("imag"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,), chosen = options.pop("out", (None,)), options.pop("where", True)
        if method != "__call__":
            return dispatch(f"ufunc.{method}", (ufunc, *operands), options)
        options.pop("dtype", None)
        result = dispatch(ufunc.__name__, operands, options)
        # After `total += x`, Python binds the result to the name.
        if out is None or (type(out) is np.ndarray and _is_in_place_operator()):
            return result
        return overwrite(out, result if chosen is True else np.where(chosen, result, out))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return dispatch(name_of(function), arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name in _FUNCTIONS_AS_METHODS:
            return lambda *arguments, **options: dispatch(name, (self, *arguments), options)
        if name in ("values", "iloc"):
            return self  # It may stand for a pandas Series.
        raise _NoSuchAttribute(f".{name} cannot be traced.")

    def __getitem__(self, key: Any) -> Any:
        part = dispatch("getitem", (self, key), {})
        if isinstance(part, Symbolic) and is_basic(key) and part.shape:
            part.base = self, key
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        REWRITES["setitem"](self, key, value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        return dispatch("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def reshape(self, *shape: Any) -> Any:
        return dispatch("reshape", (self, shape[0] if len(shape) == 1 else shape), {})

    def flatten(self) -> Any:
        return self.reshape(-1)

    def item(self) -> Any:
        return self.reshape(())

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return self.copy() if copy else self

    def fill(self, value: Any) -> None:
        self[...] = value

    def __len__(self) -> int:
        if not self.shape:
            raise Untraceable("A number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter([self[index] for index in range(len(self))])

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), base=None)
        return twin

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise Untraceable("This needs a plain array, but its values change during the fit.")


KINDS: dict[str, type[Symbolic]] = {}
"""The stand-ins for real ("f") and for complex ("c") numbers."""


def name_of(function: Any) -> str:
    """Names repeat: np.linalg.diagonal is not np.diagonal, nor is np.emath.sqrt np.sqrt."""
    if vars(np).get(name := function.__name__) is function:
        return name
    return f"{function.__module__.removeprefix('numpy.')}.{name}"


def dispatch(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """NumPy's function of this name, on operands of which some are symbolic."""
    spend()
    kind = _highest_kind((*operands, *options.values()) if options else operands, KINDS["f"])
    result = kind.call(name, operands, options)
    # A rewrite may return its own argument, which a later `+=` on the result must not change.
    is_an_operand = isinstance(result, Symbolic) and any(result is one for one in operands)
    return result.__copy__() if is_an_operand else result


def spend() -> None:
    if (left := allowance.get()) is not None:
        left[0] -= 1
        if left[0] < 0:
            raise Untraceable(
                "This takes so many steps that compiling would cost more than it saves."
            )


def _highest_kind(values: Sequence[Any], kind: type[Symbolic]) -> type[Symbolic]:
    for value in values:
        if isinstance(value, Symbolic):
            own = type(value)
        elif isinstance(value, list | tuple):
            own = _highest_kind(value, kind)
        elif type(value) is complex or getattr(getattr(value, "dtype", None), "kind", "") == "c":
            own = KINDS["c"]
        else:
            continue
        kind = own if own.rank > kind.rank else kind
    return kind


def contains_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(contains_traced, value))
    return isinstance(value, Symbolic)


def is_basic(key: Any) -> bool:
    """Whether NumPy answers this index with a view."""
    if isinstance(key, tuple):
        return all(map(is_basic, key))
    is_integer = isinstance(key, int | np.integer) and not isinstance(key, bool)
    return is_integer or key is None or key is ... or isinstance(key, slice)


def overwrite(array: Any, value: Any) -> Any:
    """Makes the very object stand for the value, as writing into an array changes it for all."""
    if not isinstance(array, StandIn) or not isinstance(value, Symbolic):
        raise Untraceable("This writes into an array that was made where tracing cannot see.")
    base, array.__class__ = array.base, type(value)
    array.__dict__ = vars(value) | {"base": None}
    if base:
        base[0][base[1]] = array
        array.base = base
    return array


def _is_in_place_operator() -> bool:
    import opcode

    caller = sys._getframe(2)
    return opcode.opname[caller.f_code.co_code[caller.f_lasti]] == "BINARY_OP"
