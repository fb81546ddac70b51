"""Ragged sequences as rows of a fixed length, so that users never pad."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.data.examples import as_numbers
from fitling.data.standardize import Standardizer
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT32, Array

MOST_FEATURES = 2**24 - 1
"""Feature numbers travel as float32, which holds whole numbers up to here."""
ROW_LENGTHS = [2**power for power in range(4, 18)]
"""Few lengths make for few graphs."""


Item = Any
"""A dict of features, a list of their names, or a row of numbers."""
Sentence = Sequence[Item] | Array


def _named_values(item: Item, prefix: str = "") -> Iterator[tuple[str, float]]:
    """The features of one item, in any of the forms that python-crfsuite takes."""
    if not isinstance(item, Mapping):
        yield from ((f"{prefix}{name}", 1.0) for name in item)
        return
    for name, value in item.items():
        if isinstance(value, str):
            yield f"{prefix}{name}:{value}", 1.0
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            inner = sorted(value) if isinstance(value, set | frozenset) else value
            yield from _named_values(inner, f"{prefix}{name}:")
        else:
            yield f"{prefix}{name}", value


def is_named(item: Item) -> bool:
    are_names = isinstance(item, list | tuple | set) and all(isinstance(f, str) for f in item)
    return are_names or isinstance(item, Mapping)


def named_items(items: Sequence[Item], numbers: dict[str, int], grows: bool) -> Array:
    """For each item, its features' numbers and then their values. 0 is padding or unknown."""
    found: list[int] = []
    values: list[float] = []
    counts = []
    for item in items:
        if not is_named(item):
            raise FitlingError(
                f"An item is a dict of features, or a row of numbers, not {item!r:.60}."
            )
        before = len(found)
        for name, value in _named_values(item):
            if value:
                number = numbers.setdefault(name, len(numbers) + 1) if grows else numbers.get(name)
                found.append(number or 0)
                values.append(value)
        counts.append(len(found) - before)
    if len(numbers) > MOST_FEATURES:
        raise FitlingError(
            f"There are {len(numbers):,} features, and the limit is {MOST_FEATURES:,}."
        )
    is_used = np.arange(max(counts, default=0) or 1) < np.array(counts, int)[:, None]
    table = np.zeros((len(counts), 2, is_used.shape[1]))
    table[:, 0][is_used], table[:, 1][is_used] = found, as_numbers(values, "A feature's value")
    return table


def feature_scaling(table: Array, features: int) -> Array:
    """Each feature's centre, and the factor that then brings it to about 1. Flags stay as 1."""
    numbers, values = table[:, 0].astype(int).ravel(), np.nan_to_num(table[:, 1]).ravel()
    scaling = np.array([[0.0], [1.0]]).repeat(features + 1, axis=1)
    is_quantity = np.isin(numbers, numbers[abs(values) > 1]) & (numbers > 0)
    order = np.flatnonzero(is_quantity)[np.argsort(numbers[is_quantity], kind="stable")]
    for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
        # A feature that some items lack counts as 0 there, so only one that all have is centred.
        found, is_everywhere = Standardizer.of(values[own]), len(own) == len(table)
        size = np.hypot(found.centre, found.deviation)
        is_centred = is_everywhere and found.factor > 0
        scaling[:, numbers[own[0]]] = (found.centre, found.factor) if is_centred else (0, 1 / size)
    return scaling


def row_length_for(items: int) -> int:
    if items > ROW_LENGTHS[-1]:
        raise FitlingError(
            f"A sequence has {items:,} items, and the limit is {ROW_LENGTHS[-1]:,}. Split it."
        )
    return max(1 << (items - 1).bit_length(), ROW_LENGTHS[0])


@dataclass(frozen=True)
class Rows:
    """Which item lies in each place of each row. -1 is a gap."""

    items: Array

    @classmethod
    def of(cls, firsts: Array, lengths: Array, row_length: int, packed: bool) -> Rows:
        """A sequence to a row or, if packed, as many as fit, with a gap after each."""
        starts, row, place = [], -1, row_length
        for length in lengths.tolist():
            if not packed or place + length > row_length:
                row, place = row + 1, 0
            starts.append(row * row_length + place)
            place += length + 1
        within = np.arange(sum(lengths)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        items = np.full((row + 1) * row_length, -1)
        items[np.repeat(starts, lengths) + within] = np.repeat(firsts, lengths) + within
        return cls(items.reshape(-1, row_length))

    def filled(self, values: Array, gap: float = 0) -> Array:
        rows = values[self.items].astype(FLOAT32, copy=False)
        rows[self.items < 0] = gap
        return rows


def pieces(lengths: Sequence[int], longest: int) -> tuple[Array, Array]:
    """The first item and the length of each sequence, with those that are too long cut up."""
    ends = list(itertools.accumulate(lengths))
    spans = [
        (first, min(longest, end - first))
        for end, n in zip(ends, lengths, strict=True)
        for first in range(end - n, end, longest)
    ]
    return np.array(spans)[:, 0], np.array(spans)[:, 1]
