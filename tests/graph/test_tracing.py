"""What traces gives NumPy's own answer, and what does not is refused with the line and the cure."""

import numpy as np
import pytest
import scipy.special

import fitling as fl
from fitling.graph.interpreter import evaluate
from fitling.graph.node import placeholder
from fitling.graph.tracing import trace

M = np.arange(12.0).reshape(3, 4) / 7


def accumulating(a):
    total = np.zeros(4)
    for row in a:
        total += row
    return total


FUNCTIONS = [
    accumulating,
    lambda a: a.std(axis=0, ddof=1) + a.var() + np.mean(a, axis=(0, 1)) + np.ptp(a),
    lambda a: np.average(a, axis=1, weights=[1, 2, 3, 4]),
    lambda a: np.linalg.norm(a, axis=1) + np.linalg.norm(a[0], 1) + np.linalg.norm(a[1], np.inf),
    lambda a: np.cumsum(a) + np.cumprod(a, axis=1).ravel(),
    lambda a: np.diff(a, 2) + np.argmax(a, axis=1)[:, None] + a.argmin(),
    lambda a: a @ M.T + M @ a.T + np.dot(a, a.T) + np.inner(a, M) + np.outer(a[:, 0], M[:, 1]),
    lambda a: np.stack([a, 2 * a]) @ np.stack([M.T]) + np.trace(a) + np.vdot(a, M),
    lambda a: np.einsum("ij,kj,k->i", a, M, a[:, 0]) + np.einsum("ii", a[:, :3]) + np.vecdot(a, M),
    lambda a: np.einsum("...j,j", a, M[0]) + np.tensordot(a, M, 2),
    lambda a: a[::-1, None, 1:3][..., 0] + a[-1, 2] + a[[0, 2, 1], [1, 1, 3]] + a[M > 1].sum(),
    lambda a: (
        a[np.argmax(a[:, 0])] + a[:, np.argmin(a[0])].sum() + fl.lookup(M, (a[0] > 0) * 2).T[0]
    ),
    lambda a: np.hstack([a[0], 1, a[1, 1]]) + np.append(a[2], [a[0, 0], 3]),
    lambda a: (
        np.vstack([a, M]).T + np.column_stack([a.T, M.T]) + np.concatenate([a, a]).reshape(4, -1)
    ),
    lambda a: (
        np.moveaxis(a[None], 0, -1).squeeze() + a.swapaxes(0, 1).T + np.flip(a) + np.roll(a, 1, 0)
    ),
    lambda a: (
        np.tile(a[0], 2)
        + np.repeat(a[1], 2)
        + np.pad(a[2], 2, "reflect")
        + np.pad(a[0], (1, 3), constant_values=5)
    ),
    lambda a: (
        np.triu(a)
        + np.diag(a[0])[1:]
        + np.broadcast_to(a[0], (3, 4))
        + np.ones_like(a)
        + np.split(a, 2, axis=1)[1].sum()
    ),
    lambda a: (
        np.where((a > 0) & ~(a > 1), a, -a) + (a > 0) + np.clip(a, None, 0.3) + ((a > 0) + (a > 1))
    ),
    lambda a: (
        np.select([a < -1, a < 1], [a, a * a], 3)
        + np.piecewise(a, [a < 0, a > 1], [np.sin, 2, lambda v: -v])
    ),
    lambda a: (
        a % 0.3 + a // 0.3 + np.round(a, 1) + a.astype(int) + np.heaviside(a, 0.5) + np.sinc(a)
    ),
    lambda a: a**2 + a**-3 + abs(a) ** 0.5 + 2**a + a**0 + a**9 + np.polyval(a[0], M),
    lambda a: np.any(a > 1, axis=0) * 1.0 + np.all(a > -1, axis=0) + np.logaddexp.reduce(a, axis=0),
    lambda a: np.convolve(a.ravel(), a[0], "same") + np.correlate(a.ravel(), M[0], "same"),
    lambda a: np.convolve(a[0], a[1, :3]) + np.correlate(a[0], a[1, :3], "full"),
    lambda a: (
        scipy.special.erf(a)
        + scipy.special.gammaln(abs(a))
        + fl.softmax(a)
        + fl.hard_sigmoid(a)
        + fl.sigmoid(a)
    ),
    lambda a: (
        np.arcsin(np.tanh(a))
        + np.arctan2(a, M + 1)
        + np.hypot(a, 1)
        + np.cosh(a)
        + np.tan(a / 3)
        + np.cbrt(a)
        + np.arcsinh(a)
        + np.expm1(a)
        + np.sinh(a)
    ),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_gradients(function):
    rng = np.random.default_rng(0)
    examples, direction = rng.normal(size=(5, 3, 4)), rng.normal(size=(3, 4))
    name = placeholder("a", (3, 4), float, True)

    (found,) = evaluate([trace(function, [name])], {name: examples})
    (slope,) = fl.gradient(lambda a: np.sum(np.sin(function(a) / 100)), [examples[0]])

    np.testing.assert_allclose(found, [function(a) for a in examples], rtol=1e-10, atol=1e-12)
    up, down = (np.sum(np.sin(function(examples[0] + h * direction) / 100)) for h in (1e-7, -1e-7))
    assert np.sum(slope * direction) == pytest.approx((up - down) / 2e-7, rel=1e-4, abs=1e-7)


def test_zero_times_anything_is_zero_in_a_derivative():
    def slope(function, x, *theta):
        return fl.gradient(lambda *p: np.sum(function(np.array(x), *p)), theta)

    with np.errstate(divide="ignore"):
        assert slope(lambda x, p: np.where(x > 0, np.sqrt(p * x), 0), [-1, 4], 1) == [1]
        assert slope(lambda x, p: np.sqrt(p * x), [0, 4], 1) == [1]
        assert slope(lambda x, k, n: 1 / (1 + (k / x) ** n), [0, 2], 2, 1) == [-0.125, 0]
    assert slope(lambda x, p: 1 / (1 + np.exp(-p * x)), [-800, 0, 1], 1) == [
        pytest.approx(0.196612, abs=1e-6)
    ]


def draws(x, k):
    noise = np.random.normal()
    return k * x + noise


GENERATOR = np.random.default_rng(0)


def draws_from_a_generator(x, k):
    return k * x + GENERATOR.normal()


def sorts(x, k):
    return np.sort(k * x)


def iterates(x, k):
    while k > 1e-3:
        k = k / 2
    return k * x


@pytest.mark.parametrize(
    ("model", "engine", "line", "cause"),
    [
        (draws, "auto", "noise = np.random.normal()", "outside the function"),
        (draws_from_a_generator, "auto", "GENERATOR.normal()", "outside the function"),
        (sorts, "native", "np.sort(k * x)", "sort cannot be traced"),
        (iterates, "native", "while k > 1e-3", "Too many branches"),
    ],
)
def test_a_refusal_names_the_line(model, engine, line, cause):
    with pytest.raises(fl.FitlingError) as refusal:
        fl.fit(model, [1, 2, 3], [2, 4, 6], [1.0], engine=engine)

    assert all(part in str(refusal.value) for part in (__file__, line, cause))


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_changed_global_is_seen(engine):
    factor = [3.0]

    def model(x, a):
        return a * factor[0] * x

    first = fl.fit(model, [1, 2], [12, 24], engine=engine)
    factor[0] = 4.0
    second = fl.fit(model, [1, 2], [12, 24], engine=engine)

    assert [*first.theta, *second.theta] == pytest.approx([4, 3])


@pytest.mark.parametrize("engine", ["numpy", "native", "jax"])
@pytest.mark.parametrize("index", [3, -4, 0.5])
def test_an_index_out_of_range_is_refused(engine, index):
    settings = {"optimizer": fl.sgd(0.1), "updates": 2, "engine": engine}
    for model, theta in [(lambda x, table: table[x], [np.ones(3)]), (fl.embedding(3, 1), None)]:
        with pytest.raises(fl.FitlingError, match="out of range"):
            fl.fit(model, [0, 1, index], [1, 2, 3], theta, **settings)
    with pytest.raises(fl.FitlingError, match="out of bounds"):
        fl.fit(lambda x, w: w * x[2], [[1, 2]], [1])


def test_a_graph_prints_readably():
    graph = trace(
        lambda x, w: np.exp(w * x), [placeholder("x", (), float, True), placeholder("w", (), float)]
    )

    assert repr(graph).splitlines() == [
        "v0 = multiply(w, x)  # float64[] per example",
        "v1 = exp(v0)  # float64[] per example",
        "return v1",
    ]
