"""Pictures of a curve and its data, as a paper would print them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitling.report.plots import DATA, FAINT, MODEL, SECOND, axes, dots, literal

_MOST_ERROR_BARS = 300


@dataclass(frozen=True)
class Measured:
    x: Any
    y: Any
    names: Sequence[str] = ("x", "y")
    sigma: Any = None
    x_sigma: Any = None
    label: str = "data"


def decades_in(values: Any) -> tuple[float, bool] | None:
    """If the values are spread over decades: the least positive one, and whether any is 0."""
    distinct = np.unique(values[np.isfinite(values)])
    positive = distinct[distinct > 0]
    if len(positive) < 3 or distinct[0] < 0 or not 100 <= positive[-1] / positive[0] <= 1e15:
        return None
    is_spread = np.median(positive) < 0.2 * positive[-1]
    return (float(positive[0]), bool(distinct[0] == 0)) if is_spread else None


def _suit(ax: Any, which: str, values: Any) -> bool:
    """Makes an axis logarithmic if its values span decades. A zero then gets a place of its own."""
    if (found := decades_in(np.ravel(values))) is None:
        return False
    least, has_zero = found
    if not has_zero:
        ax.set(**{f"{which}scale": "log"})
        return True
    edge, most = 10 ** np.floor(np.log10(least)), np.nanmax(values)
    getattr(ax, f"set_{which}scale")("symlog", linthresh=edge, linscale=0.4, subs=range(2, 10))
    ax.set(**{f"{which}lim": (-0.3 * edge, 1.4 * most)})
    return True


def panels(ax: Any, rows: int, columns: int, **ratios: Any) -> list[Any]:
    """Divides the axes' room. The axes itself is the first panel."""
    ax = axes(ax)
    if ax.get_subplotspec() is None:
        ax.set_axis_off()
        cells = [divmod(k, columns) for k in range(rows * columns)]
        boxes = [(c / columns, 1 - (r + 1) / rows, 0.85 / columns, 0.85 / rows) for r, c in cells]
        return [axes(ax.inset_axes(box)) for box in boxes]
    first, *others = ax.get_subplotspec().subgridspec(rows, columns, **ratios)
    ax.set_subplotspec(first)
    return [ax, *(axes(ax.figure.add_subplot(place)) for place in others)]


def _above_and_below(ax: Any, x_name: str, y_names: Sequence[str], ratio: float) -> list[Any]:
    top, bottom = panels(ax, 2, 1, height_ratios=[ratio, 1], hspace=0.05)
    bottom.sharex(top)
    top.tick_params(labelbottom=False)
    return [axes(top, "", y_names[0]), axes(bottom, x_name, y_names[1])]


def _points(ax: Any, data: Measured, y: Any, **style: Any) -> None:
    if len(data.x) <= _MOST_ERROR_BARS and not (data.sigma is None and data.x_sigma is None):
        ax.errorbar(data.x, y, data.sigma, data.x_sigma, "none", ecolor=DATA, alpha=0.6, lw=1)
    dots(ax, data.x, y, **style)


def curve(
    ax: Any,
    data: Measured,
    residuals: tuple[str, Any],
    grid: Any,
    fitted: Any,
    band: Any,
    may_log_y: bool,
) -> Any:
    """The data and the fit, with the residuals, under their name, in a panel below."""
    ax, below = _above_and_below(ax, data.names[0], (data.names[1], residuals[0]), 3.5)
    _points(ax, data, data.y, label=data.label)
    ax.plot(grid, fitted, color=MODEL, label="fit")
    _suit(ax, "x", data.x)
    is_logarithmic = may_log_y and np.nanmin(fitted) >= 0 and _suit(ax, "y", data.y)
    if band is not None and np.isfinite(band).all():
        low, high = ax.get_ylim()
        ax.fill_between(grid, *band, color=MODEL, alpha=0.18, linewidth=0, label="95% band")
        room = 0 if is_logarithmic else (high - low) / 3
        ax.set_ylim(np.clip(ax.get_ylim(), low - room, high + room))
    ax.legend(frameon=False)
    _points(below, data, residuals[1])
    below.axhline(0, color=MODEL, linewidth=1)
    return ax


def terms(ax: Any, grid: Any, parts: Any) -> Any:
    """Adds each term of a sum to a picture of the curve."""
    for k, part in enumerate(parts):
        label = None if k else "terms that add up to it"
        ax.plot(grid, part, color=SECOND, linewidth=1, alpha=0.7, label=label)
    ax.autoscale(axis="y")
    ax.legend(frameon=False)
    return ax


def peaks(ax: Any, grid: Any, background: Any, each: Iterable[Any]) -> Any:
    """Adds the background, and each peak over it, to a picture of the curve."""
    for k, one in enumerate(each):
        label = None if k else "peaks"
        ax.fill_between(grid, background, one, color=SECOND, alpha=0.3, lw=0.8, label=label)
    ax.plot(grid, background, color="0.3", linewidth=1, linestyle="--", label="background")
    ax.legend(frameon=False)
    return ax


def complex_parts(ax: Any, data: Measured, grid: Any, fitted: Any) -> Any:
    """In this and the next two, y and `fitted` are complex."""
    ax = axes(ax, *data.names)
    dots(ax, data.x, data.y.real, label="real part")
    dots(ax, data.x, data.y.imag, color=SECOND, marker="^", label="imaginary part")
    ax.plot(grid, fitted.real, color=MODEL)
    ax.plot(grid, fitted.imag, color=MODEL, label="fit")
    _suit(ax, "x", data.x)
    ax.legend(frameon=False)
    return ax


def nyquist(ax: Any, data: Measured, grid: Any, fitted: Any) -> Any:
    """An impedance's arcs lie below the real axis, and by custom are drawn above it."""
    sign = -1 if np.nanmedian(data.y.imag) < 0 else 1
    ax = axes(ax, f"Re {data.names[1]}", f"{'−' * (sign < 0)}Im {data.names[1]}")
    dots(ax, data.y.real, sign * data.y.imag, label=data.label)
    ax.plot(fitted.real, sign * fitted.imag, color=MODEL, label="fit")
    ax.set_aspect("equal", "datalim")
    ax.legend(frameon=False)
    return ax


def bode(ax: Any, data: Measured, grid: Any, fitted: Any) -> Any:
    ax, below = _above_and_below(ax, data.names[0], (f"|{data.names[1]}|", "phase (degrees)"), 1)
    dots(ax, data.x, abs(data.y), label=data.label)
    ax.plot(grid, abs(fitted), color=MODEL, label="fit")
    phase = np.unwrap(np.angle(fitted))
    near = np.interp(data.x, grid, phase)  # Each point goes on the turn that the curve is on.
    dots(below, data.x, np.degrees(near + np.angle(data.y * np.exp(-1j * near))))
    below.plot(grid, np.degrees(phase), color=MODEL)
    _suit(ax, "x", data.x)
    ax.set_yscale("log" if np.nanmax(abs(data.y)) > 10 * np.nanmin(abs(data.y)) > 0 else "linear")
    ax.legend(frameon=False)
    return ax


def image(ax: Any, across: Any, down: Any, values: Any, fitted: Any, names: Sequence[str]) -> Any:
    """The data, the model and their difference, side by side."""
    cells, reach = panels(ax, 1, 3), np.nanmax(abs(values - fitted)) or 1
    common = {"vmin": np.nanmin(values), "vmax": np.nanmax(values)}
    shown = {
        "data": (values, common),
        "model": (fitted, common),
        "residual": (values - fitted, {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"}),
    }
    for k, (cell, (title, (own, style))) in enumerate(zip(cells, shown.items(), strict=True)):
        mesh = cell.pcolormesh(across, down, own, shading="nearest", rasterized=True, **style)
        cell.set(title=title, xlabel=literal(names[0]), ylabel=literal(names[1]) * (not k))
        cell.set_box_aspect(np.clip(len(down) / len(across), 0.5, 2))
        cell.tick_params(labelsize=8, labelleft=not k)
        bar = cell.figure.colorbar(mesh, cax=cell.inset_axes((0, 1.2, 1, 0.05)), location="top")
        bar.ax.tick_params(labelsize=8)
    return cells[0]


def profiles(ax: Any, curves: Mapping[str, tuple[Any, Any, Any]], cutoff: float) -> Any:
    """For each name: its values, their heights, and the heights that its standard error implies."""
    columns = int(np.ceil(np.sqrt(len(curves))))
    cells = panels(ax, -(-len(curves) // columns), columns)
    for k, (cell, (name, (values, heights, linear))) in enumerate(
        zip(cells, curves.items(), strict=False)
    ):
        axes(cell, name, "rise, in standard errors" * (k % columns == 0))
        cell.plot(values, heights, color=MODEL, label="profile")
        cell.plot(values, linear, color=DATA, linewidth=1, linestyle="--", label="linear")
        cell.axhline(cutoff, color=FAINT, linewidth=1, label="95%")
        cell.set_ylim(0, 1.6 * cutoff)
        cell.locator_params(nbins=4)
    for cell in cells[len(curves) :]:
        cell.set_axis_off()
    cells[0].legend(frameon=False, fontsize=8, loc="upper center")
    return cells[0]
