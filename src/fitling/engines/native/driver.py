"""The loops around the kernels: over problems, updates, the parts of a batch, and their tiles."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

from llvmlite import ir

from fitling.engines.loop import Loop
from fitling.engines.native import threads
from fitling.engines.native.arithmetic import argument, emit, emit_primitive
from fitling.engines.native.code import (
    INDEX,
    POINTER,
    Code,
    Cursor,
    Value,
    index,
    lane_numbers,
    number,
    type_of,
)
from fitling.engines.native.job import Field, Job
from fitling.engines.native.kernels import Kernel, Setting
from fitling.engines.native.memory import Access, Layout, Space
from fitling.engines.native.planner import Plan, Tiling
from fitling.engines.native.steps import Repeat, Step
from fitling.engines.shuffle import scrambled
from fitling.graph import elementwise as ew
from fitling.graph.node import BOOL, FLOAT32, FLOAT64, INT32, INT64, Node
from fitling.graph.traced import Traced

_FLUSH_SUBNORMALS = 0x8040
_BASES = {Space.STATE: Field.STATE, Space.CONSTANTS: Field.CONSTANTS, Space.SHARED: Field.SHARED}


class Driver:
    """Writes a module whose entry point is run(job), with assist(job, part) for other threads."""

    def __init__(self, loop: Loop, plan: Plan, tiling: Tiling) -> None:
        self.loop, self.plan, self.tiling = loop, plan, tiling
        self.module = ir.Module()
        self.kernels: dict[tuple[Kernel, tuple[Layout, ...]], ir.Function] = {}
        self.names = (f"f{number}" for number in itertools.count())
        self.share: ir.Function | None = None

    def write(self) -> ir.Module:
        target = self.tiling.target
        if self.tiling.threaded:
            self.share = threads.define_share(self.module, target)
            threads.define_assist(self.module, target, self._fast_subnormals)
        with Code(self.module, target, "run", POINTER).body() as code, self._fast_subnormals(code):
            job = Job(code, code.arguments[0])
            code.loop(job[Field.PROBLEMS], lambda problem: self._solve(job, problem))
        return self.module

    @contextlib.contextmanager
    def _fast_subnormals(self, code: Code) -> Iterator[None]:
        """In float32 training, treats subnormal numbers as zero.

        An optimizer's averages decay into them, and many processors then slow down a hundredfold.
        """
        if not (code.target.is_x86 and any(old.dtype == FLOAT32 for old, _ in self.loop.changes)):
            yield
            return
        usual, flushing = code.alloca(type_of(INT32)), code.alloca(type_of(INT32))
        code.external("llvm.x86.sse.stmxcsr", ir.VoidType(), usual)
        code.store(code.or_(code.load(usual), number(_FLUSH_SUBNORMALS, INT32)), flushing)
        code.external("llvm.x86.sse.ldmxcsr", ir.VoidType(), flushing)
        yield
        code.external("llvm.x86.sse.ldmxcsr", ir.VoidType(), usual)

    def _solve(self, job: Job, problem: Value) -> None:
        code, plan = job.code, self.plan
        job[Field.STATE] = code.plus(
            job[Field.STATES], code.times(problem, plan.sizes[Space.STATE])
        )
        job[Field.SEED] = code.plus(job[Field.FIRST_SEED], problem)
        span = code.advance(job.pointer(Field.SPANS), code.times(problem, 2), INT64)
        job[Field.FIRST_ROW] = code.read(span)
        job[Field.ROWS] = rows = code.read(code.advance(span, 1, INT64))
        size = code.least(job[Field.BATCH_SIZE], rows)
        if self.tiling.shuffled:
            zeros = code.external("llvm.ctlz.i64", INDEX, rows, number(0, BOOL))
            job[Field.GRID_BITS] = bits = code.lshr(code.sub(index(64), zeros), index(1))
            job[Field.GRID_HEIGHT] = code.divided_up(rows, code.shl(index(1), bits))
        in_epoch = code.divided_up(rows, size)
        first_epoch = code.udiv(job[Field.FIRST_UPDATE], in_epoch)
        log = code.advance(job.pointer(Field.LOG), code.times(problem, job[Field.LOG_BYTES]))

        def update(done: Value, epoch: Value, place: Value) -> tuple[Value, list[Value]]:
            batch_rows = code.least(size, code.sub(rows, place))
            job[Field.EPOCH], job[Field.PLACE], job[Field.BATCH_ROWS] = epoch, place, batch_rows
            self._update(job, batch_rows)
            if self.loop.logged is not None:
                with code.if_then(code.icmp_signed("!=", job[Field.LOG], index(0))):
                    entry = code.advance(log, code.sub(epoch, first_epoch), FLOAT64)
                    logged = self._state(job, self.loop.logged)
                    code.write(entry, code.fadd(code.read(entry, FLOAT64), logged), FLOAT64)
            done, place = code.plus(done, 1), code.plus(place, batch_rows)
            ends = code.icmp_signed("==", place, rows)
            epoch, place = (
                code.plus(epoch, code.zext(ends, INDEX)),
                code.select(ends, index(0), place),
            )
            return code.and_(code.icmp_signed("<", done, job[Field.UPDATES]), self._goes_on(job)), [
                done,
                epoch,
                place,
            ]

        with code.if_then(self._goes_on(job)):
            first_place = code.times(code.urem(job[Field.FIRST_UPDATE], in_epoch), size)
            code.repeat_while(update, [index(0), first_epoch, first_place])
        self._shared_stage(job, plan.ending)

    def _goes_on(self, job: Job) -> Value:
        finished = self.loop.finished
        return number(1, BOOL) if finished is None else job.code.not_(self._state(job, finished))

    def _state(self, job: Job, node: Node) -> Value:
        access = self.plan.state[self.loop.state.index(node)]
        return job.code.read(_address(job, 0, access), node.dtype)

    def _update(self, job: Job, batch_rows: Value) -> None:
        code, plan = job.code, self.plan
        code.write(
            _address(job, 0, plan.batch_rows), code.sitofp(batch_rows, type_of(FLOAT64)), FLOAT64
        )
        job[Field.BUSY_PARTS] = code.least(
            job[Field.PARTS], code.divided_up(batch_rows, self.tiling.tile)
        )
        self._shared_stage(job, plan.before)
        if plan.tile:
            self._on_all_parts(job, self._define_tiles())
        self._shared_stage(job, plan.after)

    def _on_all_parts(self, job: Job, function: ir.Function) -> None:
        if self.share is None:
            job.code.call(function, [job.address, index(0)])
        else:
            job.code.call(self.share, [job.address, function])

    def _shared_stage(self, job: Job, steps: Sequence[Step | Repeat]) -> None:
        for divided, run in itertools.groupby(steps, lambda step: step.divided):
            for group in [[step] for step in run] if divided else [list(run)]:
                with self._part_function() as setting:
                    self._emit(setting, group, block_of=0)
                if divided:
                    self._on_all_parts(job, setting.code.function)
                else:
                    job.code.call(setting.code.function, [job.address, index(0)])

    @contextlib.contextmanager
    def _part_function(self) -> Iterator[Setting]:
        with Code(self.module, self.tiling.target, next(self.names), POINTER, INDEX).body() as code:
            yield Setting(code, Job(code, code.arguments[0]), index(0), code.arguments[1])

    def _define_tiles(self) -> ir.Function:
        tile = self.tiling.tile
        with self._part_function() as setting:
            code, job, part = setting.code, setting.job, setting.part
            rows = job[Field.BATCH_ROWS]
            start, stop = index(0), code.divided_up(rows, tile)
            if self.tiling.threaded:
                tiles, busy = stop, job[Field.BUSY_PARTS]
                start, stop = (
                    code.udiv(code.times(k, tiles), busy) for k in (part, code.plus(part, 1))
                )
                stop = code.least(stop, tiles)

            def one_tile(k: Value) -> None:
                live = code.least(tile, code.sub(rows, code.times(k, tile)))
                is_first = code.icmp_signed("==", k, start)
                code.write(_address(job, part, self.plan.is_first_tile), is_first, BOOL)
                self._number_rows(job, part, code.plus(job[Field.PLACE], code.times(k, tile)), live)
                self._emit(Setting(code, job, live, part), self.plan.tile, part, is_first)

            code.loop_if_any(start, stop, one_tile)
        return code.function

    def _number_rows(self, job: Job, part: Value, place: Value, live: Value) -> None:
        """Stores the row that each lane of the tile takes. Dead lanes repeat the last live one."""
        code, tile = job.code, self.tiling.tile
        lanes = min(self.tiling.target.lanes(INT32), tile & -tile)
        numbers = _address(job, part, self.plan.row_numbers)

        def one_vector(lane: Value, _: int) -> None:
            first, last = code.plus(place, lane), code.plus(place, code.plus(live, -1))
            places = code.add(code.splat_index(first, lanes), lane_numbers(tuple(range(lanes))))
            rows = emit_primitive(code, ew.minimum, INT32, places, code.splat_index(last, lanes))
            rows = _shuffled(job, rows, lanes) if self.tiling.shuffled else rows
            rows = code.add(rows, code.splat_index(job[Field.FIRST_ROW], lanes))
            code.write(code.advance(numbers, lane, INT32), rows, INT32)

        code.blocks(tile, lanes, one_vector)

    def _emit(
        self,
        setting: Setting,
        steps: Sequence[Step | Repeat],
        block_of: Value,
        is_first_tile: Value = None,
        positions: Sequence[Value] = (),
    ) -> None:
        """`positions` says where each of the scans around these steps stands."""
        code, job = setting.code, setting.job
        bases = {space: _base(job, block_of, space) for space in Space}

        def pointer_to(access: Access) -> Value:
            pointer = code.advance(bases[access.buffer.space], access.byte_offset)
            for depth, stride in access.drift:
                pointer = code.advance(
                    pointer, code.times(positions[depth], stride), access.layout.dtype
                )
            return pointer

        def repeat(scan: Repeat, k: Value) -> None:
            position = code.plus(scan.count - 1, code.times(k, -1)) if scan.reverse else k
            self._emit(setting, scan.steps, block_of, is_first_tile, [*positions, position])

        def repeat_while_going(scan: Repeat, k: Value) -> tuple[Value, list[Value]]:
            repeat(scan, k)
            going, following = code.read(pointer_to(scan.going[0]), FLOAT64), code.plus(k, 1)
            has_room = code.icmp_signed("<", following, index(scan.count))
            return code.and_(code.fcmp_ordered(">", going, number(0, FLOAT64)), has_room), [
                following
            ]

        for step in steps:
            if isinstance(step, Repeat) and step.going:
                code.repeat_while(functools.partial(repeat_while_going, step), [index(0)])
                continue
            if isinstance(step, Repeat):
                code.loop(step.count, functools.partial(repeat, step))
                continue
            layouts, pointers = (
                tuple(a.layout for a in step.arrays),
                list(map(pointer_to, step.arrays)),
            )
            with code.if_then(is_first_tile) if step.first_tile_only else contextlib.nullcontext():
                if step.is_tiny:
                    step.kernel.emit(
                        setting, list(map(functools.partial(Cursor, code), pointers, layouts))
                    )
                else:
                    function = self._kernel_function(step.kernel, layouts)
                    code.call(function, [job.address, setting.live, setting.part, *pointers])

    def _kernel_function(self, kernel: Kernel, layouts: tuple[Layout, ...]) -> ir.Function:
        if (kernel, layouts) not in self.kernels:
            signature = POINTER, INDEX, INDEX, *[POINTER] * len(layouts)
            name = f"{type(kernel).__name__}.{next(self.names)}"
            with Code(self.module, self.tiling.target, name, *signature).body() as code:
                job, live, part, *pointers = code.arguments
                cursors = list(map(functools.partial(Cursor, code), pointers, layouts))
                kernel.emit(Setting(code, Job(code, job), live, part), cursors)
            self.kernels[kernel, layouts] = code.function
        return self.kernels[kernel, layouts]


def _base(job: Job, part: Value, space: Space) -> Value:
    if space is Space.PART:
        return job.code.advance(
            job.pointer(Field.PART), job.code.times(part, job[Field.PART_BYTES])
        )
    return job.pointer(_BASES[space])


def _address(job: Job, part: Value, access: Access) -> Value:
    return job.code.advance(_base(job, part, access.buffer.space), access.byte_offset)


def _shuffled(job: Job, places: Value, lanes: int) -> Value:
    code = job.code
    fields = Field.SEED, Field.EPOCH, Field.GRID_BITS, Field.GRID_HEIGHT
    names = [argument(k, INT32) for k in range(1 + len(fields))]
    formula = [scrambled(*map(Traced, names)).node]
    settings = [code.splat_index(job[field], lanes) for field in fields]
    rows = code.splat_index(job[Field.ROWS], lanes)

    def scramble(order: Value, pending: Value) -> tuple[Value, list[Value]]:
        (moved,) = emit(code, formula, dict(zip(names, [order, *settings], strict=True)), lanes)
        order = code.select(pending, moved, order)
        outside = code.icmp_signed(">=", order, rows)
        return code.any_lane(outside), [order, outside]

    return code.repeat_while(scramble, [places, number(1, BOOL, lanes)])[0]
