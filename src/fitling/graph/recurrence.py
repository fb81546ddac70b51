"""`scan`: a loop along the first axis of some arrays, which carries values from step to step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.interpreter import Interpreter
from fitling.graph.node import (
    FLOAT64,
    Array,
    Node,
    Primitive,
    constant,
    downstream,
    in_order,
    placeholder,
    substitute,
)
from fitling.graph.reductions import contract
from fitling.graph.transcendental import is_costly
from fitling.graph.views import broadcast, spread

Nodes = tuple[Node, ...]
Step = Callable[[Nodes, Nodes], tuple[Sequence[Node], Sequence[Node], Sequence[Node]]]
"""From the carried values and one slice of each array: the new values, the outputs, and totals."""

_KEPT_FOR_EACH_CARRIED = 4
_depth: ContextVar[int] = ContextVar("depth", default=0)


@dataclass(frozen=True)
class Body:
    """One step, as a closed graph. The scan's inputs stand for its placeholders, in this order."""

    carried: Nodes
    sliced: Nodes
    captured: Nodes
    new_carried: Nodes
    stacked: Nodes
    summed: Nodes
    """Totals over examples, which are added up over the steps too."""
    going: Nodes = ()
    """If there is one: a carried number that ends the loop when it is no longer positive."""

    @property
    def placeholders(self) -> Nodes:
        return self.carried + self.sliced + self.captured

    @property
    def outputs(self) -> Nodes:
        return self.new_carried + self.stacked + self.summed

    @functools.cached_property
    def is_open_ended(self) -> bool:
        """Whether it, or a loop inside it, runs until a condition is met."""
        inner = (node.attrs[0] for node in in_order(self.outputs) if node.op is scan)
        return bool(self.going) or any(body.is_open_ended for body in inner)

    @functools.cached_property
    def kept(self) -> Nodes:
        """Values that a gradient had better read again than compute again, if they are small."""
        most = _KEPT_FOR_EACH_CARRIED * sum(node.size for node in self.carried)
        inner = [node for node in in_order(self.outputs) if node not in self.summed]
        return tuple(n for n in inner if (is_costly(n) or n.op is contract) and n.size <= most)

    @property
    def results(self) -> Nodes:
        """Last values, stacks and sums; then, stacked, what was carried in and what is kept."""
        return self.outputs + self.carried + self.kept

    def is_stack(self, result: int) -> bool:
        first = len(self.carried)
        return first <= result < first + len(self.stacked) or result >= len(self.outputs)

    def __str__(self) -> str:
        return f"<{len(in_order(self.outputs))} nodes>"


class _Scan(Primitive):
    """The loop itself. Its value is a tuple, which only `scan_result` reads."""

    attributes = ("body", "reverse")
    folds = False
    compiled: Callable[[Node], Callable[..., Any]]
    """The engines provide it, for open-ended loops, which would take NumPy seconds."""

    def __call__(self, *inputs: Node, body: Body, reverse: bool) -> Node:
        carried, names = len(body.carried), body.placeholders
        arrays = inputs[carried : carried + len(body.sliced)]
        is_sound = (
            len(inputs) == len(set(names)) == len(names)
            and all(n in body.carried and n.dtype == FLOAT64 and not n.shape for n in body.going)
            and not (body.is_open_ended and body.sliced[0].per_example)
            and len(set(body.summed)) == len(body.summed)
            and len({array.shape[:1] for array in arrays} - {()}) == 1
            and all(name.op is placeholder for name in names)
            and all(node.inputs or node in names for node in in_order(body.outputs))
            and len(
                {
                    n.per_example
                    for n in (*body.carried, *body.sliced, *body.new_carried, *body.stacked)
                }
            )
            == 1
            and all(
                node.op.sums_examples(node) == (node in body.summed)
                for node in in_order(body.outputs)
            )
            and all(_are_alike(*pair) for pair in zip(body.carried, body.new_carried, strict=True))
            and all(
                _are_alike(name, x, name in body.sliced)
                for name, x in zip(names, inputs, strict=True)
            )
            and body.sliced[0].per_example >= any(source.per_example for source in inputs)
        )
        if not is_sound:
            raise FitlingError(
                "A scan's arrays must have the same length, and its step must keep each carried "
                "shape."
            )
        return self.node(inputs, (body, reverse), (), body.sliced[0].dtype)

    def steps(self, node: Node) -> int:
        return node.inputs[len(node.attrs[0].carried)].shape[0]

    def numpy(self, node: Node) -> Callable[..., Any]:
        (body, reverse), count = node.attrs, self.steps(node)
        if body.is_open_ended:
            return self.compiled(node)
        step, carried, sliced = (
            Interpreter(body.placeholders, body.results),
            len(body.carried),
            len(body.sliced),
        )

        def loop(*inputs: Array) -> list[Array]:
            examples, current = len(inputs[carried]), inputs[:carried]
            results = [
                np.zeros(
                    (examples if r.per_example else 1, *(count,) * body.is_stack(k), *r.shape),
                    r.dtype,
                )
                for k, r in enumerate(body.results)
            ]
            for t in reversed(range(count)) if reverse else range(count):
                slices = [array[:, t] for array in inputs[carried : carried + sliced]]
                made = step([*current, *slices, *inputs[carried + sliced :]], examples)
                for k in range(carried, len(made)):
                    if body.is_stack(k):
                        results[k][:, t] = made[k]
                    else:
                        results[k] += made[k]
                current = tuple(made[:carried])
            return [*current, *results[carried:]]

        return loop


def _are_alike(name: Node, value: Node, is_stack: bool = False) -> bool:
    return (name.shape, name.dtype, name.per_example) == (
        value.shape[is_stack:],
        value.dtype,
        value.per_example,
    )


class _ScanResult(Primitive):
    attributes = ("position",)

    def __call__(self, loop: Node, position: int) -> Node:
        if loop.op is not scan or not 0 <= position < len(loop.attrs[0].results):
            raise FitlingError("There is no such result of a scan.")
        body = loop.attrs[0]
        one = body.results[position]
        shape = (scan.steps(loop),) * body.is_stack(position) + one.shape
        return self.node((loop,), (position,), shape, one.dtype, one.per_example)

    def numpy(self, node: Node) -> Callable[..., Array]:
        position = node.attrs[0]
        return lambda results: results[position]


scan = _Scan("scan")
scan_result = _ScanResult("scan_result")


def scanned(
    step: Step,
    starts: Sequence[Node],
    arrays: Sequence[Node],
    reverse: bool,
    may_stop: bool = False,
) -> list[Node]:
    """The last carried values, the stacked outputs and the sums, for a step written on nodes.

    What does not depend on the step's arguments is computed once, outside the loop. With
    `may_stop`, the first carried value says whether to go on.
    """
    per_example = any(node.per_example for node in (*starts, *arrays))
    depth = _depth.get()

    def names(role: str, nodes: Sequence[Node], is_stack: bool = False) -> Nodes:
        return tuple(
            placeholder(f"{role} {depth}.{k}", node.shape[is_stack:], node.dtype, node.per_example)
            for k, node in enumerate(nodes)
        )

    def spread_all(nodes: Sequence[Node]) -> list[Node]:
        return [spread(node) if per_example else node for node in nodes]

    starts, arrays = spread_all(starts), spread_all(arrays)
    carried, sliced = names("carried", starts), names("slice", arrays, is_stack=True)
    token = _depth.set(depth + 1)
    try:
        new_carried, stacked, summed = step(carried, sliced)
    finally:
        _depth.reset(token)
    if not per_example and any(node.per_example for node in (*new_carried, *stacked)):
        return scanned(step, starts, [spread(array) for array in arrays], reverse)
    outputs = [*spread_all([*new_carried, *stacked]), *summed]
    order = in_order(outputs)
    inside = downstream(order, carried + sliced)
    needed = [*(source for node in order if node in inside for source in node.inputs), *outputs]
    outside = [node for node in dict.fromkeys(needed) if node not in inside]
    captured = names("captured", outside)
    closed = tuple(substitute(outputs, dict(zip(outside, captured, strict=True))))
    first, second = len(carried), len(carried) + len(stacked)
    # An array that no step reads need not be stored. One stays, to count the steps.
    read = {n: a for n, a in zip(sliced, arrays, strict=True) if n in needed} or {
        sliced[0]: arrays[0]
    }
    parts = closed[:first], closed[first:second], closed[second:]
    body = Body(carried, tuple(read), captured, *parts, going=carried[:may_stop])
    loop = scan(*starts, *read.values(), *outside, body=body, reverse=reverse)
    return [scan_result(loop, position) for position in range(len(outputs))]


@functools.lru_cache(maxsize=8)
def has_open_ended_loop(output: Node) -> bool:
    return any(node.op is scan and node.attrs[0].is_open_ended for node in in_order([output]))


def zeros_like(node: Node) -> Node:
    return broadcast(constant(0, node.dtype), node.shape)
