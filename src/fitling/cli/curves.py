"""From a table's columns to a fitted curve, and to what the command says of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitling.api.fits import Fits
from fitling.api.pages import fit_page, write_page
from fitling.api.printout import Printout
from fitling.api.result import Fit
from fitling.cli.output import Result
from fitling.data.frames import column
from fitling.data.meaning import Meaning
from fitling.files.tables import TableFile
from fitling.graph.node import Array
from fitling.losses.loss import binomial_loss, mae_loss, mse_loss, poisson_loss
from fitling.report.page import Page
from fitling.report.text import counted, rounded, table
from fitling.solve.solution import Status

LOSSES = {
    "squared": mse_loss,
    "absolute": mae_loss,
    "poisson": poisson_loss,
    "binomial": binomial_loss,
}

_BESIDE_Y = "sigma", "x_sigma", "weights"
_FINDINGS = ["params", "stderr", "loss", "converged", "status", "correlation"]
_FINDINGS += ["dof", "chi2", "log_likelihood", "aic", "bic"]


class Columns(NamedTuple):
    target: Any
    sigma: str | None = None
    x_sigma: str | None = None
    weights: str | None = None
    by: str | None = None


class Questions(NamedTuple):
    derived: Sequence[str] = ()
    readings: Sequence[float] = ()
    method: str | None = None


@dataclass
class Rows:
    """Those that have all that the fits need, so that several formulas see the same ones."""

    x: pd.DataFrame
    y: Array
    arguments: dict[str, Any]
    columns: Columns
    meaning: Meaning
    is_whole: Array
    notes: Sequence[str]

    @classmethod
    def of(cls, file: TableFile, inputs: Sequence[str], columns: Columns) -> Rows:
        frame, by = file.frame(list(dict.fromkeys(filter(None, [*inputs, *columns])))), columns.by
        measured, groups = column(frame, columns.target), column(frame, by).groups() if by else None
        meaning = measured.as_an_axis("number" if measured.kind == "category" else None)
        y = measured.numbers(meaning)
        named = {key: name for key in _BESIDE_Y if (name := getattr(columns, key))}
        beside = {key: column(frame, name).numbers() for key, name in named.items()}
        gaps = [column(frame, name).gaps() for name in (*inputs, columns.target, *named.values())]
        has_group = np.ones(len(y), bool) if groups is None else pd.notna(groups)
        is_whole = has_group & ~np.any(gaps, axis=0)
        if columns.sigma and not by:
            column(frame, columns.sigma).refuse(
                is_whole & (beside["sigma"] <= 0),
                "is no uncertainty, which must be positive. For counts, use --loss poisson",
            )
        # A group's rows stay though they have gaps, so that an empty group is still listed.
        kept = has_group if by else is_whole
        arguments = {key: values[kept] for key, values in beside.items()}
        arguments |= {} if groups is None else {"by": groups[kept].astype(str)}
        x, y = frame.loc[kept, list(inputs)], np.where(is_whole, y, np.nan)[kept]
        return cls(x, y, arguments, columns, meaning, is_whole, file.notes)

    def fitted(
        self, fit: Callable[..., Fit | Fits], name: str, inputs: Sequence[str], asked: Questions
    ) -> Result:
        found = fit(self.x[list(inputs)], self.y, **self.arguments)
        if isinstance(found, Fit) and found.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        found.about.update(target=self.columns.target, by=self.columns.by)
        meaning, left_out = self.meaning, int(np.sum(~self.is_whole))
        lines = [
            f"{meaning.label} = {name}",
            f"Inputs: {', '.join(inputs)}. Parameters: {', '.join(found.params)}.",
            *self.notes,
            *[f"Left out {counted(left_out, 'row')} with a gap."] * bool(left_out),
            "",
        ]
        summary = {
            "formula": name,
            "rows": self.is_whole.sum(),
            "rows_with_gaps": left_out,
            "engine": found.engine,
            "inputs": inputs,
            "units": {m.name: m.measure for m in (*found.model.meanings, meaning) if m.measure},
            "notes": self.notes,
            **{key: getattr(found, key, None) for key in _FINDINGS},
        }
        if isinstance(found, Fits):
            return _of_groups(found, lines, summary, asked)
        return _of_one(found, lines, summary, asked, meaning.label)


def _of_one(
    fit: Fit, lines: list[str], summary: dict[str, Any], asked: Questions, target: str
) -> Result:
    shown, read_back = Printout(fit, asked.derived, asked.method), []
    summary |= {"message": fit.message} | (
        {"peaks": fit.about["peaks"]} if "peaks" in fit.about else {}
    )
    if "peaks" not in fit.about:
        summary |= _with_intervals(fit, asked, shown.intervals, shown.method)
    if asked.readings:
        x, low, high = fit.inverse(asked.readings)
        summary["inverse"] = {"readings": asked.readings, "x": x, "interval": [low, high]}
        x_is, lowest, highest = (rounded(v, min(x - low, high - x) / 2) for v in (x, low, high))
        readings = ", ".join(f"{reading:g}" for reading in asked.readings)
        name = fit.model.x_label
        read_back = [f"{target} of {readings} gives {name} = {x_is} (95%: {lowest} to {highest})."]

    def page() -> Page:
        made = fit_page(fit, target, shown)
        made.paragraphs += read_back
        return made

    lines = [*lines, shown.text(), *read_back]
    return Result(lines, summary, fit, lambda path: write_page(path, page()), page)


def _of_groups(fits: Fits, lines: list[str], summary: dict[str, Any], asked: Questions) -> Result:
    summary["groups"], lines = fits.groups, [*lines, fits.summary()]
    if asked.derived or asked.method:
        names = [*(fits.params if asked.method else ()), *asked.derived]
        ends = {name: fits.interval(name, method=asked.method or "profile") for name in names}
        summary |= _with_intervals(fits, asked, ends, asked.method or "profile")
        rows: list[list[Any]] = [["group", "quantity", "value", "std. error", "95% interval"]]
        for name in names:
            for group, value, error, *both in zip(
                fits.groups, *fits.derive(name), *ends[name], strict=True
            ):
                between = " to ".join(rounded(end, error) for end in both)
                rows.append([group, name, rounded(value, error), rounded(error, error), between])
        lines += ["", table(rows, left=2)]
    return Result(lines, summary, fits, fits.report)


def _with_intervals(
    found: Fit | Fits, asked: Questions, ends: Mapping[str, Any], method: str
) -> dict[str, Any]:
    derived = {
        name: dict(zip(("value", "stderr"), found.derive(name), strict=True))
        | {"interval": ends[name]}
        for name in asked.derived
    }
    intervals = {name: own for name, own in ends.items() if name in found.params}
    return {"intervals": intervals, "interval_method": method, "derived": derived}
