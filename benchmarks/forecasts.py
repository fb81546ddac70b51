"""Forecasts over the last eight horizons, each fitted anew, beside AutoETS and AutoARIMA."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import geometric_mean, show

import fitling as fl

SERIES = {
    "bike-day": ("dteday", "cnt", 7, 7),
    "daily-min-temperatures": ("Date", "Temp", 7, 7),
    "daily-total-female-births": ("Date", "Births", 7, 7),
    "airline-passengers": ("Month", "Passengers", 6, 12),
}


def peer_error(kind, values, horizon, season):
    origins = range(len(values) - 8 * horizon, len(values), horizon)
    return np.mean(
        [
            abs(
                kind(season_length=season).forecast(values[:k], horizon)["mean"]
                - values[k : k + horizon]
            )
            for k in origins
        ]
    )


def series(data_folder):
    from statsforecast.models import AutoARIMA, AutoETS

    rows = []
    for name, (when, target, horizon, season) in SERIES.items():
        table, errors, moments = (
            pd.read_csv(Path(data_folder, "series", f"{name}.csv")),
            [],
            [time.perf_counter()],
        )
        for kind in (AutoETS, AutoARIMA):
            errors.append(float(peer_error(kind, table[target].to_numpy(float), horizon, season)))
            moments.append(time.perf_counter())
        forecaster = fl.Forecaster().fit(table, when, target)
        errors.append(forecaster.backtest(horizon).mae)
        times = np.diff([*moments, time.perf_counter()]).tolist()
        rows.append(
            [name, *errors, *times[1:], f"{forecaster.backtest(horizon, origins=50).coverage:.0%}"]
        )
    rows.append(
        ["geometric mean", *(geometric_mean([row[k] for row in rows]) for k in range(1, 6)), ""]
    )
    header = [
        "series",
        "AutoETS",
        "AutoARIMA",
        "Fitling",
        "AutoARIMA, s",
        "Fitling, s",
        "in the 90% interval, over up to 50 origins",
    ]
    show("Forecasts: mean absolute error", header, rows)
