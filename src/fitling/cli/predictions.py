"""`fitling predict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fitling.api.fits import Fits
from fitling.api.result import Fit
from fitling.cli.output import tell
from fitling.data.frames import column, finite_numbers
from fitling.errors import FitlingError
from fitling.files.conllu import is_conllu
from fitling.files.table_output import is_parquet, write_table
from fitling.files.tables import Options, TableFile, open_table
from fitling.forecasts.forecaster import Forecaster
from fitling.graph.node import Array
from fitling.saved.loading import load
from fitling.tagging.tagger import Tagger

_CELLS_IN_A_PIECE = 1_000_000


def predict_file(model_path: Path, data: Path, reading: Options, out: Path | None) -> None:
    model = load(model_path)
    if isinstance(model, Tagger) != is_conllu(data):
        raise FitlingError(
            f"A tagger predicts a .conllu file, and other models a table. {model_path} holds a "
            f"{type(model).__name__}."
        )
    if isinstance(model, Tagger):
        from fitling.cli.tagging import tag_file

        tag_file(model, data, reading.encoding, out)
        return
    counts = Counter[str]()
    with open_table(data, reading) as file:
        for note in file.notes:
            tell(note)
        write_table(_with_predictions(model, file, counts, keeps_types=is_parquet(out)), out)
    for remark, count in counts.items():
        tell(f"{count:,} rows {remark}.")
    if out:
        tell(f"Wrote {file.rows:,} rows to {out}.")


def _with_predictions(
    model: Any, file: TableFile, counts: Counter[str], keeps_types: bool
) -> Iterator[pd.DataFrame]:
    rows = file.rows if isinstance(model, Forecaster) else _CELLS_IN_A_PIECE // len(file.names)
    for frame, verbatim in zip(file.chunks(rows), file.chunks(rows, verbatim=True), strict=True):
        if isinstance(model, Forecaster):
            added = model.predict_rows(frame)
        elif isinstance(model, Fit | Fits):
            added = _of_formula(model, frame, verbatim, counts)
        else:
            added = _of_estimator(model, frame, counts)
        written, taken = (
            frame if keeps_types else verbatim,
            {name.casefold() for name in frame.columns},
        )
        suffix = ""
        while not taken.isdisjoint(f"{name}{suffix}".casefold() for name in added):
            suffix += "_new"
        yield pd.concat([written, pd.DataFrame(added, written.index).add_suffix(suffix)], axis=1)


def _named(outputs: Array) -> dict[str, Array]:
    columns = outputs.reshape(len(outputs), -1).T
    return (
        {"prediction": columns[0]}
        if len(columns) == 1
        else {f"prediction_{k}": values for k, values in enumerate(columns)}
    )


def _of_estimator(estimator: Any, frame: pd.DataFrame, counts: Counter[str]) -> dict[str, Array]:
    outputs, unknown = estimator.outputs_and_unknown(
        frame if hasattr(estimator, "feature_names_in_") else frame.to_numpy(object)
    )
    counts.update(
        {
            f"have an unknown category in {name!r}, which counts as missing": count
            for name, count in unknown.items()
        }
    )
    if not hasattr(estimator, "classes_"):
        return _named(outputs)
    chances = {
        f"probability_{label}": values
        for label, values in zip(estimator.classes_, outputs.T, strict=True)
    }
    return {"prediction": estimator.classes_[outputs.argmax(axis=1)], **chances}


def _of_formula(
    model: Fit | Fits, frame: pd.DataFrame, verbatim: pd.DataFrame, counts: Counter[str]
) -> dict[str, Array]:
    traced = (model if isinstance(model, Fit) else model._template).known_predictor().model
    names = traced.columns or list(frame.columns)
    if len(names) != traced.x.size:
        raise FitlingError(
            f"This model was fitted on an array, so it takes a table of just its {traced.x.size} "
            f"input columns, not {len(names)}."
        )
    x = np.stack([finite_numbers(column(frame, name)) for name in names], axis=1)
    is_usable = ~np.isnan(x).any(axis=1)
    x = x.reshape(len(x), *traced.x.shape)
    outputs = np.full((len(x), *traced.output.shape), np.nan)
    if isinstance(model, Fit):
        outputs[is_usable] = model.predict(x[is_usable])
    elif not model.about.get("by"):
        raise FitlingError(
            "These fits were made in Python, and do not say which column holds the group. Predict "
            "there."
        )
    else:
        labels = column(verbatim, model.about["by"]).labels()
        is_usable &= pd.Index(labels).isin(model.groups)
        outputs[is_usable] = model.predict(x[is_usable], by=labels[is_usable])
    if not is_usable.all():
        counts["have a gap or an unknown group, and so no prediction"] += int(np.sum(~is_usable))
    return _named(outputs)
