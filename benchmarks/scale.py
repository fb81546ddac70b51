"""Past one process: a file larger than the memory allowed, and a cluster's overhead."""

import resource
import tempfile
import time
from pathlib import Path

import formulas
import numpy as np
from harness import best, in_new_process, show

import fitling as fl

ROWS, COLUMNS = 50_000_000, 20


def write_sorted_table(path):
    """Sorted by its target, which is the worst order for training in pieces."""
    import duckdb

    inputs = ", ".join(f"(random() * 4 - 2)::FLOAT AS x{k}" for k in range(COLUMNS - 1))
    target = "(sin(2 * x0) + x1 * x2 + abs(x3) + 0.5 * x4 + random() - 0.5)::FLOAT"
    with duckdb.connect(config={"temp_directory": f"{path}.spill"}) as database:
        database.sql(
            f"SELECT *, {target} AS y FROM (SELECT {inputs} FROM range({ROWS})) ORDER BY y"
        ).write_parquet(str(path))


def fitted(path):
    from fitling.files.tables import open_table
    from fitling.tables import job as table_job

    began = time.perf_counter()
    with open_table(path) as file:
        run = table_job.TableJob(file, table_job.Roles("y"), seed=0).run(
            None, None, table_job.Choices(layers=[64, 64])
        )
    rate = (run.rows - run.held_out_rows) / (time.perf_counter() - began)
    return (
        rate,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        run.scores["held out"].error("network"),
    )


def from_memory(rows=10**7):
    x = np.random.default_rng(0).random((rows, COLUMNS))
    y = np.sin(6 * x[:, 0]) + x[:, 1] * x[:, 2] + np.random.default_rng(1).random(rows)
    began, model = time.perf_counter(), fl.Regressor(layers=[64, 64])
    model.fit(x[10**4 :], y[10**4 :])
    rate, errors = rows / (time.perf_counter() - began), model.predict(x[: 10**4]) - y[: 10**4]
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, float(errors.std())


def streaming(data_folder):
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        whole, fifth = Path(folder, "whole.parquet"), Path(folder, "fifth.parquet")
        in_new_process("scale", "write_sorted_table", whole)
        duckdb.read_parquet(str(whole)).filter("random() < 0.2").write_parquet(str(fifth))
        rows = [
            [name, *in_new_process("scale", "fitted", path)]
            for name, path in [("a fifth", fifth), ("all", whole)]
        ]
        rows.append(
            ["an array of 10 million, in `Regressor`", *in_new_process("scale", "from_memory")]
        )
    show(
        f"A Parquet file of {ROWS:,} rows by {COLUMNS} columns, sorted by its target",
        ["rows", "rows a second", "peak MB", "held-out RMSE"],
        rows,
    )


def cluster(data_folder):
    from distributed import Client, LocalCluster

    x, curves = formulas.noisy_peaks(100_000, 64)
    points, (y,) = formulas.noisy_peaks(1, 10**7)
    jobs = {
        "`search`, 200 empty trials": lambda client: fl.search(
            lambda k: 0.0, {"k": range(200)}, client=client
        ),
        "`fit_many`, 100,000 curves": lambda client: fl.fit_many(
            formulas.peak, x, curves, formulas.START, client=client
        ),
        "least squares, 10 million points": lambda client: fl.fit(
            formulas.peak, points, y, formulas.START, client=client
        ),
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
        Client(local) as client,
    ):
        rows = [
            [name, *(1e3 * best(lambda c=c, job=job: job(c), 3) for c in (None, client))]
            for name, job in jobs.items()
        ]
    show(
        "A cluster of two workers on this machine, in milliseconds",
        ["job", "local", "cluster"],
        rows,
    )
