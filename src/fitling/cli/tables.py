"""`fitling fit` on a table."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fitling.api.pages import write_page
from fitling.cli.options import refuse_unused
from fitling.cli.output import Result
from fitling.data.labels import codes_among
from fitling.errors import FitlingError, suggest
from fitling.files.cells import number_in
from fitling.files.tables import Options, open_table
from fitling.report import text
from fitling.tables.job import Choices, Roles, TableJob, TableRun
from fitling.tables.pages import table_page
from fitling.tables.scores import LEVEL, comparison

_MOST_WIDTH, _MOST_LAYERS, _MOST_CLASSES_PRINTED = 8192, 32, 30
_KINDS = {
    "category": "Categories",
    "text": "Free text",
    "date": "Dates",
    "time": "Times of day",
    "duration": "Durations",
}


def fit_table(
    data: Path,
    reading: Options,
    roles: Roles,
    layers: str | None,
    class_weights: Sequence[str] | None,
    test: Path | None,
    checkpoint: Path | None,
    refit: bool,
    seed: int,
    **settings: Any,
) -> Result:
    settings["layers"] = None if layers is None else _widths(layers)
    wanted = [roles.target, roles.group, roles.time]
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_table(data, reading, wanted))
        job, notes = TableJob(file, roles, seed), file.notes
        if class_weights:
            refuse_unused("to a regression", class_weight=not job.has_classes)
            settings["class_weight"] = _class_weight(class_weights, job.target.classes)
        plain = replace(reading, sheet=None, style=replace(reading.style, categories=()))
        other = stack.enter_context(open_table(test, plain, wanted)) if test else None
        notes += [f"In {other.path.name}: {note}" for note in other.notes] if other else []
        run = job.run(other, checkpoint, choices := Choices(**settings))
        # With a test table, the scored model has learnt from all the rows already.
        saved = job.refitted(run.table, checkpoint, choices) if refit and not test else run.table
    model, held_out, target = run.table.model, run.scores["held out"], job.target
    dropped, no_target = job.dropped | model.encoding.dropped, file.rows - run.rows
    sources = model.encoding.sources
    names = {kind: [source.name for source in sources if source.kind == kind] for kind in _KINDS}
    where = f"more in {test.name}" if test else f"held out{job.ranks.describe()}"
    used = text.counted(len(sources), "column")
    lines = [
        f"{target.task.capitalize()} of {target.name!r} from {used}: {run.rows:,} rows, "
        f"{run.held_out_rows:,} {where}.",
        *notes,
        *run.notes,
        *[f"Left out {text.counted(no_target, 'row')} with no target."] * bool(no_target),
        *(f"Left out the column {name!r} ({reason})." for name, reason in dropped.items()),
        *(f"{_KINDS[kind]}: {text.listed(own, 20)}." for kind, own in names.items() if own),
        f"Model: {model.description} ({model.engine} engine).",
    ]
    summary = {
        "task": target.task,
        "target": target.name,
        "rows": run.rows,
        "rows_without_target": no_target,
        "held_out_rows": run.held_out_rows,
        "engine": model.engine,
        "metric": held_out.metric,
        "test_error": held_out.error("network"),
        "baseline_error": held_out.error("constant guess"),
        "linear_error": held_out.error("linear model"),
        "training_error": run.scores["training"].error("network"),
        "categories": names["category"],
        "free_text": names["text"],
        "dropped": dropped,
        "refit": refit,
        "notes": notes + run.notes,
    }
    tables, verdict = [comparison(run.scores)], [_verdict(run)]
    if held_out.classes is None:
        summary["coverage"] = held_out.coverage
    else:
        by_class = held_out.by_class()
        areas = [own["auc"] for own in by_class.values() if np.isfinite(own["auc"])]
        summary |= {"accuracy": held_out.accuracy("network"), "classes": held_out.classes}
        summary |= {"auc": np.mean(areas) if areas else None, "by_class": by_class}
        tables += [held_out.class_table()] * (len(by_class) <= _MOST_CLASSES_PRINTED)
    if held_out.coverage is not None:
        verdict.append(f"Its {LEVEL:.0%} intervals hold {held_out.coverage:.1%} of those rows.")
    verdict += [f"The saved model has learnt from all {run.rows:,} rows."] * refit
    return Result(
        [*lines, *(f"\n{text.table(rows)}" for rows in tables), "", *verdict],
        summary,
        saved,
        lambda path: write_page(
            path, table_page(model, run.scores, target.meaning.label, lines + verdict)
        ),
    )


def _class_weight(given: Sequence[str], classes: Sequence[Any]) -> Any:
    if list(given) == ["balanced"]:
        return "balanced"
    weights = dict.fromkeys(classes, 1.0)
    for item in given:
        label, _, weight = (part.strip() for part in item.rpartition("="))
        if not (label and 0 < (number_in(weight, ".") or 0) < np.inf):
            raise FitlingError(
                f"--class-weight takes balanced, or a class and a positive number as in yes=5, not "
                f"{item!r:.60}."
            )
        if not (code := codes_among([label], classes)[0]):
            raise FitlingError(f"There is no class {label!r}. {suggest(label, map(str, classes))}")
        weights[classes[code - 1]] = number_in(weight, ".") or 1.0
    return weights


def _widths(layers: str) -> list[int]:
    parts = [part.strip() for part in layers.split(",")]
    if len(parts) > _MOST_LAYERS or not all(
        part.isdecimal() and 0 < int(part) <= _MOST_WIDTH for part in parts
    ):
        raise FitlingError(
            f"--layers takes up to {_MOST_LAYERS} widths from 1 to {_MOST_WIDTH}, as in 64,64, not "
            f"{layers!r:.60}."
        )
    return list(map(int, parts))


def _verdict(run: TableRun) -> str:
    constant, linear, network = map(run.scores["held out"].error, run.scores["held out"].outputs)
    if network >= 0.99 * constant:
        return "On held-out rows the network is no better than the constant guess."
    if network >= 0.98 * linear:
        said = "On held-out rows the network gains little or nothing on the linear model."
    else:
        said = (
            f"The network's held-out error is {1 - network / linear:.0%} below the linear model's."
        )
    overfits = run.scores["training"].error("network") < 0.6 * network and network > 0.05 * constant
    return said + " It does far better on its training rows, so more rows would help." * overfits
