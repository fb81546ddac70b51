"""How threads share a batch, in compiled code.

The caller leads. It posts a function on a board, and every thread, the leader too, claims parts
of the work atomically: its own part first, then any that nobody has taken. The leader waits only
for parts that were claimed, so a thread that starts late, or never, holds nothing up.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from llvmlite import ir

from fitling.engines.native.code import INDEX, POINTER, Code, Value, index
from fitling.engines.native.job import Field, Job
from fitling.engines.native.target import Target
from fitling.graph.node import INT32, INT64

ROUND, FUNCTION, YIELD = 0, 1, 2
"""Fields of the board's first row. Each later row has a part's last claimed and finished round."""
_CLAIMED, _FINISHED = 0, 8
FIELDS_IN_A_ROW = 16
CLOSED = -1
_SPINS_BEFORE_YIELDING = 256

PART_FUNCTION = ir.FunctionType(ir.VoidType(), [POINTER, INDEX])


def _field(job: Job, field: int, part: Value = -1) -> Value:
    code = job.code
    row = code.times(code.plus(part, 1), FIELDS_IN_A_ROW)
    return code.advance(job.pointer(Field.BOARD), code.plus(row, field), INT64)


def _peek(code: Code, pointer: Value) -> Value:
    return code.load_atomic(pointer, "acquire", 8, typ=INDEX)


def _publish(code: Code, pointer: Value, value: Value) -> None:
    code.atomic_rmw("xchg", pointer, index(value), "release")


def _call_through(code: Code, pointer: Value, kind: ir.FunctionType, *arguments: Value) -> None:
    code.call(code.load(pointer, typ=kind.as_pointer()), arguments)


def _wait(job: Job, pointer: Value, comparison: str, value: Value) -> Value:
    """Spins, then gives up the core, until the field compares so with the value. Returns it."""
    code = job.code

    def look(spins: Value, _: Value) -> tuple[Value, list[Value]]:
        seen = _peek(code, pointer)
        waiting = code.not_(code.icmp_signed(comparison, seen, value))
        with code.if_then(waiting):
            if code.target.is_x86:
                code.external("llvm.x86.sse2.pause", ir.VoidType())
            with code.if_then(code.icmp_signed(">", spins, index(_SPINS_BEFORE_YIELDING))):
                _call_through(
                    code, _field(job, YIELD), ir.FunctionType(ir.IntType(8 * INT32.itemsize), [])
                )
        return waiting, [code.plus(spins, 1), seen]

    return code.repeat_while(look, [index(0), index(0)])[1]


def _take_parts(job: Job, own_part: Value, this_round: Value) -> None:
    code, parts = job.code, job[Field.PARTS]

    def try_part(k: Value) -> None:
        part = code.urem(code.plus(own_part, k), parts)
        claim, previous = _field(job, _CLAIMED, part), code.plus(this_round, -1)
        with code.if_then(code.icmp_signed("==", _peek(code, claim), previous)):
            outcome = code.cmpxchg(claim, previous, this_round, "acquire", "monotonic")
            with code.if_then(code.extract_value(outcome, 1)):
                _call_through(code, _field(job, FUNCTION), PART_FUNCTION, job.address, part)
                _publish(code, _field(job, _FINISHED, part), this_round)

    code.loop(parts, try_part)


def define_share(module: ir.Module, target: Target) -> ir.Function:
    """share(job, function) returns when function(job, part) has run for every part."""
    with Code(module, target, "share", POINTER, PART_FUNCTION.as_pointer()).body() as code:
        job, function = Job(code, code.arguments[0]), code.arguments[1]
        with code.if_then(code.icmp_signed("==", job[Field.PARTS], index(1))):
            code.call(function, [job.address, index(0)])
            code.ret_void()
        code.store(function, _field(job, FUNCTION))
        this_round = code.plus(_peek(code, _field(job, ROUND)), 1)
        _publish(code, _field(job, ROUND), this_round)
        _take_parts(job, 0, this_round)
        code.loop(
            job[Field.PARTS], lambda k: _wait(job, _field(job, _FINISHED, k), "==", this_round)
        )
    return code.function


def define_assist(
    module: ir.Module, target: Target, mode: Callable[[Code], AbstractContextManager[None]]
) -> None:
    """assist(job, part) takes work from the board until it closes, in the leader's float mode."""
    with Code(module, target, "assist", POINTER, INDEX).body() as code, mode(code):
        job, own_part = Job(code, code.arguments[0]), code.arguments[1]

        def serve(last_round: Value) -> tuple[Value, list[Value]]:
            this_round = _wait(job, _field(job, ROUND), "!=", last_round)
            is_open = code.icmp_signed("!=", this_round, index(CLOSED))
            with code.if_then(is_open):
                _take_parts(job, own_part, this_round)
            return is_open, [this_round]

        code.repeat_while(serve, [index(0)])
