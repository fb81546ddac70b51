"""A command imports only what its job needs: these libraries take longer than most fits."""

import subprocess
import sys
from pathlib import Path

IRIS = Path(__file__).parents[2] / "examples/data/iris.csv"


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "fitling.cli", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_a_table_is_fitted_and_predicted_without_the_heavy_libraries(tmp_path):
    model = tmp_path / "model"
    fitting = "fit", IRIS, "--target", "species", "--epochs", "1", "--out", model

    found = imported_by(*fitting) | imported_by("predict", model, IRIS)

    assert "numpy" in found
    assert not found & {"sklearn", "scipy.optimize", "scipy.stats", "scipy.sparse", "matplotlib"}
