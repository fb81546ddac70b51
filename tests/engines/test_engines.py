"""Every engine against plain NumPy and finite differences, on random functions."""

import dataclasses

import numpy as np
import pytest
from random_functions import random_function

import fitling as fl
from fitling.engines import Hardware
from fitling.engines.loop import BATCH_ROWS, Batches, Loop, Task
from fitling.engines.native import jit, program, target
from fitling.engines.native.driver import Driver
from fitling.engines.native.planner import plan_for
from fitling.engines.native.target import Target
from fitling.engines.rowwise import by_group
from fitling.engines.shuffle import shuffled_rows
from fitling.graph.derivatives import gradients
from fitling.graph.node import placeholder
from fitling.graph.reductions import total
from fitling.graph.traced import Traced, converted
from fitling.graph.tracing import trace


def descent_loop(function, x_shape, theta, dtype, rate):
    """Predicts, and takes a step down the mean of sin(prediction)."""
    x = placeholder("x", x_shape, dtype, True)
    parameters = [placeholder(f"p{k}", p.shape, dtype) for k, p in enumerate(theta)]
    prediction = trace(function, [x, *parameters])
    loss = np.sum(np.sin(Traced(prediction))).node
    slopes = gradients(loss, parameters, converted(1 / Traced(BATCH_ROWS), dtype).node)
    changes = [
        (p, (Traced(p) - rate * Traced(g)).node) for p, g in zip(parameters, slopes, strict=True)
    ]
    return Loop((x,), tuple(parameters), tuple(changes), outputs=(prediction,))


def run(engine, loop, x, theta, batches, updates):
    runner = Hardware(engine).runner(loop, len(x), updates, batches)
    state = runner.state_of(theta)
    predictions = np.zeros((len(x), *loop.outputs[0].shape), x.dtype)
    runner.run(state, Task([x], updates, outputs=[predictions]))
    return predictions, [state[p][0] for p in loop.state]


@pytest.mark.parametrize("seed", range(60))
def test_numpy_engine_matches_plain_numpy_and_finite_differences(seed):
    rng = np.random.default_rng(seed)
    function, x_shape, theta = random_function(rng)
    x = rng.normal(size=(3, *x_shape))

    loop = descent_loop(function, x_shape, theta, np.float64, rate=1)
    predictions, stepped = run("numpy", loop, x, theta, Batches(), 1)

    np.testing.assert_allclose(predictions, [function(row, *theta) for row in x], atol=1e-12)
    direction = [rng.normal(size=p.shape) for p in theta]

    def loss(distance):
        moved = [p + distance * d for p, d in zip(theta, direction, strict=True)]
        return np.mean([np.sum(np.sin(function(row, *moved))) for row in x])

    slope = sum(np.sum((p - s) * d) for p, s, d in zip(theta, stepped, direction, strict=True))
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_native_engine_matches_numpy_engine(seed, vector_width, request, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(program, "WORK_WORTH_A_THREAD", 1)
    check_against_numpy_engine(
        "native", seed, np.random.default_rng(list(request.node.name.encode()))
    )


@pytest.mark.parametrize("seed", range(3))
def test_convolutions_in_bands_match_the_numpy_engine(seed, vector_width, request, monkeypatch):
    small = dataclasses.replace(target.host(), cache_bytes=2**15)
    monkeypatch.setattr(target, "host", lambda: small)
    rng = np.random.default_rng(list(request.node.name.encode()))
    shape = (*rng.integers(9, 15, 2).tolist(), int(rng.choice([1, 3, 8])))

    def conv(padding, stride):
        size, filters = tuple(rng.integers(1, 5, 2).tolist()), int(rng.choice([2, 7, 16]))
        return fl.conv2d(filters, size, np.tanh, stride, padding)

    last = conv("valid", (1, 1 + seed % 3))
    network = fl.stack(conv("same", 1), fl.residual(conv("same", 1)), last, fl.max_pool(2))
    theta = [rng.normal(size=s) / 6 for s in network.shapes(shape).values()]
    loop = descent_loop(network, shape, theta, np.float64, rate=1e-3)
    x, batches = rng.normal(size=(37, *shape)), Batches(int(rng.choice([5, 16, 30])), seed)

    expected, found = (run(e, loop, x, theta, batches, 3)[1] for e in ("numpy", "native"))

    for values, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(values, wanted, atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_long_tiles_in_panels_with_unrolled_sums(seed, monkeypatch):
    """On a processor with a tiny cache, small matrices are treated as huge ones are."""
    tiny = dataclasses.replace(target.host(), cache_bytes=1000)
    monkeypatch.setattr(target, "host", lambda: tiny.narrowed(32) if seed % 2 else tiny)
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(33, 70, 3).tolist()
    x, y = rng.normal(size=(rng.choice([128, 256, 383]), a)), rng.normal(size=c)
    theta = [rng.normal(size=shape) / 8 for shape in ((b, a), (c, b))]
    loop = descent_loop(lambda x, w, v: v @ np.tanh(w @ x) - y, (a,), theta, np.float64, rate=1e-4)
    batches = Batches(rng.choice([None, 256]), seed)
    assert program.tiling_for(loop, batches, 2).tile == 128

    expected, actual = (run(engine, loop, x, theta, batches, 3) for engine in ("numpy", "native"))

    for want, got in zip(expected[1], actual[1], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("outputs", "size"), [(1, 2), (1, 4), (1, 7), (2, 8), (3, 13)])
def test_symmetric_totals(outputs, size, vector_width):
    x = np.random.default_rng(size).normal(size=(203, outputs, size))
    node = placeholder("x", x.shape[1:], x.dtype, per_example=True)
    products = total(np.einsum("ki,kj->ij", Traced(node), Traced(node)).node)
    spans = np.array([[0, 3], [3, 200]])

    (found,) = by_group([products], {node: x}, {}, spans, Hardware("native"))

    expected = [np.einsum("rki,rkj->ij", part, part) for part in (x[:3], x[3:])]
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(16))
def test_jax_engine_matches_numpy_engine(seed):
    check_against_numpy_engine("jax", seed, np.random.default_rng(seed))


def check_against_numpy_engine(engine, seed, rng):
    function, x_shape, theta = random_function(rng)
    dtype = np.float32 if seed % 3 == 0 else np.float64
    x = rng.normal(size=(rng.choice([1, 2, 7, 64, 101, 300]), *x_shape)).astype(dtype)
    batches = Batches(rng.choice([None, 1, 3, 13, 32, 67, 200, 1000]), seed)
    loop = descent_loop(function, x_shape, theta, dtype, rate=1e-4)

    expected = run("numpy", loop, x, theta, batches, 4)
    actual = run(engine, loop, x, theta, batches, 4)

    tolerance = 2e-3 if dtype == np.float32 else 1e-9
    np.testing.assert_allclose(actual[0], expected[0], rtol=tolerance, atol=tolerance)
    for start, want, got in zip(theta, expected[1], actual[1], strict=True):
        step = abs(want - start).max()
        np.testing.assert_allclose(got, want, rtol=tolerance / 1e3, atol=tolerance * step + 1e-15)


@pytest.mark.parametrize("seed", range(6))
def test_code_compiles_for_aarch64(seed):
    function, x_shape, theta = random_function(np.random.default_rng(seed))
    loop = descent_loop(function, x_shape, theta, [np.float32, np.float64][seed % 2], rate=0.1)
    arm = Target("aarch64-unknown-linux-gnu", "generic", "+neon", vector_bytes=16, registers=32)
    tiling = dataclasses.replace(
        program.tiling_for(loop, Batches(32), 1), target=arm, threaded=True
    )

    code = jit.object_code(Driver(loop, plan_for(loop, tiling), tiling).write(), arm)

    elf_machine_aarch64 = 183
    assert code[:4] == b"\x7fELF"
    assert int.from_bytes(code[18:20], "little") == elf_machine_aarch64


@pytest.mark.parametrize("rows", [1, 2, 3, 6, 17, 64, 1000, 4097, 100_003])
def test_each_epoch_visits_every_row_once(rows):
    order = shuffled_rows(np.arange(rows), rows, seed=5, epoch=2)

    np.testing.assert_array_equal(np.sort(order), np.arange(rows))


def test_shuffle_puts_any_row_anywhere_and_parts_neighbours():
    orders = np.array([shuffled_rows(np.arange(10), 10, 0, epoch) for epoch in range(3000)])
    long_order = shuffled_rows(np.arange(50_000), 50_000, 0, 0)

    shares = np.array([np.bincount(place, minlength=10) for place in orders.T]) / 3000
    assert abs(shares - 0.1).max() < 0.025
    assert abs(np.corrcoef(long_order[1:], long_order[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize("engine", ["numpy", "native", "jax"])
def test_states_that_swap_both_see_the_old_values(engine):
    a, b = placeholder("a", (3, 3), float), placeholder("b", (3, 3), float)
    loop = Loop((), (a, b), ((a, (Traced(b) + Traced(a).T).node), (b, a)))
    first, second = np.arange(9.0).reshape(3, 3), np.eye(3)
    runner = Hardware(engine).runner(loop, 1)
    state = runner.state_of([first, second])

    runner.run(state, Task([]))

    np.testing.assert_array_equal(state[a][0], second + first.T)
    np.testing.assert_array_equal(state[b][0], first)
