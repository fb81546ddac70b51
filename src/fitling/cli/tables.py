"""`fitling fit` on a table."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitling.api.pages import write_page
from fitling.cli.output import Result
from fitling.errors import FitlingError
from fitling.files.tables import Options, find_column, open_table
from fitling.report import text
from fitling.tables.job import TableJob, TableRun
from fitling.tables.scores import comparison, table_page

_MOST_WIDTH, _MOST_LAYERS = 8192, 32


def fit_table(
    data: Path,
    reading: Options,
    target: str,
    drop: Sequence[str],
    keep: Sequence[str],
    task: str | None,
    layers: str | None,
    test: Path | None,
    checkpoint: Path | None,
    seed: int,
    **settings: Any,
) -> Result:
    widths = None if layers is None else _widths(layers)
    with open_table(data, reading) as file:
        job = TableJob(file, target, drop, task, seed)
        kept = [find_column(name, file.names) for name in keep]
        with (
            open_table(test, replace(reading, categories=()))
            if test
            else contextlib.nullcontext() as test_file
        ):
            run = job.run(
                test_file, checkpoint, layers=widths, keep=kept, progress=True, **settings
            )
    model, held_out = run.estimator.model_, run.scores["held out"]
    where = (
        f"{run.held_out_rows:,} more in {test.name}" if test else f"{run.held_out_rows:,} held out"
    )
    lines = [
        f"{run.task.capitalize()} of {job.target!r} from {len(model.encoding.sources)} columns: "
        f"{run.rows:,} rows, {where}.",
        *file.notes,
        *run.notes,
    ]
    lines += [f"Left out {run.rows_without_target:,} rows that have no target."] * bool(
        run.rows_without_target
    )
    lines += [f"Left out the column {name!r} ({reason})." for name, reason in run.dropped.items()]
    if categories := [
        source.name for source in model.encoding.sources if source.kind == "category"
    ]:
        lines.append(f"Categories: {', '.join(categories[:20])}{', ...' * (len(categories) > 20)}.")
    lines.append(f"Model: {model.description} ({model.engine} engine).")
    summary = {
        "task": run.task,
        "target": job.target,
        "rows": run.rows,
        "rows_without_target": run.rows_without_target,
        "held_out_rows": run.held_out_rows,
        "engine": model.engine,
        "metric": held_out.metric,
        "test_error": held_out.error("network"),
        "baseline_error": held_out.error("constant guess"),
        "linear_error": held_out.error("linear model"),
        "training_error": run.scores["training"].error("network"),
        **(
            {}
            if held_out.classes is None
            else {"accuracy": held_out.accuracy("network"), "classes": held_out.classes}
        ),
        "categories": categories,
        "dropped": run.dropped,
        "notes": file.notes + run.notes,
    }
    verdict = _verdict(run)
    return Result(
        [*lines, "", text.table(comparison(run.scores)), "", verdict],
        summary,
        run.estimator,
        lambda path: write_page(path, table_page(model, run.scores, job.target, [*lines, verdict])),
    )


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
