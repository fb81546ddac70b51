"""The compiled elementwise functions against NumPy in a wider type, in units in the last place."""

import numpy as np
import pytest
import scipy.special

from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.graph.node import placeholder
from fitling.graph.tracing import trace

OF_ONE = [
    "exp",
    "expm1",
    "exp2",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "cbrt",
    "tanh",
    "sinh",
    "cosh",
    "arcsinh",
    "arccosh",
    "arctanh",
    "sin",
    "cos",
    "tan",
    "arctan",
    "arcsin",
    "arccos",
    "sign",
    "floor",
    "rint",
]
OF_TWO = ["power", "arctan2", "hypot", "maximum", "minimum", "remainder", "copysign"]


def awkward_numbers(dtype, rng):
    info = np.finfo(dtype)
    edges = [
        0,
        1,
        0.5,
        2,
        3,
        np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        88.5,
        709.5,
        1e22,
    ]
    everywhere = 2.0 ** rng.uniform(info.minexp - 10, info.maxexp - 1, 3000)
    usual = np.concatenate(
        [rng.uniform(0, 2, 4000), 10 ** rng.uniform(-3, 3, 4000), 1 + rng.normal(0, 1e-3, 500)]
    )
    sizes = np.concatenate([edges, everywhere, usual, np.arange(1, 300) * np.pi / 2]).astype(dtype)
    return np.concatenate([sizes, -sizes]), np.array([*edges, *np.negative(edges)], dtype)


def compiled(function, *columns):
    names = [placeholder(f"c{k}", (), column.dtype, True) for k, column in enumerate(columns)]
    return Rowwise(names, [trace(function, names)], {}, Hardware("native"))(columns)[0]


def assert_within_four_ulp(found, exact):
    rounded = exact.astype(found.dtype)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(found.dtype).max / 2))
    assert np.max(abs(found - exact)[is_finite] / spacing[is_finite]) <= 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OF_ONE)
@np.errstate(all="ignore")
def test_functions_of_one_number(name, dtype):
    x, _ = awkward_numbers(dtype, np.random.default_rng(0))
    function = getattr(np, name)

    assert_within_four_ulp(compiled(function, x), function(x.astype(np.longdouble)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OF_TWO)
@np.errstate(all="ignore")
def test_functions_of_two_numbers(name, dtype):
    rng = np.random.default_rng(1)
    x, edges = awkward_numbers(dtype, rng)
    a = np.concatenate([x, x, np.repeat(edges, len(edges))])
    b = np.concatenate(
        [rng.permutation(x), np.round(rng.permutation(x)), np.tile(edges, len(edges))]
    )
    function = getattr(np, name)

    assert_within_four_ulp(
        compiled(function, a, b), function(a.astype(np.longdouble), b.astype(np.longdouble))
    )


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "gammaln", "digamma", "logit", "ndtr"])
def test_special_functions(name):
    x, function = np.random.default_rng(2).uniform(-8, 12, 2000), getattr(scipy.special, name)

    np.testing.assert_allclose(compiled(function, x), function(x), rtol=1e-11, atol=1e-13)
