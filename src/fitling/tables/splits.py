"""Which rows are set aside, so that no group lies on both sides and no later row is learnt from."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fitling.data.columns import Column
from fitling.data.examples import Table
from fitling.data.frames import as_column, column
from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph.node import Array

_FOLDS, _MOST_ROWS_IN_A_FOLD, _BLOCKS_OF_TIME = 10, 10_000, 50


def group_codes(groups: Table, rows: int) -> Array:
    if np.ndim(groups) != 1 or len(groups) != rows:
        raise FitlingError(
            f"groups needs one group for each of the {rows} rows, or a column's name."
        )
    return pd.factorize(_group_names(as_column(groups, "groups")))[0]


def _group_names(cells: Column) -> Array:
    labels = cells.labels(["NA"])
    cells.refuse(pd.isna(labels), "is empty, so the row has no group. Fill it, or drop the row")
    return labels


def shuffled(data: Data, groups: Array | None, seed: int) -> tuple[Data, Array | None]:
    """The order depends on the seed and on what the rows hold. A group's rows stay together."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(np.column_stack(data.columns)), index=False)
    order = np.random.default_rng(seed).permutation(np.argsort(hashes.to_numpy(), kind="stable"))
    if groups is None:
        return data[order], None
    if not (groups := pd.factorize(groups[order])[0]).any():
        raise FitlingError(
            "All the rows are in one group, so none can be held out for early stopping."
        )
    return data[order[np.argsort(groups, kind="stable")]], np.sort(groups)


def folds(groups: Array, members: int) -> tuple[Array, Array]:
    """The spans to train on and to check on, over the rows laid out twice. `groups` is sorted."""
    rows, starts = len(groups), np.flatnonzero(np.diff(groups, prepend=-1))
    edges, size = np.append(starts, rows + starts), np.clip(rows // _FOLDS, 1, _MOST_ROWS_IN_A_FOLD)
    wanted = np.searchsorted(starts, np.arange(members) * size % rows)
    # Where groups are few and large, each member still gets another one.
    firsts = (np.maximum.accumulate(wanted - np.arange(members)) + np.arange(members)) % len(starts)
    lasts = np.searchsorted(edges, edges[firsts] + size).clip(max=firsts + len(starts) - 1)
    counts = edges[lasts] - edges[firsts]
    training = np.column_stack([edges[lasts], np.full(members, rows - counts.max())])
    return training, np.column_stack([edges[firsts], counts])


def stratified(y: Array, has_classes: bool, share: float, seed: int) -> Array:
    """Which rows are held out: this share of them, and of each class. Each class keeps a row."""
    order = np.random.default_rng(seed).permutation(len(y))
    if has_classes:
        order = order[np.argsort(y[order], kind="stable")]
        order = order[np.append(False, y[order][1:] == y[order][:-1])]
    return np.isin(np.arange(len(y)), order[:: round(1 / share)])


class Ranks:
    """A number for each row, in whichever piece of the file it comes. The highest are held out.

    Rows of one group or one time share theirs. Groups go by when they began, or else by chance.
    """

    def __init__(
        self,
        sample: pd.DataFrame,
        pieces: Iterable[pd.DataFrame],
        group: str | None,
        time: str | None,
        seed: int,
    ) -> None:
        self.group, self.seed = group, seed
        self.time = column(sample, time).as_an_axis() if time else None
        if self.time and self.time.kind == "category":
            raise FitlingError(f"--time needs dates, times or numbers, and {time!r} holds text.")
        if group:
            begun = [pd.Series(self._times(p)).groupby(self._names(p)).min() for p in pieces]
            firsts = pd.concat(begun).groupby(level=0).min()
            shuffled = firsts.iloc[np.random.default_rng(seed).permutation(len(firsts))]
            self._order = shuffled.sort_values(kind="stable").index

    def __call__(self, frame: pd.DataFrame) -> Array:
        if self.group:
            return self._order.get_indexer(self._names(frame))
        if self.time:
            return self._times(frame)
        return pd.util.hash_array(frame.index.to_numpy() + self.seed % 2**20 * 2**40) / 2.0**64

    def _names(self, frame: pd.DataFrame) -> Array:
        return _group_names(column(frame, self.group or ""))

    def _times(self, frame: pd.DataFrame) -> Array:
        if not self.time:
            return np.zeros(len(frame))
        times = (cells := column(frame, self.time.name)).numbers(self.time)
        cells.refuse(np.isnan(times), "is empty, so the row has no time. Fill it, or drop the row")
        return times

    def cut(self, sample: pd.DataFrame, share: float) -> float:
        """The rank from which about this share of the rows is set aside."""
        distinct, counts = np.unique(self(sample), return_counts=True)
        if len(distinct) < 2:
            raise self._too_few()
        above = 1 - np.cumsum(counts)[:-1] / len(sample)
        return float(distinct[1 + np.argmin(abs(above - share))])

    def groups(self, training: pd.DataFrame) -> Array | None:
        """What early stopping must keep together: groups, or else stretches of time."""
        if not (self.group or self.time):
            return None
        distinct, codes = np.unique(self(training), return_inverse=True)
        if len(distinct) < 2:
            raise self._too_few()
        return codes if self.group else codes * _BLOCKS_OF_TIME // len(distinct)

    def describe(self) -> str:
        groups = f" in whole groups of {self.group!r}" * bool(self.group)
        return groups + (f", the latest by {self.time.name!r}" if self.time else "")

    def _too_few(self) -> FitlingError:
        name = self.group or (self.time and self.time.name)
        return FitlingError(
            f"The column {name!r} has too few different values: training, early stopping and "
            "scoring each need rows of their own."
        )
