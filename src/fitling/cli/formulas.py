"""`fitling fit --formula`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fitling.api.fits import Fits
from fitling.api.fitting import fit
from fitling.api.many import fit_many
from fitling.api.pages import fit_page, write_page
from fitling.api.result import Fit
from fitling.cli.output import Result
from fitling.data.frames import column, finite_numbers
from fitling.errors import FitlingError
from fitling.files.tables import Options, TableFile, find_column, open_table
from fitling.losses.loss import mae_loss, mse_loss, poisson_loss
from fitling.models.formula import Formula
from fitling.solve.solution import Status

_LOSSES = {"squared": mse_loss, "absolute": mae_loss, "poisson": poisson_loss}
_CELLS_IN_A_PIECE = 2_000_000


def _number(text: str, whole: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise FitlingError(f"Cannot read {whole!r}. Write it as in {example}.") from None


def _assignments(texts: Sequence[str], example: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if wrong := [text for text in texts if "=" not in text]:
        raise FitlingError(f"Cannot read {wrong[0]!r}. Write it as in {example}.")
    return {name.strip(): value for name, _, value in pairs}


def settings_from(
    starts: Sequence[str], bounds: Sequence[str], fixes: Sequence[str], loss: str
) -> dict[str, Any]:
    """The options, as arguments of `fit`."""
    settings: dict[str, Any] = {"loss": _LOSSES[loss], "bounds": {}}
    for key, texts, example in (("theta", starts, "--start k=1"), ("fixed", fixes, "--fix c=0")):
        settings[key] = {
            name: _number(value, f"{name}={value}", example)
            for name, value in _assignments(texts, example).items()
        }
    for name, value in _assignments(bounds, example := "--bound k=0: or --bound k=0:10").items():
        limits = value.split(":") if value.count(":") == 1 else [value + ":"]
        settings["bounds"][name] = [
            _number(limit, f"{name}={value}", example) if limit.strip() else None
            for limit in limits
        ]
    return settings


def _needed_columns(file: TableFile, numbers: Sequence[str], by: str | None) -> pd.DataFrame:
    """Only these are kept in memory. Groups are read verbatim, so that 007 stays 007."""
    rows = _CELLS_IN_A_PIECE // len(file.names)
    frame = pd.concat(
        [
            pd.DataFrame(
                {name: finite_numbers(column(piece, name)) for name in numbers}, piece.index
            )
            for piece in file.chunks(rows)
        ]
    )
    if by is not None:
        frame[_GROUP] = np.concatenate(
            [column(piece, by).labels() for piece in file.chunks(rows, verbatim=True)]
        )
    return frame


_GROUP = 0
"""A column label that no file can have, since theirs are text."""


def fit_formula(
    data: Path,
    reading: Options,
    target: str,
    formula: str,
    sigma: str | None,
    by: str | None,
    shared: Sequence[str],
    **settings: Any,
) -> Result:
    parsed = Formula(formula)
    with open_table(data, reading) as file:
        target = find_column(target, file.names)
        sigma, by = (name and find_column(name, file.names) for name in (sigma, by))
        declared = [*settings["theta"], *settings["bounds"], *settings["fixed"], *shared]
        inputs = parsed.inputs_among(file.names, declared)
        if target in inputs or not inputs:
            cause = f"uses the target {target!r}" if inputs else "uses no column"
            raise FitlingError(
                f"The formula {cause}. Its names are {parsed.names}, and the columns are "
                f"{file.names[:20]}."
            )
        frame = _needed_columns(file, [*inputs, target, *([sigma] if sigma else [])], by)
    is_whole = frame.notna().all(axis=1)
    if sigma and not by and (wrong := frame.index[is_whole & (frame[sigma] <= 0)]).size:
        raise FitlingError(
            f"In row {wrong[0]}, {sigma!r} is {frame[sigma][wrong[0]]:g}. An uncertainty must be "
            "positive. For counts, use --loss poisson."
        )
    # A group's rows stay though they have gaps, so that an empty group is still listed.
    kept = frame[frame[_GROUP].notna()] if by else frame[is_whole]
    if sigma and by:
        kept.loc[kept[sigma].isna(), target] = np.nan
    arguments, settings["sigma"] = (
        (formula, kept[inputs], kept[target]),
        kept[sigma] if sigma else None,
    )
    found = (
        fit_many(*arguments, by=kept[_GROUP], shared=shared, **settings)
        if by
        else fit(*arguments, **settings)
    )
    if isinstance(found, Fit) and found.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    found.about.update(target=target, by=by)
    lines = [
        f"{target} = {formula}",
        f"Inputs: {', '.join(inputs)}. Parameters: {', '.join(found.params)}.",
        *file.notes,
    ]
    lines += [f"Left out {np.sum(~is_whole):,} rows with a gap."] * (not is_whole.all())
    summary = {
        "rows": is_whole.sum(),
        "rows_with_gaps": np.sum(~is_whole),
        "engine": found.engine,
        "inputs": inputs,
        **_findings(found),
    }
    if isinstance(found, Fits):
        return Result([*lines, "", found.summary()], summary, found, found.report)
    return Result(
        [*lines, "", repr(found)],
        summary,
        found,
        lambda path: write_page(path, fit_page(found, target)),
    )


def _findings(found: Fit | Fits) -> dict[str, Any]:
    common = {
        "params": found.params,
        "stderr": getattr(found, "stderr", None),
        "loss": found.loss,
        "converged": found.converged,
    }
    own = {"groups": found.groups} if isinstance(found, Fits) else {"message": found.message}
    return common | {"status": found.status} | own
