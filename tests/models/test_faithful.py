"""A graph must be the function that it was traced from."""

import numpy as np
import pytest
from curves import GRID, X, Y, line

import fitling as fl


def swallows_errors(x, a):
    try:
        return a * x if x > 5 else a
    except Exception:
        return a


def through_a_view(x, a):
    values = a * x * np.ones(2)
    first = values[:1]
    first *= 3
    return values.sum()


def by_type(x, a):
    return a * x * (2 if type(a).__module__ == "numpy" else 1)


def only_far_along(x, a):
    y = a * np.array(x)
    y[30:] = 0
    return y


@pytest.mark.parametrize(
    "model", [through_a_view, by_type, only_far_along, lambda x, a: a * x / np.size(x)]
)
def test_the_function_itself_is_what_is_fitted(model):
    a = np.float64(3)
    y = np.array([model(t, a) for t in X]) if model is through_a_view else model(X, a)

    assert fl.fit(model, X, y).theta == pytest.approx([3])
    assert fl.fit_many(model, X, [y, 2 * y]).params["a"] == pytest.approx([3, 6])


def test_a_function_that_runs_on_the_whole_array_means_that():
    # Called on the array, it takes the `except` branch.
    assert fl.curve_fit(swallows_errors, GRID, GRID)[0] == pytest.approx([np.mean(GRID)])


@pytest.mark.parametrize(
    "call",
    [
        lambda: fl.fit(by_type, X, Y, engine="native"),
        lambda: fl.minimize(lambda a: (by_type(1, a) - 3) ** 2),
        lambda: fl.fit(line, X, Y, loss=fl.Loss(lambda p, y: (by_type(1, p) - y) ** 2)),
    ],
)
def test_a_graph_that_differs_from_its_function_is_refused(call):
    with pytest.raises(fl.FitlingError, match="as Fitling traced it"):
        call()


def in_place(x, a):
    def double(values):
        values *= 2

    values = a * x * np.ones(2)
    double(values)
    return values.sum()


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (in_place, X),
        (lambda x, a: a * np.linalg.diagonal(x.reshape(2, 2, 2))[1].sum(), X.reshape(5, 8)),
        (lambda x, a: a * np.floor(np.log10(x)), 10.0 ** np.arange(-3, 16)),
        (lambda x, a: a * np.ceil(np.log2(x)), 2.0 ** np.arange(-9, 60)),
        (lambda x, a: a * ((x + 1e8) ** 2 - 1e16 - 2e8 * x), 1000 * X),
    ],
)
def test_a_faithful_graph_fits(model, x):
    assert fl.fit(model, x, [model(row, 3.0) for row in x]).theta == pytest.approx([3])
