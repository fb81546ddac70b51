"""Computing nodes with NumPy, one after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fitling.graph.node import Array, Node, constant, in_order, value_of
from fitling.graph.views import spread

Library = tuple[Callable[[Node], Callable[..., Any]], Callable[..., Any]]
"""A stand-in for NumPy: the function for each node, and broadcast_to."""
_NUMPY: Library = lambda node: node.op.numpy(node), np.broadcast_to


class Interpreter:
    """Computes nodes from given ones. Arrays have a leading axis: the examples, or 1 if shared."""

    def __init__(
        self, given: Sequence[Node], wanted: Sequence[Node], library: Library | None = None
    ) -> None:
        order = in_order(wanted, stop_at=given)
        slots = {node: slot for slot, node in enumerate([*given, *order])}
        function_for, self._broadcast = library or _NUMPY
        self._blank = [value_of(node)[None] if node.op is constant else None for node in order]
        self._wanted = [slots[node] for node in wanted]
        self._steps = [
            (None if n.op is spread else function_for(n), [slots[s] for s in n.inputs], slots[n])
            for n in order
            if n.op is not constant
        ]

    def __call__(self, given: Sequence[Array], examples: int = 1) -> list[Array]:
        values: list[Array] = [*given, *self._blank]  # type: ignore[list-item]
        for function, sources, slot in self._steps:
            if function is None:
                shared = values[sources[0]]
                values[slot] = self._broadcast(shared, (examples, *shared.shape[1:]))
            else:
                values[slot] = function(*[values[source] for source in sources])
        return [values[slot] for slot in self._wanted]


@np.errstate(all="ignore")
def evaluate(wanted: Sequence[Node], given: Mapping[Node, Array]) -> list[Array]:
    """The values of nodes, once. Only per-example arrays have a leading axis."""
    examples = max([len(value) for node, value in given.items() if node.per_example], default=1)
    arrays = [np.asarray(v if n.per_example else [v], n.dtype) for n, v in given.items()]
    results = Interpreter(list(given), wanted)(arrays, examples)
    return [v if node.per_example else v[0] for node, v in zip(wanted, results, strict=True)]
