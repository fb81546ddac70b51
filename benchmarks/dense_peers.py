"""One epoch of Adam on a dense network, in each library. Each checks that its loss falls."""

import functools
import itertools
import warnings
from dataclasses import dataclass

import numpy as np
from harness import seconds


@dataclass(frozen=True)
class Case:
    sizes: tuple
    batch: int | None
    activation: str = "relu"
    loss: str = "squared"
    dtype: str = "float32"

    @property
    def rows(self):
        if self.batch is None:
            return 3000
        return (4096 if max(self.sizes) >= 1024 else 16384) // self.batch * self.batch

    @property
    def updates(self):
        return self.rows // (self.batch or self.rows)

    @property
    def flop(self):
        products = [a * b for a, b in itertools.pairwise(self.sizes)]
        return 2 * (self.batch or self.rows) * (3 * sum(products) - products[0])

    def data(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.sizes[0]), self.dtype)
        y = np.tanh(x @ rng.normal(0, self.sizes[0] ** -0.5, (self.sizes[0], self.sizes[-1])))
        return x, y.argmax(axis=1) if self.loss == "cross-entropy" else y.astype(self.dtype)

    def __str__(self):
        unusual = [
            v
            for v in (self.activation, self.loss, self.dtype)
            if v not in ("relu", "squared", "float32")
        ]
        return " ".join(["-".join(map(str, self.sizes)), *unusual]) + f", {self.batch or 'all'}"


def softsign(x):
    return x / (1 + abs(x))


def pseudo_huber(prediction, y):
    return (1 + (prediction - y) ** 2) ** 0.5 - 1


def fitling(case, **settings):
    """Returns train(epochs) -> the loss of each epoch. Every call is a whole `fl.fit`."""
    import fitling as fl

    activation = {"relu": fl.relu, "sigmoid": fl.sigmoid, "tanh": np.tanh, "softsign": softsign}[
        case.activation
    ]
    loss = {
        "squared": fl.mse_loss,
        "cross-entropy": fl.cross_entropy_loss,
        "pseudo-Huber": fl.Loss(pseudo_huber),
    }[case.loss]
    network = fl.stack(
        *(fl.dense(width, activation) for width in case.sizes[1:-1]), fl.dense(case.sizes[-1])
    )
    (x, y), rng, theta = case.data(), np.random.default_rng(1), None
    if case.dtype == "float64":
        theta = [
            rng.normal(0, (2 / s[-1]) ** 0.5, s) * (len(s) > 1)
            for s in network.shapes(x.shape[1:]).values()
        ]
    settings = {
        "loss": loss,
        "optimizer": fl.adam(1e-3),
        "batch_size": case.batch,
        "engine": "native",
        **settings,
    }
    return lambda epochs: fl.fit(network, x, y, theta, epochs=epochs, **settings).history["loss"]


def fitling_on_jax(case):
    return fitling(case, engine="jax")


def jax_trainer(loss_of, theta, x, y, batch, scans=True):
    """The whole epoch is one `lax.scan`, or a Python loop. It is shuffled outside the timing."""
    import jax
    import optax

    optimizer = optax.adam(1e-3)

    @jax.jit
    def update(x, y, state, rows):
        loss, slopes = jax.value_and_grad(loss_of)(
            state[0], *((x[rows], y[rows]) if batch else (x, y))
        )
        steps, memory = optimizer.update(slopes, state[1])
        return (optax.apply_updates(state[0], steps), memory), loss

    @jax.jit
    def scanned(state, x, y, order):
        state, losses = jax.lax.scan(functools.partial(update, x, y), state, order)
        return state, losses.mean()

    def looped(state, x, y, order):
        losses = []
        for rows in np.asarray(order):
            state, loss = update(x, y, state, rows)
            losses.append(loss)
        return state, np.mean(jax.device_get(losses))

    epoch = scanned if scans else looped
    order = (
        np.random.default_rng(1).permutation(len(x)).astype(np.int32).reshape(-1, batch or len(x))
    )
    theta, *arrays = jax.device_put((theta, x, y, order))

    def train(epochs):
        state, losses = (theta, optimizer.init(theta)), []
        for _ in range(epochs):
            state, loss = epoch(state, *arrays)
            losses.append(loss)
        return jax.device_get(losses)

    return train


def jax(case):
    import jax
    import optax

    jax.config.update("jax_enable_x64", case.dtype == "float64")
    activation, rng = getattr(jax.nn, case.activation, softsign), np.random.default_rng(1)
    measure = {
        "squared": optax.squared_error,
        "cross-entropy": optax.softmax_cross_entropy_with_integer_labels,
        "pseudo-Huber": pseudo_huber,
    }[case.loss]
    theta = [
        (rng.normal(0, (2 / a) ** 0.5, (a, b)).astype(case.dtype), np.zeros(b, case.dtype))
        for a, b in itertools.pairwise(case.sizes)
    ]

    def loss_of(theta, x, y):
        for weights, bias in theta[:-1]:
            x = activation(x @ weights + bias)
        return measure(x @ theta[-1][0] + theta[-1][1], y).mean()

    return jax_trainer(loss_of, theta, *case.data(), case.batch)


def torch_trainer(new_model, measure, x, y, batch):
    import torch

    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def train(epochs):
        model, losses = new_model().to(x.dtype), []
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(epochs):
            total = 0
            for rows in torch.randperm(len(x)).view(-1, batch) if batch else [slice(None)]:
                optimizer.zero_grad()
                loss = measure(model(x[rows]), y[rows])
                loss.backward()
                optimizer.step()
                total += loss.detach()
            losses.append(float(total))
        return losses

    return train


def torch(case):
    from torch import nn

    activation = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "softsign": nn.Softsign}[
        case.activation
    ]
    measure = {
        "squared": nn.MSELoss(),
        "cross-entropy": nn.CrossEntropyLoss(),
        "pseudo-Huber": lambda p, y: pseudo_huber(p, y).mean(),
    }[case.loss]

    def new_model():
        return nn.Sequential(
            *[
                layer
                for a, b in itertools.pairwise(case.sizes)
                for layer in (nn.Linear(a, b), activation())
            ][:-1]
        )

    return torch_trainer(new_model, measure, *case.data(), case.batch)


def sklearn(case):
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    if case.activation == "softsign" or case.loss == "pseudo-Huber":
        return None
    kind, (x, y) = MLPClassifier if case.loss == "cross-entropy" else MLPRegressor, case.data()
    settings = {
        "activation": case.activation.replace("sigmoid", "logistic"),
        "batch_size": case.batch or case.rows,
        "alpha": 0,
        "n_iter_no_change": 10**9,
    }
    return lambda epochs: (
        kind(hidden_layer_sizes=case.sizes[1:-1], max_iter=epochs, **settings).fit(x, y).loss_curve_
    )


def timer(train, updates_in_epoch, budget, least_epochs=1):
    """Once it is warm: a way to time a run of about `budget` seconds, in microseconds an update."""
    if train is None:
        return lambda: np.nan
    epochs, losses = least_epochs, train(2)
    assert losses[-1] < losses[0]
    while (spent := seconds(lambda: train(epochs))) < budget / 2:  # noqa: B023
        epochs = int(epochs * min(budget / spent, 30))
    return lambda: seconds(lambda: train(epochs)) / epochs / updates_in_epoch * 1e6


def microseconds(train, updates_in_epoch, budget, repeats):
    timed = timer(train, updates_in_epoch, budget)
    return float(np.median([timed() for _ in range(repeats)]))


@functools.lru_cache(maxsize=1)
def _timer_for(library, case):
    """The quicker libraries get longer runs, which also spread Fitling's cost for each call."""
    length = (0.1, 1) if library in ("torch", "sklearn") else (0.6, 8)
    return timer(globals()[library](case), case.updates, *length)


def one_run(library, case):
    with warnings.catch_warnings(action="ignore"):
        return _timer_for(library, case)()


def timings(library, cases):
    return [float(np.median([one_run(library, case) for _ in range(3)])) for case in cases]
