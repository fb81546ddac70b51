"""Differential equations in unchanged SciPy code, beside `curve_fit` on the same function."""

import json
import runpy
import warnings

import numpy as np
import pandas as pd
from harness import best, geometric_mean, seconds, show
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import fitling as fl


def problems(data_folder):
    folder = data_folder / "odes"
    functions = runpy.run_path(str(folder / "models.py"))
    for name, problem in json.loads((folder / "problems.json").read_text()).items():
        table, sigma = pd.read_csv(folder / f"{name}.csv"), None
        t, y = table["t"].to_numpy(float), np.ma.masked_invalid(table.iloc[:, 1:].squeeze())
        if (errors := folder / f"{name}_sigma.csv").exists():
            sigma = pd.read_csv(errors).iloc[:, 1:].fillna(1).to_numpy()
        yield name, functions[name], t, y, sigma, problem


def by_scipy(function, t, y, sigma, problem):
    seen, sigma = ~np.ma.getmaskarray(y), np.ones(y.shape) if sigma is None else sigma
    bounds = np.transpose([[low, high or np.inf] for low, high in problem["bounds"].values()])

    def cells(t, *theta):
        return function(t, *theta)[seen]

    with warnings.catch_warnings(action="ignore"):
        start = list(problem["start"].values())
        theta, _ = curve_fit(
            cells, t, y.compressed(), start, sigma[seen], bounds=bounds, x_scale="jac"
        )
        return np.sum(((cells(t, *theta) - y.compressed()) / sigma[seen]) ** 2)


def timed(work):
    found = []
    return seconds(lambda: found.append(work())), found[0]


def measured(name, function, t, y, sigma, problem):
    def ours(start):
        return fl.fit(function, t, y, start, sigma=sigma, bounds=problem["bounds"]).chi2

    theirs, their_loss = timed(lambda: by_scipy(function, t, y, sigma, problem))
    cold, loss = timed(lambda: ours(problem["start"]))
    warm = best(lambda: ours(problem["start"]), 2)
    searching, found = timed(lambda: ours(None))
    losses = [own / problem["best"] for own in (their_loss, loss, found)]
    return [name, theirs, cold, warm, theirs / warm, *losses[:2], searching, losses[2]]


def equations(data_folder):
    rows = [measured(*problem) for problem in problems(data_folder)]
    header = ["", "SciPy, s", "cold, s", "warm, s", "times", "SciPy's loss over the best", "ours"]
    mean = geometric_mean([row[4] for row in rows])
    show(
        f"From a rough start: {mean:.3g} times SciPy (30)",
        [*header, "no start, s", "its loss"],
        rows,
    )


def two_compartments(t, out, there, back, volume):
    def rates(t, y):
        return [back * y[1] - (out + there) * y[0], there * y[0] - back * y[1]]

    return solve_ivp(rates, (0, t[-1]), [100, 0], t_eval=t, rtol=1e-8, atol=1e-10).y[0] / volume


def subjects(data_folder):
    rng, usual = np.random.default_rng(0), [0.3, 0.8, 0.4, 10]
    t = np.array([0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])
    curves = [two_compartments(t, *theta) for theta in usual * rng.lognormal(0, 0.25, (1000, 4))]
    y = rng.normal(curves, 0.05)
    loop = 20 * seconds(lambda: [curve_fit(two_compartments, t, own, usual) for own in y[:50]])
    (cold, _), (warm, fits) = (
        timed(lambda: fl.fit_many(two_compartments, t, y, usual)) for _ in "12"
    )
    row = [loop, cold, warm, loop / warm, f"{fits.converged.mean():.1%}"]
    show("1,000 subjects", ["SciPy, s", "cold, s", "warm, s", "times (200)", "converged"], [row])
