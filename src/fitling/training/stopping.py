"""Early stopping: keep the θ that did best on validation rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fitling.graph.node import Array
from fitling.losses.problem import Meter


class EarlyStopping:
    """Watches several descents at once. Each parameter has a leading axis with one entry for each."""

    def __init__(self, meter: Meter, patience: float, thetas: Sequence[Array]) -> None:
        self.meter, self.patience = meter, patience
        self.best = [values.copy() for values in thetas]
        self.checks: dict[int, Array] = {}
        """The validation losses, by epoch."""
        self.least = np.full(len(thetas[0]), np.inf)
        self.best_check = np.zeros(len(thetas[0]), int)

    def check(self, epoch: int, thetas: Sequence[Array]) -> bool:
        """Takes note of this epoch, and says whether to stop."""
        losses = self.meter.losses(thetas)
        better = (losses < self.least) | (not self.checks)
        for kept, values in zip(self.best, thetas, strict=True):
            kept[better] = values[better]
        self.checks[epoch] = losses
        self.least[better], self.best_check[better] = (
            np.nan_to_num(losses[better], nan=np.inf),
            len(self.checks),
        )
        # A run that took long to reach its best is given longer to do better.
        waited = len(self.checks) - self.best_check
        return bool((waited >= np.maximum(self.patience, self.best_check / 2)).all())
