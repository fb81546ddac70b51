"""What a method of training is told, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fitling.engines import Hardware
from fitling.graph.node import Array

Progress = Callable[[int, int, float], None]
"""Told the updates done, the updates planned, and the latest loss."""

INTERRUPTED = "Interrupted. This is the θ reached so far."


class Store(Protocol):
    """A place that keeps one record safe."""

    def load(self) -> Mapping[str, Any] | None: ...

    def save(self, record: Mapping[str, Any]) -> None: ...


@dataclass(frozen=True)
class Controls:
    hardware: Hardware = field(default_factory=Hardware)
    seed: int = 0
    progress: Progress = lambda done, planned, loss: None
    checkpoint: Store | None = None

    def locally(self) -> Controls:
        """For small jobs, which are not worth sending to a cluster."""
        return replace(self, hardware=replace(self.hardware, client=None))

    def on(self, engine: str) -> Controls:
        return replace(self, hardware=replace(self.hardware, engine=engine))


@dataclass
class Uncertainty:
    spread: Array
    """A square root of the covariance, over the directions in θ that the data determine."""
    blind_directions: Array
    """Those that they do not, one in each row."""
    noise_variance: float
    """Of an observation whose weight and sigma are 1."""
    degrees_of_freedom: float
    """Infinite where the noise is known rather than estimated."""
    undetermined: Array

    @property
    def covariance(self) -> Array:
        return self.spread.T @ self.spread

    @property
    def full_covariance(self) -> Array:
        """With infinite rows and columns for the undetermined parameters."""
        return np.where(self.undetermined | self.undetermined[:, None], np.inf, self.covariance)

    @classmethod
    def of_covariance(cls, covariance: Array, noise_variance: float, freedom: float) -> Uncertainty:
        undetermined = ~np.isfinite(np.diagonal(covariance))
        finite = np.where(np.isfinite(covariance), covariance, 0)
        errors = np.sqrt(np.diagonal(finite))
        units = np.where(errors > 0, errors, 1)
        sizes, directions = np.linalg.eigh(finite / units / units[:, None])
        spread = (directions * np.sqrt(np.maximum(sizes, 0))).T * errors
        return cls(spread, np.eye(len(errors))[undetermined], noise_variance, freedom, undetermined)


@dataclass
class Outcome:
    theta: list[Array]
    loss: float
    history: dict[str, Array]
    converged: bool
    message: str
    engine: str
    notes: list[str] = field(default_factory=list)
    uncertainty: Uncertainty | None = None
    path: Array | None = None
    """For a small model, θ as a vector at moments along the way."""
    rival: Array | None = None
    """θ as a vector, for another curve that fits about as well."""
    twin: Array | None = None
    """θ as a vector, with other values that give the very same curve."""


def history_of(losses: Array, updates: Array | None = None) -> dict[str, Array]:
    epochs = np.arange(1, len(losses) + 1)
    return {
        "update": epochs.copy() if updates is None else updates,
        "epoch": epochs,
        "loss": np.asarray(losses, float),
        "validation": np.full(len(losses), np.nan),
    }
