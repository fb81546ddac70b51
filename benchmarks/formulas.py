"""Formulas: accuracy on NIST's problems, finding the start, and speed beside SciPy's curve_fit."""

import curves
import nist
import numpy as np
import scipy.optimize
from harness import best, in_new_process, seconds, show

import fitling as fl


def unaided(data_folder, name):
    """Whether five seeds all reach the certified sum, and the seconds for the first, cold."""
    problem, fits = nist.read(data_folder, name), []
    times = [
        seconds(
            lambda s=seed: fits.append(
                fl.fit(problem.formula, problem.x, problem.y, loss=fl.l2_loss, seed=s)
            )
        )
        for seed in range(5)
    ]
    return all(fit.loss <= problem.squares * (1 + 1e-6) + 1e-24 for fit in fits), max(times)


def reaches_the_truth(name, rng):
    formula, x, theta = curves.drawn(name, rng)
    clean = fl.fit(formula, x, x, theta, optimizer=fl.sgd(0), updates=1).predict(x)
    y = clean + rng.normal(0, rng.uniform(0.005, 0.05) * np.ptp(clean), len(x))
    return fl.fit(formula, x, y).loss <= np.mean((y - clean) ** 2)


def accuracy(data_folder):
    digits, error_digits = {}, {}
    for name in [*nist.NONLINEAR, *nist.LINEAR]:
        problem = nist.read(data_folder, name)
        for k, start in enumerate(problem.starts or [None]):
            fit = fl.fit(problem.formula, problem.x, problem.y, start)
            digits[name, k], error_digits[name, k] = (
                nist.digits(fit.params, problem.certified),
                nist.digits(fit.stderr, problem.errors),
            )
    nonlinear = [value for (name, _), value in digits.items() if name in nist.NONLINEAR]
    reached, times = zip(
        *(in_new_process("formulas", "unaided", data_folder, name) for name in nist.NONLINEAR),
        strict=True,
    )
    rng = np.random.default_rng()
    missed = [name for name in curves.CURVES for _ in range(10) if not reaches_the_truth(name, rng)]
    rows = [
        ["NIST nonlinear, from both starts: fewest correct digits", min(nonlinear), "6"],
        ["the same, on average", float(np.mean(nonlinear)), "9.5"],
        ["NIST linear: fewest correct digits", min(digits[name, 0] for name in nist.LINEAR), "6"],
        [
            "Standard errors, Lanczos1 aside: fewest correct digits",
            min(v for (name, _), v in error_digits.items() if name != "Lanczos1"),
            "4",
        ],
        ["NIST with no start: problems solved on all of five seeds", sum(reached), "27"],
        ["the same: most seconds for one, with compiling", max(times), "under 1"],
        [
            "Forty curves at random scales, ten draws each: % solved (missed: "
            f"{', '.join(missed) or 'none'})",
            100 - len(missed) / 4,
            "98",
        ],
    ]
    show("Formulas: accuracy", ["measure", "result", "target"], rows)


def peak(x, height, centre, width):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2))


START = [2, 0, 1]


def noisy_peaks(count, points):
    rng, x = np.random.default_rng(0), np.linspace(-5, 5, points)
    return x, rng.normal(
        peak(x, *rng.uniform([2, -1, 0.8], [4, 1, 1.5], (count, 3)).T[..., None]), 0.1
    )


def first_fit():
    x, (y,) = noisy_peaks(1, 50)
    return seconds(lambda: fl.fit(peak, x, y, START))


def speed(data_folder):
    def one_by_one(curve_fit):
        return lambda x, ys: np.array([curve_fit(peak, x, y, START)[0] for y in ys])

    def at_once(x, ys):
        return np.transpose(list(fl.fit_many(peak, x, ys, START).params.values()))

    rows = []
    for job, data, ours, target in [
        ("a million points", noisy_peaks(1, 10**6), one_by_one(fl.curve_fit), "40"),
        ("10,000 curves of 64 points, by `fit_many`", noisy_peaks(10_000, 64), at_once, "200"),
        (
            "a loop of 1,000 `curve_fit` calls on 50 points",
            noisy_peaks(1000, 50),
            one_by_one(fl.curve_fit),
            "1",
        ),
    ]:
        theirs = one_by_one(scipy.optimize.curve_fit)
        np.testing.assert_allclose(abs(ours(*data)), abs(theirs(*data)), atol=1e-4)
        times = [
            best(lambda f=f, data=data: f(*data), repeats) * 1e3
            for f, repeats in ((theirs, 3), (ours, 15))
        ]
        rows.append([job, *times, times[0] / times[1], target])
    rows.append(
        [
            "a first fit of 50 points in a new process",
            "",
            in_new_process("formulas", "first_fit") * 1e3,
            "",
            "under 50 ms",
        ]
    )
    show(
        "Formulas: a Gaussian peak, in milliseconds",
        ["job", "SciPy", "Fitling", "times SciPy's speed", "target"],
        rows,
    )
