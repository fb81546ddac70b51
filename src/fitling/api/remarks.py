"""What a result should tell its reader beyond the numbers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import Problem
from fitling.training.outcome import Outcome

_MOST_NAMED = 8


def _listed(items: list[str] | Array) -> str:
    return ", ".join(items[:_MOST_NAMED]) + ", ..." * (len(items) > _MOST_NAMED)


def remarks(problem: Problem, outcome: Outcome) -> Iterator[str]:
    yield from outcome.notes
    undetermined = outcome.uncertainty.undetermined if outcome.uncertainty else np.zeros(1, bool)
    if not (
        undetermined.any()
        or problem.bounds
        or outcome.rival is not None
        or outcome.twin is not None
    ):
        return
    names, theta = np.array(problem.element_names()), problem.flattened(outcome.theta)
    if outcome.uncertainty and outcome.uncertainty.noise_variance == np.inf:
        yield "With as many parameters as points, the standard errors are undetermined."
    elif undetermined.any():
        yield f"Undetermined: {_listed(names[undetermined])}. Other values fit just as well."
    for side, limit in zip(("lower", "upper"), problem.limits(), strict=True):
        if (is_active := theta == limit).any():
            yield f"At the {side} bound: {_listed(names[is_active])}."

    def differences(other: Array) -> str:
        changed = np.flatnonzero(abs(other - theta) > 0.01 * abs(theta))
        return _listed([f"{names[k]} = {other[k]:.5g}" for k in changed])

    if outcome.rival is not None and differences(outcome.rival):
        yield f"A rival optimum, another curve, fits about as well: {differences(outcome.rival)}."
    elif outcome.twin is not None and not undetermined.any() and differences(outcome.twin):
        yield f"Another optimum gives the very same curve: {differences(outcome.twin)}."
