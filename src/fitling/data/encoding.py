"""From a raw table to a matrix: which columns to use, and what number each cell becomes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from fitling.data import words
from fitling.data.columns import Column
from fitling.data.frames import column
from fitling.data.meaning import Meaning
from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.errors import FitlingError
from fitling.files.records import Record, built, checked
from fitling.graph.node import Array

_MOST_CATEGORIES = 2000
_FEW_CATEGORIES = 20
_LEAST_ROWS_TO_JUDGE = 20
_NAMES_AN_IDENTIFIER = re.compile(
    r"(?i:(^|[\s_.])(id|index|idx|key|uuid|no|nr|row|instant)\.?$|^id[\s_.]|^unnamed)|[a-z](Id|ID|No)$"
)
_PLACES = {"text": 1, "category": 2}
UNKNOWN = 0
"""The code of a category that is missing, rare, or was not seen in training."""


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numbers, with NaN for gaps, then words' codes, and then categories'."""

    sources: list[Meaning]
    dropped: dict[str, str]

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        keep: Sequence[str] = (),
        has_names: bool = True,
        share: float = 1.0,
    ) -> Encoding:
        """`share` says how much of the whole table the frame is."""
        sources, dropped = [], {}
        for name in frame.columns:
            cells = column(frame, name)
            may_identify = has_names and name not in keep and len(frame) >= _LEAST_ROWS_TO_JUDGE
            if (source := cells.meaning()).kind == "category":
                source, reason = _category_or_text(cells, may_identify)
            else:
                values = cells.numbers(source)
                known = values[~np.isnan(values)]
                varies = bool(known.size and Standardizer.of(known).deviation > 0)
                reason = _unusable(len(known), 1 + (varies or len(known) < len(values)))
                may_identify &= source.kind == "number"
                if may_identify and _is_identifier(cells, values, frame.shape[1], share):
                    reason = "an identifier: a different whole number in each row"
            if reason:
                dropped[name] = reason
            else:
                sources.append(source)
        return cls(sorted(sources, key=lambda source: _PLACES.get(source.kind, 0)), dropped)

    @property
    def category_counts(self) -> list[int]:
        return [len(source.levels) + 1 for source in self.sources if source.kind == "category"]

    @property
    def origins(self) -> list[str]:
        """For each column of the matrix, the table's column that it comes from."""
        widths = [len(date_features(0)) if s.kind == "date" else s.words or 1 for s in self.sources]
        return [s.name for s, width in zip(self.sources, widths, strict=True) for _ in range(width)]

    def matrix(self, frame: pd.DataFrame) -> tuple[Array, dict[str, int]]:
        """The rows as numbers, and for each column how many hold a category that is not known."""
        features: list[Array] = []
        unknown: dict[str, int] = {}
        for source in self.sources:
            cells = column(frame, source.name)
            if source.kind == "category":
                codes, is_unknown = cells.codes(source.levels)
                features.append(codes)
                unknown |= {source.name: int(is_unknown.sum())} if is_unknown.any() else {}
            elif source.kind == "text":
                positions, texts = cells.distinct
                features.append(words.hashed(texts, source)[positions])
            else:
                values = cells.numbers(source)
                features += date_features(values) if source.kind == "date" else [values]
        # With no column in use, one of zeros stands in, and the model is the constant guess.
        return np.column_stack(features or [np.zeros(len(frame))]).astype(
            float, copy=False
        ), unknown

    def rows(self, frame: pd.DataFrame, y: Array) -> Data:
        if len(frame) != len(y):
            raise FitlingError(f"The lengths differ: X has {len(frame)} rows, but y has {len(y)}.")
        return Data(self.matrix(frame)[0], y)

    def to_record(self) -> Record:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Encoding:
        sources = [built(Meaning, source) for source in record["sources"]]
        if any(len(set(source.levels)) != len(source.levels) for source in sources):
            raise FitlingError("a category is listed twice")
        return cls(sources, checked("dropped", record["dropped"], dict[str, str]))


def describe_unknown(counts: Mapping[str, int]) -> str:
    listed = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Rows with an unknown category, which counts as missing: {listed}."


def _category_or_text(cells: Column, may_identify: bool) -> tuple[Meaning, str | None]:
    """With the reason to leave the column out, if there is one."""
    counts = pd.Series(cells.labels(cells.names_among_codes())).value_counts(dropna=False)
    present = counts[counts.index.notna()]
    is_mostly_distinct = len(present) > max(present.sum() / 2, _FEW_CATEGORIES)
    common = present if len(present) <= _FEW_CATEGORIES else present[present > 1]
    by_count = sorted(common.items(), key=lambda item: (-item[1], item[0]))[:_MOST_CATEGORIES]
    # A category for each value would tell nothing about the many rows whose value is new.
    is_often_new = sum(count for _, count in by_count) < 0.8 * present.sum()
    if is_often_new and (text := words.meaning_as_text(cells.name, list(present.index))):
        return text, None
    source = Meaning(cells.name, "category", levels=sorted(level for level, _ in by_count))
    if may_identify and is_mostly_distinct:
        return source, f"an identifier: {len(present):,} different values"
    return source, _unusable(len(present), len(counts))


def _unusable(present: int, distinct: int) -> str | None:
    return "empty" if not present else "constant" if distinct < 2 else None


def _is_identifier(cells: Column, values: Array, columns: int, share: float) -> bool:
    if not np.array_equal(values, np.rint(values)):
        return False
    # A count of the rows in a narrow table is more likely an axis, such as time or dose.
    counts_rows = (
        columns > 3
        and values.min() <= 8 / share
        and values.max() < 1.5 * len(values) / share
        and (np.diff(values) > 0).all()
    )
    # Long identifiers differ as cells, though as floats they may not.
    is_named = columns > 1 and _NAMES_AN_IDENTIFIER.search(cells.name)
    return bool(counts_rows or (is_named and len(cells.distinct[1]) > len(values)))


def date_features(days: Any) -> list[Any]:
    """The day itself, and its place in the year, the week and the day."""
    return [days, days % 365.2425, (np.floor(days) + 3) % 7, days % 1]
