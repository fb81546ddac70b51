"""Tells three species of iris apart with the book's small network, and Fitling's defaults."""

from pathlib import Path

import numpy as np
import pandas as pd

import fitling as fl

TABLE = pd.read_csv(Path(__file__).parent / "data/iris.csv")
X, Y = TABLE.drop(columns="species").to_numpy(), pd.factorize(TABLE["species"])[0]
HELD_OUT = np.arange(len(Y)) % 5 == 4


def held_out_accuracy(seed=0):
    network = fl.stack(fl.dense(8, fl.relu), fl.dense(3))
    fit = fl.fit(network, X[~HELD_OUT], Y[~HELD_OUT], loss=fl.cross_entropy_loss, seed=seed)
    return fl.accuracy(fit.predict(X[HELD_OUT]), Y[HELD_OUT])


if __name__ == "__main__":
    accuracies = np.array([held_out_accuracy(seed) for seed in range(100)])
    print(
        f"{np.sum(accuracies >= 0.9)} of 100 seeds reach 0.9; the median is "
        f"{np.median(accuracies):.3f}."
    )
