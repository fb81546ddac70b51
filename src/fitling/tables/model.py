"""A fitted model of a raw table: its encoding, its ensemble, and how to save the two."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fitling.data.encoding import Encoding
from fitling.errors import FitlingError
from fitling.files.records import Record, built
from fitling.graph.node import Array
from fitling.models.predictor import Predictor
from fitling.tables.calibration import Calibration


@dataclass
class TableModel:
    encoding: Encoding
    predictor: Predictor
    """From a row of the encoded matrix to the targets, or to the classes' probabilities."""
    linear: Predictor
    constant: Array | float
    """The mean target, or each class's share."""
    description: str
    engine: str
    history: dict[str, Array]
    calibration: Calibration | None

    def known_calibration(self) -> Calibration:
        if self.calibration is None:
            raise FitlingError(
                "This model has no intervals: its file is older than they are, or no row was kept "
                "from its training, as happens with whole-number weights. Fit it again, with "
                "groups or validation if it has such weights."
            )
        return self.calibration

    def to_record(self) -> Record:
        parts = {
            name: getattr(self, name).to_record() for name in ("encoding", "predictor", "linear")
        }
        return vars(self) | parts | {"calibration": self.calibration and vars(self.calibration)}

    @classmethod
    def from_record(cls, record: Record) -> TableModel:
        encoding = Encoding.from_record(record["encoding"])
        predictors = {name: Predictor.from_record(record[name]) for name in ("predictor", "linear")}
        shapes = (max(len(encoding.origins), 1),), np.shape(record["constant"])
        if any((p.model.x.shape, p.model.output.shape) != shapes for p in predictors.values()):
            raise FitlingError("the columns do not suit the graph")
        calibration = (
            None if record["calibration"] is None else built(Calibration, record["calibration"])
        )
        return built(cls, record, encoding=encoding, calibration=calibration, **predictors)
