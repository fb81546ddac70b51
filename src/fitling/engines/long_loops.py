"""A scan that holds a loop of unknown length runs natively, even on the NumPy engine."""

from __future__ import annotations

import functools
from collections.abc import Callable

from fitling.engines.loop import Batches, Loop, State, Task
from fitling.graph.node import Array, Node, placeholder
from fitling.graph.recurrence import Body, Nodes, scan, scan_result


def compiled(node: Node) -> Callable[..., dict[int, Array]]:
    """As a function of the node's inputs, which are shared. It gives the scan's outputs."""
    names = [placeholder(f"input {k}", n.shape, n.dtype) for k, n in enumerate(node.inputs)]
    return _compiled(tuple(names), *node.attrs)


@functools.lru_cache(maxsize=32)
def _compiled(names: Nodes, body: Body, reverse: bool) -> Callable[..., dict[int, Array]]:
    from fitling.engines.native.runner import NativeRunner

    whole = scan(*names, body=body, reverse=reverse)
    results = [scan_result(whole, k) for k in range(len(body.outputs))]
    outputs = [placeholder(f"output {k}", n.shape, n.dtype) for k, n in enumerate(results)]
    loop = Loop((), (*names, *outputs), tuple(zip(outputs, results, strict=True)))
    runner = NativeRunner(loop, Batches(), threads=1)

    idle: list[State] = []

    def run(*inputs: Array) -> dict[int, Array]:
        try:
            state = idle.pop()
        except IndexError:
            state = runner.new_state()
        for name, values in zip(names, inputs, strict=True):
            state[name] = values
        runner.run(state, Task([]))
        found = {k: state[output].copy() for k, output in enumerate(outputs)}
        idle.append(state)
        return found

    return run
