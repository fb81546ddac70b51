"""One update as a graph: the gradient of a batch's loss, and an optimizer's rule for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fitling.engines.loop import BATCH_ROWS, Loop
from fitling.errors import FitlingError
from fitling.graph.derivatives import gradients
from fitling.graph.node import FLOAT64, Array, Node, placeholder
from fitling.graph.traced import Tensor, Traced, converted, lift
from fitling.graph.tracing import record
from fitling.graph.views import broadcast
from fitling.losses.evaluator import LOSS_SUM, summed
from fitling.losses.problem import DataProblem, Problem
from fitling.models.chance import NOISE_KEY
from fitling.solve.optimizers import Optimizer, OptimizerState

UPDATES_DONE = placeholder("updates done", (), FLOAT64)


def _mapped(function: Callable[[Tensor], object], state: OptimizerState) -> OptimizerState:
    """An optimizer's state, with the function applied to each array in it."""
    if isinstance(state, dict):
        return {key: _mapped(function, state[key]) for key in sorted(state)}
    if isinstance(state, list | tuple):
        items = [_mapped(function, item) for item in state]
        return type(state)(*items) if hasattr(state, "_fields") else type(state)(items)
    return None if state is None else function(state)


def leaves_of(state: OptimizerState) -> list[Tensor]:
    leaves: list[Tensor] = []
    _mapped(leaves.append, state)
    return leaves


class UpdateGraph:
    """There is an optimizer for each parameter."""

    def __init__(
        self, problem: Problem, optimizers: list[Optimizer], theta: list[Array], loss_scale: float
    ) -> None:
        self.optimizers, term, rows = (
            optimizers,
            problem.penalized(problem.training_term),
            Traced(BATCH_ROWS),
        )
        is_mean = isinstance(problem, DataProblem) and not problem.loss.is_sum
        share = converted((1 / rows if is_mean else lift(1, rows)) / loss_scale, term.dtype)
        slopes = gradients(term, problem.parameters, share.node)
        if most := optimizers[0].clip:
            slopes = _clipped(slopes, most)
        self.parameters, self.slots = problem.parameters, list[Node]()
        changes = [(UPDATES_DONE, (Traced(UPDATES_DONE) + 1).node), (LOSS_SUM, summed(term))]
        changes.append((NOISE_KEY, (Traced(NOISE_KEY) + 1).node))
        details = zip(problem.parameters, slopes, optimizers, theta, strict=True)
        for k, (parameter, slope, rule, value) in enumerate(details):
            slots, (moved, *new_slots) = _traced_update(parameter, slope, rule, value, once=k > 0)
            if parameter in problem.bounds:
                moved = Traced(moved).clip(*problem.bounds[parameter]).node
            self.slots += slots
            changes += [(parameter, moved), *zip(slots, new_slots, strict=True)]
        self.loop = Loop(problem.columns, tuple(dict(changes)), tuple(changes), logged=LOSS_SUM)

    def first_state(self, theta: Sequence[Array]) -> Iterator[tuple[Node, Array]]:
        """θ and the optimizers' state, before the first update."""
        states = [optimizer.init(p) for optimizer, p in zip(self.optimizers, theta, strict=True)]
        return zip([*self.parameters, *self.slots], [*theta, *leaves_of(states)], strict=True)


def _clipped(slopes: Sequence[Node], most: float) -> list[Node]:
    # The squares of an exploding gradient would overflow float32.
    norm = np.sqrt(sum(np.sum(converted(Traced(slope), FLOAT64) ** 2) for slope in slopes))
    share = most / np.maximum(norm, most)
    return [(Traced(slope) * converted(share, slope.dtype)).node for slope in slopes]


def _traced_update(
    parameter: Node, slope: Node, optimizer: Optimizer, value: Array, once: bool
) -> tuple[list[Node], list[Node]]:
    """Placeholders for the optimizer's state, and the new values of the parameter and of those."""
    state, p = optimizer.init(value), Traced(parameter)
    step = converted(Traced(UPDATES_DONE) + 1, parameter.dtype)
    shapes = [np.shape(leaf) for leaf in leaves_of(state)]

    def run() -> list[Node]:
        unused = iter(slots)
        traced_state = _mapped(lambda _: Traced(next(unused)), state)
        result = optimizer.update(Traced(parameter), Traced(slope), traced_state, step)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not is_pair or len(leaves_of(result[1])) != len(slots):
            raise FitlingError(
                "An optimizer's update returns (p, state), with a state like init's."
            )
        values = [result[0], *leaves_of(result[1])]
        return [converted(lift(new, p), parameter.dtype).node for new in values]

    # A state that starts as the number 0 may grow into an array, so shapes settle in a second pass.
    for _ in range(3):
        name = parameter.attrs[0]
        slots = [placeholder(f"{name} state {k}", s, parameter.dtype) for k, s in enumerate(shapes)]
        new = record(run, optimizer.update, once)
        grown = list(map(np.broadcast_shapes, shapes, (node.shape for node in new[1:])))
        if grown == shapes:
            break
        shapes = grown
    return slots, list(map(broadcast, new, (old.shape for old in (parameter, *slots))))
