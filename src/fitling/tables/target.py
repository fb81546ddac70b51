"""The column to predict, in a file: a quantity or classes, read alike in every piece."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fitling.data.frames import column
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.tables.classes import check_class_count


class Target:
    def __init__(self, name: str, sample: pd.DataFrame, task: str | None) -> None:
        cells, self.name, self.classes = column(sample, name), name, list[object]()
        if cells.kind == "date":
            raise FitlingError(
                f"The target {name!r} holds dates, but must hold numbers or classes."
            )
        is_text = cells.kind == "category"
        self.meaning = cells.meaning("number" if is_text and task == "regression" else None)
        if task is None and not is_text:
            is_text = pd.Series(cells.numbers(self.meaning)).nunique() <= 2
        self.task = task or ("classification" if is_text else "regression")
        if self.task == "classification":
            self._names = cells.names_among_codes()
            self.learn_classes(sample)

    def learn_classes(self, frame: pd.DataFrame) -> Array:
        """Adds those that are new, and says which rows are the first to hold them."""
        cells = column(frame, self.name)
        labels = pd.Series(cells.spelt(self._names, merges_case=True))
        is_known = cells.codes(self.classes)[0] > 0
        is_gap = labels.isna() | (cells.gaps() & (self.meaning.kind != "category"))
        is_first = (~(is_gap | is_known | labels.duplicated())).to_numpy()
        self.classes += labels[is_first].tolist()
        check_class_count(len(self.classes))
        if len(set(map(type, self.classes))) > 1:
            self.classes = list(map(str, self.classes))
        return is_first

    def of(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """Which rows have a target, and those targets."""
        cells = column(frame, self.name)
        if self.task == "regression":
            y = cells.numbers(self.meaning)
            return ~np.isnan(y), y[~np.isnan(y)]
        codes, is_new = cells.codes(self.classes)
        if (is_new := is_new & ~cells.gaps()).any():
            cells.refuse(
                is_new,
                f"holds {cells.labels()[is_new][0]!r}, which was not seen in training, whose "
                f"classes are {self.classes[:10]}. Spell them alike in both tables",
            )
        is_text = any(isinstance(label, str) for label in self.classes)
        return codes > 0, np.array(self.classes, object if is_text else None)[codes[codes > 0] - 1]
