"""The stand-in for an array of real numbers, which records what is done with it as nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fitling.graph import elementwise as ew
from fitling.graph.branches import decide
from fitling.graph.node import BOOL, DType, Node, Shape, constant, in_order, number_in, placeholder
from fitling.graph.symbolic import KINDS, REWRITES, Symbolic, Untraceable, contains_traced
from fitling.graph.views import detach

Tensor = Any
"""What a model computes with: an array or a number, or the `Traced` value that stands for one.

NumPy's annotations know only real arrays, so no narrower type passes through its functions.
"""

on_constant: ContextVar[Callable[[Node], None] | None] = ContextVar("on_constant", default=None)
refusals: ContextVar[list[str] | None] = ContextVar("refusals", default=None)
in_model: ContextVar[bool] = ContextVar("in_model", default=False)
"""Whether a model is being traced on one example. A loss may well sum a single number."""

ONE_EXAMPLE = (
    "Here the model sees one example at a time, and that is a single number, not the whole column."
)
LIFTED_FIRST: set[str] = set()
"""The rewrites whose operands are all numbers, and come as traced values."""
_ON_BOOLEANS = {ew.add: ew.bitwise_or, ew.multiply: ew.bitwise_and}
"""In NumPy, True + True is True."""


class Traced(Symbolic):
    """A node in the guise of an array. `precision` is the float type that its constants adopt."""

    def __init__(self, node: Node, precision: DType | None = None) -> None:
        self.node = node
        is_float = node.dtype.kind == "f"
        self.precision: DType = node.dtype if is_float or precision is None else precision

    def like(self, node: Node) -> Traced:
        return Traced(node, self.precision)

    @staticmethod
    def call(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        is_elementwise = name in LIFTED_FIRST or (name in ew.UFUNCS and name != "where")
        if is_elementwise and any(type(a) is np.ndarray and not a.size for a in operands):
            return np.empty(np.broadcast_shapes(*map(np.shape, operands)))
        if name in REWRITES:
            return REWRITES[name](*lifted(operands) if is_elementwise else operands, **options)
        if name in ew.UFUNCS:
            return apply(ew.UFUNCS[name], *operands)
        return REWRITES["scipy.special"](name, *operands)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def size(self) -> int:
        is_lone_number = self.node.op is placeholder and self.node.per_example and not self.shape
        if is_lone_number and in_model.get():
            raise Untraceable(ONE_EXAMPLE)
        return self.node.size

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        """Numbers stay in the graph's float type; an integer type only cuts off the fraction."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self.like(self.node) if self.dtype == BOOL else self != 0
        if kind == "c":
            return self + 0j
        return np.trunc(self) if kind in "iu" else converted(self, self.precision)

    def __len__(self) -> int:
        if not self.shape and self.node.per_example:
            raise Untraceable(ONE_EXAMPLE)
        return super().__len__()

    def __bool__(self) -> bool:
        if self.node.size > 1:
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        condition = self.astype(bool).node
        return decide(condition) if (known := number_in(condition)) is None else bool(known)

    def __float__(self) -> float:
        return self._plain("number") if (known := number_in(self.node)) is None else float(known)

    def __int__(self) -> int:
        return int(float(self))

    def __index__(self) -> int:
        return self._plain("integer") if number_in(self.node) is None else int(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise Untraceable(f"This needs a plain array, but its values depend on {self._origin()}.")

    def _plain(self, what: str) -> NoReturn:
        """The refusal is also noted, since the user's own `except` would hide it."""
        message = f"This needs a plain {what}, but the value depends on {self._origin()}."
        if what == "number" and (noted := refusals.get()) is not None:
            noted.append(message)
        raise Untraceable(message)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)} from {self._origin()}>"

    def _origin(self) -> str:
        names = sorted(node.attrs[0] for node in in_order([self.node]) if node.op is placeholder)
        return ", ".join(names[:4]) or "traced values"


KINDS["f"] = Traced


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


def lift(value: Any, partner: Traced | None = None) -> Traced:
    """With no partner, numbers are float64."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, (list, tuple)) and contains_traced(value):
        return REWRITES["stack"](value)
    array, precision = np.asarray(value), partner.precision if partner is not None else np.float64
    kind = array.dtype.kind
    if kind == "O" and contains_traced(items := array.tolist()):
        return lift(items, partner)
    if kind not in "biuf":
        raise Untraceable(f"This computes with real numbers, but here is {value!r:.60}.")
    if kind in "iu" and partner is not None and partner.dtype.kind == "i":
        node = constant(array, partner.dtype)
    else:
        node = constant(array, BOOL if kind == "b" else precision)
    if listener := on_constant.get():
        listener(node)
    return Traced(node, np.dtype(precision))


def _first_traced(operands: Sequence[Any]) -> Traced | None:
    for value in operands:
        if isinstance(value, Traced):
            return value
    nested = (value for value in operands if isinstance(value, list | tuple))
    return _first_traced(found) if (found := next(filter(contains_traced, nested), None)) else None


def as_floats(operands: Sequence[Any]) -> list[Traced]:
    """The operands in the widest float type among them."""
    values = lifted(operands)
    widest = max((value.precision for value in values), key=lambda dtype: dtype.itemsize)
    return [converted(value, widest) for value in values]


def converted(value: Any, dtype: DTypeLike) -> Any:
    """A true change of type, for traced values and arrays alike."""
    if isinstance(value, Traced):
        return value.like(ew.cast(value.node, dtype))
    return np.asarray(value, dtype)


def stop_gradient(value: Any) -> Any:
    """The value, treated by derivatives as a constant."""
    return value.like(detach(value.node)) if isinstance(value, Traced) else value
