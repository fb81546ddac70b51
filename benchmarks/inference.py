"""Whether intervals cover what they claim, and how soon they come beside lmfit's and iminuit's."""

import numpy as np
from harness import best, seconds, show
from scipy.optimize import curve_fit
from scipy.special import expit

import fitling as fl

SIZES, TRIALS = (12, 40, 200), {"profile": 2000, "bootstrap": 600, "linear": 2000}
# Each has its function, the true θ, the ends of x, and the noise: a deviation, or a loss.
MODELS = {
    "line": (lambda x, a, b: a + b * x, [1, 2], (0, 3), 0.5),
    "decay": (lambda x, a, k: a * np.exp(-k * x), [1, 1], (0, 4), 0.1),
    "decay to a level": (lambda x, a, k, c: a * np.exp(-k * x) + c, [3, 1.2, 0.5], (0, 5), 0.15),
    "oxygen demand": (lambda x, a, k: a * (1 - np.exp(-k * x)), [19, 0.5], (0.5, 7), 2.0),
    "Michaelis-Menten": (lambda x, v, k: v * x / (k + x), [200, 0.2], (0.02, 1.1), 12.0),
    "power": (lambda x, a, b: a * x**b, [2, 0.6], (0.5, 10), 0.5),
    "logistic": (lambda x, a, m, s: a * expit((x - m) / s), [10, 5, 1], (0, 10), 0.6),
    "Gompertz": (lambda x, a, b, c: a * np.exp(-b * np.exp(-c * x)), [8, 4, 0.7], (0, 9), 0.35),
    "peak": (lambda x, a, m, w: a * np.exp(-(((x - m) / w) ** 2)), [3, 5, 2], (0, 10), 0.25),
    "ringing": (lambda x, a, k, w: a * np.exp(-k * x) * np.cos(w * x), [3, 0.4, 2], (0, 6), 0.2),
    "counts": (lambda x, a, k: a * np.exp(-k * x), [30, 0.7], (0, 5), fl.poisson_loss),
    "shares of 20": (lambda x, a, b: expit(a + b * x), [-2, 1.2], (-1, 5), fl.binomial_loss),
}


def simulated(name, size, count):
    function, theta, ends, noise = MODELS[name]
    rng, x = np.random.default_rng([size, *name.encode()]), np.linspace(*ends, size)
    mean = np.broadcast_to(function(x, *theta), (count, size))
    if noise is fl.poisson_loss:
        return x, rng.poisson(mean), {"loss": noise}
    if noise is fl.binomial_loss:
        return x, rng.binomial(20, mean) / 20, {"loss": noise, "weights": np.full(size, 20)}
    return x, rng.normal(mean, noise), {}


def covered(name, size, method):
    """The percentage for each parameter. The bootstrap is asked one data set at a time."""
    (function, theta, *_), (x, y, settings) = MODELS[name], simulated(name, size, TRIALS[method])
    fits = fl.fit_many(function, x, y, theta, **settings)
    if method == "bootstrap":
        ends = np.array([[fit.interval(p, method=method) for p in fit.params] for fit in fits])
    else:
        ends = np.transpose([fits.interval(p, method=method) for p in fits.params], (2, 0, 1))
    return 100 * np.mean((ends[..., 0] < theta) & (theta < ends[..., 1]), axis=0)


def coverage(data_folder):
    rows = []
    for method in TRIALS:
        for size in SIZES:
            found = {name: covered(name, size, method).mean() for name in MODELS}
            worst, shares = min(found, key=found.get), list(found.values())
            rows.append([method, size, np.mean(shares), found[worst], worst, max(shares)])
    header = ["method", "points", "mean", "least", "of", "most"]
    show("Percent of 95% intervals that hold the truth", header, rows)


def timed(name, size):
    import iminuit
    import lmfit
    from iminuit.cost import LeastSquares

    (function, theta, _, noise), (x, (y, *others), _) = MODELS[name], simulated(name, size, 201)

    def ours(method):
        fit = fl.fit(function, x, y, theta)
        return seconds(lambda: [fit.interval(p, method=method) for p in fit.params])

    def by_minos():
        minuit = iminuit.Minuit(LeastSquares(x, y, noise, function), *theta).migrad().hesse()
        return seconds(lambda: minuit.minos(cl=0.95))

    model = lmfit.Model(function)
    result = model.fit(y, x=x, **dict(zip(model.param_names, theta, strict=True)))
    by_lmfit = best(lambda: result.conf_interval(sigmas=[0.95]), 3)
    loop = 10 * best(lambda: [curve_fit(function, x, other, theta) for other in others], 3)
    profile, bootstrap = (min(ours(m) for _ in range(7)) for m in ("profile", "bootstrap"))
    minos = min(by_minos() for _ in range(7))
    return [1e3 * profile, by_lmfit / profile, minos / profile, 1e3 * bootstrap, loop / bootstrap]


def profiles(data_folder):
    cases = [(n, s) for n in ("Michaelis-Menten", "decay to a level", "peak") for s in (20, 1000)]
    header = ["model, points", "profiles, ms", "times lmfit (20)", "times MINOS (2)"]
    header += ["bootstrap, ms", "times a curve_fit loop (100)"]
    show("All of a fit's intervals", header, [[f"{n}, {s}", *timed(n, s)] for n, s in cases])
