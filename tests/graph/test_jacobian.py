"""Jacobians of every shape, against finite differences of plain NumPy."""

import numpy as np
import pytest

import fitling as fl
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.graph.jacobian import jacobian
from fitling.graph.node import FLOAT64, placeholder
from fitling.graph.tracing import trace


def mixed(x, w):
    return np.sin(np.outer(x, w)).sum(axis=1) * np.exp(w[0])


def recurrent(x, w):
    return fl.scan(lambda h, item: (np.tanh(h * w + item), h.sum()), w, x)[1]


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("function", [mixed, recurrent])
@pytest.mark.parametrize(("outputs", "size"), [(2, 5), (7, 3), (40, 12), (12, 30)])
def test_jacobians_match_differences(outputs, size, function, engine):
    rng = np.random.default_rng(0)
    rows, values = rng.normal(size=(5, outputs)), rng.normal(size=size)
    x, w = placeholder("x", (outputs,), FLOAT64, True), placeholder("w", (size,), FLOAT64)
    slopes = jacobian(trace(function, [x, w]), [w]).node
    (found,) = Rowwise([x], [slopes], {w: values}, Hardware(engine))([rows])
    expected = [
        [
            (function(row, values + h) - function(row, values - h)) / 2e-6
            for h in 1e-6 * np.eye(size)
        ]
        for row in rows
    ]
    np.testing.assert_allclose(found, np.swapaxes(expected, 1, 2), atol=1e-6)
