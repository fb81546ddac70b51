"""Each feature at a usual size and at ten times that. Time should grow no faster than the job."""

import functools
import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from formulas import START, noisy_peaks, peak
from harness import in_new_process, seconds, show

import fitling as fl

rng = np.random.default_rng(0)


def regression(rows=5000, columns=20):
    x = rng.normal(size=(rows, columns))
    y = rng.normal(np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2], 0.1)
    return functools.partial(fl.Regressor().fit, x, y)


def classification(classes):
    x = rng.normal(size=(10_000, 20))
    return functools.partial(fl.Classifier().fit, x, (x @ rng.normal(size=(20, classes))).argmax(1))


def categories(levels):
    codes = rng.integers(levels, size=10_000)
    table = {"x": rng.normal(size=len(codes)), "kind": [f"k{code}" for code in codes]}
    return functools.partial(fl.Regressor().fit, table, np.sin(codes) * table["x"])


def tagging(tags, predicts=False):
    paths = (np.cumsum(rng.integers(1, 3, 20_000)) % tags).reshape(-1, 20)
    sentences = [[{"word": f"{tag // 2}_{rng.integers(3)}"} for tag in path] for path in paths]
    fit = functools.partial(fl.Tagger().fit, sentences, paths.astype(str).tolist())
    return functools.partial(fit().predict, sentences) if predicts else fit


def many(groups, predicts=False):
    x, curves = noisy_peaks(groups, 64)
    fit = functools.partial(fl.fit_many, peak, x, curves, START)
    return functools.partial(fit().predict, x) if predicts else fit


def guessing(points):
    x, (y,) = noisy_peaks(1, points)
    return functools.partial(fl.fit, peak, x, y)


def peaks(points):
    x = np.linspace(0, 100, points)
    y = rng.normal(sum(peak(x, 3, centre, 2) for centre in (20, 45, 52, 80)), 0.1)
    return functools.partial(fl.fit_peaks, x, y)


def forecasting(steps):
    y = rng.normal(np.sin(np.arange(steps) * 2 * np.pi / 7), 0.3)
    return lambda: fl.Forecaster(season=7).fit(y).predict(14)


def reading(rows):
    from fitling.files.tables import open_table

    folder = tempfile.TemporaryDirectory()
    pd.DataFrame(rng.random((rows, 8)).round(4)).add_prefix("x").to_csv(Path(folder.name, "a.csv"))

    def read():
        with open_table(Path(folder.name, "a.csv")) as file:
            return sum(map(len, file.chunks()))

    return read


JOBS = {
    "a table's rows": (regression, 10_000),
    "a table's columns": (lambda columns: regression(columns=columns), 100),
    "a table's classes": (classification, 100),
    "a column's categories": (categories, 100),
    "a tagger's tags, on 20,000 items": (tagging, 40),
    "the same, predicting": (functools.partial(tagging, predicts=True), 40),
    "`fit_many`'s groups": (many, 10_000),
    "`Fits.predict`'s groups": (functools.partial(many, predicts=True), 10_000),
    "points, with no start": (guessing, 100_000),
    "`fit_peaks`' points": (peaks, 2000),
    "a series' steps": (forecasting, 1000),
    "a CSV file's rows": (reading, 100_000),
}


def measured(name, factor):
    prepare, size = JOBS[name]
    taken = seconds(prepare(size * factor))
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def tenfold(data_folder):
    rows = []
    for name, (_, size) in JOBS.items():
        (usual, _), (larger, memory) = (
            in_new_process("growth", "measured", name, factor) for factor in (1, 10)
        )
        rows.append([name, f"{size:,}", usual, larger, larger / usual, memory])
    header = ["what grows", "from", "seconds", "at ten times", "ratio", "peak MB"]
    show("Growth, with compiling", header, rows)
