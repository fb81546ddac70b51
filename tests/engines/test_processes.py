"""Threads, forks, kills and clusters: each gives the result of a plain run."""

import os
import subprocess
import sys
import textwrap
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fitling as fl
from fitling.engines import Hardware
from fitling.engines.native import program

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 20)).astype(np.float32)
Y = np.sin(X[:, 0])
NETWORK = fl.stack(fl.dense(96, fl.relu), fl.dropout(0.1), fl.dense(96, fl.relu), fl.dense(1))


def trained(rows=3000, rate=1e-3, seed=0, epochs=6, **settings):
    return fl.fit(
        NETWORK,
        X[:rows],
        Y[:rows],
        optimizer=fl.adam(rate),
        epochs=epochs,
        batch_size=128,
        seed=seed,
        engine="native",
        **settings,
    )


def run_python(code, *arguments):
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code), *map(str, arguments)],
        cwd=os.path.dirname(__file__),
    )


def test_fits_from_several_threads_give_identical_bits():
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: trained(), range(8)))

    assert len({fit.vector.tobytes() for fit in fits}) == 1
    assert trained(seed=1).vector.tobytes() != fits[0].vector.tobytes()
    assert trained(threads=1).loss == pytest.approx(fits[0].loss, rel=0.1)


def test_another_row_count_rate_or_seed_compiles_nothing(monkeypatch):
    trained(epochs=1)
    monkeypatch.setattr(program, "Program", None)

    assert trained(rows=77, rate=0.02, seed=5).engine == "native"


def test_the_thread_count_respects_the_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [Hardware(threads=count).thread_count() for count in (None, 2, 64)] == [6, 2, 6]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert [Hardware(threads=count).thread_count() for count in (None, 4)] == [3, 4]


def test_memory_does_not_grow_with_the_rows():
    x = np.linspace(0, 5, 2_000_000)
    y = 2 * np.exp(-x)
    for settings in [{}, {"optimizer": fl.adam(), "epochs": 1, "batch_size": 64}]:
        fl.fit("a * exp(-k * x)", x, y, [1, 2], engine="native", **settings)
        tracemalloc.start()
        fl.fit("a * exp(-k * x)", x, y, [1, 2], engine="native", **settings)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 16


def test_importing_loads_numpy_alone():
    heavy = {"scipy", "pandas", "llvmlite", "matplotlib", "sklearn"}
    code = f"import sys, fitling; sys.exit(len({heavy} & set(sys.modules)))"

    assert run_python(code).wait(60) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles_and_trains():
    code = """
        import os, signal, threading, time
        from test_processes import trained
        busy = threading.Thread(target=lambda: [trained(threads=n, epochs=30) for n in (1, 2)])
        busy.start()
        for _ in range(3):
            time.sleep(0.15)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(trained().loss > 0.5))
            assert os.waitpid(child, 0)[1] == 0
        busy.join()
    """

    assert run_python(code).wait(120) == 0


def test_a_killed_fit_resumes_to_the_same_theta(tmp_path):
    checkpoint, settings = tmp_path / "checkpoint", {"epochs": 150, "validation": 0.2}
    process = run_python(
        f"import sys, test_processes; test_processes.trained(checkpoint=sys.argv[1], **{settings})",
        checkpoint,
    )
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    assert process.wait() != 0

    resumed, unbroken = trained(checkpoint=checkpoint, **settings), trained(**settings)

    np.testing.assert_array_equal(resumed.vector, unbroken.vector)
    np.testing.assert_equal(resumed.history, unbroken.history)
    with pytest.raises(fl.FitlingError, match="another fit"):
        trained(checkpoint=checkpoint, rate=0.01, **settings)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local,
        Client(local) as client,
    ):
        yield client


T = np.linspace(0, 5, 50)
CURVES = RNG.normal(np.exp(-np.outer(RNG.uniform(0.5, 2, 60), T)), 0.01)
POINTS = np.tile(T, 60), CURVES.ravel()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.xdist_group("cluster")
class TestCluster:
    def test_many_fits(self, client):
        for settings in [{}, {"theta": [1, 1], "shared": ["a"]}]:
            there, here = (
                fl.fit_many("a * exp(-k * x)", T, CURVES, engine="native", client=c, **settings)
                for c in (client, None)
            )
            pd.testing.assert_frame_equal(there.table(), here.table(), check_exact=True)

    @pytest.mark.parametrize("optimizer", [None, fl.lbfgs()])
    def test_full_batch_fits(self, client, optimizer):
        there, here = (
            fl.fit("a * exp(-k * x)", *POINTS, [1, 1], optimizer=optimizer, client=c)
            for c in (client, None)
        )

        assert there.theta == pytest.approx(here.theta, rel=1e-6)

    def test_searches_and_forecasts(self, client):
        table = pd.DataFrame({"series": np.repeat(range(60), 50), "y": CURVES.ravel()})[:200]

        def attempt(rate):
            return fl.fit(
                "a * exp(-k * x)", T, CURVES[0].copy(), [0, 0], optimizer=fl.adam(rate), updates=50
            )

        there, here = (
            fl.Forecaster().fit(table, target="y", by="series", client=c).predict(2)
            for c in (client, None)
        )
        searches = [
            [trial.loss for trial in fl.search(attempt, {"rate": [0.01, 0.1]}, client=c)]
            for c in (client, None)
        ]

        pd.testing.assert_frame_equal(there, here)
        assert searches[0] == searches[1]

    @pytest.mark.parametrize("is_many", [False, True])
    def test_a_worker_is_killed_midway(self, client, monkeypatch, is_many):
        client.wait_for_workers(2)
        victim, gather, calls = next(iter(client.run(os.getpid).values())), client.gather, []

        def killing(futures):
            calls.append(futures)
            if len(calls) == 2 - is_many:
                os.kill(victim, 9)
            return gather(futures)

        def fitted(client):
            if is_many:
                return fl.fit_many("a * exp(-k * x)", T, CURVES, [1, 1], client=client).params["k"]
            return fl.fit("a * exp(-k * x)", *POINTS, [1, 1], client=client).vector

        monkeypatch.setattr(client, "gather", killing)

        np.testing.assert_allclose(fitted(client), fitted(None), rtol=1e-9)
        assert victim not in client.run(os.getpid).values()
