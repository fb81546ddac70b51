"""A graph as ONNX operators. Arrays have a leading axis: the rows, or 1 for a constant."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph import transcendental, views
from fitling.graph.interpreter import evaluate
from fitling.graph.lookup import take
from fitling.graph.node import BOOL, FLOAT32, INT64, Array, Node, in_order, substitute
from fitling.graph.recurrence import scan, scan_result
from fitling.graph.reductions import contract, reduce
from fitling.graph.traced import Traced, converted

_MOST_UNROLLED_STEPS = 1000
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "absolute": "Abs", "sqrt": "Sqrt", "floor": "Floor", "ceil": "Ceil", "rint": "Round",
    "exp": "Exp", "log": "Log", "power": "Pow", "sin": "Sin", "where": "Where",
    "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "equal": "Equal",
    "greater_equal": "GreaterOrEqual", "bitwise_and": "And", "bitwise_or": "Or",
    "bitwise_xor": "Xor", "invert": "Not", "maximum": "Max", "minimum": "Min", "tanh": "Tanh",
}  # fmt: skip
_ONLY_IN_FLOAT32 = {"arctan": "Atan", "cos": "Cos"}
"""ONNX Runtime has no float64 kernel for these."""
_REDUCTIONS = {
    "add": "ReduceSum",
    "multiply": "ReduceProd",
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
}


def _arctan(x: Traced) -> Any:
    """One step of Newton's method doubles the digits of the float32 angle."""
    angle = converted(np.arctan(converted(x, FLOAT32)), x.dtype)
    sine, cosine = np.sin(angle), np.cos(angle)
    return angle + np.where(np.isinf(x), 0, (x * cosine - sine) / (cosine + x * sine))


def _expm1(x: Traced) -> Any:
    grown = np.exp(x)
    return np.where(
        abs(x) > 0.5, grown - 1, np.where(grown == 1, x, (grown - 1) * x / np.log(grown))
    )


def _erfc(x: Traced) -> Any:
    """exp(x²) erfc(x) is smooth in t = (x - 4) / (x + 4), so a short series keeps the far tail."""
    from scipy.special import erfcx

    def smooth(t: Array) -> Array:
        return erfcx(size := 4 * (1 + t) / (1 - t)) * (1 + 2 * size)

    series = np.polynomial.Chebyshev.interpolate(smooth, 24).convert(kind=np.polynomial.Polynomial)
    size, terms = abs(x), series.coef[::-1].astype(float)
    tail = np.exp(-size * size) * np.polyval(terms, 1 - 8 / (size + 4)) / (1 + 2 * size)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Traced) -> Any:
    series = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in reversed(range(13))]
    near_zero = 2 / math.sqrt(math.pi) * x * np.polyval(series, x * x)
    return np.where(abs(x) < 0.5, near_zero, 1 - _erfc(x))


_REWRITES: dict[str, Any] = {
    "not_equal": lambda a, b: ~(a == b),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "copysign": lambda a, b: np.where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    "cbrt": lambda x: np.copysign(abs(x) ** (1 / 3), x),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "expm1": _expm1,
    "erfc": _erfc,
    "log2": transcendental.by_natural_log(2),
    "log10": transcendental.by_natural_log(10),
    "cos": lambda x: np.sin(x + math.pi / 2),
    "arctan": _arctan,
    "erf": _erf,
    "where": lambda condition, a, b: (condition & a) | (~condition & b),
    **{
        name: ew.UFUNCS[name].expansion
        for name in ("log1p", "sinh", "arcsinh", "arctan2", "hypot", "logaddexp")
    },
}


class Writer:
    """`names` holds the ONNX name of each input. All that is shared becomes a constant."""

    def __init__(self, shared: Mapping[Node, Array]) -> None:
        self.shared, self.names = shared, dict[Node, str]()
        self.operators: list[Any] = []
        self.constants: list[Any] = []
        self._fresh = (f"fitling/{number}" for number in itertools.count())

    def operator(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = next(self._fresh)
        self.operators.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = INT64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), next(self._fresh)))
        return self.constants[-1].name

    def cast(self, name: str, dtype: Any) -> str:
        return self.operator("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def name_of(self, wanted: Node) -> str:
        """Writes the operators that compute the node, unless they are written already."""
        if wanted not in self.names and not wanted.per_example:
            self.names[wanted] = self.constant(
                evaluate([wanted], self.shared)[0][None], wanted.dtype
            )
        for node in in_order([wanted], stop_at=self.names):
            if node.per_example and node not in self.names:
                self.names[node] = self._written(node)
        return self.names[wanted]

    def _for_each_row(self, node: Node) -> str:
        if node.per_example:
            return self.name_of(node)
        rows = self.operator("Shape", next(iter(self.names.values())), start=0, end=1)
        return self.operator(
            "Expand",
            self.name_of(node),
            self.operator("Concat", rows, self.constant(node.shape), axis=0),
        )

    def _written(self, node: Node) -> str:
        op, attrs, source = node.op, node.attrs, node.inputs[0]
        if op in (scan, scan_result):
            return "" if op is scan else self.name_of(_unrolled(source, attrs[0]))
        if isinstance(op, ew.Elementwise):
            return self._elementwise(node)
        if op in (views.spread, views.detach):
            return self._for_each_row(source)
        if op is views.assemble:
            return self._assemble(node)
        if op is contract:
            return self._contract(node)
        if op is take:
            return self._take(node)
        x = self.name_of(source)
        if op is views.reshape:
            return self.operator("Reshape", x, self.constant([-1, *node.shape]))
        if op is views.transpose:
            return self.operator("Transpose", x, perm=[0, *(axis + 1 for axis in attrs[0])])
        if op is views.broadcast:
            return self.operator("Expand", x, self.constant([1, *node.shape]))
        if op is reduce:
            return self.operator(
                _REDUCTIONS[attrs[0]], x, self.constant([axis + 1 for axis in attrs[1]]), keepdims=0
            )
        if op is views.cut:
            starts, steps, counts = np.transpose(attrs[0])
            # An end of -1 would count from the other side.
            ends = np.where((stops := starts + steps * counts) < 0, -(2**62), stops)
            axes = np.arange(1, node.ndim + 1)
            return self.operator("Slice", x, *map(self.constant, (starts, ends, axes, steps)))
        if op is views.window:
            axis, places = (
                attrs[0] + 1,
                np.arange(node.shape[attrs[0]])[:, None] + np.arange(attrs[1]),
            )
            runs = self.operator("Gather", x, self.constant(places), axis=axis)
            others = [k for k in range(node.ndim + 1) if k != axis + 1]
            return self.operator("Transpose", runs, perm=[*others, axis + 1])
        raise _cannot_export(op.name)

    def _elementwise(self, node: Node) -> str:
        name, dtype = node.op.name, node.inputs[-1].dtype
        kind = _OPERATORS.get(name) or (_ONLY_IN_FLOAT32.get(name) if dtype == FLOAT32 else None)
        if node.op is ew.cast:
            return self.cast(self.name_of(node.inputs[0]), node.dtype)
        if node.op is ew.fmod:
            return self.operator("Mod", *map(self.name_of, node.inputs), fmod=1)
        if kind and not (node.op is ew.where and dtype == BOOL):
            return self.operator(kind, *map(self.name_of, node.inputs))
        if name not in _REWRITES:
            raise _cannot_export(name)
        return self.name_of(_REWRITES[name](*map(Traced, node.inputs)).node)

    def _contract(self, node: Node) -> str:
        terms = [
            "Z" * n.per_example + "".join(string.ascii_lowercase[k] for k in labels)
            for n, labels in zip((*node.inputs, node), node.attrs, strict=False)
        ]
        factors = [
            self.name_of(n)
            if n.per_example
            else self.operator("Squeeze", self.name_of(n), self.constant([0]))
            for n in node.inputs
        ]
        return self.operator("Einsum", *factors, equation="{},{}->{}".format(*terms))

    def _assemble(self, node: Node) -> str:
        if (axis := views.assemble.joined_along(node)) is not None:
            return self.operator("Concat", *map(self._for_each_row, node.inputs), axis=axis + 1)
        (region, *others) = node.attrs[1]
        if others or any(step != 1 for _, step, _ in region):
            raise _cannot_export("a sum of overlapping slices")
        margins = [
            0,
            *(start for start, _, _ in region),
            0,
            *(n - start - count for (start, _, count), n in zip(region, node.shape, strict=True)),
        ]
        return self.operator("Pad", self.name_of(node.inputs[0]), self.constant(margins))

    def _take(self, node: Node) -> str:
        table, index = node.inputs
        rows = self.cast(self.name_of(index), INT64)
        if not table.per_example:
            return self.operator(
                "Gather", self.operator("Squeeze", self.name_of(table), self.constant([0])), rows
            )
        if not index.per_example:
            return self.operator(
                "Gather",
                self.name_of(table),
                self.operator("Squeeze", rows, self.constant([0])),
                axis=1,
            )
        return self.operator(
            "GatherND",
            self.name_of(table),
            self.operator("Unsqueeze", rows, self.constant([-1])),
            batch_dims=1,
        )


def _cannot_export(what: str) -> FitlingError:
    return FitlingError(
        f"ONNX has no operator for {what}, which this model uses. Write the model without it."
    )


def _unrolled(loop: Node, position: int) -> Node:
    """A scan's result, with the steps written out."""
    (body, reverse), count = loop.attrs, scan.steps(loop)
    if count > _MOST_UNROLLED_STEPS:
        raise FitlingError(
            f"A scan of {count:,} steps cannot be exported. The limit is {_MOST_UNROLLED_STEPS:,}."
        )
    value = dict(zip(body.placeholders, loop.inputs, strict=True))
    stack: dict[int, Any] = {}
    made: Sequence[Node] = ()
    for t in reversed(range(count)) if reverse else range(count):
        made = substitute(
            body.results, value | {name: Traced(value[name])[t].node for name in body.sliced}
        )
        value |= dict(zip(body.carried, made, strict=False))
        stack[t] = Traced(made[position])
    result: Any = (
        np.stack([stack[t] for t in range(count)]) if body.is_stack(position) else stack[t]
    )
    return views.spread(result.node)
