"""Functions and points that many tests fit."""

import numpy as np


def line(x, w, b):
    return w * x + b


def peak(x, height, centre, width):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2))


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


X = np.linspace(0, 5, 40)
Y = decay(X, 3, 1.2, 0.5) + np.random.default_rng(0).normal(0, 0.05, 40)
SIGMA = np.linspace(0.03, 0.08, 40)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14}
BOOK_X, BOOK_Y = [2, 1, 4, 3], [1.8, 1.2, 4.2, 3.3]
"""The Little Learner's first data set."""
GRID = np.linspace(1, 10, 300)
ENGINES = ["numpy", "native"]
