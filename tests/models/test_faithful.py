"""A graph must be the function that it was traced from."""

import numpy as np
import pytest
from curves import GRID, X, Y, line

import fitling as fl


def test_the_size_of_one_example_is_not_taken_for_the_columns():
    with pytest.raises(fl.FitlingError, match="one example at a time"):
        fl.fit(lambda x, a: a * x / x.size, GRID, GRID)


def test_the_users_own_except_cannot_hide_a_branch():
    def model(x, a):
        try:
            return a * x if x > 5 else a
        except Exception:
            return a

    with pytest.raises(fl.FitlingError, match=r"np\.where"):
        fl.fit(model, GRID, GRID)


def through_a_view(x, a):
    values = a * x * np.ones(2)
    first = values[:1]
    first *= 3
    return values.sum()


def by_type(x, a):
    return a * x * (2 if isinstance(a, float) else 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fl.fit(through_a_view, X, Y),
        lambda: fl.fit(by_type, X, Y),
        lambda: fl.fit_many(by_type, X, [Y, Y]),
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
