"""From a table's columns to a fitted curve, and to what the command says of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fitling.api.fits import Fits
from fitling.api.pages import fit_page, write_page
from fitling.api.result import Fit
from fitling.cli.output import Result
from fitling.data.frames import column
from fitling.files.tables import TableFile
from fitling.losses.loss import mae_loss, mse_loss, poisson_loss
from fitling.report.text import counted
from fitling.solve.solution import Status

LOSSES = {"squared": mse_loss, "absolute": mae_loss, "poisson": poisson_loss}


def fit_columns(
    fit: Callable[..., Fit | Fits],
    name: str,
    file: TableFile,
    inputs: Sequence[str],
    target: str,
    sigma: str | None,
    by: str | None = None,
) -> Result:
    """`fit` takes x, y and sigma, and `by` if there are groups."""
    frame = file.frame(list(dict.fromkeys(filter(None, [*inputs, target, sigma, by]))))
    measured, groups = column(frame, target), column(frame, by).groups() if by else None
    y = measured.numbers(
        meaning := measured.as_an_axis("number" if measured.kind == "category" else None)
    )
    errors = column(frame, sigma).numbers() if sigma else None
    gaps = [column(frame, name).gaps() for name in (*inputs, target, sigma) if name]
    has_group = np.ones(len(y), bool) if groups is None else pd.notna(groups)
    is_whole = has_group & ~np.any(gaps, axis=0)
    if sigma and errors is not None and not by:
        column(frame, sigma).refuse(
            is_whole & (errors <= 0),
            "is no uncertainty, which must be positive. For counts, use --loss poisson",
        )
    # A group's rows stay though they have gaps, so that an empty group is still listed.
    kept = has_group if by else is_whole
    arguments = frame.loc[kept, list(inputs)], np.where(is_whole, y, np.nan)[kept]
    groups_kept = {} if groups is None else {"by": groups[kept].astype(str)}
    found = fit(*arguments, sigma=None if errors is None else errors[kept], **groups_kept)
    if isinstance(found, Fit) and found.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    found.about.update(target=target, by=by)
    lines = [
        f"{meaning.label} = {name}",
        f"Inputs: {', '.join(inputs)}. Parameters: {', '.join(found.params)}.",
        *file.notes,
    ]
    lines += [f"Left out {counted(int(np.sum(~is_whole)), 'row')} with a gap."] * (
        not is_whole.all()
    )
    summary = {
        "rows": is_whole.sum(),
        "rows_with_gaps": np.sum(~is_whole),
        "engine": found.engine,
        "inputs": inputs,
        "units": {m.name: m.measure for m in (*found.model.meanings, meaning) if m.measure},
        "notes": file.notes,
        **_findings(found),
    }
    if isinstance(found, Fits):
        return Result([*lines, "", found.summary()], summary, found, found.report)
    return Result(
        [*lines, "", repr(found)],
        summary,
        found,
        lambda path: write_page(path, fit_page(found, meaning.label)),
    )


def _findings(found: Fit | Fits) -> dict[str, Any]:
    common = {
        "params": found.params,
        "stderr": getattr(found, "stderr", None),
        "loss": found.loss,
        "converged": found.converged,
    }
    own = {"groups": found.groups} if isinstance(found, Fits) else {"message": found.message}
    own |= {"peaks": found.about["peaks"]} if "peaks" in found.about else {}
    return common | {"status": found.status} | own
