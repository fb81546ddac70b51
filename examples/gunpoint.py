"""Classifies signals in the UCR archive's text format, such as its GunPoint hand motions.

python examples/gunpoint.py GunPoint_TRAIN.txt GunPoint_TEST.txt
"""

import sys

import numpy as np

import fitling as fl


def halved(x):
    """Averages neighbouring pairs, so that later filters see twice as far."""
    return (x[:-1:2] + x[1::2]) / 2


NETWORK = fl.stack(
    fl.conv1d(16, 5, fl.relu),
    halved,
    fl.residual(fl.conv1d(16, 5, fl.relu)),
    halved,
    fl.residual(fl.conv1d(16, 5, fl.relu)),
    lambda x: np.concatenate([x.mean(axis=0), x.max(axis=0)]),
    fl.dense(2),
)


def held_out_accuracy(training, test, seed=0):
    """The first column of each array is the class, 1 or 2."""
    fit = fl.fit(NETWORK, training[:, 1:], training[:, 0] - 1, loss=fl.cross_entropy_loss, epochs=500, batch_size=16, seed=seed)
    return fl.accuracy(fit.predict(test[:, 1:]), test[:, 0] - 1)


if __name__ == "__main__":
    print(f"{held_out_accuracy(*map(np.loadtxt, sys.argv[1:])):.3f}")
