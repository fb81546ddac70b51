"""`np.linalg` for small matrices, by elimination that is written out in full."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fitling.graph.complex import Complex, is_complex
from fitling.graph.symbolic import REWRITES, Untraceable, rewrites
from fitling.graph.traced import Tensor, lift

_LARGEST = 16


def _traced(value: Any) -> Tensor:
    return Complex.of(value).traced() if is_complex(value) else lift(value)


def _eliminated(system: Tensor) -> tuple[list[Tensor], Tensor]:
    """The rows of the upper triangle, each from its diagonal on, and the permutation's sign."""
    if (size := system.shape[-2]) > _LARGEST:
        raise Untraceable(f"Matrices of up to {_LARGEST} rows trace, and this one has {size}.")
    rows, done = [system[..., k, :] for k in range(size)], []
    sign: Tensor = 1.0
    while rows:
        pivot, *others = rows
        for k, row in enumerate(others):
            is_larger = abs(row[..., :1]) > abs(pivot[..., :1])
            pivot, others[k] = np.where(is_larger, row, pivot), np.where(is_larger, pivot, row)
            sign = np.where(is_larger[..., 0], -sign, sign)
        rows = [row[..., 1:] - row[..., :1] / pivot[..., :1] * pivot[..., 1:] for row in others]
        done.append(pivot)
    return done, sign


@rewrites("linalg.solve")
def _solve(a: Any, b: Any) -> Tensor:
    a, b = _traced(a), _traced(b)
    columns = b[:, None] if b.ndim == 1 else b
    batch, size = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2]), a.shape[-1]
    sides = [np.broadcast_to(side, batch + side.shape[-2:]) for side in (a, columns)]
    found: list[Tensor] = []
    for row in reversed(_eliminated(np.concatenate(sides, axis=-1))[0]):
        known = sum(row[..., k : k + 1] * value for k, value in enumerate(found, 1))
        found.insert(0, (row[..., len(found) + 1 :] - known) / row[..., :1])
    solution = np.stack(found, axis=-2)
    return solution.reshape(*batch, size) if b.ndim == 1 else solution


@rewrites("linalg.det")
def _det(a: Any) -> Tensor:
    rows, sign = _eliminated(_traced(a))
    return math.prod((row[..., 0] for row in rows), start=sign)


@rewrites("linalg.matrix_power")
def _matrix_power(a: Tensor, n: int) -> Tensor:
    if n < 2:
        return a if n == 1 else _matrix_power(np.linalg.inv(a), -n) if n else np.eye(a.shape[-1])
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


REWRITES["linalg.inv"] = lambda a: _solve(a, np.eye(np.shape(a)[-1]))
