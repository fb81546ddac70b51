"""`fitling fit --formula`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitling.api.comparing import compare
from fitling.api.fitting import fit
from fitling.api.many import fit_many
from fitling.api.pages import write_page
from fitling.cli.curves import LOSSES, Columns, Questions, Rows
from fitling.cli.output import Result
from fitling.errors import FitlingError
from fitling.files.names import find_name
from fitling.files.tables import Options, open_table
from fitling.models.equations import Equations, parsed
from fitling.models.formula import Formula
from fitling.models.parameters import check_names
from fitling.report.text import table as as_text

_BY_NAME = "theta", "bounds", "fixed"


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


def fit_formulas(
    data: Path,
    reading: Options,
    texts: Sequence[str],
    columns: Columns,
    questions: Questions,
    settings: dict[str, Any],
) -> Result:
    if columns.by and texts[1:]:
        raise FitlingError("With --by, give one --formula.")
    formulas = list(map(parsed, texts))
    declared = [name for key in (*_BY_NAME, "shared") for name in settings.get(key, ())]
    names = list(dict.fromkeys(name for formula in formulas for name in formula.names))
    for key in _BY_NAME if texts[1:] else ():
        check_names(settings[key], names, key)
    with open_table(data, reading, list(columns)) as file:
        columns = Columns(*(name and find_name(name, file.names) for name in columns))
        formulas = [
            f.observing([columns.target]) if isinstance(f, Equations) else f for f in formulas
        ]
        inputs = [_inputs(formula, file.names, columns, declared) for formula in formulas]
        table = Rows.of(file, list(dict.fromkeys(itertools.chain(*inputs))), columns)
    results = []
    for formula, own in zip(formulas, inputs, strict=True):
        chosen, asked = dict(settings), questions
        if texts[1:]:  # Each formula takes the options that are about its own parameters.
            chosen |= {
                k: {n: v for n, v in settings[k].items() if n in formula.names} for k in _BY_NAME
            }
            derived = [t for t in questions.derived if _is_about(t, formula, names)]
            asked = questions._replace(derived=derived)
        fitter = functools.partial(fit_many if columns.by else fit, formula.text, **chosen)
        results.append(table.fitted(fitter, formula.text, own, asked))
    return _compared(results) if results[1:] else results[0]


def _is_about(derived: str, formula: Formula | Equations, all_names: Sequence[str]) -> bool:
    """A name that no formula has is left in, to be refused."""
    return all(name in formula.names or name not in all_names for name in Formula(derived).names)


def _inputs(
    formula: Formula | Equations, names: list[str], columns: Columns, declared: list[str]
) -> list[str]:
    taken = columns.target, columns.sigma, columns.x_sigma, columns.weights
    usable = [name for name in names if name not in taken or name in formula.names]
    inputs = list(formula.inputs_among(usable, declared).values())
    if columns.target in inputs or not inputs:
        cause = f"uses the target {columns.target!r}" if inputs else "uses no column"
        raise FitlingError(
            f"The formula {cause}. Its names are {formula.names}, and the columns are {names[:20]}."
        )
    if columns.x_sigma and inputs[1:]:
        raise FitlingError(f"--x-sigma needs a formula of one input, but this has {inputs}.")
    return inputs


def _compared(results: Sequence[Result]) -> Result:
    """The model, the summary's own entries and the page are those of the lowest AIC."""
    lines = [line for result in results for line in (*result.lines, "")]
    if not all(hasattr(result.model, "aic") for result in results):
        summary = results[0].summary | {"fits": [result.summary for result in results]}
        said = (
            "This loss has no AIC to compare by. A saved model or a page is of the first formula."
        )
        return replace(results[0], lines=[*lines, said], summary=summary)
    table = compare(*(result.model for result in results))
    best = results[int(table["aic"].argmin())]
    rows = [["formula", "parameters", "AIC", "BIC", "p against the one above"]]
    for row in table.itertuples():
        p_value = "" if math.isnan(row.p_value) else f"{row.p_value:.3g}"
        rows.append([row.model, str(row.parameters), f"{row.aic:.1f}", f"{row.bic:.1f}", p_value])
    verdict = [
        f"The lowest AIC is that of {best.model.name}.",
        "A p value holds only if one formula is a special case of the other.",
    ]
    summary = best.summary | {"fits": [result.summary for result in results]}

    def write_report(path: Path) -> None:
        assert best.page
        page = best.page()
        page.paragraphs += verdict
        page.tables = {"The formulas compared": rows, **page.tables}
        write_page(path, page)

    summary["comparison"] = table.to_dict("records")
    return Result([*lines, as_text(rows), *verdict], summary, best.model, write_report)
