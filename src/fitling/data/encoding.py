"""From a raw table to a matrix: which columns to use, and what number each cell becomes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fitling.data.frames import column, finite_numbers
from fitling.data.standardize import Standardizer
from fitling.errors import FitlingError
from fitling.files.cells import Column, Kind
from fitling.files.records import Record, built, checked
from fitling.graph.node import Array

_MOST_CATEGORIES = 2000
_FEW_CATEGORIES = 20
_LEAST_ROWS_TO_JUDGE = 20
_NAMES_AN_IDENTIFIER = re.compile(
    r"(?i:(^|[\s_.])(id|index|idx|key|uuid|no|nr|row|instant)\.?$|^id[\s_.]|^unnamed)|[a-z](Id|ID|No)$"
)
UNKNOWN = 0
"""The code of a category that is missing, rare, or was not seen in training."""


@dataclass(frozen=True)
class Source:
    """A column in use."""

    name: str
    kind: Kind
    levels: list[str] = field(default_factory=list)
    """A category's values. Their codes count from 1."""
    day_first: bool | None = None


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numbers first, with NaN for gaps, and then the categories' codes."""

    sources: list[Source]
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
            kind = cells.kind()
            may_identify = has_names and name not in keep and len(frame) >= _LEAST_ROWS_TO_JUDGE
            if kind == "category":
                counts = pd.Series(cells.labels()).value_counts(dropna=False)
                present = counts[counts.index.notna()]
                reason = _unusable(len(present), len(counts))
                if may_identify and len(present) > max(present.sum() / 2, _FEW_CATEGORIES):
                    reason = f"an identifier or free text: {len(present):,} different values"
                common = present if len(present) <= _FEW_CATEGORIES else present[present > 1]
                by_count = sorted(common.index, key=lambda level: (-common[level], level))
                source = Source(name, kind, sorted(by_count[:_MOST_CATEGORIES]))
            else:
                values = finite_numbers(cells) if kind == "number" else _days(cells)
                known = values[~np.isnan(values)]
                varies = bool(known.size and Standardizer.of(known).deviation > 0)
                reason = _unusable(len(known), 1 + (varies or len(known) < len(values)))
                if (
                    may_identify
                    and kind == "number"
                    and _is_identifier(name, values, frame.shape[1], share)
                ):
                    reason = "an identifier: a different whole number in each row"
                source = Source(name, kind, day_first=cells.day_first() if kind == "date" else None)
            if reason:
                dropped[name] = reason
            else:
                sources.append(source)
        return cls(sorted(sources, key=lambda source: source.kind == "category"), dropped)

    @property
    def category_counts(self) -> list[int]:
        return [len(source.levels) + 1 for source in self.sources if source.kind == "category"]

    @property
    def origins(self) -> list[str]:
        """For each column of the matrix, the table's column that it comes from."""
        return [
            s.name for s in self.sources for _ in (date_features(0.0) if s.kind == "date" else [0])
        ]

    def matrix(self, frame: pd.DataFrame) -> tuple[Array, dict[str, int]]:
        """The rows as numbers, and for each column how many hold a category that is not known."""
        features: list[Array] = []
        unknown: dict[str, int] = {}
        for source in self.sources:
            cells = column(frame, source.name, source.day_first)
            if source.kind == "number":
                features.append(finite_numbers(cells))
            elif source.kind == "date":
                features += date_features(_days(cells))
            else:
                labels = cells.labels()
                features.append(category_codes(labels, source.levels))
                if count := int(np.sum((features[-1] == UNKNOWN) & pd.notna(labels))):
                    unknown[source.name] = count
        # With no column in use, one of zeros stands in, and the model is the constant guess.
        return np.stack(features or [np.zeros(len(frame))], axis=1), unknown

    def to_record(self) -> Record:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Encoding:
        sources = [built(Source, source) for source in record["sources"]]
        if any(len(set(source.levels)) != len(source.levels) for source in sources):
            raise FitlingError("a category is listed twice")
        return cls(sources, checked("dropped", record["dropped"], dict[str, str]))


def category_codes(labels: Array, levels: Sequence[str]) -> Array:
    """A label that differs from a level only in letter case counts as that level."""
    positions, distinct = pd.factorize(labels)
    exact = {level: code for code, level in enumerate(levels, 1)}
    alike = {level.casefold(): code for level, code in exact.items()}
    codes = [exact.get(label) or alike.get(label.casefold(), UNKNOWN) for label in distinct]
    return np.array([*codes, UNKNOWN], float)[positions]


def _unusable(present: int, distinct: int) -> str | None:
    return "empty" if not present else "constant" if distinct < 2 else None


def _is_identifier(name: str, values: Array, columns: int, share: float) -> bool:
    if not np.array_equal(values, np.rint(values)) or len(np.unique(values)) < len(values):
        return False
    # A count of the rows in a narrow table is more likely an axis, such as time or dose.
    counts_rows = (
        values.min() <= 8 / share
        and values.max() < 1.5 * len(values) / share
        and (np.diff(values) > 0).all()
    )
    return bool(columns > 1 and _NAMES_AN_IDENTIFIER.search(name)) or bool(
        counts_rows and columns > 3
    )


def _days(cells: Column) -> Array:
    """Since the start of 1970."""
    return (cells.dates() - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def date_features(days: Any) -> list[Any]:
    """The day itself, and its place in the year, the week and the day."""
    return [days, days % 365.2425, (np.floor(days) + 3) % 7, days % 1]
