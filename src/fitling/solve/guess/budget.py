"""What a search may spend on a function that is called as it is. Others count no calls."""

from __future__ import annotations

from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.misfit import misfits
from fitling.solve.plan import Plan
from fitling.solve.runtime import Runtime

_CALLS_FOR_EACH_PARAMETER = 8000
_CANDIDATES_FOR_EACH_PARAMETER = 80
_PATIENCE = 25
"""A candidate whose call takes this many times the usual is given up."""


class Budget:
    def __init__(self, problem: DataProblem, runtime: Runtime, is_limited: bool = True) -> None:
        self._problem, self._runtime = problem, runtime
        self._calls = problem.model.calls if is_limited else None
        self._first, self._most = self._count, _CALLS_FOR_EACH_PARAMETER * problem.size
        self._least_loss, self._passes = float("inf"), 0

    def __enter__(self) -> None:
        if self._calls:
            self._patience, self._calls.watchdog.patience = self._calls.watchdog.patience, _PATIENCE

    def __exit__(self, *error: object) -> None:
        if self._calls:
            self._calls.watchdog.patience = self._patience

    @property
    def _count(self) -> int:
        return self._calls.count if self._calls else 0

    @property
    def is_spent(self) -> bool:
        return self._count - self._first >= self._most

    def candidates(self, otherwise: int) -> int:
        """For the next pass. Each has more than the last, since an easy problem needs few."""
        if not self._calls:
            return otherwise
        self._passes += 1
        nonlinear = self._problem.size - sum(p.size for p in self._calls.linear or ())
        return _CANDIDATES_FOR_EACH_PARAMETER * max(nonlinear, 1) * min(self._passes, 2) ** 2

    def calls_for_more(self, best: Array, is_confirmed: bool) -> bool:
        """Whether to make another pass. The first is too small to settle any doubt."""
        if not self._calls or self.is_spent:
            return False
        is_poor = not len(best) or misfits(self._problem, best, Plan(), self._runtime)[0] > 0
        return (is_poor or not is_confirmed) if self._passes == 1 else is_poor and not is_confirmed

    def note(self, summed_loss: float) -> None:
        if self._calls:
            self._least_loss = min(self._least_loss, summed_loss / self._problem.divisor)
            self._runtime.report(
                min(self._count - self._first, self._most), self._most, self._least_loss
            )
