"""A physics-informed fit: a few early points, and an equation that carries the curve on."""

import numpy as np

import fitling as fl

DAMPING, STIFFNESS = 0.4, 4.0
TIMES = np.linspace(0, 6, 80)


def truth(t):
    return np.exp(-DAMPING * t / 2) * np.cos(np.sqrt(STIFFNESS - DAMPING**2 / 4) * t)


def position(t, w, b, v):
    return np.tanh(np.multiply.outer(t, w) + b) @ v


velocity = fl.derivative(position)
acceleration = fl.derivative(velocity)


def broken_law(*theta):
    """The mean square of x'' + DAMPING x' + STIFFNESS x, over all the times."""
    x, speed, change = (f(TIMES, *theta) for f in (position, velocity, acceleration))
    return 0.1 * np.mean((change + DAMPING * speed + STIFFNESS * x) ** 2)


def largest_errors():
    rng, seen = np.random.default_rng(0), np.linspace(0, 1.5, 12)
    start = {"w": np.ones(16), "b": -np.linspace(0, 6, 16), "v": np.zeros(16)}
    readings, errors = rng.normal(truth(seen), 0.01), {}
    for name, penalty in [("the points alone", None), ("with the equation", broken_law)]:
        fit = fl.fit(
            position, seen, readings, start, penalty=penalty, optimizer=fl.lbfgs(), updates=3000
        )
        errors[name] = abs(fit.predict(TIMES) - truth(TIMES)).max()
    return errors


if __name__ == "__main__":
    for name, error in largest_errors().items():
        print(f"{name:18} is off by up to {error:.3f}")
