"""Elementwise primitives that a processor has instructions for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from fitling.errors import FitlingError
from fitling.graph.node import BOOL, Array, DType, Node, Primitive, Shape, number_in
from fitling.graph.views import with_rank

UFUNCS: dict[str, Elementwise] = {}
"""The primitive that stands for each ufunc, by the ufunc's name."""


class Elementwise(Primitive):
    """A function of numbers, applied across arrays that broadcast. One definition holds all of it.

    function:     computes it on NumPy arrays.
    partials:     given the result and the arguments, the derivative by each argument. This is
                  traced like a user's code. A boolean derivative stands for 0 or 1.
    instruction:  its LLVM instruction or C function, for each kind of number ("f", "i" or "b").
    expansion:    where there is no instruction, the same function in simpler primitives.
    outlier:      the arguments for which the expansion gives way to the instruction.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        partials: Callable[..., Sequence[Any]] | None = None,
        *,
        arity: int = 1,
        instruction: Mapping[str, str] | None = None,
        expansion: Callable[..., Any] | None = None,
        outlier: Callable[..., Any] | None = None,
        kinds: str = "f",
        gives: DType | None = None,
        neutral: float | None = None,
        commutes: bool = False,
    ) -> None:
        super().__init__(name)
        self.function, self.partials, self.arity = function, partials, arity
        self.instruction, self.expansion, self.outlier = instruction or {}, expansion, outlier
        self.kinds = "".join(instruction) if instruction else kinds
        self.gives, self.neutral, self.commutes = gives, neutral, commutes
        UFUNCS[name] = self

    def __call__(self, *inputs: Node) -> Node:
        if self.commutes and number_in(inputs[0]) is not None:
            inputs = inputs[::-1]
        dtype = self.result_type([source.dtype for source in inputs])
        shape = inputs[0].shape
        for source in inputs[1:]:
            if source.shape and source.shape != shape:
                shape = self._broadcast(shape, source.shape) if shape else source.shape
        if shape:
            inputs = tuple([with_rank(source, len(shape)) for source in inputs])
        if self.neutral is not None and number_in(inputs[-1]) == self.neutral:
            return inputs[0]
        return self.node(inputs, (), shape, dtype)

    def _broadcast(self, a: Shape, b: Shape) -> Shape:
        try:
            return np.broadcast_shapes(a, b)
        except ValueError:
            raise FitlingError(f"{self.name} cannot combine the shapes {a} and {b}.") from None

    def result_type(self, dtypes: list[DType]) -> DType:
        if len(dtypes) != self.arity or len(set(dtypes)) > 1 or dtypes[0].kind not in self.kinds:
            raise FitlingError(f"{self.name} does not apply to {', '.join(map(str, dtypes))}.")
        return dtypes[0] if self.gives is None else self.gives

    def numpy(self, node: Node) -> Callable[..., Array]:
        return self.function


class _Where(Elementwise):
    def result_type(self, dtypes: list[DType]) -> DType:
        if len(dtypes) != 3 or dtypes[0] != BOOL or dtypes[1] != dtypes[2]:
            raise FitlingError(f"where does not apply to {', '.join(map(str, dtypes))}.")
        return dtypes[1]


class _Conversion(Elementwise):
    """A change of type: of the value (`cast`), or of the meaning of its bits (`reinterpret`)."""

    attributes: ClassVar[tuple[str, ...]] = ("dtype",)

    def __call__(self, x: Node, dtype: DTypeLike) -> Node:  # type: ignore[override]
        new = np.dtype(dtype)
        if self is reinterpret and new.itemsize != x.dtype.itemsize:
            raise FitlingError(f"{x.dtype} cannot be read as {new}.")
        return x if new == x.dtype else self.node((x,), (new,), x.shape, new)

    def numpy(self, node: Node) -> Callable[..., Array]:
        function, dtype = self.function, node.dtype
        return lambda x: function(x, dtype)


def _binary(ufunc: np.ufunc, partials: Any = None, **options: Any) -> Elementwise:
    return Elementwise(ufunc.__name__, ufunc, partials, arity=2, **options)


def _unary(ufunc: np.ufunc, partials: Any = None, **options: Any) -> Elementwise:
    return Elementwise(ufunc.__name__, ufunc, partials, **options)


def _comparison(ufunc: np.ufunc, on_floats: str, on_integers: str) -> Elementwise:
    instruction = {"f": f"fcmp {on_floats}", "i": f"icmp {on_integers}"}
    return _binary(ufunc, instruction=instruction, gives=BOOL)


def _product_with_absorbing_zero(a: Array, b: Array) -> Array:
    product: Array = a * b
    if np.isnan(product).any():
        product[(a == 0) | (b == 0)] = 0
    return product


cast = _Conversion("cast", np.ndarray.astype, lambda result, x: (1,))
reinterpret = _Conversion("reinterpret", np.ndarray.view)
where = _Where(
    "where",
    np.where,
    lambda result, condition, a, b: (None, condition, ~condition),
    arity=3,
    instruction=dict.fromkeys("fib", "select"),
)

add = _binary(
    np.add,
    lambda result, a, b: (1, 1),
    instruction={"f": "fadd", "i": "add"},
    neutral=0,
    commutes=True,
)
subtract = _binary(
    np.subtract, lambda result, a, b: (1, -1), instruction={"f": "fsub", "i": "sub"}, neutral=0
)
multiply = _binary(
    np.multiply,
    lambda result, a, b: (b, a),
    instruction={"f": "fmul", "i": "mul"},
    neutral=1,
    commutes=True,
)
divide = _binary(
    np.divide, lambda result, a, b: (1 / b, -result * (1 / b)), instruction={"f": "fdiv"}, neutral=1
)
negative = _unary(np.negative, lambda result, x: (-1,), instruction={"f": "fneg", "i": "neg"})
absolute = _unary(np.absolute, lambda result, x: (np.sign(x),), instruction={"f": "llvm.fabs"})
sqrt = _unary(np.sqrt, lambda result, x: (0.5 / result,), instruction={"f": "llvm.sqrt"})
floor = _unary(np.floor, instruction={"f": "llvm.floor"})
ceil = _unary(np.ceil, instruction={"f": "llvm.ceil"})
trunc = _unary(np.trunc, instruction={"f": "llvm.trunc"})
rint = _unary(np.rint, instruction={"f": "llvm.rint"})
copysign = _binary(
    np.copysign,
    lambda result, a, b: (np.sign(a) * np.sign(result), None),
    instruction={"f": "llvm.copysign"},
)
fmod = _binary(
    np.fmod, lambda result, a, b: (1, np.rint((result - a) / b)), instruction={"f": "libm fmod"}
)

# These slopes read the result, not the argument, so a ReLU keeps one array for the way back.
maximum = _binary(
    np.maximum,
    lambda result, a, b: (result > b, ~(result > b)),
    expansion=lambda a, b: np.where((a < b) | (b != b), b, a),
    kinds="fi",
    commutes=True,
)
minimum = _binary(
    np.minimum,
    lambda result, a, b: (result < b, ~(result < b)),
    expansion=lambda a, b: np.where((a > b) | (b != b), b, a),
    kinds="fi",
    commutes=True,
)

less = _comparison(np.less, "olt", "slt")
less_equal = _comparison(np.less_equal, "ole", "sle")
greater = _comparison(np.greater, "ogt", "sgt")
greater_equal = _comparison(np.greater_equal, "oge", "sge")
equal = _comparison(np.equal, "oeq", "eq")
not_equal = _comparison(np.not_equal, "une", "ne")

bitwise_and = _binary(np.bitwise_and, instruction={"b": "and_", "i": "and_"})
bitwise_or = _binary(np.bitwise_or, instruction={"b": "or_", "i": "or_"})
bitwise_xor = _binary(np.bitwise_xor, instruction={"b": "xor", "i": "xor"})
invert = _unary(np.invert, instruction={"b": "not_", "i": "not_"})
left_shift = _binary(np.left_shift, instruction={"i": "shl"})
right_shift = _binary(np.right_shift, instruction={"i": "ashr"})

chain = Elementwise(
    "chain",
    _product_with_absorbing_zero,
    lambda result, a, b: (b, a),
    arity=2,
    expansion=lambda a, b: np.where((a != 0) & (b != 0), a * b, 0),
    neutral=1,
    commutes=True,
)
"""The chain rule's product, in which zero times anything, even NaN, is zero."""

# Only expansions and kernels use these two, so NumPy never has to match their single rounding.
multiply_add = Elementwise(
    "multiply_add", lambda a, b, c: a * b + c, arity=3, instruction={"f": "llvm.fmuladd"}
)
exact_multiply_add = Elementwise(
    "exact_multiply_add", lambda a, b, c: a * b + c, arity=3, instruction={"f": "llvm.fma"}
)
