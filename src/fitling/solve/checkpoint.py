"""Keeping a descent's state safe, so that one that is killed resumes to the very same θ."""

from __future__ import annotations

import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from fitling.engines.loop import Runner, State
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record
from fitling.graph.node import Array, constant, show

_LEAST_SECONDS_APART = 1.0
_SHARE_OF_TIME = 0.03


class Checkpoint:
    def __init__(
        self, path: PathLike, runner: Runner, state: State, data: Sequence[Array], seed: int
    ) -> None:
        self.path, self.state, self.due = path, state, 0.0
        loop = runner.loop
        described = f"{show([new for _, new in loop.changes])} {runner.batches.size} {seed}"
        numbers = [node.attrs[0] for node in loop.nodes if node.op is constant]
        starts = [values.tobytes() for values in state.arrays.values()]
        parts = described.encode(), *numbers, *starts, *data
        self.fingerprint = list(map(zlib.crc32, parts))  # type: ignore[arg-type]

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    def save(self, **extras: object) -> None:
        began = time.monotonic()
        record = {"fingerprint": self.fingerprint, "state": list(self.state.arrays.values())}
        model_file.write(self.path, "checkpoint", {**record, **extras})
        self.due = began + max((time.monotonic() - began) / _SHARE_OF_TIME, _LEAST_SECONDS_APART)

    def restore(self) -> Record | None:
        """Puts the saved state in place, if there is one, and returns what was saved with it."""
        if not Path(self.path).exists():
            return None
        saved = model_file.read(self.path, {"checkpoint": dict})
        if saved["fingerprint"] != self.fingerprint:
            raise self.mismatch()
        for node, values in zip(self.state.arrays, saved["state"], strict=True):
            self.state[node] = values
        return saved

    def mismatch(self) -> FitlingError:
        return FitlingError(
            f"The checkpoint {self.path} is from another fit: the model, data or settings differ. "
            "Delete it, or use another path."
        )
