"""`fitling fit --formula`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fitling.api.fitting import fit
from fitling.api.many import fit_many
from fitling.cli.curves import LOSSES, fit_columns
from fitling.cli.output import Result
from fitling.errors import FitlingError
from fitling.files.names import find_name
from fitling.files.tables import Options, open_table
from fitling.models.formula import Formula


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
    settings: dict[str, Any] = {"loss": LOSSES[loss], "bounds": {}}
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
        fitter = functools.partial(fit_many, shared=shared) if by else fit
        return fit_columns(
            functools.partial(fitter, formula, **settings), formula, file, inputs, target, sigma, by
        )
