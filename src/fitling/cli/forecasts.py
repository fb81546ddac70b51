"""`fitling forecast`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitling.cli.output import Result
from fitling.files.tables import Options, open_table
from fitling.forecasts.backtest import TooShort
from fitling.forecasts.forecaster import Forecaster, as_rows
from fitling.report import text


def forecast_file(
    forecaster: Forecaster,
    data: Path,
    reading: Options,
    target: str,
    horizon: int,
    time: str | None,
    known: Sequence[str],
    future: Path | None,
    by: str | None,
    origins: int,
    client: Any,
) -> Result:
    with open_table(data, reading, [target, time, by, *known]) as file:
        frame, coming = file.frame(), None
    if future:
        with open_table(future, replace(reading, skip=None, sheet=None), known) as future_file:
            coming = future_file.frame()
        file.notes += [f"In {future.name}: {note}" for note in future_file.notes]
    forecast = forecaster.fit(frame, time, target, known, by, client).predict(horizon, coming)
    notes, backtest = (
        file.notes
        + ["No column of dates, so the rows count as consecutive steps; see --time."]
        * (forecaster.table.time is None),
        None,
    )
    try:
        backtest = forecaster.backtest(horizon, origins, client=client) if origins else None
    except TooShort as error:
        notes.append(str(error))
    summary: dict[str, Any] = {
        "rows": len(frame),
        "engine": forecaster.engine,
        "time": forecaster.table.time,
        "notes": notes,
    }
    summary["forecast"] = forecast.astype(
        {"time": str} if forecast["time"].dtype.kind in "Mm" else {}
    ).to_dict("records")
    if backtest:
        summary["backtest"] = {
            name: getattr(backtest, name) for name in ("mae", "naive_mae", "coverage")
        }
    lines = [
        repr(forecaster),
        *notes,
        "",
        "Forecast, with its 90% interval",
        text.table(as_rows(forecast), left=1 + bool(by)),
    ]
    lines += ["", repr(backtest)] * bool(backtest)
    return Result(
        lines, summary, forecaster, lambda path: forecaster.report(path, horizon, coming, backtest)
    )
