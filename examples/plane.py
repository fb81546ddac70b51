"""The plane from The Little Learner, fitted in batches of four by each optimizer."""

import numpy as np

import fitling as fl

X = [[1, 2.05], [1, 3], [2, 2], [2, 3.91], [3, 6.13], [4, 8.09]]
Y = [13.99, 15.99, 18, 22.4, 30.2, 37.94]
RECIPES = {
    "plain descent": (fl.sgd(0.001), 15_000),
    "momentum": (fl.sgd(0.001, momentum=0.9), 5000),
    "RMSProp": (fl.rmsprop(0.01, decay=0.9), 3000),
    "Adam": (fl.adam(0.01, beta1=0.85, beta2=0.9), 3000),
}


def plane(x, w, b):
    return w @ x + b


def planes():
    objective = fl.l2_loss(plane)(X, Y)
    return {
        name: fl.minimize(objective, [np.zeros(2), 0.0], optimizer, updates=updates, batch_size=4)
        for name, (optimizer, updates) in RECIPES.items()
    }


if __name__ == "__main__":
    for name, fit in planes().items():
        print(f"{name:14} θ = {fit.vector.round(2)}  loss {fit.loss:.3f}")
