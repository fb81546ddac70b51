"""`fitling fit --peaks`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from fitling.api.peaks import fit_peaks
from fitling.cli.curves import Columns, Questions, Rows
from fitling.cli.output import Result
from fitling.errors import FitlingError
from fitling.files.names import find_name
from fitling.files.tables import Options, open_table


def fit_spectrum(
    data: Path,
    reading: Options,
    target: str,
    x: str | None,
    sigma: str | None,
    count: str,
    **settings: Any,
) -> Result:
    if count != "auto" and not count.isdecimal():
        raise FitlingError(f"--peaks takes a count such as 5, or nothing, not {count!r}.")
    fit = functools.partial(fit_peaks, count=None if count == "auto" else int(count), **settings)
    with open_table(data, reading, [target, x, sigma]) as file:
        target, sigma = find_name(target, file.names), sigma and find_name(sigma, file.names)
        others = [name for name in file.names if name not in (target, sigma)]
        inputs = [find_name(x, file.names)] if x else others
        if len(inputs) != 1 or target in inputs:
            raise FitlingError(
                f"Name the peaks' axis with --x. The other columns are {others[:20]}."
            )
        name = f"{settings['shape']} peaks over a polynomial of degree {settings['background']}"
        return Rows.of(file, inputs, Columns(target, sigma)).fitted(fit, name, inputs, Questions())
