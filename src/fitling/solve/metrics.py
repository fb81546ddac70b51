"""Measures that a user watches beside the loss."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.criterion import Criterion
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem, Problem
from fitling.solve.request import Metric
from fitling.solve.solution import history_of

_MOST_ROWS_MEASURED = 10_000


class Metrics:
    """On the training rows, or a fixed sample of those, and on all the validation rows."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        training: Problem,
        validation: Problem | None,
        hardware: Hardware,
    ) -> None:
        self._hardware, self._named = replace(hardware, client=None), _named(metrics)
        self._parts: dict[str, DataProblem] = {}
        if metrics and isinstance(training, DataProblem):
            self._parts[""] = training.sample(_MOST_ROWS_MEASURED)
        if metrics and isinstance(validation, DataProblem):
            self._parts["validation_"] = validation
        self._losses = {
            prefix + name: Evaluator(replace(part, loss=metric).on(part.data), self._hardware)
            for prefix, part in self._parts.items()
            for name, metric in self._named.items()
            if isinstance(metric, Criterion)
        }

    @property
    def names(self) -> list[str]:
        return [prefix + name for name in self._named for prefix in self._parts]

    def at(self, thetas: Array) -> dict[str, float]:
        found = {name: evaluator.loss(thetas) for name, evaluator in self._losses.items()}
        functions = {name: f for name, f in self._named.items() if not isinstance(f, Criterion)}
        for prefix, part in self._parts.items() if functions else ():
            outputs = part.predictions(thetas, self._hardware)
            y = part.data.y
            are_labels = part.loss.targets == "classes" and np.array_equal(y, np.trunc(y))
            for name, function in functions.items():
                own = y.astype(int if are_labels else y.dtype)
                found[prefix + name] = _measured(name, function, outputs.copy(), own)
        return {name: found[name] for name in self.names}


def _named(metrics: Sequence[Metric]) -> Mapping[str, Metric]:
    named: dict[str, Metric] = {}
    for number, metric in enumerate(metrics, 1):
        name = metric.name if isinstance(metric, Criterion) else getattr(metric, "__name__", "")
        is_taken = name in ("", "<lambda>", *named, *history_of([]))
        named[f"metric {number}" if is_taken else name] = metric
    return named


def _measured(name: str, function: Callable[..., object], outputs: Array, y: Array) -> float:
    value = np.asarray(function(outputs, y))
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise FitlingError(
            f"A metric takes all the outputs and y, and returns one number, but {name} gave "
            f"{value!r:.60}."
        )
    return float(value.item())
