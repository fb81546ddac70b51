"""An Adam update of the Morse networks and of a small recurrent one, beside PyTorch and JAX."""

import numpy as np
from dense_peers import jax_trainer, microseconds, torch_trainer
from harness import at_its_best, in_new_process, show

FILTERS, ROWS, LENGTH, HIDDEN = (4, 8, 16, 26), 2048, 16, 16
CASES = [(kind, batch) for kind in ("convolutional", "residual", "recurrent") for batch in (8, 64)]


def data():
    x = np.random.default_rng(0).standard_normal((ROWS, LENGTH, 1), np.float32)
    return x, np.clip(13 + 2 * x[:, -4:, 0].sum(axis=1), 0, 25).astype(int)


def recurrence(scan, tanh, x, W, U, b):
    return scan(
        lambda state, item: (tanh(W @ state + U @ item + b), None), np.zeros(HIDDEN, np.float32), x
    )[0]


def fitling(kind, batch):
    import fitling as fl

    if kind == "recurrent":
        shapes = {"W": (HIDDEN, HIDDEN), "U": (HIDDEN, 1), "b": (HIDDEN,)}
        network = fl.stack(
            fl.Block(lambda x, *theta: recurrence(fl.scan, np.tanh, x, *theta), lambda _: shapes),
            fl.dense(26),
        )
    else:
        pairs = [
            fl.stack(fl.conv1d(count, 3, fl.relu), fl.conv1d(count, 3, fl.relu))
            for count in FILTERS
        ]
        network = fl.stack(
            *map(fl.residual, pairs) if kind == "residual" else pairs, fl.signal_mean()
        )
    (x, y), settings = (
        data(),
        {"loss": fl.cross_entropy_loss, "optimizer": fl.adam(1e-3), "batch_size": batch},
    )
    return lambda epochs: fl.fit(network, x, y, epochs=epochs, engine="native", **settings).history[
        "loss"
    ]


def jax(kind, batch, scans=True):
    import jax
    import optax

    rng = np.random.default_rng(1)

    def weights(*shape):
        return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32)

    def convolved(x, filters, bias):
        return jax.nn.relu(
            jax.lax.conv_general_dilated(
                x, filters, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
            )
            + bias
        )

    def logits(theta, x):
        if kind == "recurrent":
            return (
                jax.vmap(lambda row: recurrence(jax.lax.scan, jax.numpy.tanh, row, *theta[:3]))(x)
                @ theta[3]
                + theta[4]
            )
        for first, second, *skip in theta:
            made = convolved(convolved(x, *first), *second)
            x = made + x @ skip[0] if skip else made
        return x.mean(axis=1)

    if kind == "recurrent":
        theta = [
            weights(HIDDEN, HIDDEN),
            weights(HIDDEN, 1),
            weights(HIDDEN),
            weights(HIDDEN, 26),
            weights(26),
        ]
    else:
        theta = [
            [
                (weights(3, a, b), 0 * weights(b)),
                (weights(3, b, b), 0 * weights(b)),
                *[weights(a, b)] * (kind == "residual"),
            ]
            for a, b in zip((1, *FILTERS), FILTERS, strict=False)
        ]
    return jax_trainer(
        lambda theta, x, y: optax.softmax_cross_entropy_with_integer_labels(
            logits(theta, x), y
        ).mean(),
        theta,
        *data(),
        batch,
        scans,
    )


def jax_in_a_loop(kind, batch):
    return jax(kind, batch, scans=False)


def torch(kind, batch):
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            widths = list(zip((1, *FILTERS), FILTERS, strict=False))
            if kind == "recurrent":
                self.rnn, self.last = nn.RNN(1, HIDDEN, batch_first=True), nn.Linear(HIDDEN, 26)
                return
            self.pairs = nn.ModuleList(
                nn.Sequential(
                    nn.Conv1d(a, b, 3, padding=1),
                    nn.ReLU(),
                    nn.Conv1d(b, b, 3, padding=1),
                    nn.ReLU(),
                )
                for a, b in widths
            )
            self.skips = nn.ModuleList(
                nn.Conv1d(a, b, 1, bias=False) for a, b in widths if kind == "residual"
            )

        def forward(self, x):
            if kind == "recurrent":
                return self.last(self.rnn(x)[1][0])
            x = x.transpose(1, 2)
            for k, pair in enumerate(self.pairs):
                x = pair(x) + self.skips[k](x) if self.skips else pair(x)
            return x.mean(dim=2)

    return torch_trainer(Network, nn.CrossEntropyLoss(), *data(), batch)


def timings(library):
    return [
        microseconds(globals()[library](kind, batch), ROWS // batch, 0.6, 2)
        for kind, batch in CASES
    ]


def updates(data_folder):
    times = [
        at_its_best("signals", "timings", "torch").tolist(),
        np.fmin(*(at_its_best("signals", "timings", way) for way in ("jax", "jax_in_a_loop"))),
        in_new_process("signals", "timings", "fitling"),
    ]
    rows = [
        [f"{kind}, {batch}", *row, min(row[:2]) / row[2]]
        for (kind, batch), *row in zip(CASES, *times, strict=True)
    ]
    show(
        "Signals: microseconds for an update (target: 3 times)",
        ["network, batch", "PyTorch", "JAX", "Fitling", "times the fastest"],
        rows,
    )
