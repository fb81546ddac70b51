"""Compiled code on disk, and the count of cores."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import fitling as fl
from fitling.engines import cores
from fitling.engines.native import program, store

X = np.linspace(0.1, 3, 20)
FIT = """
import numpy as np, fitling as fl
from scipy import special
x = np.linspace(0.1, 3, 20)
def f(x, a, k):
    return a * special.j1(k * x) + fl.scan(lambda s, v: (s * k + v, s), x, np.arange(3.0))[0]
print(fl.fit(f, x, np.array([f(v, 2, 0.5) for v in x]), [1, 0.6], engine="native").vector.round(6))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FITLING_CACHE", str(tmp_path / "code"))
    return tmp_path / "code"


def slope(function=lambda x, a: a * special.j0(x)):
    """As in a new process."""
    program._programs.clear()
    fl.engines.rowwise._runner.cache_clear()
    fl.solve.residuals._residuals.cache_clear()
    fl.solve.residuals._with_settings.cache_clear()
    return fl.fit(function, X, function(X, 3.0), [1], engine="native").params["a"]


def test_processes_share_code_and_a_later_one_compiles_nothing(folder):
    def started(code):
        return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)

    said = [process.communicate()[0] for process in [started(FIT), started(FIT)]]
    no_compiler = "import fitling.engines.native.program as p; p._compiled = None\n"
    said.append(started(no_compiler + FIT).communicate()[0])
    assert said == ["[2.  0.5]\n"] * 3


def test_loops_that_differ_only_inside_a_scan_do_not_share_code(folder):
    def summed(step):
        return lambda x, a: a * fl.scan(lambda s, v: (step(s) + v, s), x, np.arange(3.0))[0]

    assert [slope(summed(step)) for step in (np.sin, np.cos)] == pytest.approx([3, 3])


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-40], lambda b: b[:-9] + b"x" + b[-8:], lambda b: b""]
)
def test_a_damaged_file_is_made_again(folder, damage):
    slope()
    whole = {path: path.read_bytes() for path in folder.iterdir()}
    for path, content in whole.items():
        path.write_bytes(damage(content))
    assert slope() == pytest.approx(3)
    assert {path: path.read_bytes() for path in folder.iterdir()} == whole != {}


def test_a_folder_that_cannot_be_made_does_no_harm(folder):
    folder.write_text("a file")
    assert slope() == pytest.approx(3)


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs Unix permissions")
def test_the_folder_is_private_and_one_that_is_not_is_left_alone(folder):
    store.keep("key", b"code")
    assert (folder.stat().st_mode & 0o777, store.fetched("key")) == (0o700, b"code")
    folder.chmod(0o777)
    assert store.fetched("key") is None


def test_the_oldest_code_goes_when_the_folder_is_full(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 2500)
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "not ours.code").write_bytes(bytes(9000))
    for age, key in enumerate("abc"):
        store.keep(key, bytes(1000))
        os.utime(folder / store._name(key), (age, age))
    assert [store.fetched(key) is not None for key in "abc"] == [False, True, True]
    assert (folder / "not ours.code").exists()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "25000"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota(tmp_path) == expected
