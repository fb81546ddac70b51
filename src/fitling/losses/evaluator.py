"""A problem's loss and gradient on all its rows, for a batch of θ."""

from __future__ import annotations

import functools

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import Loop, Task
from fitling.graph.derivatives import gradients
from fitling.graph.elementwise import cast
from fitling.graph.node import FLOAT64, Array, Node, placeholder
from fitling.graph.reductions import total
from fitling.losses.problem import Problem

LOSS_SUM = placeholder("loss sum", (), FLOAT64)


def summed(term: Node) -> Node:
    """The loss over a batch, in float64."""
    wide = cast(term, FLOAT64)
    return total(wide) if wide.per_example else wide


class Evaluator:
    """Where the problem has groups, the batch has one θ for each."""

    def __init__(
        self, problem: Problem, hardware: Hardware, calls: int = 1, with_gradient: bool = False
    ) -> None:
        self._problem = problem
        self._slopes = [
            placeholder(f"slope {k}", p.shape, p.dtype)
            for k, p in enumerate(problem.parameters if with_gradient else ())
        ]
        term = problem.penalized(problem.term)
        found = gradients(term, problem.parameters) if with_gradient else []
        changes = ((LOSS_SUM, summed(term)), *zip(self._slopes, found, strict=True))
        loop = Loop(problem.columns, (*problem.parameters, LOSS_SUM, *self._slopes), changes)
        self.runner = hardware.runner(loop, problem.rows, calls)
        self._new_state = functools.cache(self.runner.new_state)

    def losses(self, thetas: Array) -> Array:
        problem, state = self._problem, self._new_state(len(thetas))
        for parameter, values in problem.values_of(thetas).items():
            state[parameter] = values
        self.runner.run(state, Task(problem.arrays, spans=problem.spans))
        return state[LOSS_SUM] / problem.divisor

    def loss(self, theta: Array) -> float:
        return float(self.losses(np.atleast_2d(theta))[0])

    def loss_and_gradient(self, theta: Array) -> tuple[float, Array]:
        loss, state = self.loss(theta), self._new_state(1)
        return loss, self._problem.flattened(
            [state[s] for s in self._slopes]
        ) / self._problem.divisor
