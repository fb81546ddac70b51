"""Functions as people write them, unchanged, beside SciPy's `curve_fit` and lmfit."""

import functools
import math
import time

import nist
import numpy as np
import scipy.optimize
from harness import at_its_best, best, in_new_process, seconds, show
from scipy import integrate, special, stats

KNOTS = np.linspace(-5, 15, 81)
TEMPLATE = np.exp(-((KNOTS - 4) ** 2) / 3)
RESPONSE = np.hanning(21) / np.hanning(21).sum()


def guarded(x, a, tau, c):
    if tau <= 0:
        return np.full_like(x, 1e10)
    return a * np.exp(-np.asarray(x) / max(tau, 1e-12)) / math.sqrt(tau) + c


def masked(x, knee, slope, level):
    y = np.zeros_like(x)
    y[x < knee] = level + slope * (x[x < knee] - knee) ** 2
    y[x >= knee] = level
    return y


def looped(x, top, onset, rate):
    return np.array([0.0 if t < onset else top * math.tanh(rate * (t - onset) ** 2) for t in x])


def impedance(x, series, parallel, tau, power):
    return series + parallel / (1 + (1j * x * tau) ** power)


def voigt(x, area, centre, sigma, gamma):
    return area * special.wofz((x - centre + 1j * gamma) / sigma / math.sqrt(2)).real / sigma


def airy(x, a, k):
    return a * (special.j1(k * x) / (k * x)) ** 2


def distribution(x, a, shape, scale):
    return a * stats.gamma.pdf(x, shape, scale=scale)


def template(x, a, shift):
    return a * np.interp(x - shift, KNOTS, TEMPLATE)


def convolved(x, a, tau, c):
    return np.convolve(a * np.exp(-x / tau), RESPONSE, "same") + c


def integral(x, a, limit):
    return np.array([a * t**3 * integrate.quad(_planck, 0, limit / t)[0] for t in x]) / limit**3


def _planck(u):
    return u**3 / math.expm1(u)


def root(x, dark, ohms):
    def current(v):
        return scipy.optimize.brentq(lambda i: dark * math.expm1(v - i * ohms) - i, 0, v / ohms)

    return np.array([current(v) for v in x])


def ranked(x, a, k, c):
    return np.sort(a * np.exp(-k * x) + c)


def epidemic(x, beta, gamma):
    def rates(_, y):
        return [-beta * y[0] * y[1], beta * y[0] * y[1] - gamma * y[1]]

    return integrate.solve_ivp(rates, (0, x[-1]), [0.99, 0.01], t_eval=x, rtol=1e-6).y[1]


COMPILED = {
    guarded: [3, 2, 0.5], masked: [3, 0.5, 5], looped: [3, 2, 0.3], impedance: [2, 10, 0.6, 0.8],
    voigt: [3, 4, 0.6, 0.4], airy: [3, 1.2], distribution: [3, 3, 1], template: [3, 0.7],
    convolved: [3, 1.5, 0.5], integral: [3, 9], root: [0.01, 2],
}  # fmt: skip
CALLED = {ranked: [3, 0.7, 0.5], epidemic: [2.5, 0.5]}
JOBS = {"100 points": (100, 1), "100,000 points": (100_000, 1), "1,000 fits": (100, 1000)}
FITS_TIMED_IN_A_LOOP = 40
"""A peer's loop takes the same time for each fit, so it is timed on these and scaled."""


def by_scipy(function, x, curves, start):
    if np.iscomplexobj(curves):
        return by_scipy(lambda x, *p: function(x, *p).view(float), x, curves.view(float), start)
    first, *_ = (scipy.optimize.curve_fit(function, x, y, start)[0] for y in curves)
    return first


def by_lmfit(function, x, curves, start):
    import lmfit

    model = lmfit.Model(function)
    given = model.make_params(**dict(zip(model.param_names, start, strict=True)))
    first, *_ = (model.fit(y, given, x=x) for y in curves)
    return [first.best_values[name] for name in model.param_names]


def by_fitling(function, x, curves, start, engine="auto"):
    import fitling as fl

    if len(curves) > 1:
        return fl.fit_many(function, x, curves, start)[0].vector
    return fl.fit(function, x, curves[0], start, engine=engine).vector


def timed(tool, name, job):
    """The first fit's seconds, those of the best later one, and the first curve's θ."""
    import fitling  # noqa: F401

    function, fit, (points, count) = globals()[name], globals()[tool], JOBS[job]
    truth, x = np.array((COMPILED | CALLED)[function], float), np.linspace(0.2, 8, points)
    curve, rng = function(x, *truth), np.random.default_rng(0)
    some = count if tool == "by_fitling" else min(count, FITS_TIMED_IN_A_LOOP)
    curves = curve + 0.01 * abs(curve).max() * rng.normal(size=(some, points))
    if tool == "by_lmfit":
        import lmfit  # noqa: F401
    found = []
    first = seconds(lambda: found.extend(fit(function, x, curves, 1.15 * truth)))
    if tool == "by_fitling" and function in COMPILED and points > 1000:
        fit = functools.partial(fit, engine="native")  # One fit of this size does not repay it.
        fit(function, x, curves, 1.15 * truth)
    later = best(lambda: fit(function, x, curves, 1.15 * truth), 5) if first < 5 else first
    return first * count / some, later * count / some, *map(float, found)


def calling(data_folder):
    import fitling as fl

    rows = []
    for seed in range(3):
        solved, calls, elapsed = 0, [], 0
        for name in nist.NONLINEAR:
            problem = nist.read(data_folder, name)
            arguments = ", ".join(sorted(problem.certified))
            source = f"lambda x, {arguments}: {problem.formula.replace('^', '**')}"
            began, function = time.perf_counter(), eval(source, {**vars(np)})
            fit = fl.fit(function, problem.x.T, problem.y, engine="python", seed=seed)
            elapsed += time.perf_counter() - began
            solved += fit.loss * len(problem.y) <= problem.squares * (1 + 1e-4) + 1e-20
            calls.append(fit.model.calls.count)
        rows.append([seed, solved, int(np.median(calls)), max(calls), elapsed])
    header = ["seed", "solved of 27", "median calls", "most calls", "seconds in all"]
    show("NIST with no start, calling the function as it is", header, rows)


def idioms(data_folder):
    for job in JOBS:
        rows = []
        for function in COMPILED | CALLED:
            name = function.__name__
            cold, warm, *theta = in_new_process(__name__, "timed", "by_fitling", name, job)
            peers = [at_its_best(__name__, "timed", t, name, job) for t in ("by_scipy", "by_lmfit")]
            assert np.allclose(theta, peers[0][2:], rtol=2e-3), (name, theta, peers[0][2:])
            times = [peer[1] for peer in peers]
            rows.append(
                [
                    name,
                    *(1e3 * t for t in (cold, warm, *times)),
                    min(times) / cold,
                    min(times) / warm,
                ]
            )
        header = ["function", "first ms", "later ms", "SciPy ms", "lmfit ms", "× first", "× later"]
        show(f"Functions as they are written: {job}", header, rows)
