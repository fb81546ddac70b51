"""What a table's model file holds. Making it and predicting from it need no scikit-learn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.names import MOST_COLUMNS
from fitling.files.records import Record, checked
from fitling.graph.node import Array
from fitling.tables.model import TableModel

LEARNT = ("feature_names_in_", "classes_")
NOT_KEPT = "not kept in the model file"
"""In place of a function, so that fitting again does not quietly go without it."""


@dataclass(frozen=True)
class SavedTable:
    model: TableModel
    features: int
    target: str | None
    learnt: dict[str, Array]
    """Those of an estimator's `LEARNT` attributes that it has."""
    settings: Record
    """An estimator's parameters."""

    @property
    def classes(self) -> Array | None:
        return self.learnt.get("classes_")

    def save(self, path: PathLike) -> None:
        kind = "regressor" if self.classes is None else "classifier"
        model_file.write(path, kind, self.to_record())

    def to_record(self) -> Record:
        plain = {k: v for k, v in self.settings.items() if isinstance(v, int | str | list | tuple)}
        plain |= {k: NOT_KEPT for k in ("loss", "network") if self.settings.get(k) is not None}
        if isinstance(weights := self.settings.get("class_weight"), Mapping):
            plain["class_weight"] = [list(pair) for pair in weights.items()]
        learnt = {name: values.tolist() for name, values in self.learnt.items()}
        about = {"features": self.features, "target": self.target}
        return {"settings": plain, "learnt": learnt, **about, "model": self.model.to_record()}

    @classmethod
    def from_record(cls, kind: str, record: Record) -> SavedTable:
        model, learnt = TableModel.from_record(record["model"]), {}
        features = checked("features", record["features"], int)
        for name in record["learnt"].keys() & LEARNT:
            values = checked(name, record["learnt"][name], list[str] | list[float])
            learnt[name] = np.array(values, object if isinstance(values[0], str) else None)
        names = learnt.get("feature_names_in_", range(min(features, MOST_COLUMNS)))
        wanted = np.shape(model.constant) if kind == "classifier" else ()
        if len(names) != features or np.shape(learnt.get("classes_", 0)) != wanted:
            raise FitlingError("the columns or the classes do not suit the graph")
        settings = {k: tuple(v) if type(v) is list else v for k, v in record["settings"].items()}
        if isinstance(pairs := settings.get("class_weight"), tuple):
            settings["class_weight"] = dict(pairs)
        target = checked("target", record["target"], str | None)
        return cls(model, features, target, learnt, settings)
