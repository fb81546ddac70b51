"""How a command ends when it is stopped, or cannot write."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fitling as fl

IRIS = Path(__file__).parents[2] / "examples/data/iris.csv"
FITLING = [sys.executable, "-m", "fitling.cli"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and /dev/full")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_old_model_and_leaves_no_file(number, tmp_path):
    (model := tmp_path / "model").write_text("the earlier model")
    (scratch := tmp_path / "scratch").mkdir()
    state = tmp_path / "state"
    words = [
        "fit",
        IRIS,
        "--target",
        "0",
        "--epochs",
        "99999999",
        "--checkpoint",
        state,
        "--out",
        model,
    ]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*FITLING, *words], env=environment, stderr=subprocess.DEVNULL
    ) as process:
        while not state.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert model.read_text() == "the earlier model"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "scratch", "state"]


@pytest.fixture
def predicting(tmp_path):
    fl.fit("a * x", {"x": [1, 2]}, [3, 6]).save(tmp_path / "model")
    np.savetxt(tmp_path / "x.csv", np.arange(50_000), header="x", comments="")
    return [*FITLING, "predict", tmp_path / "model", tmp_path / "x.csv"]


def test_a_closed_pipe_is_no_fault(predicting):
    with subprocess.Popen(predicting, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,prediction\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_full_disk_is_not_blamed_on_the_input(predicting):
    with open("/dev/full", "w") as full:
        ended = subprocess.run(predicting, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (
        1,
        "Error: Cannot write the output: No space left on device.\n",
    )
