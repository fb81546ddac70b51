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
from fitling.data.frames import column
from fitling.errors import FitlingError
from fitling.files.names import find_name
from fitling.files.tables import Options, open_table
from fitling.losses.loss import mae_loss, mse_loss, poisson_loss
from fitling.models.formula import Formula
from fitling.report.text import counted
from fitling.solve.solution import Status

_LOSSES = {"squared": mse_loss, "absolute": mae_loss, "poisson": poisson_loss}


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
    with open_table(data, reading, [target, sigma, by]) as file:
        target = find_name(target, file.names)
        sigma, by = (name and find_name(name, file.names) for name in (sigma, by))
        declared = [*settings["theta"], *settings["bounds"], *settings["fixed"], *shared]
        usable = [
            name for name in file.names if name not in (target, sigma) or name in parsed.names
        ]
        inputs = list(parsed.inputs_among(usable, declared).values())
        if target in inputs or not inputs:
            cause = f"uses the target {target!r}" if inputs else "uses no column"
            raise FitlingError(
                f"The formula {cause}. Its names are {parsed.names}, and the columns are "
                f"{file.names[:20]}."
            )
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
    arguments = formula, frame.loc[kept, inputs], np.where(is_whole, y, np.nan)[kept]
    settings["sigma"] = None if errors is None else errors[kept]
    found = (
        fit(*arguments, **settings)
        if groups is None
        else fit_many(*arguments, by=groups[kept].astype(str), shared=shared, **settings)
    )
    if isinstance(found, Fit) and found.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    found.about.update(target=target, by=by)
    lines = [
        f"{meaning.label} = {formula}",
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
    return common | {"status": found.status} | own
