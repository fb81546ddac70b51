"""A scan that holds a loop of unknown length runs natively, even on the NumPy engine."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fitling.engines.loop import Batches, Loop, Task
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

    def run(*inputs: Array) -> dict[int, Array]:
        state = runner.state_of([np.asarray(values)[0] for values in inputs])
        runner.run(state, Task([]))
        return {k: state[output] for k, output in enumerate(outputs)}

    return run
