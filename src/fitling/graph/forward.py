"""Forward-mode derivatives, for where a few parameters move many outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from fitling.graph import elementwise as ew
from fitling.graph.derivatives import added_up, slopes_of, times
from fitling.graph.node import Node, in_order, substitute
from fitling.graph.recurrence import Nodes, scan, scan_result, scanned, zeros_like
from fitling.graph.views import broadcast


def push_forward(
    outputs: Sequence[Node], seeds: Mapping[Node, Node], stop_at: Iterable[Node] = ()
) -> list[Node]:
    """The tangents of the outputs, given those of some inputs."""
    tangents, of_results = dict(seeds), dict[Node, list[Node]]()
    for node in in_order(outputs, stop_at=[*seeds, *stop_at]):
        moved = {k: tangents[source] for k, source in enumerate(node.inputs) if source in tangents}
        if node.op is scan and moved:
            of_results[node] = _through_scan(node, moved)
        elif node.dtype.kind != "f":
            continue
        elif node.op is scan_result and node.inputs[0] in of_results:
            tangents[node] = of_results[node.inputs[0]][node.attrs[0]]
        elif moved and (parts := [part for part in _parts(node, moved) if part is not None]):
            tangents[node] = broadcast(added_up(parts), node.shape)
    return [tangents.get(node) or zeros_like(node) for node in outputs]


def _parts(node: Node, moved: Mapping[int, Node]) -> list[Node | None]:
    if not isinstance(node.op, ew.Elementwise):
        return [node.op.pushforward(node, tangent, k) for k, tangent in moved.items()]
    slopes = slopes_of(node)
    return [
        times(ew.cast(tangent, node.dtype), own)
        for k, tangent in moved.items()
        if (own := slopes[k])
    ]


def _through_scan(loop: Node, moved: Mapping[int, Node]) -> list[Node]:
    """The same scan, carrying tangents beside its values."""
    body, reverse = loop.attrs
    count, own = len(body.carried), len(body.carried) + len(body.sliced)
    sliced = [k for k in moved if count <= k < own]

    def step(carried: Nodes, slices: Nodes) -> tuple[list[Node], list[Node], list[Node]]:
        values = [*carried[:count], *slices[: own - count], *loop.inputs[own:]]
        seeds = {values[k]: tangent for k, tangent in moved.items() if k >= own}
        seeds |= dict(zip(values, carried[count:], strict=False))
        seeds |= {values[k]: s for k, s in zip(sliced, slices[own - count :], strict=True)}
        made = substitute(body.outputs, dict(zip(body.placeholders, values, strict=True)))
        changes = push_forward(made, seeds, stop_at=values)
        return [*made[:count], *changes[:count]], changes[count:], []

    starts = loop.inputs[:count]
    changes = [moved.get(k) or zeros_like(start) for k, start in enumerate(starts)]
    arrays = [*loop.inputs[count:own], *(moved[k] for k in sliced)]
    return scanned(step, [*starts, *changes], arrays, reverse)[count:]
