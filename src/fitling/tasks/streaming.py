"""Training on more rows than memory holds: shuffle them into files, and take one file at a time."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fitling.errors import FitlingError
from fitling.graph.node import FLOAT32, Array
from fitling.losses.data import Data
from fitling.tasks.encoding import Encoding
from fitling.tasks.ensemble import Settings, Trainer
from fitling.tasks.table_model import TableModel, shuffled
from fitling.training.outcome import Controls

BYTES_IN_A_PILE = 2**26
_MOST_VALIDATION_ROWS = 30_000


class Piles:
    """Rows dealt into files like cards, so each file is a fair sample however they were sorted."""

    def __init__(self, folder: Path, count: int, rng: np.random.Generator) -> None:
        self.paths, self.rng = [folder / str(k) for k in range(count)], rng
        self.rows = 0

    def deal(self, rows: Array) -> None:
        rows = rows[self.rng.permutation(len(rows))]
        for k, path in enumerate(self.paths):
            with path.open("ab") as file:
                file.write(rows[(k - self.rows) % len(self.paths) :: len(self.paths)].tobytes())
        self.rows += len(rows)

    def read(self, pile: int, data: Data) -> None:
        """Fills the arrays with a pile. One that is a row short repeats a row."""
        rows = np.fromfile(self.paths[pile], FLOAT32).reshape(-1, data.x.shape[1] + data.y[0].size)
        for some, own in ((slice(len(rows)), rows), (slice(len(rows), None), rows[:1])):
            data.x[some], data.y[some] = (
                own[:, : data.x.shape[1]],
                own[:, data.x.shape[1] :].reshape(-1, *data.y.shape[1:]),
            )


def fit_streamed(
    sample: pd.DataFrame,
    y: Array,
    pieces: Iterable[tuple[pd.DataFrame, Array]],
    rows: int,
    classes: int,
    settings: Settings,
    controls: Controls,
    keep: Sequence[str],
) -> TableModel:
    encoding, rng = (
        Encoding.learn(sample, keep, share=len(sample) / rows),
        np.random.default_rng(controls.seed),
    )
    first = shuffled(Data(encoding.matrix(sample)[0], y.astype(float)), controls.seed)
    trainer = Trainer(first, encoding.category_counts, classes, settings, controls)
    width, held_out = trainer.data.x.shape[1], []
    with tempfile.TemporaryDirectory(prefix="fitling-") as folder, _naming_the_folder(folder):
        piles = Piles(
            Path(folder), -(-rows * (width + 1) * FLOAT32.itemsize // BYTES_IN_A_PILE), rng
        )
        for frame, targets in pieces:
            piece = trainer.prepared(Data(encoding.matrix(frame)[0], targets.astype(float)))
            is_held_out = rng.random(len(piece)) < min(0.1, _MOST_VALIDATION_ROWS / rows)
            held_out.append(piece[is_held_out])
            piles.deal(np.column_stack(piece.columns)[~is_held_out])
        count, members = len(piles.paths), trainer.members_for(rows)
        pile = Data(
            *(
                np.empty((-(-piles.rows // count), *a.shape[1:]), FLOAT32)
                for a in trainer.data.columns
            )
        )
        piles.read(0, pile)
        validation = Data(
            *map(np.concatenate, zip(*(part.columns for part in held_out), strict=True))
        )
        problem = replace(trainer.problem(pile), spans=np.array([[0, len(pile)]] * members))
        checked = replace(problem.on(validation), spans=np.array([[0, len(validation)]] * members))
        course = replace(
            trainer.course(problem, checked, count),
            load_epoch=lambda epoch: piles.read(epoch % count, pile),
        )
        outcomes = trainer.trained(problem, course, members)
    for outcome in outcomes:
        outcome.history["epoch"] = outcome.history["epoch"] / count
    return TableModel.of(encoding, trainer.combined(outcomes, problem, checked, has_own_rows=True))


@contextlib.contextmanager
def _naming_the_folder(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FitlingError(
            f"Cannot keep the shuffled rows in {folder}: {error.strerror}. Set TMPDIR to a disk "
            "with room."
        ) from error
