"""All but the update itself: starting, compiling, choosing an engine, predicting, sharing."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dense_peers
import numpy as np
from harness import at_its_best, best, in_new_process, seconds, show, start
from networks import NAMED

MIDDLING = list(NAMED)[3]
WITH_BYTECODE = {k: value for k, value in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
"""It is cached after `pip install`."""


def python(code):
    return best(
        lambda: subprocess.run([sys.executable, "-c", code], check=True, env=WITH_BYTECODE), 9
    )


def first_epoch(library):
    return seconds(lambda: getattr(dense_peers, library)(MIDDLING)(1))


def compiling(case):
    train = dense_peers.fitling(case)
    return seconds(lambda: train(1)) - seconds(lambda: train(1))


def compiling_a_long_loop():
    import fitling as fl

    def model(x, a, b):
        for _ in range(200):
            x = x + 0.01 * np.tanh(a * x + b)
        return x

    return seconds(
        lambda: fl.fit(
            model, [1, 2], [2, 3], [1, 0], optimizer=fl.adam(), updates=1, engine="native"
        )
    )


def growth_over_many_models():
    """Megabytes, from the 200th of a thousand different models to the last."""
    import fitling as fl

    peaks = []
    for k in range(1000):
        x = np.ones((8, 1 + k % 40), np.float32)
        fl.fit(
            fl.dense(1 + k // 40),
            x,
            np.ones((8, 1 + k // 40)),
            optimizer=fl.sgd(0.01),
            updates=1,
            engine="native",
        )
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks[-1] - peaks[199]


def long_fit(case, epochs, threads, begin_at):
    train = dense_peers.fitling(case, threads=threads)
    train(1)
    time.sleep(max(begin_at - time.time(), 0))
    train(epochs)
    return time.time() - begin_at


def four_at_once(case, epochs, threads):
    begin_at = time.time() + 3
    return max(
        wait()
        for wait in [
            start("overheads", "long_fit", case, epochs, threads, begin_at) for _ in range(4)
        ]
    )


def starting(data_folder):
    ours, theirs = (
        min(in_new_process("overheads", "first_epoch", library) for _ in range(3))
        for library in ("fitling", "jax")
    )
    crowded = [
        four_at_once(case, epochs, None) / four_at_once(case, epochs, 1)
        for case, epochs in ((MIDDLING, 500), (list(NAMED)[4], 30))
    ]
    rows = [
        [
            "`import fitling` over `import numpy`",
            python("import fitling") / python("import numpy"),
            "2",
        ],
        [
            f"First epoch of {MIDDLING} in a new process, over JAX's ({theirs:.2f} s)",
            ours / theirs,
            "0.5",
        ],
        [
            "Seconds to compile, the slowest of the named networks",
            max(in_new_process("overheads", "compiling", case) for case in NAMED),
            "0.5",
        ],
        [
            "Seconds to compile a Python loop of 200 steps",
            in_new_process("overheads", "compiling_a_long_loop"),
            "a few",
        ],
        ["Four fits at once, over the same on one thread each", max(crowded), "1.3"],
        [
            "Megabytes gained over the last 800 of 1,000 different models",
            in_new_process("overheads", "growth_over_many_models"),
            "few",
        ],
    ]
    show("Starting and sharing", ["measure", "result", "target: at most"], rows)


def cold_fit(kind, rows, engine):
    import fitling as fl

    x = np.random.default_rng(0).uniform(0, 4, (rows, 1 if kind == "formula" else 8))
    y = 2 * np.exp(-x[:, 0]) + 0.01 * np.sin(99 * x[:, 0])
    if kind == "formula":
        return seconds(lambda: fl.fit("a * exp(-k * x) + c", x, y, [1, 2, 0], engine=engine))
    network = fl.stack(fl.dense(32, fl.relu), fl.dense(1))
    return seconds(
        lambda: fl.fit(
            network,
            x,
            y,
            optimizer=fl.adam(),
            epochs=5 if rows < 10**6 else 1,
            batch_size=128,
            engine=engine,
        )
    )


def choosing(data_folder):
    counts, rows = [4, 100, 1000, 10**4, 3 * 10**4, 10**5, 3 * 10**5, 10**6, 10**7], []
    for kind in ("formula", "network"):
        times = np.array(
            [
                [
                    min(
                        in_new_process("overheads", "cold_fit", kind, count, engine)
                        for _ in range(2)
                    )
                    for engine in ("auto", "native", "numpy")
                ]
                for count in counts
            ]
        )
        rows.append([kind, *(times[:, 0] / times[:, 1:].min(axis=1)).tolist()])
    show(
        '`engine="auto"` over the better engine, in a new process (target: at most 1.5)',
        ["rows", *(f"{count:,}" for count in counts)],
        rows,
    )


def prediction_times(library):
    """Seconds for a million rows, and for one."""
    x, y = MIDDLING.data()
    if library == "fitling":
        import fitling as fl

        network = fl.stack(fl.dense(64, fl.relu), fl.dense(64, fl.relu), fl.dense(1))
        predict = fl.fit(network, x, y, optimizer=fl.adam(), epochs=1, batch_size=64).predict
    elif library == "sklearn":
        from sklearn.neural_network import MLPRegressor

        predict = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=1).fit(x, y.ravel()).predict
    elif library == "torch":
        import torch
        from torch import nn

        model = nn.Sequential(
            nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
        )

        @torch.inference_mode()
        def predict(x):
            return torch.cat([model(block) for block in torch.from_numpy(x).split(4096)]).numpy()
    else:
        import jax

        layers = [
            (np.full(shape, 0.1, np.float32), np.ones(shape[1], np.float32))
            for shape in ((8, 64), (64, 64), (64, 1))
        ]

        def forward(x):
            for weights, bias in layers[:-1]:
                x = jax.nn.relu(x @ weights + bias)
            return x @ layers[-1][0] + layers[-1][1]

        # In blocks that stay in the cache, JAX is at its fastest.
        in_blocks = jax.jit(lambda x: jax.lax.map(forward, x.reshape(-1, min(len(x), 2000), 8)))

        def predict(x):
            return np.asarray(in_blocks(x))

    many = np.random.default_rng(0).standard_normal((10**6, 8), np.float32)
    return best(lambda: predict(many), 7), best(lambda: [predict(x[:1]) for _ in range(500)]) / 500


def predicting(data_folder):
    times = {
        library: at_its_best("overheads", "prediction_times", library)
        for library in ("sklearn", "torch", "jax", "fitling")
    }
    many, one = (np.array(list(times.values())) * [1e3, 1e6]).T.tolist()
    rows = [
        ["a million rows, ms", *many, f"{min(many[:3]) / many[3]:.2f} times the fastest (2)"],
        ["one row, µs", *one, f"{one[3] / one[0]:.2f} of scikit-learn's (0.33)"],
    ]
    show(
        "Predicting with 8-64-64-1",
        ["", "scikit-learn", "PyTorch", "JAX", "Fitling", "result (target)"],
        rows,
    )


def commands(data_folder):
    """Whole commands, with no compiled code on disk and then with it."""
    penguins, unit = data_folder / "tables/penguins.csv", python("import scipy.optimize")
    with tempfile.TemporaryDirectory() as folder:
        model, many, out = (Path(folder, name) for name in ("a.fitling", "many.csv", "out.csv"))
        heading, *lines = penguins.read_text().splitlines(keepends=True)
        many.write_text(heading + "".join(np.resize(lines, 500_000)))
        formula = "--target", "body_mass_g", "--formula", "a * flipper_length_mm^b"
        jobs = [
            ("a formula on penguins", 1.5, "fit", penguins, *formula),
            ("a classifier on them", 3, "fit", penguins, "--target", "species", "--out", model),
            ("`predict` on them", 1.5, "predict", model, penguins, "--out", out),
            ("`predict` on 500,000 rows", 7, "predict", model, many, "--out", out),
        ]

        def units(arguments, cache):
            command = [sys.executable, "-m", "fitling.cli", *arguments]
            settings = {"env": WITH_BYTECODE | {"FITLING_CACHE": cache}, "capture_output": True}
            return best(lambda: subprocess.run(command, check=True, **settings), 3) / unit

        rows = [
            [name, units(arguments, ""), units(arguments, f"{folder}/code"), f"{target:g}"]
            for name, target, *arguments in jobs
        ]
    title = f"Commands, in units of importing scipy.optimize ({unit:.2f} s)"
    show(title, ["command", "first", "later", "target"], rows)
