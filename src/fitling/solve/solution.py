"""What a solver returns."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fitling.graph.node import Array
from fitling.solve.curvature import Curvature
from fitling.solve.misfit import Misfit
from fitling.solve.plan import Plan


class Status(enum.StrEnum):
    """How a fit ended. Model files hold a status by its position, so new ones go last."""

    CONVERGED = "converged"
    UNDETERMINED = "undetermined"
    NOT_CONVERGED = "not converged"
    NOT_FINITE = "not finite"
    TOO_FEW_POINTS = "too few points"
    NO_POINTS = "no points"
    BAD_SIGMA_OR_WEIGHT = "bad sigma or weight"
    STUCK = "stuck"
    RISING = "loss rose"
    ROUNDING = "lost to rounding"
    POOR = "poor"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    RUNNING = "running"


def statuses_of(count: int, status: Status) -> Array:
    return np.full(count, status, f"U{max(map(len, Status))}")


def is_converged(statuses: Array) -> Array:
    return (statuses == Status.CONVERGED) | (statuses == Status.UNDETERMINED)


def history_of(losses: Sequence[float] | Array, updates: Array | None = None) -> dict[str, Array]:
    epochs = np.arange(1, len(losses) + 1)
    return {
        "update": epochs.copy() if updates is None else updates,
        "epoch": epochs,
        "loss": np.asarray(losses, float),
        "validation": np.full(len(losses), np.nan),
    }


@dataclass
class Solution:
    """The arrays have a row for each group."""

    thetas: Array
    losses: Array
    statuses: Array
    engine: str
    history: dict[str, Array] = field(default_factory=lambda: history_of([]))
    path: Array | None = None
    """For a small model, θ at moments along the way."""
    plan: Plan = field(default_factory=Plan)
    curvature: Curvature | None = None
    misfit: Misfit = field(default_factory=Misfit)
    rival: Array | None = None
    """Another curve's θ, which fits about as well."""
    twin: Array | None = None
    """Another θ that gives the very same curve."""
    spare: int | None = None
    """The position in θ of the amplitude of a term that the others could do without."""
    left_the_start: bool = False
    """Whether the given start led astray, and a search did better."""
    kept_the_start: bool = False
    """Whether training ended worse than it began, so that the start was returned."""
    beats_constant: bool = True

    @property
    def status(self) -> Status:
        return Status(self.statuses[0])

    def finished(self) -> Solution:
        """For callers that have no way to say that a θ is only the one reached so far."""
        if self.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        return self
