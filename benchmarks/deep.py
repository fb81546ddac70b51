"""Networks for images and sequences: named ones, some drawn at random, and Fashion-MNIST."""

import gzip
import time
from pathlib import Path

import numpy as np
from deep_peers import Case, fitling, fitling_network, one_run, torch_network
from harness import geometric_mean, in_new_process, seconds, show
from networks import compared

PEERS = ["torch", "torch_compiled", "jax"]
HEADER = ["network, batch", "PyTorch", "compiled", "JAX", "Fitling", "times the fastest"]
FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist lies. A folder of that name among the data comes first."""


def conv(filters, size=3, stride=1, padding="same"):
    return "conv", filters, size, stride, padding


POOL, FLATTEN, MEAN = ("pool", 2), ("flatten",), ("mean",)
LENET = conv(6, 5), POOL, conv(16, 5, 1, "valid"), POOL, FLATTEN, ("dense", 120), ("dense", 84)
RESNET = (
    conv(16),
    ("residual", conv(16), conv(16)),
    conv(32, stride=2),
    ("residual", conv(32), conv(32)),
    conv(64, stride=2),
    MEAN,
)
NAMED = {
    Case("LeNet-5", (28, 28, 1), 128, LENET): 6,
    Case("two convolutions", (16, 16, 3), 50, (conv(20), POOL, conv(40), POOL, FLATTEN)): 3,
    Case("LSTM", (40, 8), 32, (("lstm", 32), ("last",)), 64): 5,
    Case("attention", (24, 32), 32, (("attention", 4), MEAN), 64): 3,
    Case("residual", (32, 32, 3), 64, RESNET): 1.5,
}
SMALL = conv(16), POOL, conv(32), POOL, FLATTEN, ("dense", 64)


def milliseconds(cases):
    return (compared(cases, 3, PEERS, one_run) / [1e3, 1e3, 1e3, 1e3, 1]).tolist()


def compiling_seconds(case):
    """All that a first fit takes beyond a second one."""
    train = fitling(case, engine="native")
    return seconds(lambda: train(1)) - seconds(lambda: train(1))


def deep(data_folder):
    rows = [
        [case, *times, f"{target:g}", in_new_process("deep", "compiling_seconds", case)]
        for (case, target), times in zip(NAMED.items(), milliseconds(list(NAMED)), strict=True)
    ]
    show("Milliseconds for an Adam update", [*HEADER, "target", "seconds compiling"], rows)


def drawn_case(rng, kind):
    def between(least, most):
        return int(rng.integers(least, most + 1))

    if kind == "image":
        shape = between(12, 40), between(12, 40), int(rng.choice([1, 3]))
        first = conv(between(4, 32), int(rng.choice([3, 5])), 1, str(rng.choice(["same", "valid"])))
        layers = first, POOL, conv(between(8, 64), 3, between(1, 2)), FLATTEN
        name = f"convolutions of {first[1]} and {layers[2][1]}"
    elif kind == "attention":
        heads = between(1, 6)
        shape, layers = (between(8, 64), heads * between(4, 16)), ((kind, heads), MEAN)
        name = f"attention of {heads}"
    else:
        shape, layers = (between(10, 100), between(1, 20)), ((kind, between(8, 96)), ("last",))
        name = f"{kind} of {layers[0][1]}"
    return Case(f"{name} on {'×'.join(map(str, shape))}", shape, between(16, 128), layers)


def deep_drawn(data_folder):
    rng = np.random.default_rng(seed := np.random.default_rng().integers(10**6))
    cases = [drawn_case(rng, kind) for kind in ("image", "image", "lstm", "gru", "attention")]
    rows = [[case, *times] for case, times in zip(cases, milliseconds(cases), strict=True)]
    mean = geometric_mean([row[-1] for row in rows])
    show(f"Drawn with seed {seed}: {mean:.2g} times in the geometric mean", HEADER, rows)


def fashion_data(data_folder):
    folder = own if (own := data_folder / FASHION.name).exists() else FASHION
    for part in ("train", "t10k"):
        images, labels = (
            np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), "u1")
            for name in ("images-idx3", "labels-idx1")
        )
        yield images[16:].reshape(-1, 28, 28, 1), labels[8:]


def fitling_on_fashion(data_folder, epochs):
    import fitling as fl

    training, (images, labels) = fashion_data(data_folder)
    network, began = fl.stack(fitling_network(SMALL), fl.dense(10)), time.perf_counter()
    fit = fl.fit(network, *training, loss=fl.cross_entropy_loss, epochs=epochs)
    return time.perf_counter() - began, fl.accuracy(fit.predict(images), labels)


def torch_on_fashion(data_folder, epochs):
    """With Fitling's recipe, and on all the rows."""
    import torch

    (x, y), (images, labels) = ([torch.tensor(a) for a in p] for p in fashion_data(data_folder))
    began, updates = time.perf_counter(), epochs * -(-len(x) // 128)
    model = torch_network((*SMALL, ("logits",)), x.shape[1:]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, updates, pct_start=0.1)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model((x[rows] - 73.0) / 90), y[rows]).backward()
            optimizer.step()
            schedule.step()
    spent = time.perf_counter() - began
    with torch.no_grad():
        return spent, float((model((images - 73.0) / 90).argmax(dim=1) == labels).float().mean())


def fashion(data_folder):
    """The time to 90% is that of the shortest whole run that gets there, with any compiling."""
    rows = [
        ["Fitling", "its own", *in_new_process("deep", "fitling_on_fashion", data_folder, None)]
    ]
    for name, library in (("Fitling", "fitling"), ("PyTorch", "torch")):
        for epochs in range(1, 10):
            found = in_new_process("deep", f"{library}_on_fashion", data_folder, epochs)
            if found[1] >= 0.9:
                break
        rows.append([name, epochs, *found])
    show("Fashion-MNIST", ["", "epochs", "seconds", "test accuracy"], rows)
