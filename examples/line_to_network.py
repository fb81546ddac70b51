"""Predicts a series' next value with ever more flexible functions, under two losses.

python examples/line_to_network.py [FILE.csv COLUMN]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fitling as fl

LAGS = 7


def line(x, w, b):
    return b + w * x[-1]


def weighted_lags(x, w, b):
    return b + np.sum(w * x)


def piecewise_linear(x, b, c, shifts, w):
    return b + np.sum(c * fl.hard_sigmoid(shifts + w * x[-1]))


def sum_of_sigmoids(x, b, c, shifts, w):
    return b + np.sum(c * fl.sigmoid(shifts + w * x[-1]))


def matrix_form(x, b, c, shifts, W):
    return b + c @ fl.sigmoid(shifts + W @ x)


def with_relu(x, b, c, shifts, W):
    return b + c @ fl.relu(shifts + W @ x)


def deep(x, b, c, b1, W1, b2, W2, b3, W3):
    for weights, shifts in [(W1, b1), (W2, b2), (W3, b3)]:
        x = fl.relu(shifts + weights @ x)
    return b + c @ x


FEW, MANY = fl.unknown(3), fl.unknown(16)
FIRST_LAYER, LATER_LAYER = fl.unknown(16, LAGS), fl.unknown(16, 16)
SHAPES = {
    line: {},
    weighted_lags: {"w": fl.unknown(LAGS)},
    piecewise_linear: {"c": FEW, "shifts": FEW, "w": FEW},
    sum_of_sigmoids: {"c": FEW, "shifts": FEW, "w": FEW},
    matrix_form: {"c": MANY, "shifts": MANY, "W": FIRST_LAYER},
    with_relu: {"c": MANY, "shifts": MANY, "W": FIRST_LAYER},
    deep: dict.fromkeys(["c", "b1", "b2", "b3"], MANY)
    | {"W1": FIRST_LAYER, "W2": LATER_LAYER, "W3": LATER_LAYER},
}


def losses(series):
    """Each model's mean squared and mean absolute error, after fitting for each."""
    x, y = fl.lagged(series, LAGS)
    found = {"constant guess": [np.var(y), np.mean(abs(y - np.median(y)))]}
    for model, shapes in SHAPES.items():
        found[model.__name__] = [
            fl.fit(model, x, y, shapes, loss=loss).loss for loss in (fl.mse_loss, fl.mae_loss)
        ]
    return found


if __name__ == "__main__":
    path, column = sys.argv[1:] or (Path(__file__).parent / "data/sunspots.csv", "sunspots")
    print(f"{'':18}{'MSE':>14}{'MAE':>10}")
    for name, (squared, absolute) in losses(pd.read_csv(path)[column]).items():
        print(f"{name:18}{squared:14,.1f}{absolute:10,.1f}")
