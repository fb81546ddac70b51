"""Training on more rows than memory holds: shuffle them into files, and take one file at a time."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fitling.data.rows import Data
from fitling.files.atomic import no_room_in
from fitling.graph.node import FLOAT32, Array
from fitling.solve.request import Stream
from fitling.tables.ensemble import Trainer
from fitling.tables.model import TableModel

MOST_CELLS_IN_MEMORY, CELLS_IN_A_SAMPLE = 10_000_000, 2_000_000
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
            x, y = np.split(own, [data.x.shape[1]], axis=1)
            data.x[some], data.y[some] = x, y.reshape(-1, *data.y.shape[1:])


def validation_share(rows: int) -> float:
    return min(0.1, _MOST_VALIDATION_ROWS / rows)


def fit_streamed(
    trainer: Trainer, pieces: Iterable[Data], rows: int, validation: Data | None
) -> TableModel:
    """On about this many rows of the encoded matrix. With no `validation`, some are set aside."""
    rng = np.random.default_rng(trainer.runtime.seed)
    held_out = [] if validation is None else [validation.columns]
    share = validation_share(rows) if validation is None else 0
    count = -(-rows * (trainer.data.x.shape[1] + 1) * FLOAT32.itemsize // BYTES_IN_A_PILE)
    with tempfile.TemporaryDirectory(prefix="fitling-") as folder, _naming_the_folder(folder):
        piles = Piles(Path(folder), count, rng)
        for piece in map(trainer.prepared, pieces):
            is_held_out = rng.random(len(piece)) < share
            held_out.append(piece[is_held_out].columns)
            piles.deal(np.column_stack(piece.columns)[~is_held_out])
        pile = trainer.data[np.zeros(-(-piles.rows // count), int)]
        piles.read(0, pile)
        validation = Data(*map(np.concatenate, zip(*held_out, strict=True)))
        return trainer.fit(pile, validation, Stream(count, lambda k: piles.read(k, pile)))


@contextlib.contextmanager
def _naming_the_folder(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise no_room_in(folder, error) from error
