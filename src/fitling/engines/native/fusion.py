"""Which nodes are computed together, in one loop nest, and in what order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from fitling.graph.elementwise import Elementwise
from fitling.graph.node import Node, Shape
from fitling.graph.reductions import contract, reduce
from fitling.graph.transcendental import is_costly
from fitling.graph.views import View, detach, reshape, squeezed

_COSTLY_WEIGHT = 25
_MOST_WEIGHT = 400
"""LLVM's time grows faster than the length of a block of code."""
_MOST_WEIGHT_AFTER_A_SUM = 12
"""What follows a sum is written out once for each register that the sum fills."""


@dataclass(eq=False)
class Group:
    """Elementwise nodes of one shape, perhaps after a node of another kind, the anchor."""

    anchor: Node | None
    domain: tuple[Shape, bool] | None
    """The shape, and whether it is per example. None if nothing more can join."""
    members: list[Node] = field(default_factory=list)
    weight: int = 0

    @property
    def nodes(self) -> list[Node]:
        return [self.anchor, *self.members] if self.anchor else self.members

    def has_room_for(self, weight: int) -> bool:
        return self.weight + weight <= (_MOST_WEIGHT_AFTER_A_SUM if self.anchor else _MOST_WEIGHT)


def is_alias(node: Node) -> bool:
    """Whether the node is its input's memory under other strides. Some reshapes need a copy."""
    if node.op is reshape:
        return reshape.splits(node)
    return isinstance(node.op, View)


def owner(node: Node) -> Node:
    """The node whose memory this one lies in."""
    while is_alias(node):
        node = node.inputs[0]
    return node


def plain(node: Node) -> Node:
    """The node without those views that leave every element where it is."""
    while node.op in (reshape, detach) and domain_of(node) == domain_of(node.inputs[0]):
        node = node.inputs[0]
    return node


def domain_of(node: Node) -> tuple[Shape, bool]:
    return squeezed(node.shape), node.per_example


def fuse(order: Iterable[Node], merges_totals: bool) -> list[Group]:
    """Groups a stage's nodes. After the examples, a total is a sum of parts, which fuses freely."""
    groups: list[Group] = []
    home: dict[Node, Group] = {}
    for node in _settings_first(order):
        if not node.inputs or is_alias(node):
            continue
        is_total = node.op.sums_examples(node)
        if isinstance(node.op, Elementwise) or (is_total and merges_totals):
            weight = _COSTLY_WEIGHT if is_costly(node) else 1
            group = _group_for(node, weight, groups, home)
            group.members.append(node)
            group.weight += weight
        else:
            takes_followers = node.op in (contract, reduce) and node.per_example
            group = Group(node, domain_of(node) if takes_followers else None)
            groups.append(group)
        home[node] = group
    return groups


def _settings_first(order: Iterable[Node]) -> list[Node]:
    """Moves forward the work on lone numbers, such as rates, so that it splits no array's loop."""
    settings: dict[Node, None] = {}
    others: dict[Node, None] = {}
    for node in order:
        is_setting = node.size == 1 and not node.per_example and not node.op.sums_examples(node)
        (settings if is_setting and others.keys().isdisjoint(node.inputs) else others)[node] = None
    return [*settings, *others]


def _group_for(node: Node, weight: int, groups: list[Group], home: dict[Node, Group]) -> Group:
    """The latest group that the node can join. It must find its inputs there or earlier."""
    domain = domain_of(node)
    sources = [(plain(source), home.get(owner(source))) for source in node.inputs]
    needed = {group for _, group in sources}
    # Only an element at the very same position can be handed on in a register.
    must_end = {g for s, g in sources if is_alias(s) or domain_of(s) != domain}
    for group in reversed(groups):
        if group.domain == domain and group not in must_end and group.has_room_for(weight):
            return group
        if group in needed:
            break
    group = Group(None, domain)
    # A small side computation goes before the last group, which stays open for what needs both.
    last = groups[-1] if groups and groups[-1] not in needed else None
    is_aside = last and last.domain and last.nodes[0].size > node.size
    groups.insert(len(groups) - bool(is_aside), group)
    return group
