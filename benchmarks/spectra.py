"""Sums of many terms with no start: measured spectra, a zoo of drawn ones, and a map of many."""

import json
import runpy
import time

import numpy as np
import pandas as pd
import scipy.optimize
import zoo
from harness import in_new_process, seconds, show

import fitling as fl


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def problems_in(folder):
    return json.loads((folder / "problems.json").read_text())


def one_measured(folder, name):
    """The sum of squares over the best known, the status, and the seconds."""
    problem, data = problems_in(folder)[name], pd.read_csv(folder / f"{name}.csv")
    x, y, sigma, theta = data.iloc[:, 0].values, data.iloc[:, 1].values, data.get("sigma"), None
    models = {} if "formula" in problem else runpy.run_path(str(folder / "models.py"))
    model = problem.get("formula") or models.get(name) or models[f"make_{name}"](data.irf.values)
    if "z_imag" in data:
        y = y + 1j * data.z_imag.values
    if name.startswith("xrd"):
        sigma, theta = np.sqrt(y), [fl.unknown()] * len(problem["start"])
    fit, took = timed(lambda: fl.fit(model, x, y, theta, sigma=sigma))
    squares = np.sum(abs((fit.predict(x) - y) / (1 if sigma is None else sigma)) ** 2)
    return float(squares / problem["best"]), str(fit.status), took


def measured(data_folder):
    rows = [
        [name, *in_new_process("spectra", "one_measured", folder, name)]
        for folder in (data_folder / "instruments", data_folder / "spectra")
        for name in problems_in(folder)
    ]
    show("Measured spectra, cold", ["problem", "over the best", "status", "seconds"], rows)


def count_is_right(rng):
    x, peaks = zoo.peak_list(rng, count := int(rng.integers(3, 21)), apart=1.5)
    shape = str(rng.choice(list(zoo.SHAPES)))
    clean = sum(h * zoo.SHAPES[shape](x, c, w) for h, c, w in peaks) + 0.2 * x / x[-1]
    fit, took = timed(lambda: fl.fit_peaks(x, zoo.noisy(rng, None, x, clean).y, shape))
    return len(fit.params["centre"]) == count, took


def reaches_the_truth(case):
    fit, took = timed(lambda: fl.fit(case.model, case.x, case.y, case.theta))
    return fit.loss <= np.mean((case.y - case.clean) ** 2), took


def sums(data_folder, seed=2027, draws=15):
    rng = np.random.default_rng(seed)
    found = {k.__name__: [reaches_the_truth(k(rng)) for _ in range(draws)] for k in zoo.KINDS}
    found["all"] = [one for results in found.values() for one in results]
    found["fit_peaks: the count"] = [count_is_right(rng) for _ in range(2 * draws)]
    rows = [
        [name, 100 * np.mean(right), np.median(times), max(times)]
        for name, results in found.items()
        for right, times in [np.transpose(results)]
    ]
    show("A zoo of sums", ["kind", "right, %", "median, s", "most, s"], rows)


def five_peaks(x, base, *peaks):
    y = base
    for k in range(0, 15, 3):
        y = y + peaks[k] * np.exp(-0.5 * ((x - peaks[k + 1]) / peaks[k + 2]) ** 2)
    return y


def one_map(drift):
    """Peaks 1.2 to 2.5 wide and about 17 apart move this far each way, over 100 by 100 spectra."""
    rng, x = np.random.default_rng(0), np.linspace(0, 100, 300)
    places = np.reshape(np.meshgrid(*[np.linspace(0, 1, 100)] * 2), (2, -1))

    def wave():
        return np.sin(rng.uniform(1, 6, 2) @ places + rng.uniform(0, 6))

    theta = [0.1 + 0.05 * wave()]
    for centre in (15, 33, 50, 64, 85):
        theta += [rng.uniform(0.5, 1) * (1 + 0.4 * wave()), centre + drift * wave()]
        theta += [rng.uniform(1.2, 2.5) * (1 + 0.2 * wave())]
    y = rng.normal(clean := five_peaks(x, *np.array(theta)[..., None]), 0.02)
    starts = np.transpose(theta) * rng.normal(1, 0.003, (len(y), 16))
    some = list(zip(y[::20], starts[::20], strict=True))
    loop = 20 * seconds(
        lambda: [scipy.optimize.curve_fit(five_peaks, x, *one, maxfev=10**5) for one in some]
    )
    (_, cold), (fits, warm) = (
        timed(lambda: fl.fit_many(five_peaks, x, y, [fl.unknown()] * 16)) for _ in range(2)
    )
    solved = 100 * np.mean(fits.loss <= np.mean((y - clean) ** 2, axis=1))
    return [drift, solved, loop, cold, warm, loop / cold, loop / warm]


def maps(data_folder):
    header = ["drift", "solved, %", "SciPy, s", "cold, s", "warm, s", "× cold", "× warm"]
    rows = [in_new_process("spectra", "one_map", drift) for drift in (2, 6, 10)]
    show("10,000 spectra of five peaks", header, rows)
