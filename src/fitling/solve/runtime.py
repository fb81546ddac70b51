"""Where and how a solver runs. None of it changes what is being solved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fitling.engines import Hardware
from fitling.engines.cancellation import check_cancelled
from fitling.errors import check_count


@dataclass(frozen=True)
class Runtime:
    hardware: Hardware = field(default_factory=Hardware)
    seed: int = 0
    progress: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, least=0)

    def report(self, done: int, planned: int, loss: float, **metrics: float) -> None:
        check_cancelled()
        if self.progress:
            self.progress(done, planned, loss, **metrics)

    def aside(self) -> Runtime:
        """For a small job on the way, which is not worth a cluster or a progress bar."""
        return Runtime(replace(self.hardware, client=None), self.seed)
