"""Vector instructions for a graph of elementwise primitives."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from fitling.engines.native.code import Code, Value, lanes_of, number, type_of
from fitling.engines.native.jit import FROM_SCIPY
from fitling.graph import elementwise as ew
from fitling.graph.node import (
    BOOL,
    FLOAT64,
    INT32,
    DType,
    Node,
    constant,
    in_order,
    placeholder,
    value_of,
)
from fitling.graph.traced import Traced


def argument(position: int, dtype: DType) -> Node:
    """The placeholder by which a kernel's formula names one of its inputs."""
    return placeholder(f"argument {position}", (), dtype)


def emit(
    code: Code, formula: Sequence[Node], given: Mapping[Node, Value], lanes: int
) -> list[Value]:
    """Computes scalar nodes in every lane."""
    values = dict(given)
    for node in _in_order(tuple(formula)):
        if node.op is constant:
            values[node] = number(value_of(node).item(), node.dtype, lanes)
        elif node not in values:
            values[node] = _emit_node(code, node, [values[source] for source in node.inputs])
    return [values[node] for node in formula]


def emit_primitive(code: Code, op: ew.Elementwise, dtype: DType, *operands: Value) -> Value:
    return _emit_node(code, op(*(argument(k, dtype) for k in range(len(operands)))), operands)


_in_order = functools.lru_cache(maxsize=256)(in_order)


def _emit_node(code: Code, node: Node, operands: Sequence[Value]) -> Value:
    op, dtype, lanes = node.op, node.inputs[-1].dtype, lanes_of(operands[0])
    assert isinstance(op, ew.Elementwise)
    if op is ew.cast:
        return _cast(code, operands[0], dtype, node.dtype)
    if op is ew.reinterpret:
        return code.bitcast(operands[0], type_of(node.dtype, lanes))
    if op.expansion is None:
        return _instruction(code, op.instruction[dtype.kind], dtype, operands)
    given = {argument(k, dtype): operand for k, operand in enumerate(operands)}
    result, *is_outlier = emit(code, _expanded(op, dtype), given, lanes)
    if not is_outlier:
        return result

    def with_outliers() -> Value:
        exact = _instruction(code, op.instruction[dtype.kind], dtype, operands)
        return code.select(is_outlier[0], exact, result)

    return code.either(code.any_lane(is_outlier[0]), result, with_outliers)


@functools.cache
def _expanded(op: ew.Elementwise, dtype: DType) -> tuple[Node, ...]:
    arguments = [Traced(argument(k, dtype)) for k in range(op.arity)]
    return tuple(rule(*arguments).node for rule in (op.expansion, op.outlier) if rule)


_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _instruction(code: Code, instruction: str, dtype: DType, operands: Sequence[Value]) -> Value:
    name, _, detail = instruction.partition(" ")
    lanes = lanes_of(operands[0])
    if name.startswith("llvm."):
        suffix = f"v{lanes}" * (lanes > 1) + f"f{8 * dtype.itemsize}"
        return code.external(f"{name}.{suffix}", operands[0].type, *operands)
    if name == "libm":
        return _lane_by_lane(code, detail + "f" * (dtype.itemsize == 4), dtype, operands)
    if name == "scipy":
        return _from_scipy(code, detail, dtype, operands)
    if name == "icmp":
        return code.icmp_signed(_COMPARISONS[detail[-2:]], *operands)
    if name == "fcmp":
        compare = code.fcmp_ordered if detail[0] == "o" else code.fcmp_unordered
        return compare(_COMPARISONS[detail[1:]], *operands)
    if name == "not_":
        return code.xor(operands[0], number(-1, dtype, lanes))
    if name == "neg":
        return code.sub(number(0, dtype, lanes), operands[0])
    return getattr(code, name)(*operands)


def _lane_by_lane(
    code: Code, function: str, dtype: DType, operands: Sequence[Value], *more: Value
) -> Value:
    if lanes_of(operands[0]) == 1:
        return code.external(function, type_of(dtype), *operands, *more)

    def one_lane(lane: Value, results: Value) -> list[Value]:
        scalars = [code.extract_element(operand, lane) for operand in operands]
        result = code.external(function, type_of(dtype), *scalars, *more)
        return [code.insert_element(results, result, lane)]

    return code.loop(lanes_of(operands[0]), one_lane, [operands[0]])[0]


def _from_scipy(code: Code, name: str, dtype: DType, operands: Sequence[Value]) -> Value:
    """Its routines take doubles, and then a flag that only Cython's methods read."""
    symbol = FROM_SCIPY + name
    wide = [_cast(code, operand, dtype, FLOAT64) for operand in operands]
    return _cast(code, _lane_by_lane(code, symbol, FLOAT64, wide, number(0, INT32)), FLOAT64, dtype)


def _cast(code: Code, value: Value, old: DType, new: DType) -> Value:
    lanes = lanes_of(value)
    wanted, grows = type_of(new, lanes), new.itemsize > old.itemsize
    if old == new:
        return value
    if old == BOOL:
        return code.select(value, number(1, new, lanes), number(0, new, lanes))
    if new == BOOL:
        return emit_primitive(code, ew.not_equal, old, value, number(0, old, lanes))
    if old.kind == new.kind == "f":
        return code.fpext(value, wanted) if grows else code.fptrunc(value, wanted)
    if old.kind == new.kind:
        return code.sext(value, wanted) if grows else code.trunc(value, wanted)
    if new.kind == "f":
        return code.uitofp(value, wanted) if old.kind == "u" else code.sitofp(value, wanted)
    # A plain fptosi is undefined for NaN and huge values.
    vector = f"v{lanes}" * (lanes > 1)
    name = f"llvm.fptosi.sat.{vector}i{8 * new.itemsize}.{vector}f{8 * old.itemsize}"
    return code.external(name, wanted, value)
