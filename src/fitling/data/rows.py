"""The rows that a fit learns from, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import (
    as_numbers,
    check_indexes,
    first_row_where,
    holds_bytes,
    in_row,
    is_all_finite,
    mask_of,
)
from fitling.engines.loop import MOST_ROWS
from fitling.errors import FitlingError
from fitling.graph.node import BYTE, Array, DType
from fitling.graph.views import squeezed


@dataclass(frozen=True)
class Data:
    x: Array
    y: Array
    weights: Array | None = None
    sigma: Array | None = None
    observed: Array | None = None
    """Where rows of y have gaps: 1 for each cell that holds a value, and 0 for the others."""

    @classmethod
    def of(
        cls,
        dtype: DType,
        x: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        keeps_bytes: bool = False,
    ) -> Data:
        """What is masked is left out. Anything else that is not a usable number is refused."""
        given = {"x": x, "y": y, "weights": weights, "sigma": sigma}
        check_indexes(given)
        own = {"x": BYTE} if keeps_bytes and holds_bytes(x) else {}
        arrays = {k: as_numbers(v, k, own.get(k, dtype)) for k, v in given.items() if v is not None}
        _check_lengths(arrays)
        masks = {name: m for name, v in given.items() if (m := mask_of(v)) is not None}
        is_kept = leave_out(arrays, masks) if masks else None
        kept = None if is_kept is None else np.flatnonzero(is_kept)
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

    @property
    def precisions(self) -> Array:
        """What each squared error is multiplied by, shaped to broadcast against y."""
        product = np.ones(())
        for values, power in ((self.weights, 1), (self.observed, 1), (self.sigma, -2)):
            if values is not None:
                product = product * (values.astype(float) ** power).reshape(
                    values.shape + (1,) * (self.y.ndim - values.ndim)
                )
        return product

    @property
    def typical_error(self) -> float:
        """That of a typical point, beside one whose sigma and weight are 1."""
        error = 1.0 if self.sigma is None else float(self.sigma.mean())
        if self.weights is None:
            return error
        return error * (np.count_nonzero(self.weights) / float(self.weights.sum())) ** 0.5

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array | slice) -> Data:
        return Data(**{name: np.ascontiguousarray(a[rows]) for name, a in self.named.items()})

    def astype(self, dtype: DType) -> Data:
        """A copy."""
        return Data(**{name: array.astype(dtype) for name, array in self.named.items()})

    def thinned(self, step: int) -> Data:
        """A copy of every so many rows."""
        return Data(**{name: array[::step].copy() for name, array in self.named.items()})

    def sample(self, most: int, seed: int = 0) -> Data:
        """All the rows, or this many at random, in their order."""
        if len(self) <= most:
            return self
        return self[np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False))]


def leave_out(arrays: dict[str, Array], missing: Mapping[str, Array]) -> Array:
    """Which rows to keep. Cells that are missing from those are marked in a new array."""
    y = arrays["y"]
    is_kept, is_gap = np.ones(len(y), bool), np.zeros(y.shape, bool)
    for name, mask in missing.items():
        if name in ("y", "sigma") and mask.shape == y.shape:
            is_gap |= mask
        else:
            is_kept &= ~in_row(mask)
    is_kept &= in_row(~is_gap)
    if is_gap[is_kept].any():
        arrays["y"], arrays["observed"] = np.where(is_gap, 0, y), (~is_gap).astype(y.dtype)
        if "sigma" in arrays and arrays["sigma"].shape == y.shape:
            arrays["sigma"] = np.where(is_gap, 1, arrays["sigma"])
    return is_kept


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
