"""`search` over hyperparameters, and `accuracy`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.result import Fit
from fitling.data.examples import check_indexes
from fitling.engines import Hardware
from fitling.engines.spreading import map_over
from fitling.errors import FitlingError, check_count
from fitling.graph.views import squeezed
from fitling.report import text

if TYPE_CHECKING:
    from distributed import Client

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    loss: float
    result: Any = None
    error: str | None = None
    """Why Fitling refused this trial, as it does when the loss diverges."""


class Trials(list[Trial]):
    """Every trial, in the order of the grid."""

    @property
    def best(self) -> Trial:
        return min(self, key=lambda trial: trial.loss)

    def __repr__(self) -> str:
        rows = [
            [*trial.settings.values(), "failed" if trial.error else text.figure(trial.loss)]
            for trial in sorted(self, key=lambda trial: trial.loss)
        ]
        return text.table([[*self[0].settings, "loss"], *rows], left=0)


def search(
    attempt: Callable[..., Fit | float],
    grid: Mapping[str, Any],
    trials: int | None = None,
    *,
    seed: int = 0,
    threads: int | None = None,
    client: Client | None = None,
) -> Trials:
    """Calls `attempt(**settings)` for every combination in the grid, or for `trials` random ones.

    Parameters
    ----------
    attempt : function
        It returns a loss, or a fit, whose best validation loss counts if it has one.
    grid : dict
        For each setting a list of values or, for a random search, a function of a generator.

    Examples
    --------
    >>> fl.search(lambda p: (p - 3) ** 2, {"p": [1, 3, 5]}).best.settings
    {'p': 3}
    """
    for name, values in grid.items():
        if isinstance(values, str) or not (callable(values) or isinstance(values, Sized)):
            raise FitlingError(f"The grid's {name} must be a list of values, as in [{values!r}].")
    check_count("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    count = math.prod(math.inf if callable(values) else len(values) for values in grid.values())
    if trials is not None:
        check_count("trials", trials)
    if not count or min(count, trials or count) > MOST_TRIALS:
        raise FitlingError(
            f"The grid has {count} combinations, but a search takes 1 to {MOST_TRIALS:,}. Pass "
            "trials= to draw some."
        )
    combinations: Any = itertools.product(*grid.values()) if count <= MOST_TRIALS else ()
    if trials and count > MOST_TRIALS:
        combinations = [
            [v(rng) if callable(v) else v[rng.integers(len(v))] for v in grid.values()]
            for _ in range(trials)
        ]
    elif trials and trials < count:
        combinations = itertools.compress(combinations, rng.permutation(int(count)) < trials)
    jobs = [dict(zip(grid, values, strict=True)) for values in combinations]
    hardware = Hardware("auto", threads, client)
    found = Trials(map_over(functools.partial(_tried, attempt), jobs, hardware))
    if all(trial.error for trial in found):
        raise FitlingError(f"Every trial failed. The first, {found[0].settings}: {found[0].error}")
    return found


def _tried(attempt: Callable[..., Fit | float], settings: dict[str, Any]) -> Trial:
    try:
        result = attempt(**settings)
    except FitlingError as error:
        return Trial(settings, math.inf, error=str(error))
    loss: Any = result
    if isinstance(result, Fit):
        checks = result.history["validation"]
        loss = result.loss if np.isnan(checks).all() else np.nanmin(checks)
    if not (isinstance(loss, int | float) or getattr(loss, "shape", None) == ()):
        raise FitlingError(f"An attempt returns a loss or a fit, not {result!r:.60}.")
    return Trial(settings, math.inf if math.isnan(loss) else float(loss), result)


def accuracy(outputs: ArrayLike, y: ArrayLike) -> float:
    """The share of rows whose largest output is the right class. y holds labels, or one-hot rows.

    A single output is the logit of class 1 or, if all lie from 0 to 1, its probability. Where rows
    of y have several 1s, each output is read so, and this is the share of cells that are right.

    Examples
    --------
    >>> fl.accuracy([[2, 1], [0, 3]], [0, 0])
    0.5
    """
    check_indexes({"outputs": outputs, "y": y})
    outputs, y = np.asarray(outputs), np.asarray(y)
    has_several_labels = y.ndim > 1 and y.shape == outputs.shape and (y.sum(axis=-1) > 1.5).any()
    if has_several_labels or not squeezed(outputs.shape[1:]):
        are_chances = outputs.size and outputs.min() >= 0 and outputs.max() <= 1
        found = outputs > (0.5 if are_chances else 0)
    else:
        found, y = outputs.argmax(axis=-1), y.argmax(axis=-1) if y.shape == outputs.shape else y
    if squeezed(found.shape) != squeezed(y.shape) or not y.size:
        raise FitlingError(
            f"The outputs have shape {outputs.shape}, which does not suit y's {y.shape}."
        )
    return float(np.mean(found.ravel() == y.ravel()))
