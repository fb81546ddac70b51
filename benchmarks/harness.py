"""Timing, tables, and running a measurement in a process of its own."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

os.environ["FITLING_CACHE"] = ""  # A cold time includes compiling.
CORES = sorted(os.sched_getaffinity(0))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best(work, repeats=5):
    return min(seconds(work) for _ in range(repeats))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def start(module, function, *arguments, cores=CORES):
    """Starts `module.function(*arguments)` in a new process. Returns a way to wait for it."""
    folder = tempfile.TemporaryDirectory()
    parcel = Path(folder.name, "parcel")
    parcel.write_bytes(pickle.dumps(arguments))
    code = (
        f"import os, pathlib, pickle; os.sched_setaffinity(0, {cores}); import {module}; p = "
        f"pathlib.Path({str(parcel)!r}); "
        f"p.write_bytes(pickle.dumps({module}.{function}(*pickle.loads(p.read_bytes()))))"
    )
    process = subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", code], cwd=Path(__file__).parent, stdout=sys.stderr
    )

    def result():
        with folder:
            if process.wait():
                raise RuntimeError(f"{module}.{function} failed")
            return pickle.loads(parcel.read_bytes())

    return result


def in_new_process(module, function, *arguments, cores=CORES):
    return start(module, function, *arguments, cores=cores)()


def at_its_best(module, function, *arguments):
    """The lesser times, of a run on one core and a run on all."""
    return np.fmin(
        *(in_new_process(module, function, *arguments, cores=cores) for cores in (CORES[:1], CORES))
    )


def worker(cores):
    """A process that stays, so that contenders can take turns while the machine's load changes."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores))


def show(title, header, rows):
    def cell(value):
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    lines = [header, ["---"] * len(header), *([*map(cell, row)] for row in rows)]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)
