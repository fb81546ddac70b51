"""From a table file to a fitted model, scored on rows that it never saw."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitling.data.encoding import describe_unknown
from fitling.data.frames import column
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files.names import find_name
from fitling.files.tables import CELLS_IN_A_PIECE, TableFile
from fitling.graph.node import Array
from fitling.report.progress import progress_bar
from fitling.report.text import counted
from fitling.solve.runtime import Runtime
from fitling.tables.classes import class_weights, classes_in, codes_of
from fitling.tables.ensemble import Settings
from fitling.tables.learner import Learner, Pair
from fitling.tables.saved import SavedTable
from fitling.tables.scores import Scores
from fitling.tables.splits import Ranks, stratified
from fitling.tables.streaming import MOST_CELLS_IN_MEMORY, validation_share
from fitling.tables.target import Target

_HELD_OUT, _MOST_ROWS_SCORED, _LEAST_ROWS = 0.2, 50_000, 5


@dataclass(frozen=True)
class Roles:
    """The part that the user gives each column."""

    target: str
    task: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Choices:
    """Those of an estimator's parameters that a command has."""

    layers: Sequence[int] | None = None
    epochs: int | None = None
    class_weight: Any = None
    engine: str = "auto"
    threads: int | None = None


class Rows(NamedTuple):
    frame: pd.DataFrame
    y: Array

    def where(self, chosen: Array) -> Rows:
        return Rows(self.frame.iloc[chosen], self.y[chosen])

    @classmethod
    def joined(cls, parts: Iterable[Rows]) -> Rows:
        frames, targets = zip(*parts, strict=True)
        return cls(pd.concat(frames), np.concatenate(targets))


@dataclass
class TableRun:
    table: SavedTable
    """The one that was scored."""
    rows: int
    """Those with a target."""
    held_out_rows: int
    scores: dict[str, Scores]
    notes: list[str]


class TableJob:
    def __init__(self, file: TableFile, roles: Roles, seed: int) -> None:
        self.file, self.seed = file, seed
        target, self.keep = find_name(roles.target, file.names), self._named(roles.keep)
        group, time = (name and find_name(name, file.names) for name in (roles.group, roles.time))
        self.dropped = dict.fromkeys(self._named(roles.drop), "asked for with --drop")
        if target in (*self.dropped, group, time):
            raise FitlingError(
                f"{target!r} is the target, so it cannot be dropped, or split the rows."
            )
        self.is_streamed = file.rows * len(file.names) > MOST_CELLS_IN_MEMORY
        sample = self._sample(file, CELLS_IN_A_PIECE if self.is_streamed else MOST_CELLS_IN_MEMORY)
        unused = {
            name: "a row index" for name in file.indexes if column(sample, name).kind == "number"
        }
        unused |= {group: "it names the groups"} if group else {}
        self.dropped |= {k: why for k, why in unused.items() if k not in (target, *self.keep)}
        self.features = [name for name in file.names if name not in (target, *self.dropped)]
        if not self.features:
            raise FitlingError(
                f"There is no column besides {target!r} to predict it from. Check the file's "
                "separator."
            )
        self.target = Target(target, sample, roles.task)
        self.has_classes = self.target.task == "classification"
        if self.has_classes and self.is_streamed:
            rare = [piece[self.target.learn_classes(piece)] for piece in file.chunks()]
            sample = pd.concat([sample, *rare])
        self.sample = self._rows(sample)
        if len(self.sample.y) < _LEAST_ROWS:
            raise FitlingError(
                f"Only {len(self.sample.y)} rows have a value for {target!r}, and a model needs at "
                f"least {_LEAST_ROWS}."
            )
        if len(self.target.classes) > len(self.sample.y) / 2:
            raise FitlingError(
                f"Most rows have their own value of {target!r}, so it is no set of classes."
            )
        pieces = (rows.frame for rows in self._pieces())
        self.ranks = Ranks(self.sample.frame, pieces, group, time, seed)
        self.is_by_chance = not (group or time)

    def _named(self, names: Sequence[str]) -> list[str]:
        return [find_name(name, self.file.names) for name in names]

    def _sample(self, file: TableFile, cells: int) -> pd.DataFrame:
        """All of a table, or about this many cells from all over it."""
        rng, share = np.random.default_rng(self.seed), cells / (file.rows * len(file.names))
        return pd.concat([piece[rng.random(len(piece)) < share] for piece in file.chunks()])

    def _rows(self, frame: pd.DataFrame) -> Rows:
        has_target, y = self.target.of(frame)
        return Rows(frame if has_target.all() else frame[has_target], y)

    def _pieces(self) -> Iterator[Rows]:
        return map(self._rows, self.file.chunks()) if self.is_streamed else iter([self.sample])

    def _pair(self, rows: Rows, classes: Array | None) -> Pair:
        return rows.frame[self.features], rows.y if classes is None else codes_of(rows.y, classes)

    def run(self, test: TableFile | None, checkpoint: Path | None, choices: Choices) -> TableRun:
        notes = []
        if test:
            # What is wrong with the test rows is found before the fit, rather than after it.
            held_out = self._rows(self._sample(test, MOST_CELLS_IN_MEMORY))
            if not len(held_out.y):
                raise FitlingError(f"No row of {test.path} has a value for {self.target.name!r}.")
            if len(held_out.y) < test.rows:
                notes.append(
                    f"Scored {len(held_out.y):,} of the {test.rows:,} rows in {test.path.name}."
                )
        table, training, aside, rows = self._fit(choices, not test, checkpoint)
        model, classes = table.model, table.classes
        held_out = held_out if test else aside
        if classes is not None and not (is_known := np.isin(held_out.y, classes)).all():
            if not is_known.any():
                raise FitlingError("No held-out row has a class that the training rows have.")
            lost = counted(int(np.sum(~is_known)), "held-out row")
            notes.append(f"The scores leave out {lost} of classes that the training rows lack.")
            held_out = held_out.where(is_known)
        some = np.random.default_rng(self.seed).permutation(len(training.y))[:_MOST_ROWS_SCORED]
        scores = {}
        for name, own in {"training": training.where(some), "held out": held_out}.items():
            data = model.encoding.rows(own.frame, self._pair(own, classes)[1])
            scores[name] = last = Scores.of(model, data.x, data.y, classes)
        if self.ranks.time and not test:
            # Only the latest rows show how far the model misses on rows that come after its own.
            model.calibration = last.calibration()
            scores["held out"] = replace(last, coverage=None)
        if test and (unknown := model.encoding.matrix(held_out.frame)[1]):
            notes.append(describe_unknown(unknown))
        return TableRun(table, rows, len(held_out.y), scores, notes)

    def refitted(self, scored: SavedTable, checkpoint: Path | None, choices: Choices) -> SavedTable:
        """A model of all the rows."""
        table = self._fit(choices, False, checkpoint and Path(f"{checkpoint}.refit"))[0]
        if self.ranks.time:
            table.model.calibration = scored.model.calibration
        return table

    def _fit(
        self, choices: Choices, holds_out: bool, checkpoint: Path | None
    ) -> tuple[SavedTable, Rows, Rows, int]:
        """With the rows that it learnt from or some of them, those held out, and their count."""
        sample, ranks = self.sample, self.ranks
        share = (
            min(_HELD_OUT, _MOST_ROWS_SCORED / self.file.rows) if self.is_streamed else _HELD_OUT
        )
        cut = ranks.cut(sample.frame, share) if holds_out else np.inf
        is_aside = ranks(sample.frame) >= cut
        if holds_out and self.is_by_chance and not self.is_streamed:
            is_aside = stratified(sample.y, self.has_classes, share, self.seed)
        training = sample.where(~is_aside)
        if not self.is_streamed:
            table = self._learnt(choices, checkpoint, training)
            return table, training, sample.where(is_aside), len(sample.y)
        # The rows just below the held-out ones serve for early stopping.
        lower, set_aside, rows = ranks.cut(training.frame, validation_share(self.file.rows)), [], 0
        for piece in self._pieces():
            set_aside.append(piece.where(ranks(piece.frame) >= lower))
            rows += len(piece.y)
        aside = Rows.joined(set_aside)
        is_held_out = ranks(aside.frame) >= cut
        # A class that the sample shows only in those rows is still one of the model's.
        is_learnt = ranks(sample.frame) < lower
        if self.has_classes:
            is_first = ~pd.Series(sample.y).duplicated().to_numpy()
            is_learnt |= is_first & ~np.isin(sample.y, sample.y[is_learnt])
        training = sample.where(is_learnt)
        pieces = (piece.where(ranks(piece.frame) < lower) for piece in self._pieces())
        table = self._learnt(choices, checkpoint, training, (pieces, aside.where(~is_held_out)))
        return table, training, aside.where(is_held_out), rows

    def _learnt(
        self,
        choices: Choices,
        checkpoint: Path | None,
        training: Rows,
        stream: tuple[Iterable[Rows], Rows] | None = None,
    ) -> SavedTable:
        """A stream is the pieces that `training` is a sample of, and rows for early stopping."""
        classes = classes_in(training.y) if self.has_classes else None
        frame, y = self._pair(training, classes)
        learnt = {"feature_names_in_": np.array(self.features, object)}
        keep, weights, count = [name for name in self.keep if name in self.features], None, 0
        parameters = vars(choices) | {"random_state": self.seed, "keep": keep}
        if classes is not None:
            learnt["classes_"], count = classes, len(classes)
            weights = class_weights(choices.class_weight, classes, y)
        settings = Settings(choices.layers, epochs=choices.epochs, checkpoint=checkpoint)
        with progress_bar(True) as show:
            runtime = Runtime(Hardware(choices.engine, choices.threads), self.seed, show)
            learner = Learner(settings, runtime, keep, count, weights)
            if stream is None:
                model = learner.fit(frame, y, groups=self.ranks.groups(training.frame))
            else:
                pairs = (self._pair(piece, classes) for piece in stream[0])
                validation = self._pair(stream[1], classes)
                model = learner.fit_pieces((frame, y), pairs, self.file.rows, validation)
        return SavedTable(model, len(self.features), self.target.name, learnt, parameters)
