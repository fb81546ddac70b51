"""`fitling predict`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fitling.cli.output import tell
from fitling.data.frames import column
from fitling.data.inputs import by_name
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.conllu import is_conllu
from fitling.files.table_output import is_parquet, number_types, write_table
from fitling.files.tables import Options, TableFile, open_table
from fitling.graph.node import Array
from fitling.report.text import counted
from fitling.saved.loading import readers
from fitling.tables.saved import SavedTable

if TYPE_CHECKING:
    from fitling.api.fits import Fits
    from fitling.api.result import Fit

_CELLS_IN_A_PIECE = 1_000_000


def predict_file(
    model_path: Path, data: Path, reading: Options, out: Path | None, level: float | None
) -> None:
    tables = {k: functools.partial(SavedTable.from_record, k) for k in ("regressor", "classifier")}
    model: Any = model_file.read(model_path, readers() | tables)
    if _is_a("Tagger", model) != is_conllu(data):
        raise FitlingError("A tagger predicts a .conllu file, and other models a table.")
    if _is_a("Tagger", model):
        from fitling.cli.options import refuse_unused
        from fitling.cli.tagging import tag_file

        refuse_unused("to a tagger", level=level, sheet=reading.sheet)
        tag_file(model, data, reading.encoding, out)
        return
    counts = Counter[str]()
    with open_table(data, reading, _columns_of(model)) as file:
        for note in file.notes:
            tell(note)
        types = number_types(file.chunks()) if is_parquet(out) and not file.is_typed else {}
        write_table(_with_predictions(model, file, level, counts), out, types)
    for remark, count in counts.items():
        tell(f"{counted(count, 'row')} had {remark}.")
    if out:
        tell(f"Wrote {counted(file.rows, 'row')} to {out}.")


def _is_a(kind: str, model: object) -> bool:
    """By name, since importing a class can take longer than all the rest."""
    return type(model).__name__ == kind


def _columns_of(model: Any) -> list[str | None]:
    if _is_a("Forecaster", model):
        return [model.table.time, model.table.by, *model.table.known]
    if isinstance(model, SavedTable):
        return [*model.learnt.get("feature_names_in_", ())]
    return [*(model.model.columns or ())]


def _with_predictions(
    model: Any, file: TableFile, level: float | None, counts: Counter[str]
) -> Iterator[pd.DataFrame]:
    is_forecaster, is_table = _is_a("Forecaster", model), isinstance(model, SavedTable)
    rows = _CELLS_IN_A_PIECE // (
        len(file.names) + (np.size(model.model.constant) if is_table else 0)
    )
    for frame in [file.frame()] if is_forecaster else file.chunks(rows):
        if is_forecaster:
            added = model.predict_rows(frame, 0.9 if level is None else level)
        else:
            predicted = _of_table if is_table else _of_formula
            added = predicted(model, frame, level, counts)
        taken, suffix = {name.casefold() for name in frame.columns}, ""
        while not taken.isdisjoint(f"{name}{suffix}".casefold() for name in added):
            suffix += "_new"
        yield pd.concat([frame, pd.DataFrame(added, frame.index).add_suffix(suffix)], axis=1)


def _named(*outputs: Array) -> dict[str, Array]:
    """The predictions, and then the ends of their intervals if there are any."""
    return {
        f"{name}_{k}" if values[0].size > 1 else name: own
        for name, values in zip(("prediction", "lower", "upper"), outputs, strict=False)
        for k, own in enumerate(values.reshape(len(values), -1).T)
    }


def _by_position(frame: pd.DataFrame, width: int, names: list[str]) -> pd.DataFrame:
    if frame.shape[1] != width:
        raise FitlingError(
            f"This model was fitted on an array, so it takes a table of just its {width} input "
            f"columns, not {frame.shape[1]}."
        )
    return frame.set_axis(names or frame.columns, axis=1)


def _of_table(
    saved: SavedTable, frame: pd.DataFrame, level: float | None, counts: Counter[str]
) -> dict[str, Any]:
    if "feature_names_in_" not in saved.learnt:
        frame = _by_position(frame, saved.features, list(map(str, range(saved.features))))
    matrix, unknown = saved.model.encoding.matrix(frame)
    outputs = saved.model.predictor(matrix)
    for name, count in unknown.items():
        counts[f"an unknown category in {name!r}, which counts as missing"] += count
    if (classes := saved.classes) is None:
        ends = () if level is None else saved.model.known_calibration().interval(outputs, level)
        return _named(outputs, *ends)
    added: dict[str, Any] = {"prediction": classes[outputs.argmax(axis=1)]}
    if level is not None:
        sets = saved.model.known_calibration().sets(outputs, level)
        added["prediction_set"] = [" | ".join(map(str, classes[row])) for row in sets]
    return added | {f"probability_{c}": own for c, own in zip(classes, outputs.T, strict=True)}


def _of_formula(
    model: Fit | Fits, frame: pd.DataFrame, level: float | None, counts: Counter[str]
) -> dict[str, Array]:
    from fitling.api.result import Fit

    traced = model.model
    if traced.whole or traced.form.is_complex or traced.form.columns:
        raise FitlingError(
            "This model takes or gives more than rows of real numbers, so it predicts in Python "
            "alone. Open it there with fl.load(path, model=function)."
        )
    if traced.columns is None:
        frame = _by_position(frame, traced.x.size, [m.name for m in traced.meanings])
    x = by_name(frame, traced.columns or list(frame.columns), traced.meanings)
    if isinstance(model, Fit):
        fits, codes = {1: model}, np.ones(len(x), int)
    elif model.about.get("by"):
        codes = column(frame, model.about["by"]).codes(model.groups)[0]
        fits = {code: model[model.groups[code - 1]] for code in np.unique(codes) if code}
    else:
        raise FitlingError(
            "These fits were made in Python, and do not say which column holds the group. Predict "
            "there."
        )
    codes[np.isnan(x).any(axis=1)], x = 0, x.reshape(len(x), *traced.x.shape)
    outputs = np.full((1 if level is None else 3, len(x), *traced.output.shape), np.nan)
    for code, rows in pd.Series(codes).groupby(codes).indices.items():
        if code:
            band = () if level is None else fits[code].band(x[rows], level, prediction=True)
            outputs[:, rows] = fits[code].predict(x[rows]), *band
        else:
            counts["a gap or an unknown group, and so no prediction"] += len(rows)
    return _named(*outputs)
