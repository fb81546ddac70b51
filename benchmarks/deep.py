"""Networks for images and sequences: named ones, some drawn at random, and Fashion-MNIST."""

from deep_peers import Case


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
    Case("residual", (32, 32, 3), 64, RESNET, 4): 1.5,
}
