"""Forty curves from laboratories and industry, to be fitted with no start.

Each is a formula, a typical θ, and its x in units of order one. A parameter is followed by its
units, as powers of those of x and y, so that a curve can be moved to any scale.
"""

import numpy as np

EVEN, SPREAD, DOSES = "even", "spread", "doses"
Y, X, RATE, NONE = (0, 1), (1, 0), (-1, 0), (0, 0)

CURVES = {
    "Gaussian": (
        "a*exp(-(x-m)^2/(2*s^2)) + c",
        EVEN,
        {"a": (3, Y), "m": (4, X), "s": (0.5, X), "c": (1, Y)},
    ),
    "Gaussian by area": (
        "a/(s*sqrt(2*pi))*exp(-((x-m)/s)^2/2)",
        EVEN,
        {"a": (3, (1, 1)), "s": (0.3, X), "m": (6, X)},
    ),
    "Lorentzian": (
        "a*g^2/((x-m)^2+g^2) + c",
        EVEN,
        {"a": (-3, Y), "g": (0.3, X), "m": (5, X), "c": (4, Y)},
    ),
    "pseudo-Voigt": (
        "a*(f/(1+((x-m)/w)^2) + (1-f)*exp(-0.693*((x-m)/w)^2))",
        EVEN,
        {"a": (2, Y), "f": (0.4, NONE), "m": (5, X), "w": (0.6, X)},
    ),
    "Moffat": (
        "a*(1+((x-m)/w)^2)^-b",
        EVEN,
        {"a": (2, Y), "m": (5, X), "w": (1, X), "b": (2.5, NONE)},
    ),
    "Fano": (
        "a*(q+(x-m)/w)^2/(1+((x-m)/w)^2) + c",
        EVEN,
        {"a": (1, Y), "q": (1.5, NONE), "m": (5, X), "w": (0.4, X), "c": (1, Y)},
    ),
    "tailed peak": (
        "a*exp(-(x-m)/t)*erfc((m-x)/s + s/(2*t))",
        EVEN,
        {"a": (2, Y), "m": (3, X), "t": (1.5, X), "s": (0.5, X)},
    ),
    "log-normal": (
        "a*exp(-log(x/m)^2/(2*s^2))",
        SPREAD,
        {"a": (2, Y), "m": (2, X), "s": (0.5, NONE)},
    ),
    "two peaks": (
        "a*exp(-((x-m)/s)^2) + b*exp(-((x-n)/t)^2)",
        EVEN,
        {"a": (3, Y), "m": (3, X), "s": (0.5, X), "b": (2, Y), "n": (6.5, X), "t": (0.8, X)},
    ),
    "three peaks": (
        "a/(1+((x-l)/w)^2) + b/(1+((x-m)/w)^2) + c/(1+((x-n)/w)^2)",
        EVEN,
        {
            "a": (3, Y),
            "l": (2, X),
            "w": (0.2, X),
            "b": (1, Y),
            "m": (4, X),
            "c": (2, Y),
            "n": (7, X),
        },
    ),
    "peak on a slope": (
        "a*exp(-((x-m)/s)^2) + b*x + c",
        SPREAD,
        {"a": (2, Y), "m": (6, X), "s": (0.4, X), "b": (0.5, (-1, 1)), "c": (3, Y)},
    ),
    "slit diffraction": ("a*sinc((x-m)/w)^2", EVEN, {"a": (2, Y), "m": (5, X), "w": (1, X)}),
    "sine": ("a*sin(w*x+p) + c", EVEN, {"a": (2, Y), "w": (5, RATE), "p": (1, NONE), "c": (1, Y)}),
    "sine by period": ("a*cos(2*pi*(x-d)/t)", SPREAD, {"a": (2, Y), "d": (0.3, X), "t": (0.9, X)}),
    "damped wave": (
        "a*exp(-x/t)*cos(2*pi*f*x+p) + c",
        EVEN,
        {"a": (2, Y), "t": (4, X), "f": (1.3, RATE), "p": (0.5, NONE), "c": (1, Y)},
    ),
    "beats": (
        "a*sin(u*x) + b*sin(v*x+p)",
        EVEN,
        {"a": (2, Y), "u": (4, RATE), "b": (1, Y), "v": (7, RATE), "p": (1, NONE)},
    ),
    "Ramsey fringes": (
        "a*exp(-(x/t)^2)*cos(w*x) + c",
        EVEN,
        {"a": (1, Y), "t": (5, X), "w": (8, RATE), "c": (1, Y)},
    ),
    "chirp": ("a*sin(w*x + r*x^2)", EVEN, {"a": (1, Y), "w": (1, RATE), "r": (0.15, (-2, 0))}),
    "resonance": (
        "a/sqrt((w^2-x^2)^2 + (g*x)^2)",
        EVEN,
        {"a": (5, (2, 1)), "w": (5, X), "g": (0.6, X)},
    ),
    "Hill": ("t*x^n/(k^n+x^n)", DOSES, {"t": (3, Y), "n": (1.5, NONE), "k": (0.3, X)}),
    "four-parameter logistic": (
        "d + (a-d)/(1+(x/c)^b)",
        DOSES,
        {"d": (0.3, Y), "a": (3, Y), "c": (0.1, X), "b": (1.2, NONE)},
    ),
    "five-parameter logistic": (
        "d + (a-d)/(1+(x/c)^b)^g",
        DOSES,
        {"d": (3, Y), "a": (0.3, Y), "c": (0.1, X), "b": (1.5, NONE), "g": (0.6, NONE)},
    ),
    "Michaelis-Menten": ("v*x/(k+x)", SPREAD, {"v": (3, Y), "k": (1, X)}),
    "substrate inhibition": (
        "v*x/(k+x*(1+x/i))",
        DOSES,
        {"v": (3, Y), "k": (0.05, X), "i": (2, X)},
    ),
    "two binding sites": (
        "a*x/(j+x) + b*x/(k+x)",
        DOSES,
        {"a": (1, Y), "j": (0.01, X), "b": (2, Y), "k": (2, X)},
    ),
    "Boltzmann step": (
        "a/(1+exp((m-x)/w)) + c",
        EVEN,
        {"a": (2, Y), "m": (6, X), "w": (0.4, X), "c": (1, Y)},
    ),
    "edge": ("a*erf((x-m)/w) + c", EVEN, {"a": (2, Y), "m": (3, X), "w": (0.3, X), "c": (1, Y)}),
    "logistic growth": ("k/(1+b*exp(-r*x))", EVEN, {"k": (3, Y), "b": (100, NONE), "r": (1, RATE)}),
    "Gompertz": ("a*exp(-b*exp(-c*x))", EVEN, {"a": (3, Y), "b": (8, NONE), "c": (0.6, RATE)}),
    "von Bertalanffy": (
        "l*(1-exp(-k*(x-t)))",
        SPREAD,
        {"l": (3, Y), "k": (0.3, RATE), "t": (-0.5, X)},
    ),
    "Weibull": ("a*(1-exp(-(x/l)^k))", EVEN, {"a": (1, Y), "l": (4, X), "k": (2.5, NONE)}),
    "two decays": (
        "a*exp(-x/s) + b*exp(-x/t) + c",
        EVEN,
        {"a": (3, Y), "s": (0.4, X), "b": (1, Y), "t": (3, X), "c": (0.2, Y)},
    ),
    "stretched decay": (
        "a*exp(-(x/t)^b) + c",
        SPREAD,
        {"a": (3, Y), "t": (2, X), "b": (0.6, NONE), "c": (0.2, Y)},
    ),
    "oral dose": (
        "d*a/(a-e)*(exp(-e*x)-exp(-a*x))",
        SPREAD,
        {"d": (3, Y), "a": (2, RATE), "e": (0.3, RATE)},
    ),
    "Arrhenius": ("a*exp(-e/x)", EVEN, {"a": (50, Y), "e": (25, X)}),
    "Planck": ("a/(x^5*(exp(b/x)-1))", EVEN, {"a": (9e3, (5, 1)), "b": (12, X)}),
    "power law": (
        "a*x^1.5 + b*(x/c)^-0.5 + d",
        SPREAD,
        {"a": (0.1, (-1.5, 1)), "b": (1, Y), "c": (1, X), "d": (1, Y)},
    ),
    "free exponent": ("a*x^b + c", SPREAD, {"a": (1, ("b", 1)), "b": (0.6, NONE), "c": (1, Y)}),
    "Carreau viscosity": (
        "e*(1+(l*x)^2)^((n-1)/2)",
        DOSES,
        {"e": (3, Y), "l": (20, RATE), "n": (0.4, NONE)},
    ),
    "broken stick": (
        "c + a*x + b*maximum(x-k, 0)",
        SPREAD,
        {"c": (1, Y), "a": (0.2, (-1, 1)), "b": (-0.8, (-1, 1)), "k": (6, X)},
    ),
}


def drawn(name, rng):
    """The formula, x, and a θ, with x and y each at a random scale from 1e-12 to 1e12."""
    formula, spacing, typical = CURVES[name]
    points, (x_unit, y_unit) = rng.integers(80, 300), 10 ** rng.uniform(-12, 12, 2)
    x = {
        EVEN: np.linspace(0.1, 10, points),
        SPREAD: rng.uniform(0.1, 10, points),
        DOSES: np.logspace(-3, 1.5, points),
    }[spacing]
    plain = {key: value * rng.uniform(0.75, 1.25) for key, (value, _) in typical.items()}
    theta = {
        key: plain[key] * x_unit ** (-plain[of_x] if isinstance(of_x, str) else of_x) * y_unit**of_y
        for key, (_, (of_x, of_y)) in typical.items()
    }
    return formula, x * x_unit, theta
