"""The rows that a fit learns from, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.engines.loop import MOST_ROWS
from fitling.errors import FitlingError
from fitling.graph.node import Array, DType
from fitling.graph.views import squeezed
from fitling.models.examples import as_numbers, first_row_where, is_all_finite, masked_rows


@dataclass(frozen=True)
class Data:
    x: Array
    y: Array
    weights: Array | None = None
    sigma: Array | None = None

    @classmethod
    def of(cls, dtype: DType, x: Any, y: Any, weights: Any = None, sigma: Any = None) -> Data:
        """Masked rows are left out. Anything else that is not a usable number is refused."""
        given = {"x": x, "y": y, "weights": weights, "sigma": sigma}
        arrays = {name: as_numbers(v, name, dtype) for name, v in given.items() if v is not None}
        _check_lengths(arrays)
        masks = [mask for v in given.values() if (mask := masked_rows(v)) is not None]
        kept = np.flatnonzero(~np.any(masks, axis=0)) if masks else None
        if kept is not None:
            arrays = {name: array[kept] for name, array in arrays.items()}
        if not arrays["x"].size or not arrays["y"].size:
            raise FitlingError("The data are empty: there is no row to fit.")
        for name, array in arrays.items():
            if fault := _fault_in(name, array):
                row = first_row_where(fault[0])
                raise FitlingError(
                    f"{name} is {array[row]} in row {row if kept is None else kept[row]} (counting "
                    f"from 0). {fault[1]}"
                )
        if "weights" in arrays and not arrays["weights"].any():
            raise FitlingError("All the weights are zero, so there is no row to fit.")
        return cls(**arrays)

    @property
    def named(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @property
    def columns(self) -> list[Array]:
        return list(self.named.values())

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> Data:
        return Data(**{name: np.ascontiguousarray(a[rows]) for name, a in self.named.items()})

    def copy(self) -> Data:
        return Data(**{name: array.copy() for name, array in self.named.items()})

    def sample(self, most: int, seed: int = 0) -> Data:
        """All the rows, or this many at random, in their order."""
        if len(self) <= most:
            return self
        return self[np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False))]


def _check_lengths(arrays: dict[str, Array]) -> None:
    for name in ("x", "y"):
        if name not in arrays or not arrays[name].ndim:
            raise FitlingError(f"{name} must have one example in each row, but is a single value.")
    rows = len(arrays["x"])
    if rows > MOST_ROWS:
        raise FitlingError(f"x has {rows:,} rows, and the limit is {MOST_ROWS:,}.")
    for name, array in arrays.items():
        if not array.ndim:
            arrays[name] = np.full(rows, array)
        elif len(array) != rows:
            raise FitlingError(
                f"The lengths differ: x has {rows} rows, but {name} has {len(array)}. Each needs "
                "one example in each row."
            )
    for name in ("weights", "sigma"):
        if name in arrays and not squeezed(arrays[name].shape[1:]):
            arrays[name] = arrays[name].reshape(rows)
        elif name in arrays and (name == "weights" or arrays[name].shape != arrays["y"].shape):
            raise FitlingError(
                f"{name} has shape {arrays[name].shape}, but needs one number for each row. For "
                "errors that are correlated between rows, use fl.curve_fit."
            )


def _fault_in(name: str, array: Array) -> tuple[Array, str] | None:
    if not is_all_finite(array):
        return ~np.isfinite(array), (
            f"A fit needs finite {array.dtype} numbers: drop or fill such rows, or mask them with "
            "np.ma.masked_invalid."
        )
    if name == "sigma" and array.min() <= 0:
        return array <= 0, "An uncertainty must be positive. For counts, use loss=fl.poisson_loss."
    if name == "weights" and array.min() < 0:
        return array < 0, "A weight cannot be negative."
    return None
