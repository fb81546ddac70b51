"""What a caller asks of a fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fitling.errors import FitlingError, check_count
from fitling.files.atomic import PathLike
from fitling.graph.node import Array, Node
from fitling.losses.criterion import Criterion
from fitling.losses.problem import DataProblem
from fitling.solve.optimizers import AnyOptimizer, Optimizer, adam, cosine_decay

Metric = Callable[[Array, Array], Any] | Criterion
"""A function of all the outputs and y, or a loss."""


@dataclass(frozen=True)
class Tuning:
    """The one recipe for networks: Adam, at a rate that rises briefly and falls along a cosine."""

    rate: float = 5e-3
    beta2: float = 0.99
    warmup: float = 1 / 50
    weight_decay: float = 0
    """It applies to matrices."""
    penalty: float = 0
    """The weight of θ² in one example's loss."""
    largest_batch: int = 256
    least_epochs: int = 3
    usual_epochs: int = 60
    most_epochs: int = 10**6
    least_updates: int = 6000
    most_examples: int = 2 * 10**7
    most_work: float = math.inf
    """In multiply-adds of the model alone, over all the epochs."""
    checks: int = 60
    """How often the held-out rows are scored. Training stops when half bring nothing better."""
    averaging: float = 0
    """Checks judge a running average of θ, of which this share lasts from one to the next."""
    first_sizes: Mapping[str, float] = field(default_factory=dict)
    """Beside He's, by parameter name."""

    def epochs_for(self, rows: int, updates_in_epoch: int, work: int) -> int:
        least = min(-(-self.least_updates // updates_in_epoch), self.most_epochs)
        usual = max(min(self.usual_epochs, self.most_examples // rows), least)
        return max(round(min(usual, self.most_work / (rows * work))), self.least_epochs)

    def optimizer_for(self, parameter: Node, updates: int) -> Optimizer:
        rate = cosine_decay(self.rate, updates, warmup=int(self.warmup * updates))
        plain = adam(rate, beta2=self.beta2, weight_decay=self.weight_decay * (parameter.ndim > 1))
        if not (pull := 2 * self.penalty):
            return plain
        return replace(plain, update=lambda p, g, *rest: plain.update(p, g + pull * p, *rest))


class Stream(NamedTuple):
    """Rows that outgrow memory: `load(k)` fills the problem's arrays with the kth piece."""

    pieces: int
    load: Callable[[int], None]


@dataclass(frozen=True)
class Request:
    """What the caller asked for. Whatever is None is Fitling's to choose."""

    optimizer: AnyOptimizer | None = None
    epochs: int | None = None
    updates: int | None = None
    batch_size: int | None = None
    checkpoint: PathLike | None = None
    validation: DataProblem | None = None
    absolute_sigma: bool = False
    is_block: bool = False
    trusts_start: bool = False
    """Whether any determined optimum near the start will do, as it does for SciPy."""
    tuning: Tuning | None = None
    """A caller that has its own has also scaled its data, and held out what it wants to."""
    stream: Stream | None = None
    metrics: Sequence[Metric] = ()
    callback: Callable[[Any], bool] | None = None
    """After each epoch it is given the solution so far, and says whether to stop."""

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, AnyOptimizer | None):
            raise FitlingError(
                f"{self.optimizer!r:.60} is not an optimizer. Call one, as in fl.adam(1e-3)."
            )
        for name in ("epochs", "updates", "batch_size"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        if not isinstance(self.metrics, list | tuple) or not all(map(callable, self.metrics)):
            raise FitlingError(
                "metrics is a list of functions f(outputs, y) or of losses, as in "
                f"[fl.accuracy], not {self.metrics!r:.60}."
            )
        if not (self.callback is None or callable(self.callback)):
            raise FitlingError(
                f"callback is a function of the fit so far, not {self.callback!r:.60}."
            )
        if self.epochs and self.updates:
            raise FitlingError("Give epochs or updates, not both.")
