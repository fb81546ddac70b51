"""Blocks for images and sequences, against PyTorch where it is installed, SciPy and plain loops."""

import pickle

import numpy as np
import onnxruntime
import pytest
from scipy.signal import correlate
from scipy.special import expit, softmax

import fitling as fl


def theta_for(block, shape):
    rng = np.random.default_rng(1)
    return [rng.normal(size=own) / 2 for own in block.shapes(shape).values()]


def in_torch(name, x, theta):
    import torch
    from torch.nn import functional

    def through(module, **weights):
        arguments = (x, x, x) if "attention" in name else (x,)
        later = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
        options = {"attn_mask": later} if "causal" in name else {}
        return torch.func.functional_call(module.double(), weights, arguments, options)[0]

    def on_planes(function, *arguments, **options):
        return function(x.permute(0, 3, 1, 2), *arguments, **options).permute(0, 2, 3, 1)

    if name.startswith("conv"):
        options = {"same": {"padding": "same"}, "strided": {"stride": 2, "padding": 1}}
        own = options.get(name.split()[1], {"stride": (1, 3)})
        return on_planes(functional.conv2d, theta[0].permute(0, 3, 1, 2), theta[1], **own)
    if name == "pool":
        return on_planes(functional.max_pool2d, 2) * theta[0]
    if name == "norm":
        return functional.layer_norm(x, x.shape[-1:], *theta)
    if "attention" in name:
        names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
        module = torch.nn.MultiheadAttention(6, 2, batch_first=True)
        return through(module, **dict(zip(names, theta, strict=True)))
    held = torch.cat([0 * theta[2][:10], theta[3]]) if name == "gru" else 0 * theta[2]
    names = "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"
    module = getattr(torch.nn, name.upper())(3, 5, batch_first=True)
    return through(module, **dict(zip(names, [*theta[:3], held], strict=True)))


GAIN = fl.Block(lambda x, g: g * x, lambda shape: {"g": shape})
BLOCKS = {
    "conv same": (fl.conv2d(4, (3, 2)), (6, 7, 2)),
    "conv strided": (fl.conv2d(4, 3, stride=2), (6, 7, 2)),
    "conv valid": (fl.conv2d(4, 3, stride=(1, 3), padding="valid"), (6, 7, 2)),
    "pool": (fl.stack(fl.max_pool(2), GAIN), (5, 6, 2)),
    "norm": (fl.layer_norm(), (4, 5)),
    "lstm": (fl.lstm(5), (7, 3)),
    "gru": (fl.gru(5), (7, 3)),
    "attention": (fl.attention(2), (5, 6)),
    "causal attention": (fl.attention(2, causal=True), (5, 6)),
}


def stepped(network, x, theta, engine):
    """The gradient of the mean of sin(output), as the step that it causes."""
    loss, y = fl.Loss(lambda output, _: np.sin(output)), np.zeros(len(x))
    fit = fl.fit(network, x, y, theta, loss=loss, optimizer=fl.sgd(1), updates=1, engine=engine)
    return [before - after for before, after in zip(theta, fit.theta, strict=True)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", BLOCKS)
def test_values_and_gradients_match_pytorch(name):
    torch = pytest.importorskip("torch")
    block, shape = BLOCKS[name]
    network, x = fl.stack(GAIN, block), np.random.default_rng(0).normal(size=(11, *shape))
    theta = theta_for(network, shape)
    tensors = [torch.tensor(value, requires_grad=True) for value in theta]

    expected = in_torch(name, torch.tensor(x) * tensors[0], tensors[1:])
    expected.sin().mean().backward()

    np.testing.assert_allclose([network(row, *theta) for row in x], expected.detach(), atol=1e-12)
    for engine in ("numpy", "native", "jax"):
        for slope, tensor in zip(stepped(network, x, theta, engine), tensors, strict=True):
            np.testing.assert_allclose(slope, tensor.grad, atol=1e-12)


@pytest.mark.parametrize("name", BLOCKS)
def test_gradients_match_finite_differences(name):
    block, shape = BLOCKS[name]
    network, rng = fl.stack(GAIN, block), np.random.default_rng(0)
    x, theta = rng.normal(size=(5, *shape)), theta_for(network, shape)
    direction = [rng.normal(size=value.shape) for value in theta]

    def loss(distance):
        moved = [value + distance * d for value, d in zip(theta, direction, strict=True)]
        return np.mean([np.sin(network(row, *moved)) for row in x])

    slopes = stepped(network, x, theta, "native")

    slope = sum(np.sum(s * d) for s, d in zip(slopes, direction, strict=True))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("name", BLOCKS)
def test_each_saves_and_exports(name, tmp_path):
    block, shape = BLOCKS[name]
    network = fl.stack(block, fl.flatten(), fl.dense(2))
    x = np.random.default_rng(0).normal(size=(9, *shape)).astype(np.float32)
    fit = fl.fit(network, x, np.zeros((9, 2)), optimizer=fl.adam(), updates=1)
    expected = [network(row, *fit.theta) for row in x]

    fit.save(tmp_path / "m.fitling")
    fl.export(fit, tmp_path / "m.onnx")

    loaded, session = (
        fl.load(tmp_path / "m.fitling"),
        onnxruntime.InferenceSession(tmp_path / "m.onnx"),
    )
    np.testing.assert_allclose(loaded.predict(x), expected, atol=1e-4)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)
    assert repr(loaded) == repr(fit)


def test_conv2d_is_scipys_correlation():
    block, x = fl.conv2d(2, 3), np.random.default_rng(0).normal(size=(5, 6))
    W, b = theta_for(block, x.shape)

    expected = np.stack([correlate(x, one[..., 0], "same") for one in W], axis=-1) + b

    np.testing.assert_allclose(block(x, W, b), expected)
    np.testing.assert_allclose(fl.conv2d(2, 3, stride=2)(x, W, b), expected[::2, ::2])


def test_lstm_and_attention_match_plain_loops():
    x, hidden, cell = np.random.default_rng(0).normal(size=(4, 2)), np.zeros(3), np.zeros(3)
    W, U, b = theta_for(fl.lstm(3), x.shape)
    for item in x:
        i, f, g, o = (W @ item + U @ hidden + b).reshape(4, 3)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(cell)
    np.testing.assert_allclose(fl.lstm(3)(x, W, U, b)[-1], hidden)

    W, b, V, c = theta_for(fl.attention(1), x.shape)
    q, k, v = np.hsplit(x @ W.T + b, 3)
    expected = [V @ (softmax(k[: t + 1] @ q[t] / 2**0.5) @ v[: t + 1]) + c for t in range(4)]
    np.testing.assert_allclose(fl.attention(1, causal=True)(x, W, b, V, c), expected)


def test_a_network_prints_its_blocks_and_a_fit_their_sizes():
    network = fl.stack(
        fl.conv2d(4, 3, fl.relu, padding="valid"),
        fl.max_pool(2),
        np.ravel,
        fl.residual(fl.dense(36)),
    )
    fit = fl.fit(network, np.ones((40, 8, 8)), np.ones((40, 36)), optimizer=fl.adam(), epochs=5)

    assert str(pickle.loads(pickle.dumps(network))).splitlines()[1:-1] == [
        "    conv2d(4, 3, relu, padding='valid'),",
        "    max_pool(2),",
        "    ravel,",
        "    residual(dense(36)),",
    ]
    lines = [" ".join(line.split()) for line in str(fit).splitlines()]
    assert lines[2].endswith("W1 (4, 3, 3, 1), b1 (4,) (6, 6, 4) 40")
    assert lines[3] == "max_pool(2) (3, 3, 4)" and lines[6] == "in all 1,372"
    assert "after 5 updates" in fit.message and "no batch_size" in fit.message


@pytest.mark.parametrize(
    ("block", "shape", "cause"),
    [
        (fl.conv2d(2, 3), (64,), "reshape x"),
        (fl.conv2d(2, 5, padding="valid"), (3, 8, 8), "channels come last"),
        (fl.max_pool(4), (3, 8, 1), "does not fit"),
        (fl.attention(3), (5, 8), "cannot share"),
        (fl.lstm(3), (5, 8, 2), "length, channels"),
        (fl.layer_norm(), (5, 1), "into zeros"),
        (fl.parallel(fl.dense(1), fl.dense(1)), (3,), "tuple of 2"),
    ],
)
def test_wrong_shapes_are_named(block, shape, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(fl.stack(block, fl.flatten(), fl.dense(1)), np.ones((4, *shape)), np.ones(4))


def test_signals_are_pooled_along_their_length_and_a_strided_branch_thins_its_shortcut():
    x = np.random.default_rng(0).normal(size=(5, 6, 2))
    block = fl.residual(strided := fl.conv2d(3, 3, stride=2))
    W, b, skip = theta_for(block, x.shape)

    np.testing.assert_allclose(block(x, W, b, skip), strided(x, W, b) + x[::2, ::2] @ skip.T)
    np.testing.assert_allclose(fl.max_pool(2)(x[0]), np.maximum(x[0, ::2], x[0, 1::2]))
    np.testing.assert_allclose(fl.signal_mean()(x), x.mean(axis=(0, 1)))


def test_a_deep_residual_stack_starts_at_an_ordinary_size():
    branch = fl.residual(fl.stack(fl.dense(16, fl.relu), fl.dense(16)))
    x = np.random.default_rng(0).normal(size=(50, 16))

    fit = fl.fit(fl.stack(*[branch] * 30), x, x, optimizer=fl.sgd(0), updates=1)

    assert fit.predict(x).std() < 5


@pytest.mark.parametrize(
    "block", [fl.lstm(4), fl.gru(4), fl.attention(1), fl.conv2d(2, 3)], ids=str
)
def test_the_units_of_x_change_nothing(block):
    x = np.random.default_rng(0).random((60, 5, 4))
    network = fl.stack(block, fl.flatten(), fl.dense(1))

    one, other = (fl.fit(network, k * x, x[:, 2, 1], epochs=3).loss for k in (1, 256))

    assert one == pytest.approx(other, rel=1e-3)
