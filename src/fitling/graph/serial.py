"""A graph as plain lists and arrays. It is read back through the primitives' own checks."""

from __future__ import annotations

import copyreg
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import (
    BOOL,
    BYTE,
    FLOAT32,
    FLOAT64,
    INT32,
    MOST_ELEMENTS,
    PRIMITIVES,
    Node,
    constant,
    in_order,
    placeholder,
    value_of,
)
from fitling.graph.recurrence import Body, scan, scan_result
from fitling.graph.special import scipy_primitive

_TYPES = {dtype.name: dtype for dtype in (BOOL, BYTE, INT32, FLOAT32, FLOAT64)}
_TEXTS = {"name", "combine"}
_FLAGS = {"per_example", "over_examples", "reverse"}


def to_record(outputs: Sequence[Node]) -> dict[str, Any]:
    number = {node: k for k, node in enumerate(in_order(outputs))}
    nodes: list[Any] = []
    for node in number:
        if node.op is constant:
            nodes.append(value_of(node))
            continue
        attrs = map(_plain, node.attrs)
        named = dict(zip(node.op.attributes, attrs, strict=True))
        nodes.append([node.op.name, [number[source] for source in node.inputs], named])
    return {"nodes": nodes, "outputs": [number[node] for node in outputs]}


def _plain(value: Any) -> Any:
    if isinstance(value, Body):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {
            "counts": list(map(len, parts)),
            "graph": to_record([n for part in parts for n in part]),
        }
    return value.name if isinstance(value, np.dtype) else value


def from_record(record: Mapping[str, Any]) -> list[Node]:
    nodes: list[Node] = []
    for entry in record["nodes"]:
        if isinstance(entry, np.ndarray):
            nodes.append(constant(entry, _TYPES[entry.dtype.name]))
            continue
        name, sources, attrs = entry
        if (op := PRIMITIVES.get(name) or scipy_primitive(name)) is constant or set(attrs) != set(
            op.attributes
        ):
            raise FitlingError(f"{name} has the wrong attributes")
        checked = {key: _attribute(key, value) for key, value in attrs.items()}
        if op is not scan_result and any(nodes[source].op is scan for source in sources):
            raise FitlingError("a scan is read as an array")
        nodes.append(op(*(nodes[source] for source in sources), **checked))
    if any(nodes[output].op is scan for output in record["outputs"]):
        raise FitlingError("a scan is read as an array")
    return [nodes[output] for output in record["outputs"]]


def node_from_record(record: Mapping[str, Any]) -> Node:
    return from_record(record)[0]


# A node pickles as the graph that makes it, and so comes back as one with any equal node.
copyreg.pickle(Node, lambda node: (node_from_record, (to_record([node]),)))


def _attribute(key: str, value: Any) -> Any:
    if key == "dtype":
        return _TYPES[value]
    if key == "body":
        nodes = iter(from_record(value["graph"]))
        return Body(*(tuple(itertools.islice(nodes, count)) for count in value["counts"]))
    if key in _TEXTS or key in _FLAGS:
        return str(value) if key in _TEXTS else bool(value)
    if isinstance(value, list | tuple):
        return tuple(_attribute(key, item) for item in value)
    if type(value) is not int or abs(value) > MOST_ELEMENTS:
        raise FitlingError(f"{key} holds {value!r:.40}")
    return value


def check_closed(outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
    """Checks that a prediction needs only these inputs, one example, and bounded memory."""
    nodes = in_order(outputs, stop_at=inputs)
    if any(node.op is placeholder or node.op.sums_examples(node) for node in nodes):
        raise FitlingError("the graph depends on values that the file does not hold")
    if sum(node.size for node in [*nodes, *inputs]) > 4 * MOST_ELEMENTS:
        raise FitlingError("the graph's arrays are too large")
