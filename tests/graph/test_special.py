"""Special functions, complex arithmetic and transforms, against SciPy's and NumPy's own."""

import numpy as np
import pytest
from scipy import special, stats

import fitling as fl
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.graph.interpreter import evaluate
from fitling.graph.jacobian import jacobian
from fitling.graph.node import placeholder
from fitling.graph.special import _SLOPES, entry_points
from fitling.graph.tracing import trace
from fitling.standins.copies import tracing_copy

RNG = np.random.default_rng(0)


def natively(function, *columns):
    names = [placeholder(f"x{k}", (), float, True) for k in range(len(columns))]
    graph = trace(tracing_copy(function), names)
    return Rowwise(names, [graph], {}, Hardware("native"))(columns)[0]


def test_the_faddeeva_function_is_right_in_both_half_planes():
    x = RNG.choice([-1, 1], 4000) * 10 ** RNG.uniform(-4, 6, 4000)
    y = np.append(10 ** RNG.uniform(-8, 6, 3000), RNG.uniform(-4, 0, 1000))

    parts = natively(lambda x, y: [(w := special.wofz(x + 1j * y)).real, w.imag], x, y)

    np.testing.assert_allclose(parts.view(complex)[:, 0], special.wofz(x + 1j * y), rtol=1e-13)


@pytest.mark.parametrize("branch", [0, -1])
def test_lamberts_function_is_right_from_end_to_end(branch):
    below_zero = -np.exp(-1 - 10 ** RNG.uniform(-6, 2.8, 2000))
    x = below_zero if branch else np.append(below_zero, [0, *10 ** RNG.uniform(-300, 300, 2000)])

    found = natively(lambda x: special.lambertw(x, branch).real, x)

    np.testing.assert_allclose(found, special.lambertw(x, branch).real, rtol=1e-9)


@pytest.mark.parametrize("name", _SLOPES)
def test_each_identity_gives_the_slope(name):
    function, leading = getattr(special, name), [1.7] * (entry_points()[name][1] - 1)

    (slope,) = fl.gradient(lambda x: function(*leading, x), [0.6])

    ends = function(*leading, np.array([0.6 - 1e-6, 0.6 + 1e-6]))
    assert slope == pytest.approx(np.diff(ends)[0] / 2e-6, rel=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        *(
            getattr(np, name)
            for name in [
                "exp",
                "log",
                "sqrt",
                "sin",
                "cos",
                "tan",
                "sinh",
                "tanh",
                "arctan",
                "expm1",
            ]
        ),
        special.erfc,
        lambda z: z**2.5 + z**-3 + 2**z + z**z + (1j * z.real) ** 0.7,
        lambda z: (z - 2j) / (z.conj() + 1) + abs(z) - np.angle(z),
    ],
)
def test_complex_functions_take_numpys_branch(function):
    z, name = RNG.normal(0, 2, (200, 2)), placeholder("z", (2,), float, True)

    graph = trace(lambda z: [(w := function(z[0] + 1j * z[1])).real, w.imag], [name])

    found = np.ascontiguousarray(evaluate([graph], {name: z})[0]).view(complex)
    np.testing.assert_allclose(found, function(z.view(complex)), rtol=1e-10)


@pytest.mark.parametrize("size", [2, 31, 96, 257, 1000])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.fft.fft(a).imag + np.fft.ifft(a * 1j).real,
        lambda a: np.fft.irfft(np.fft.rfft(a) ** 2, len(a)),
        lambda a: np.convolve(a, a[: len(a) // 2 + 1] ** 2, "same"),
        lambda a: np.correlate(a[1:], np.sin(a), "same"),
        lambda a: np.gradient(a / a.max(), np.arange(len(a)) ** 1.5),
        lambda a: np.interp(3 * a, np.linspace(-2, 2, len(a)) ** 3, a),
    ],
)
def test_whole_curves_and_their_forward_slopes(function, size):
    base, direction = np.random.default_rng(size).normal(size=(2, size))
    t = placeholder("t", (), float)

    graph = trace(lambda t: function(base + t * direction), [t])
    value, slope = evaluate([graph, jacobian(graph, [t]).node], {t: np.zeros(())})

    below, above = (function(base + h * direction) for h in (-1e-8, 1e-8))
    np.testing.assert_allclose(value, function(base), atol=1e-9)
    assert slope[:, 0] == pytest.approx((above - below) / 2e-8, rel=1e-3, abs=1e-4)


def test_a_formula_has_line_shapes_and_special_functions():
    x = np.linspace(-3, 5, 50)
    shapes = stats.norm.pdf(x, 1, 0.5) + stats.cauchy.pdf(x, 2, 0.3)
    y = 2 * (shapes + special.voigt_profile(x, 0.4, 0.2) + special.jv(2, x) + np.angle(x + 2j))
    sum_ = "gaussian(x, 1, .5) + lorentzian(x, 2, .3) + voigt(x, 0, .4, .2) + jv(2, x)"

    assert fl.fit(f"a * ({sum_} + angle(x + 2j))", x, y).loss < 1e-25
    half = fl.fit("a * pseudo_voigt(x, 1, 3, .4)", x, y).predict([1, 2.5])
    assert half[0] == pytest.approx(2 * half[1])
