"""Networks for images and sequences, described once and built in each library."""

import functools
import math
import warnings
from dataclasses import dataclass

import numpy as np
from dense_peers import jax_trainer, timer, torch_trainer

CLASSES = 10


@dataclass(frozen=True)
class Case:
    """A layer is a tuple: its kind, then its settings. Logits for ten classes follow the last."""

    name: str
    shape: tuple
    batch: int
    layers: tuple
    updates: int = 16

    def data(self):
        x = np.random.default_rng(0).standard_normal((self.batch * self.updates, *self.shape), "f")
        return x, np.digitize(x.reshape(len(x), -1)[:, -1], np.linspace(-1, 1, CLASSES - 1))

    def __str__(self):
        return f"{self.name}, {self.batch}"


def fitling_network(layers):
    import fitling as fl

    make = {
        "conv": lambda filters, size, stride, padding: fl.conv2d(
            filters, size, fl.relu, stride, padding
        ),
        "pool": fl.max_pool,
        "flatten": fl.flatten,
        "dense": lambda width: fl.dense(width, fl.relu),
        "lstm": fl.lstm,
        "gru": fl.gru,
        "attention": fl.attention,
        "last": lambda: lambda x: x[-1],
        "mean": lambda: lambda x: np.mean(x, axis=tuple(range(x.ndim - 1))),
        "residual": lambda *inner: fl.residual(fitling_network(inner)),
    }
    return fl.stack(*(make[kind](*settings) for kind, *settings in layers))


def fitling(case, **settings):
    import fitling as fl

    network, (x, y) = fl.stack(fitling_network(case.layers), fl.dense(CLASSES)), case.data()
    settings |= {"loss": fl.cross_entropy_loss, "optimizer": fl.adam(), "batch_size": case.batch}
    settings = {"engine": "native", **settings}
    return lambda epochs: fl.fit(network, x, y, epochs=epochs, **settings).history["loss"]


def torch_network(layers, shape):
    """It takes channels last, as the data lie, and is told each shape by Fitling."""
    from torch import nn

    class Applied(nn.Module):
        def __init__(self, function, inner=None):
            super().__init__()
            self.function, self.inner = function, inner

        def forward(self, x):
            return self.function(x, self.inner)

    def on_planes(*inner):
        return Applied(
            lambda x, f: f(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), nn.Sequential(*inner)
        )

    make = {
        "conv": lambda filters, size, stride, padding: on_planes(
            nn.Conv2d(shape[-1], filters, size, stride, size // 2 * (padding == "same")),
            nn.ReLU(inplace=True),
        ),
        "pool": lambda size: on_planes(nn.MaxPool2d(size)),
        "flatten": nn.Flatten,
        "dense": lambda width: nn.Sequential(nn.Linear(shape[-1], width), nn.ReLU(inplace=True)),
        "logits": lambda: nn.Linear(shape[-1], CLASSES),
        "lstm": lambda n: Applied(lambda x, f: f(x)[0], nn.LSTM(shape[-1], n, batch_first=True)),
        "gru": lambda n: Applied(lambda x, f: f(x)[0], nn.GRU(shape[-1], n, batch_first=True)),
        "attention": lambda heads: Applied(
            lambda x, f: f(x, x, x, need_weights=False)[0],
            nn.MultiheadAttention(shape[-1], heads, batch_first=True),
        ),
        "last": lambda: Applied(lambda x, _: x[:, -1]),
        "mean": lambda: Applied(lambda x, _: x.mean(dim=tuple(range(1, x.ndim - 1)))),
        "residual": lambda *inner: Applied(lambda x, f: x + f(x), torch_network(inner, shape)),
    }
    modules = []
    for kind, *settings in layers:
        modules.append(make[kind](*settings))
        shape = kind != "logits" and fitling_network([(kind, *settings)]).output_shape(shape)
    return nn.Sequential(*modules)


def torch(case, compiled=False):
    import torch

    model = torch_network((*case.layers, ("logits",)), case.shape)
    model = model.to(memory_format=torch.channels_last)
    first = {name: value.clone() for name, value in model.state_dict().items()}
    torch.compiler.reset()
    runnable = torch.compile(model) if compiled else model

    def restarted():
        model.load_state_dict(first)
        return runnable

    return torch_trainer(restarted, torch.nn.CrossEntropyLoss(), *case.data(), case.batch)


def torch_compiled(case):
    return torch(case, compiled=True)


def jax(case):
    import jax
    import jax.numpy as jnp
    import optax

    def conv(x, new, filters, size, stride, padding):
        weights, axes = new(size, size, x.shape[-1], filters), ("NHWC", "HWIO", "NHWC")
        margins = [(size // 2 * (padding == "same"),) * 2] * 2
        made = jax.lax.conv_general_dilated(x, weights, (stride,) * 2, margins, None, None, axes)
        return jax.nn.relu(made + new(filters))

    def pool(x, new, n):
        rows, columns = x.shape[1] // n, x.shape[2] // n
        return x[:, : rows * n, : columns * n].reshape(len(x), rows, n, columns, n, -1).max((2, 4))

    def affine(x, new, width):
        return x @ new(x.shape[-1], width) + new(width)

    def recurrent(step, gates, x, new, width):
        seen, weights = affine(x.swapaxes(0, 1), new, gates * width), new(width, gates * width)
        start = (jnp.zeros((len(x), width)),) * 2
        states = jax.lax.scan(lambda s, item: step(*s, item, s[0] @ weights), start, seen)[1]
        return states.swapaxes(0, 1)

    def lstm(hidden, cell, seen, held):
        enter, keep, new, leave = jnp.split(seen + held, 4, axis=-1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (hidden, cell), hidden

    def gru(hidden, unused, seen, held):
        seen, held = jnp.split(seen, 3, axis=-1), jnp.split(held, 3, axis=-1)
        new = jnp.tanh(seen[2] + jax.nn.sigmoid(seen[0] + held[0]) * held[2])
        hidden = new + jax.nn.sigmoid(seen[1] + held[1]) * (hidden - new)
        return (hidden, unused), hidden

    def attention(x, new, heads):
        parts = (affine(x, new, x.shape[-1]).reshape(*x.shape[:2], heads, -1) for _ in "qkv")
        return affine(jax.nn.dot_product_attention(*parts).reshape(x.shape), new, x.shape[-1])

    def through(x, new, *layers):
        for kind, *settings in layers:
            x = apply[kind](x, new, *settings)
        return x

    apply = {
        "conv": conv,
        "pool": pool,
        "flatten": lambda x, _: x.reshape(len(x), -1),
        "dense": lambda *arguments: jax.nn.relu(affine(*arguments)),
        "lstm": functools.partial(recurrent, lstm, 4),
        "gru": functools.partial(recurrent, gru, 3),
        "attention": attention,
        "last": lambda x, _: x[:, -1],
        "mean": lambda x, _: x.mean(tuple(range(1, x.ndim - 1))),
        "residual": lambda x, new, *inner: x + through(x, new, *inner),
    }
    theta, rng, (x, y) = [], np.random.default_rng(1), case.data()

    def drawn(*shape):
        theta.append(
            rng.standard_normal(shape, "f") * (len(shape) > 1) / math.prod(shape[:-1]) ** 0.5
        )
        return theta[-1]

    def logits(x, new):
        return affine(through(x, new, *case.layers), new, CLASSES)

    def loss_of(theta, x, y):
        unused = iter(theta)
        found = logits(x, lambda *shape: next(unused))
        return optax.softmax_cross_entropy_with_integer_labels(found, y).mean()

    jax.eval_shape(lambda x: logits(x, drawn), x[:1])
    # XLA's convolutions are many times slower inside a scan.
    return jax_trainer(loss_of, theta, x, y, case.batch, scans=len(case.shape) == 2)


@functools.lru_cache(maxsize=1)
def _timer_for(library, case):
    """Fitling's runs are longer, to spread its cost for each call."""
    length = (1.5, 8) if library == "fitling" else (0.4, 1)
    return timer(globals()[library](case), case.updates, *length)


def one_run(library, case):
    with warnings.catch_warnings(action="ignore"):
        return _timer_for(library, case)()
