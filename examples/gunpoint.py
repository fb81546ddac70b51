"""Classifies signals in the UCR archive's text format, such as its GunPoint hand motions.

python examples/gunpoint.py GunPoint_TRAIN.txt GunPoint_TEST.txt
"""

import sys

import numpy as np

import fitling as fl

NETWORK = fl.stack(
    fl.conv1d(32, 9, fl.relu), fl.conv1d(32, 5, fl.relu), fl.signal_mean(), fl.dense(2)
)


def channels(rows):
    """Each signal beside its slope. The first column of a row is its class, 1 or 2."""
    return np.stack([rows[:, 1:], np.gradient(rows[:, 1:], axis=1)], axis=-1)


def held_out_accuracy(training, test, seed=0):
    fit = fl.fit(
        NETWORK,
        channels(training),
        training[:, 0] - 1,
        loss=fl.cross_entropy_loss,
        epochs=300,
        batch_size=16,
        seed=seed,
    )
    return fl.accuracy(fit.predict(channels(test)), test[:, 0] - 1)


if __name__ == "__main__":
    print(f"{held_out_accuracy(*map(np.loadtxt, sys.argv[1:])):.3f}")
