"""Pictures of how a table's model behaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitling.report.plots import DATA, FAINT, MODEL, SECOND, axes, literal, show_dates

_COLOURS = (MODEL, DATA, SECOND, "#8a5fb0", FAINT)


def calibration(ax: Any, y: Any, chances: Any, classes: Any) -> Any:
    """Of two classes, the second's chance. Of more, every chance of every class."""
    is_true, of = y[:, None] == np.arange(len(classes)), "a class"
    if len(classes) == 2:
        is_true, chances, of = is_true[:, 1], chances[:, 1], classes[1]
    ax = axes(ax, f"predicted chance of {of}", "share of rows where it came true")
    bins = np.minimum(chances.ravel() * 10, 9).astype(int)
    counts = np.bincount(bins)
    said, seen = (
        np.bincount(bins, v.ravel())[counts > 0] / counts[counts > 0] for v in (chances, is_true)
    )
    ax.plot([0, 1], [0, 1], color=FAINT, linewidth=1, label="perfect")
    errors = np.sqrt(said * (1 - said) / counts[counts > 0])
    ax.errorbar(said, seen, errors, color=MODEL, marker="o", label="network, ± one standard error")
    ax.set_ylim(-0.03, 1.03)
    ax.legend(frameon=False)
    return ax


def effect(ax: Any, values: Any, curves: Mapping[str, Any], x_name: str, y_name: str) -> Any:
    are_levels = values.dtype.kind == "U"
    ax = axes(ax, *((y_name, x_name) if are_levels else (x_name, y_name)))
    lines = []
    for curve, colour in zip(curves.values(), _COLOURS, strict=False):
        points = (curve, range(len(values)), "o") if are_levels else (values, curve, ".-")
        lines += ax.plot(*points, color=colour)
    if are_levels:
        ax.set_yticks(range(len(values)), list(map(literal, values)))
        ax.set_ylim(len(values) - 0.5, -0.5)
        ax.grid(axis="y", alpha=0.3)
    elif values.dtype.kind == "M":
        show_dates(ax)
    if len(curves) > 1:
        ax.legend(lines, list(map(literal, curves)), frameon=False)
    return ax
