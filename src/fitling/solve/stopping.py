"""Early stopping: keep the θ that did best on validation rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitling.graph.node import Array
from fitling.losses.evaluator import Evaluator


class EarlyStopping:
    """Watches several descents at once. Each parameter has a leading axis of descents."""

    def __init__(
        self, evaluator: Evaluator, patience: float, thetas: Sequence[Array], averaging: float = 0
    ) -> None:
        self.evaluator, self.patience, self.averaging = evaluator, patience, averaging
        self.average = [values.copy() for values in thetas]
        self.best = [values.copy() for values in thetas]
        self.checks: dict[int, Array] = {}
        """The validation losses, by epoch."""
        self.least = np.full(len(thetas[0]), np.inf)
        self.best_check = np.zeros(len(thetas[0]), int)

    def to_record(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("average", "best", "least", "best_check")}
        return arrays | {
            "epochs": list(self.checks),
            "losses": np.array(list(self.checks.values())),
        }

    def restore(self, record: Mapping[str, Any]) -> None:
        self.average, self.best = (
            [values.copy() for values in record[name]] for name in ("average", "best")
        )
        self.least, self.best_check = record["least"].copy(), record["best_check"].copy()
        self.checks = dict(zip(record["epochs"], record["losses"], strict=True))

    def check(self, epoch: int, thetas: Sequence[Array]) -> bool:
        """Takes note of this epoch, and says whether to stop."""
        kept = min(self.averaging, len(self.checks) / (len(self.checks) + 3))
        thetas = self.average = (
            [kept * old + (1 - kept) * new for old, new in zip(self.average, thetas, strict=True)]
            if kept
            else [v.copy() for v in thetas]
        )
        losses = self.evaluator.losses(thetas)
        better = (losses < self.least) | (not self.checks)
        for best, values in zip(self.best, thetas, strict=True):
            best[better] = values[better]
        self.checks[epoch] = losses
        self.least[better], self.best_check[better] = (
            np.nan_to_num(losses[better], nan=np.inf),
            len(self.checks),
        )
        # A run that took long to reach its best is given longer to do better.
        waited = len(self.checks) - self.best_check
        return bool((waited >= np.maximum(self.patience, self.best_check / 2)).all())
