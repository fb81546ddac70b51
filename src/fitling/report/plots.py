"""Pictures of plain arrays. Each draws on a Matplotlib axes, or on a new one, and returns it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitling.report.text import printable

DATA, MODEL, SECOND, FAINT = "#33608c", "#d9572b", "#2f9077", "#8a94a0"
_MOST_POINTS, _MOST_BARS, _MOST_CLASSES, _MOST_LABEL_CHARACTERS = 3000, 20, 30, 40


def literal(text: object) -> str:
    """Users' text, which Matplotlib must not read as mathematics."""
    text = printable(text)
    return (
        text if len(text) <= _MOST_LABEL_CHARACTERS else text[: _MOST_LABEL_CHARACTERS - 1] + "…"
    ).replace("$", r"\$")


def axes(ax: Any, x_name: object = "", y_name: object = "") -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.set(xlabel=literal(x_name), ylabel=literal(y_name))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def show_dates(ax: Any, zone: Any = None) -> None:
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), zone))


def dots(ax: Any, x: Any, y: Any, **style: Any) -> None:
    is_crowded = np.size(x) > 200
    usual = {"s": 8, "alpha": 0.4} if is_crowded else {"s": 22, "alpha": 0.85}
    usual |= {"s": 2, "rasterized": True} if np.size(x) > _MOST_POINTS else {}
    ax.scatter(np.ravel(x), np.ravel(y), **{"color": DATA, "linewidths": 0, **usual, **style})


def residuals(ax: Any, x: Any, errors: Any, x_name: str) -> Any:
    ax = axes(ax, x_name, "actual − predicted")
    dots(ax, x, errors)
    ax.axhline(0, color=MODEL, linewidth=1)
    return ax


def actual(ax: Any, y: Any, predicted: Any, name: str = "y") -> Any:
    ax = axes(ax, f"actual {name}", "predicted")
    dots(ax, y, predicted)
    ax.plot(*[[np.nanmin(y), np.nanmax(y)]] * 2, color=MODEL, linewidth=1)
    return ax


def losses(ax: Any, history: Mapping[str, Any], name: str, by: str = "epoch") -> Any:
    ax, drawn = axes(ax, by, name), []
    for column, label, colour in (
        ("loss", "training", DATA),
        ("validation", "validation", MODEL),
    ):
        if (known := np.flatnonzero(np.isfinite(history[column]))).size:
            known = known[:: -(-len(known) // _MOST_POINTS)]
            drawn += list(history[column][known])
            ax.plot(
                history[by][known],
                history[column][known],
                color=colour,
                label=label,
                marker="o" * (len(known) < 30),
                markersize=3,
            )
    if drawn:
        ax.set_yscale("log" if min(drawn) > 0 and max(drawn) > 20 * min(drawn) else "linear")
        ax.legend(frameon=False)
    if np.asarray(history[by]).dtype.kind == "i":
        ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def confusion(ax: Any, y: Any, predicted: Any, classes: Any) -> Any:
    ax, y = axes(ax, "predicted", "actual"), np.ravel(y).astype(int)
    shown = np.sort(
        np.argsort(-np.bincount(y, minlength=len(classes)), kind="stable")[:_MOST_CLASSES]
    )
    counts = np.bincount(
        y * len(classes) + np.ravel(predicted), minlength=len(classes) ** 2
    ).reshape(len(classes), -1)[np.ix_(shown, shown)]
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    names, size = [literal(classes[k]) for k in shown], min(12, 140 / len(shown))
    ax.set_xticks(
        range(len(shown)),
        names,
        fontsize=max(size, 6),
        **({"rotation": 45, "ha": "right"} if sum(map(len, names)) > 40 else {}),
    )
    ax.set_yticks(range(len(shown)), names, fontsize=max(size, 6))
    for (row, column), count in np.ndenumerate(counts):
        if count:
            ax.text(
                column,
                row,
                count,
                ha="center",
                va="center",
                fontsize=0.8 * size,
                color="white" if count > counts.max() / 2 else "black",
            )
    return ax


def importance(ax: Any, rises: Mapping[str, float], metric: str) -> Any:
    ax, names = axes(ax), sorted(rises, key=rises.__getitem__)[-_MOST_BARS:]
    ax.set_xlabel(f"rise in {metric} when it is shuffled")
    ax.barh(range(len(names)), [rises[name] for name in names], color=DATA)
    ax.set_yticks(range(len(names)), list(map(literal, names)))
    return ax


def loss_along(ax: Any, name: str, grid: Any, heights: Any, path: Any, path_heights: Any) -> Any:
    ax = axes(ax, name, "loss")
    ax.plot(grid, heights, color=DATA)
    return _path(ax, path, path_heights)


def surface(ax: Any, names: Sequence[str], grids: Sequence[Any], heights: Any, path: Any) -> Any:
    ax, finite = axes(ax, *names), heights[np.isfinite(heights)]
    # Levels that crowd near the lowest point show the valley's floor as well as its walls.
    levels = finite.min() + (np.ptp(finite) or 1) * np.linspace(0, 1, 16) ** 3
    filled = ax.contourf(*grids, heights, levels, colors=_shades(len(levels) - 1))
    ax.figure.colorbar(filled, ax=ax, label="loss", format="%.3g")
    return _path(ax, *path.T)


def _shades(count: int) -> Any:
    from matplotlib import colormaps

    return colormaps["Blues"](np.linspace(0.03, 0.8, count))


def _path(ax: Any, x: Any, y: Any) -> Any:
    if len(x) > 1:
        ax.plot(x, y, color=MODEL, marker="o", markersize=3, linewidth=1, label="path of the fit")
    ax.plot(x[-1:], y[-1:], "*", color=MODEL, markersize=14, markeredgecolor="white", label="θ")
    ax.legend()
    return ax


def grid(ax: Any, titles: Sequence[object]) -> tuple[Any, list[Any]]:
    """A small axes for each title, within one."""
    ax, columns = axes(ax), math.ceil(math.sqrt(len(titles)))
    ax.set_axis_off()
    rows, cells = -(-len(titles) // columns), []
    for k, title in enumerate(titles):
        cell = ax.inset_axes(
            [
                (k % columns + 0.2) / columns,
                1 - (k // columns + 0.85) / rows,
                0.78 / columns,
                0.68 / rows,
            ]
        )
        cell.set_title(literal(title), fontsize=8, pad=2)
        cell.tick_params(labelsize=6, length=2, pad=1)
        cells.append(axes(cell))
    return ax, cells


def small_curve(ax: Any, x: Any, y: Any, grid: Any, fitted: Any) -> None:
    dots(ax, x, y, s=5)
    ax.plot(grid, fitted, color=MODEL, linewidth=1)


def forecast(
    ax: Any, past: Any, coming: Any, backtests: Sequence[Any], level: float, name: str
) -> Any:
    ax = axes(ax, "seconds" * (past["time"].dtype.kind == "m"), name)
    if ax.get_xlabel():
        tables = (past, coming, *backtests)
        past, coming, *backtests = (t.assign(time=t["time"].dt.total_seconds()) for t in tables)
    ax.plot(
        past["time"],
        past["actual"],
        color=DATA,
        label="actual",
        marker=".",
        markersize=3,
        linewidth=1,
    )
    for k, run in enumerate(backtests):
        ax.plot(
            run["time"],
            run["forecast"],
            color=SECOND,
            marker="." * (len(run) == 1),
            label=None if k else "backtest",
        )
    ax.plot(coming["time"], coming["forecast"], color=MODEL, marker=".", label="forecast")
    ax.fill_between(
        coming["time"],
        coming["lower"],
        coming["upper"],
        color=MODEL,
        alpha=0.18,
        linewidth=0,
        label=f"{level:.0%} interval",
    )
    if past["time"].dtype.kind == "M":
        show_dates(ax, past["time"].dt.tz)
    ax.legend(frameon=False)
    return ax
