"""Early stopping: keep the θ that did best on validation rows."""

from __future__ import annotations

import numpy as np

from fitling.files.records import Record
from fitling.graph.node import Array
from fitling.losses.evaluator import Evaluator
from fitling.solve.plan import Plan

_STATE = ("average", "best", "least", "best_check")


class EarlyStopping:
    """Watches several descents at once, with a row of θ for each."""

    def __init__(self, evaluator: Evaluator, plan: Plan, thetas: Array) -> None:
        self.evaluator, self.plan, self.average, self.best = evaluator, plan, thetas, thetas.copy()
        self.least, self.best_check = np.full(len(thetas), np.inf), np.zeros(len(thetas), int)
        self.checks: dict[int, Array] = {}
        """The validation losses, by epoch."""

    def to_record(self) -> Record:
        checks = {"epochs": list(self.checks), "losses": np.array(list(self.checks.values()))}
        return {name: getattr(self, name) for name in _STATE} | checks

    def restore(self, record: Record) -> None:
        vars(self).update({name: record[name].copy() for name in _STATE})
        self.checks = dict(zip(record["epochs"], record["losses"], strict=True))

    def check(self, epoch: int, thetas: Array) -> bool:
        """Takes note of this epoch, and says whether to stop."""
        kept = min(self.plan.tuning.averaging, len(self.checks) / (len(self.checks) + 3))
        self.average = kept * self.average + (1 - kept) * thetas if kept else thetas
        losses = self.evaluator.losses(self.average)
        better = (losses < self.least) | (not self.checks)
        self.checks[epoch] = losses
        self.best[better], self.best_check[better] = self.average[better], len(self.checks)
        self.least[better] = np.nan_to_num(losses[better], nan=np.inf)
        # A run that took long to reach its best is given longer to do better.
        waited = len(self.checks) - self.best_check
        return bool((waited >= np.maximum(self.plan.patience, self.best_check / 2)).all())
