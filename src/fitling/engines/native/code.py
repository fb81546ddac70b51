"""Loops, loads and shuffles over llvmlite's builder, so that kernels read as what they do."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from fitling.engines.native.memory import Layout
from fitling.engines.native.target import Target
from fitling.graph.node import BOOL, INT32, INT64, DType, Shape

Value = Any
"""An LLVM value. Where an index or a count is expected, a Python int serves too."""

POINTER = ir.PointerType()
INDEX = ir.IntType(64)
BYTE = ir.IntType(8)


@functools.cache
def type_of(dtype: DType, lanes: int = 1) -> ir.Type:
    if lanes > 1:
        return ir.VectorType(type_of(dtype), lanes)
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


def lanes_of(value: Value) -> int:
    return getattr(value.type, "count", 1)


def _type_in_memory(dtype: DType, lanes: int = 1) -> ir.Type:
    return type_of(np.dtype(np.int8) if dtype == BOOL else dtype, lanes)


class _Literal(ir.Value):  # type: ignore[misc]
    """A constant as text. llvmlite's own vector constants are built lane by lane, and slowly."""

    def __init__(self, kind: ir.Type, text: str) -> None:
        self.type, self._text = kind, text

    def get_reference(self) -> str:
        return self._text

    def __str__(self) -> str:
        return f"{self.type} {self._text}"


def number(value: float, dtype: DType, lanes: int = 1) -> Value:
    text = (
        f"0x{struct.pack('>d', dtype.type(value)).hex()}" if dtype.kind == "f" else str(int(value))
    )
    text = text if lanes == 1 else f"splat ({type_of(dtype)} {text})"
    return _Literal(type_of(dtype, lanes), text)


@functools.cache
def lane_numbers(lanes: tuple[int, ...]) -> Value:
    text = ", ".join(f"i32 {lane}" for lane in lanes)
    return _Literal(ir.VectorType(type_of(INT32), len(lanes)), f"<{text}>")


def index(value: Value) -> Value:
    return ir.Constant(INDEX, value) if isinstance(value, int) else value


class Code(ir.IRBuilder):  # type: ignore[misc]
    """Writes the body of one function. All its arguments are pointers or 64-bit integers."""

    def __init__(self, module: ir.Module, target: Target, name: str, *arguments: ir.Type) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())
        self.target, self.arguments = target, function.args

    def external(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        """Calls an intrinsic, or a function of the C library."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(function, arguments)

    def plus(self, a: Value, b: Value) -> Value:
        return a + b if isinstance(a, int) and isinstance(b, int) else self.add(index(a), index(b))

    def times(self, a: Value, b: Value) -> Value:
        return a * b if isinstance(a, int) and isinstance(b, int) else self.mul(index(a), index(b))

    def least(self, a: Value, b: Value) -> Value:
        return self.select(self.icmp_signed("<", index(a), index(b)), index(a), index(b))

    def divided_up(self, a: Value, b: Value) -> Value:
        return self.udiv(self.add(index(a), index(self.plus(b, -1))), index(b))

    def advance(self, pointer: Value, elements: Value, dtype: DType | None = None) -> Value:
        """The pointer moved on by elements of a type, or by bytes."""
        if isinstance(elements, int) and elements == 0:
            return pointer
        element = BYTE if dtype is None else _type_in_memory(dtype)
        return self.gep(pointer, [index(elements)], source_etype=element)

    def repeat_while(
        self, body: Callable[..., tuple[Value, Sequence[Value]]], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Runs `body(*carried) -> (again, carried)` once, and again for as long as it says."""
        entry, top = self.block, self.append_basic_block()
        self.branch(top)
        self.position_at_end(top)
        current = [self.phi(value.type) for value in carried]
        again, following = body(*current)
        for phi, first, later in zip(current, carried, following, strict=True):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, self.block)
        after = self.append_basic_block()
        self.cbranch(again, top, after)
        self.position_at_end(after)
        return following

    def loop(
        self, stop: Value, body: Callable[..., Any], carried: Sequence[Value] = (), start: Value = 0
    ) -> Sequence[Value]:
        """Runs `body(k, *carried) -> carried` for k from start to stop, which must be larger."""
        if isinstance(stop, int) and isinstance(start, int) and stop == start + 1:
            return body(start, *carried) or ()

        def step(k: Value, *values: Value) -> tuple[Value, list[Value]]:
            results = body(k, *values) if values else body(k) and ()
            following = self.add(k, index(1), flags=("nuw", "nsw"))
            return self.icmp_signed("<", following, index(stop)), [following, *(results or ())]

        return self.repeat_while(step, [index(start), *carried])[1:]

    def loop_if_any(
        self, start: Value, stop: Value, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Like `loop`, but the range may be empty."""
        if isinstance(start, int) and isinstance(stop, int):
            return self.loop(stop, body, carried, start) if start < stop else carried
        before = self.block
        with self.if_then(self.icmp_signed("<", index(start), index(stop))):
            results, after = self.loop(stop, body, carried, start), self.block
        return [
            self._merged((a, before), (b, after)) for a, b in zip(carried, results, strict=True)
        ]

    def unrolled(
        self, stop: Value, steps: int, body: Callable[..., Any], carried: Sequence[Value]
    ) -> Sequence[Value]:
        """Runs `body(start, count, *carried)` on `steps` at a time, and then on one at a time."""

        def one(k: Value, *values: Value) -> Any:
            return body(k, 1, *values)

        def several(k: Value, *values: Value) -> Any:
            return body(self.times(k, steps), steps, *values)

        if steps == 1:
            return self.loop(stop, one, carried)
        rounds = stop // steps if isinstance(stop, int) else self.udiv(stop, index(steps))
        carried = self.loop_if_any(0, rounds, several, carried)
        return self.loop_if_any(self.times(rounds, steps), stop, one, carried)

    def loop_nest(
        self, lengths: Sequence[Value], body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Like `loop`, but the body takes a list with one index for each length."""

        def enter(outer: list[Value], *values: Value) -> Any:
            if len(outer) == len(lengths):
                return body(outer, *values)
            return self.loop(lengths[len(outer)], lambda k, *v: enter([*outer, k], *v), values)

        return enter([], *carried) or ()

    def blocks(self, length: int, block: int, body: Callable[[Value, int], Any]) -> None:
        """Runs `body(start, count)` over whole blocks in a loop, then once for what is left."""
        if length >= block:
            self.loop(length // block, lambda k: body(self.times(k, block), block))
        if length % block:
            body(length - length % block, length % block)

    def either(self, condition: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """The usual value, unless a rare condition calls for computing another."""
        before = self.block
        with self.if_then(condition, likely=False):
            other, other_block = otherwise(), self.block
        return self._merged((usual, before), (other, other_block))

    def _merged(self, *ways: tuple[Value, ir.Block]) -> Value:
        merged = self.phi(ways[0][0].type)
        for value, block in ways:
            merged.add_incoming(value, block)
        return merged

    def any_lane(self, mask: Value) -> Value:
        bits = ir.IntType(lanes_of(mask))
        return self.icmp_unsigned("!=", self.bitcast(mask, bits), bits(0))

    def joined(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.insert_element(vector, scalar, number(lane, INT32))
        return vector

    def lane(self, vector: Value, lane: int) -> Value:
        return (
            vector if lanes_of(vector) == 1 else self.extract_element(vector, number(lane, INT32))
        )

    def splat(self, scalar: Value, lanes: int) -> Value:
        if lanes == 1:
            return scalar
        empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.shuffled(self.insert_element(empty, scalar, number(0, INT32)), [0] * lanes)

    def splat_index(self, value: Value, lanes: int) -> Value:
        return self.splat(self.trunc(index(value), type_of(INT32)), lanes)

    def shuffled(self, a: Value, lanes: Sequence[int], b: Value = None) -> Value:
        """The chosen lanes of a, or of a and b laid end to end."""
        if b is None and list(lanes) == list(range(lanes_of(a))):
            return a
        if lanes_of(a) == 1:
            return self.joined([b if lane and b is not None else a for lane in lanes])
        if len(lanes) == 1:
            return self.lane(a if lanes[0] < lanes_of(a) else b, lanes[0] % lanes_of(a))
        # llvmlite's own shuffle_vector inspects the mask lane by lane, which dominates its time.
        mask = lane_numbers(tuple(lanes))
        vector = ir.VectorType(a.type.element, len(lanes))
        shuffle = _Shuffle(self.block, vector, "shufflevector", [a, a if b is None else b, mask])
        self._insert(shuffle)
        return shuffle

    def read(self, pointer: Value, dtype: DType = INT64, lanes: int = 1) -> Value:
        value = self.load(pointer, align=dtype.itemsize, typ=_type_in_memory(dtype, lanes))
        return self.trunc(value, type_of(BOOL, lanes)) if dtype == BOOL else value

    def write(self, pointer: Value, value: Value, dtype: DType = INT64) -> None:
        if dtype == BOOL:
            value = self.zext(value, _type_in_memory(BOOL, lanes_of(value)))
        self.store(index(value), pointer, align=dtype.itemsize)

    def prefetch(self, pointer: Value, locality: int = 3, to_write: bool = False) -> None:
        settings = [number(setting, INT32) for setting in (to_write, locality, 1)]
        self.external("llvm.prefetch.p0", ir.VoidType(), pointer, *settings)

    @contextlib.contextmanager
    def body(self) -> Iterator[Code]:
        yield self
        self.ret_void()


class _Shuffle(ir.Instruction):  # type: ignore[misc]
    def descr(self, buffer: list[str]) -> None:
        operands = ", ".join(f"{value.type} {value.get_reference()}" for value in self.operands)
        buffer.append(f"shufflevector {operands}\n")


@dataclass(frozen=True)
class Cursor:
    """A place in a strided array."""

    code: Code
    pointer: Value
    layout: Layout

    def moved(self, axes: Sequence[int], indices: Sequence[Value]) -> Cursor:
        pointer = self.pointer
        for axis, position in zip(axes, indices, strict=True):
            if stride := self.layout.strides[axis]:
                distance = self.code.times(position, stride) if stride != 1 else position
                pointer = self.code.advance(pointer, distance, self.layout.dtype)
        return Cursor(self.code, pointer, self.layout)

    def at(self, offset: Value) -> Value:
        return self.code.advance(self.pointer, offset, self.layout.dtype)

    def load(self, offset: int = 0, stride: int = 1, lanes: int = 1, count: int = 0) -> Value:
        """A vector whose first `count` lanes (by default all) are elements `stride` apart."""
        code, dtype = self.code, self.layout.dtype
        if stride == 0:
            return code.splat(code.read(self.at(offset), dtype), lanes)
        if stride == 1:
            return code.read(self.at(offset), dtype, lanes)
        count = count or lanes
        scalars = [code.read(self.at(offset + k * stride), dtype) for k in range(count)]
        return code.joined([scalars[k % count] for k in range(lanes)])

    def store(self, vector: Value, offset: int = 0, stride: int = 1, count: int = 0) -> None:
        code, dtype, count = self.code, self.layout.dtype, count or lanes_of(vector)
        if stride == 1:
            code.write(self.at(offset), code.shuffled(vector, range(count)), dtype)
        else:
            for k in range(count):
                code.write(self.at(offset + k * stride), code.lane(vector, k), dtype)


def offset_of(strides: Shape, axes: Sequence[int], steps: Sequence[int]) -> int:
    return sum(strides[axis] * step for axis, step in zip(axes, steps, strict=True))
