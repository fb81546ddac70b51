"""`load`: any saved model, as the kind of object that was saved."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from fitling.files import model_file
from fitling.files.atomic import PathLike

_CLASSES = {
    "fit": "api.result.Fit",
    "fits": "api.fits.Fits",
    "regressor": "tables.estimators.Regressor",
    "classifier": "tables.estimators.Classifier",
    "forecaster": "forecasts.forecaster.Forecaster",
    "tagger": "tagging.tagger.Tagger",
}


def load(path: PathLike, model: Callable[..., Any] | None = None) -> Any:
    """Opens a model file. It runs nothing in the file as code, and needs no user's source.

    A function that was called as it is, or that takes the whole array, is not in its file. Pass it
    as `model` to predict with it again.

    Examples
    --------
    >>> fl.fit("a * x", [1, 2], [3, 6]).save("line.fitling")
    >>> print(fl.load("line.fitling").predict(5).round(6))
    15.0
    """
    return model_file.read(path, readers(model))


def readers(function: Callable[..., Any] | None = None) -> dict[str, Callable[[Any], Any]]:
    """For each kind of file, what makes its object from its record."""
    return {kind: functools.partial(_built, where, function) for kind, where in _CLASSES.items()}


def _built(where: str, function: Callable[..., Any] | None, record: Any) -> Any:
    # Only the module for this kind is imported: some bring in scikit-learn or pandas.
    module, _, name = where.rpartition(".")
    kind = getattr(importlib.import_module(f"fitling.{module}"), name)
    return kind.from_record(record, *[function] * name.startswith("Fit"))
