"""One update as a graph: the gradient of a batch's loss, and an optimizer's rule for it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.engines.loop import BATCH_ROWS, Loop
from fitling.errors import FitlingError
from fitling.graph.derivatives import gradients
from fitling.graph.node import FLOAT64, Array, Node, placeholder
from fitling.graph.traced import Traced, converted, lift
from fitling.graph.tracing import record
from fitling.graph.views import broadcast
from fitling.losses.problem import LOSS_SUM, Problem, summed
from fitling.models.chance import NOISE_KEY
from fitling.training.optimizers import Optimizer

UPDATES_DONE = placeholder("updates done", (), FLOAT64)


@dataclass(frozen=True)
class Rule:
    """How one parameter moves. The optimizer sees the parameter divided by its scale."""

    optimizer: Optimizer
    scale: Any = 1.0


def _mapped(function: Callable[[Any], Any], state: Any) -> Any:
    """An optimizer's state, with the function applied to each array in it."""
    if isinstance(state, dict):
        return {key: _mapped(function, state[key]) for key in sorted(state)}
    if isinstance(state, list | tuple):
        items = [_mapped(function, item) for item in state]
        return type(state)(*items) if hasattr(state, "_fields") else type(state)(items)
    return None if state is None else function(state)


def leaves_of(state: Any) -> list[Any]:
    leaves: list[Any] = []
    _mapped(leaves.append, state)
    return leaves


class UpdateGraph:
    def __init__(
        self, problem: Problem, rules: Sequence[Rule], theta: Sequence[Array], loss_scale: float
    ) -> None:
        self.rules, term = rules, problem.training_term
        share = (
            1 / Traced(BATCH_ROWS) if problem.is_mean else lift(1, Traced(BATCH_ROWS))
        ) / loss_scale
        slopes = gradients(term, problem.parameters, converted(share, term.dtype).node)
        self.slots: list[list[Node]] = []
        changes = [(UPDATES_DONE, (Traced(UPDATES_DONE) + 1).node), (LOSS_SUM, summed(term))]
        changes.append((NOISE_KEY, (Traced(NOISE_KEY) + 1).node))
        for parameter, slope, rule, value in zip(
            problem.parameters, slopes, rules, theta, strict=True
        ):
            slots, (moved, *new_slots) = _traced_rule(
                parameter, slope, rule, value, once=bool(self.slots)
            )
            if parameter in problem.bounds:
                moved = Traced(moved).clip(*problem.bounds[parameter]).node
            self.slots.append(slots)
            changes += [(parameter, moved), *zip(slots, new_slots, strict=True)]
        self.loop = Loop(
            problem.columns, tuple(old for old, _ in changes), tuple(changes), logged=LOSS_SUM
        )

    def first_slots(self, theta: Sequence[Array]) -> dict[Node, Any]:
        """The optimizers' state before the first update."""
        states = [
            rule.optimizer.init(p / rule.scale) for rule, p in zip(self.rules, theta, strict=True)
        ]
        return dict(zip(itertools.chain(*self.slots), leaves_of(states), strict=True))


def _traced_rule(
    parameter: Node, slope: Node, rule: Rule, value: Array, once: bool
) -> tuple[list[Node], list[Node]]:
    """Placeholders for the optimizer's state, and the new values of the parameter and of those."""
    state, p = rule.optimizer.init(value / rule.scale), Traced(parameter)
    step = converted(Traced(UPDATES_DONE) + 1, parameter.dtype)
    shapes = [np.shape(leaf) for leaf in leaves_of(state)]

    def run() -> list[Node]:
        unused = iter(slots)
        traced_state = _mapped(lambda _: Traced(next(unused)), state)
        result = rule.optimizer.update(
            p / rule.scale, Traced(slope) * rule.scale, traced_state, step
        )
        if (
            not isinstance(result, tuple | list)
            or len(result) != 2
            or len(leaves_of(result[1])) != len(slots)
        ):
            raise FitlingError(
                "An optimizer's update returns (p, state), with a state like init's."
            )
        values = [lift(result[0], p) * rule.scale, *leaves_of(result[1])]
        return [converted(lift(new, p), parameter.dtype).node for new in values]

    # A state that starts as the number 0 may grow into an array, so shapes settle in a second pass.
    for _ in range(3):
        name = parameter.attrs[0]
        slots = [placeholder(f"{name} state {k}", s, parameter.dtype) for k, s in enumerate(shapes)]
        new = record(run, rule.optimizer.update, once)
        grown = [
            np.broadcast_shapes(old, node.shape) for old, node in zip(shapes, new[1:], strict=True)
        ]
        if grown == shapes:
            break
        shapes = grown
    return slots, [
        broadcast(node, old.shape) for node, old in zip(new, [parameter, *slots], strict=True)
    ]
