"""The stand-in for an array that records what NumPy is asked to do with it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.node import BOOL, DType, Node, Shape, constant, in_order, placeholder
from fitling.graph.views import detach

Tensor = Any
"""What a model computes with: an array or a number, or the `Traced` value that stands for one.

NumPy's annotations know only real arrays, so no narrower type passes through its functions.
"""

REWRITES: dict[str, Callable[..., Any]] = {}
"""NumPy's functions and ufuncs, by their names below `np`, written in terms of primitives."""

on_constant: ContextVar[Callable[[Node], None] | None] = ContextVar("on_constant", default=None)
refusals: ContextVar[list[str] | None] = ContextVar("refusals", default=None)
in_model: ContextVar[bool] = ContextVar("in_model", default=False)
"""Whether a model is being traced. A loss, unlike a model, may well sum a single number."""

ONE_EXAMPLE = (
    "The model sees one example at a time, and here that is a single number, not the whole column. "
    "Compute what you need from the column before the fit, or use fl.curve_fit, whose function "
    "takes the whole array."
)
_ON_BOOLEANS = {ew.add: ew.bitwise_or, ew.multiply: ew.bitwise_and}
"""In NumPy, True + True is True."""
_FUNCTIONS_AS_METHODS = frozenset(
    [
        "all",
        "any",
        "argmax",
        "argmin",
        "clip",
        "copy",
        "cumprod",
        "cumsum",
        "diagonal",
        "dot",
        "max",
        "mean",
        "min",
        "prod",
        "ravel",
        "repeat",
        "round",
        "squeeze",
        "std",
        "sum",
        "swapaxes",
        "take",
        "trace",
        "var",
    ]
)


class Untraceable(FitlingError):
    """The function is valid NumPy, but not in a form that can be recorded."""


def _refuse(message: str) -> NoReturn:
    """The refusal is also noted, since the user's own `except` would hide it and take a branch."""
    if (noted := refusals.get()) is not None:
        noted.append(message)
    raise Untraceable(message)


def rewrites(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REWRITES.update(dict.fromkeys(names, function))
        return function

    return register


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return _anew(_call_ufunc(name, operands[::-1] if reflected else operands))

    return method


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain operator, the reflected one, and the one that works in place."""

    def in_place(self: Traced, other: Any) -> Traced:
        result = _call_ufunc(name, (self, other))
        # As in NumPy, every name for an array sees the change, but a number is only replaced.
        if not self.shape or result.shape != self.shape:
            return result
        self.node, self.real = result.node, result.real
        return self

    return _operator(name), _operator(name, reflected=True), in_place


def _anew(result: Any) -> Any:
    """A rewrite may return its own argument, which a later `+=` on the result must not change."""
    return result.like(result.node) if type(result) is Traced else result


class Traced:
    """A node in the guise of an array. `real` is the float type that its constants adopt."""

    __slots__ = ("node", "real")

    def __init__(self, node: Node, real: DType | None = None) -> None:
        self.node = node
        self.real: DType = node.dtype if node.dtype.kind == "f" or real is None else real

    def like(self, node: Node) -> Traced:
        return Traced(node, self.real)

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
    __getitem__, __round__ = _operator("getitem"), _operator("round")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if options.get("out", (None,))[0] is operands[0] and _is_in_place_operator():
            del options["out"]  # Python binds the result to the name, as in `total += x`.
        if "out" in options or "where" in options:
            raise Untraceable(
                f"np.{name} cannot write into an array here. Use the value that it returns, with "
                "np.where to choose elements."
            )
        if method != "__call__":
            return _anew(_rewrite(f"ufunc.{method}")(ufunc, *operands, **options))
        options.pop("dtype", None)
        return _anew(
            _rewrite(name)(*operands, **options) if options else _call_ufunc(name, operands)
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        # Names repeat: np.linalg.diagonal is not np.diagonal, nor is np.emath.sqrt np.sqrt.
        if vars(np).get(name) is not function:
            name = f"{function.__module__.removeprefix('numpy.')}.{name}"
        return _anew(_rewrite(name)(*arguments, **options))

    def __getattr__(self, name: str) -> Any:
        if name in _FUNCTIONS_AS_METHODS:
            return lambda *arguments, **options: _anew(REWRITES[name](self, *arguments, **options))
        if name.startswith("_"):
            raise AttributeError(name)
        raise Untraceable(
            f".{name} cannot be traced. Inside a model, values are plain arrays: index them by "
            "position, and compute with NumPy's functions."
        )

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def size(self) -> int:
        is_lone_number = self.node.op is placeholder and self.node.per_example and not self.shape
        if is_lone_number and in_model.get():
            raise Untraceable(ONE_EXAMPLE)
        return self.node.size

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        return REWRITES["transpose"](self, (axes[0] if len(axes) == 1 else axes) if axes else None)

    def reshape(self, *shape: Any) -> Any:
        return REWRITES["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def flatten(self) -> Any:
        return self.reshape(-1)

    def astype(self, dtype: DTypeLike) -> Any:
        """Numbers stay in the graph's float type; an integer type only cuts off the fraction."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return _anew(self) if self.dtype == BOOL else self != 0
        return np.trunc(self) if kind in "iu" else converted(self, self.real)

    def __len__(self) -> int:
        if not self.shape:
            raise Untraceable(ONE_EXAMPLE if self.node.per_example else "A number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise Untraceable(
            "An array cannot be changed in place here. Build the new one with np.where, np.stack "
            "or np.concatenate."
        )

    def __bool__(self) -> NoReturn:
        _refuse(
            f"This condition depends on {self._origin()}, so it can change during the fit, but "
            "Python picks a branch only once. Write np.where(condition, if_true, if_false) to keep "
            "both; np.maximum and np.minimum for max and min; & and | for `and` and `or`."
        )

    def __float__(self) -> NoReturn:
        _refuse(
            f"This needs a plain number, but the value depends on {self._origin()}. Use NumPy's "
            "functions (np.exp for math.exp), drop float() and int(), and build arrays with "
            "np.stack rather than by assigning to their elements."
        )

    __int__ = __complex__ = __float__

    def __index__(self) -> NoReturn:
        raise Untraceable(
            f"This needs a plain integer, but the value depends on {self._origin()}. To index a "
            "fixed table, write fl.lookup(table, index); the length of a loop must be fixed."
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise Untraceable(
            f"This turns a value that depends on {self._origin()} into a plain array. Write "
            "np.stack([a, b]) for np.array([a, b]), drop np.asarray, and index a fixed table with "
            "fl.lookup(table, index)."
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)} from {self._origin()}>"

    def _origin(self) -> str:
        names = sorted(node.attrs[0] for node in in_order([self.node]) if node.op is placeholder)
        return ", ".join(names[:4]) or "traced values"


def _is_in_place_operator() -> bool:
    import opcode

    caller = sys._getframe(2)
    return opcode.opname[caller.f_code.co_code[caller.f_lasti]] == "BINARY_OP"


def _rewrite(name: str) -> Callable[..., Any]:
    if name not in REWRITES:
        raise Untraceable(
            f"The function {name} cannot be traced. Write it with arithmetic, np.where and "
            "reductions; docs/tracing.md lists all that traces."
        )
    return REWRITES[name]


def _call_ufunc(name: str, operands: Sequence[Any]) -> Any:
    if name in REWRITES or name not in ew.UFUNCS:
        return _rewrite(name)(*lifted(operands) if name not in ("getitem", "round") else operands)
    return apply(ew.UFUNCS[name], *operands)


def apply(op: ew.Elementwise, *operands: Any) -> Any:
    """An elementwise primitive, on operands that are brought to one type."""
    values = lifted(operands)
    dtypes = {value.node.dtype for value in values}
    if len(dtypes) > 1 or values[0].node.dtype.kind not in op.kinds:
        if dtypes == {BOOL} and op in _ON_BOOLEANS:
            return apply(_ON_BOOLEANS[op], *values)
        if "f" not in op.kinds:
            raise Untraceable(
                f"{op.name} applies to conditions, not to numbers. Put each comparison in "
                "brackets, as in (x > 0) & (x < 1), and write ** for a power."
            )
        values = as_floats(values)
    return values[0].like(op(*[value.node for value in values]))


def lifted(operands: Sequence[Any]) -> list[Traced]:
    """The operands as traced values. Plain numbers become constants of their partners' type."""
    partner = _first_traced(operands)
    return [value if isinstance(value, Traced) else lift(value, partner) for value in operands]


def lift(value: Any, partner: Traced) -> Traced:
    if isinstance(value, Traced):
        return value
    if isinstance(value, (list, tuple)) and contains_traced(value):
        return REWRITES["stack"](value)
    array = np.asarray(value)
    kind = array.dtype.kind
    if kind not in "biuf":
        raise Untraceable(f"A model computes with real numbers, but this is {value!r:.60}.")
    if kind in "iu" and partner.dtype.kind == "i":
        node = constant(array, partner.dtype)
    else:
        node = constant(array, BOOL if kind == "b" else partner.real)
    if listener := on_constant.get():
        listener(node)
    return partner.like(node)


def contains_traced(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(contains_traced, value))
    return isinstance(value, Traced)


def _first_traced(operands: Sequence[Any]) -> Traced:
    for value in operands:
        if isinstance(value, Traced):
            return value
    return _first_traced(next(value for value in operands if contains_traced(value)))


def as_floats(operands: Sequence[Any]) -> list[Traced]:
    """The operands in the widest float type among them."""
    values = lifted(operands)
    real = max((value.real for value in values), key=lambda dtype: dtype.itemsize)
    return [converted(value, real) for value in values]


def converted(value: Any, dtype: DTypeLike) -> Any:
    """A true change of type, for traced values and arrays alike."""
    if isinstance(value, Traced):
        return value.like(ew.cast(value.node, dtype))
    return np.asarray(value, dtype)


def stop_gradient(value: Any) -> Any:
    """The value, treated by derivatives as a constant."""
    return value.like(detach(value.node)) if isinstance(value, Traced) else value
