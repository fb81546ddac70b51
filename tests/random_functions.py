"""Random NumPy functions of one example and some parameters."""

import numpy as np

import fitling as fl

LENGTHS = [1, 2, 3, 5, 8, 17, 33]

ELEMENTWISE = [
    np.tanh,
    np.sin,
    np.arctan,
    lambda a: np.cos(a) ** 2,
    lambda a: np.maximum(a, 0),
    lambda a: np.exp(-a * a),
    lambda a: np.log1p(a * a),
    lambda a: np.sqrt(1 + a * a),
    lambda a: np.where(a > 0.1, a, 0.3 * a),
    lambda a: np.clip(a, -0.7, 0.9),
    lambda a: (2 + np.sin(a)) ** np.tanh(a),
    lambda a: a / (1 + abs(a)),
]

ARRAYWISE = [
    lambda a: a.T,
    lambda a: np.lib.stride_tricks.sliding_window_view(a, -(-len(a) // 4), axis=0),
    lambda a: fl.scan(lambda c, x: (np.tanh(c + x), c * x), a[0], a, reverse=True)[1],
    lambda a: a.ravel(),
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[-1],
    lambda a: a[None],
    lambda a: a[[0, -1, 0]],
    lambda a: np.roll(a, 1),
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: a.sum(axis=0) / len(a),
    lambda a: a - a.mean(axis=-1, keepdims=True),
    lambda a: a.max(axis=-1),
    lambda a: np.min(a) + a,
    lambda a: np.tanh(a).prod(axis=0),
    lambda a: np.cumsum(a, axis=-1) / a.shape[-1],
    lambda a: np.concatenate([a, a[:1] ** 2]),
    lambda a: np.stack([a, -2 * a], axis=-1),
    lambda a: np.pad(a, 1),
    lambda a: np.pad(np.tanh(a), (2, 0)) + np.tanh(a).max(),
    lambda a: a.ravel()[: a.size // 2 * 2].reshape(-1, 2).max(axis=1),
    lambda a: a / np.sqrt(1 + np.var(a)),
    lambda a: np.take(a, (a.ravel()[0] > 0) * (len(a) - 1), axis=0),
    lambda a: sum(part * k for k, part in enumerate(a[:4], 1)) / 4,
]


def recurrence(a, p):
    def step(carry, x):
        h, older = carry
        return (np.tanh(h @ p / len(p) + x * older + p[0] + a.mean()), h), h + older

    rows = np.stack([a, -a, a * a, a + 1]).reshape(-1, len(p))[:6]
    (last, _), all_steps = fl.scan(step, (p[-1], np.ones(len(p))), rows, length=3 + (a.sum() > 0))
    return all_steps + last


def nested_recurrence(a, p):
    def outer(carry, row):
        last, _ = fl.scan(lambda c, x: (np.sin(c * p[0] + x) * p[1] / 2, None), carry, row)
        return last, last

    return fl.scan(outer, 0.5, a.reshape(-1, a.shape[-1])[:4])[1]


def shared_recurrence(a, p):
    return a * fl.scan(lambda c, x: (np.sin(c + x) * p[0], None), p[1], p)[0]


def filtered_twice(a, p):
    def filtered(signal):
        padded = np.pad(signal, [(1, 1)] + [(0, 0)] * (signal.ndim - 1))
        return np.tanh(np.lib.stride_tricks.sliding_window_view(padded, 3, axis=0) @ p / 2)

    return fl.scan(lambda c, x: (filtered(c) + x, None), filtered(a), np.stack([a, -a]))[0]


def with_parameter(rng, shape):
    """A way to combine a value of this shape with a new parameter, and the parameter's shape."""
    width = int(rng.choice(LENGTHS))
    choices = [
        (lambda a, p: a * p, shape),
        (lambda a, p: p - a, shape[-1:]),
        (lambda a, p: a + np.sin(p), ()),
        (lambda a, p: np.multiply.outer(a, p), (min(width, 3),)),
        (lambda a, p: a + (p @ p.T).mean(), (width, 3)),
        (lambda a, p: a + np.take(p, (a > 0) * 1 + (a > 0.5), axis=0).sum(-1), (3, width)),
    ]
    if shape:
        n = shape[-1]
        choices += 2 * [
            (lambda a, p: a @ p / n, (n, width)),
            (lambda a, p: a @ p.T / n, (width, n)),
            (lambda a, p: (p * a[..., None, :]).sum(-1) / n, (width, n)),
            (lambda a, p: np.einsum("...i,ij,j->...j", a, p, p[0]) / n, (n, width)),
        ]
        choices += [(recurrence, (n, n)), (nested_recurrence, (2,)), (shared_recurrence, (4, n))]
        choices += [(filtered_twice, (3,))]
    return choices[rng.integers(len(choices))]


def random_function(rng):
    """Returns function(x, *theta), the shape of x, and θ."""
    x_shape = tuple(int(n) for n in rng.choice(LENGTHS, rng.integers(3)))
    stages, theta, value = [], [], np.ones(x_shape)
    while len(stages) < 7 or not theta:
        kind = rng.integers(4)
        if kind == 0:
            stage = ELEMENTWISE[rng.integers(len(ELEMENTWISE))], None
        elif kind == 1 and value.size > 1:
            stage = ARRAYWISE[rng.integers(len(ARRAYWISE))], None
        else:
            combine, shape = with_parameter(rng, value.shape)
            stage = combine, rng.normal(size=shape)
        following = np.asarray(stage[0](value) if stage[1] is None else stage[0](value, stage[1]))
        if following.size < 1500 and following.ndim < 4:
            stages.append((stage[0], None if stage[1] is None else len(theta)))
            theta += [] if stage[1] is None else [stage[1]]
            value = following

    def function(x, *theta):
        for stage, position in stages:
            x = stage(x) if position is None else stage(x, theta[position])
        return x

    return function, x_shape, theta
