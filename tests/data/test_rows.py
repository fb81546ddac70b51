"""What users hold, as rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from curves import SIGMA, X, Y, decay, line

import fitling as fl


@pytest.mark.parametrize(
    "series", [lambda v: pd.Series(v, dtype="int16"), lambda v: pl.Series(v, dtype=pl.Int16)]
)
def test_small_integers_do_not_overflow(series):
    x = [100, 200, 300, 400]

    assert fl.fit(lambda x, a: a * x**2, series(x), 3 * np.square(x)).theta == pytest.approx([3])


def test_masked_rows_are_left_out():
    assert fl.fit(
        line, range(5), np.ma.masked_equal([1, 3, 999, 7, 9], 999)
    ).theta == pytest.approx([2, 1])


def test_a_tables_columns_are_matched_by_name():
    table = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [0.0, 1, 0, 2]})
    fit = fl.fit(lambda x, w: x @ w, table, 2 * table.a - table.b, [fl.unknown(2)])

    assert fit.predict(pl.DataFrame({"b": [1.0], "other": [9], "a": [4.0]})) == pytest.approx([7])


def test_lagged():
    x, y = fl.lagged([1, 2, 3, 4, 5], 3)

    assert (x.tolist(), y.tolist()) == ([[1, 2, 3], [2, 3, 4]], [4, 5])


TABLE = pd.DataFrame({"x": X, "y": Y, "s": SIGMA, "g": X > 2})
SORTED = TABLE.sort_values("y")


@pytest.mark.parametrize(
    "call",
    [
        lambda: fl.fit(decay, TABLE.x, SORTED.y),
        lambda: fl.fit("a * x", TABLE[["s", "x"]], TABLE.y, sigma=SORTED.s),
        lambda: fl.fit("a * x + b * s", {"x": TABLE.x, "s": SORTED.s}, Y),
        lambda: fl.fit(decay, X, Y, validation=(TABLE.x, SORTED.y)),
        lambda: fl.fit_many(decay, TABLE.x, TABLE.y, by=SORTED.g),
        lambda: fl.curve_fit(decay, TABLE.x, SORTED.y),
        lambda: fl.mse_loss(line)(TABLE.x, SORTED.y)([1, 1]),
        lambda: fl.accuracy(TABLE.x, SORTED.g),
        lambda: fl.Regressor().fit(TABLE[["x"]], SORTED.y),
        lambda: (
            fl.Regressor(epochs=1, members=1).fit(TABLE[["x"]], Y).score(TABLE[["x"]], SORTED.y)
        ),
    ],
)
def test_the_same_labels_in_another_order_are_refused(call):
    with pytest.raises(fl.FitlingError, match="index labels in another order"):
        call()


def test_other_labels_are_paired_by_position():
    fit = fl.fit(line, TABLE.x[:-1], TABLE.y[1:])
    assert fit.theta == pytest.approx(np.polyfit(X[:-1], Y[1:], 1))


@pytest.mark.parametrize("options", [{}, {"optimizer": fl.lbfgs()}])
def test_a_masked_cell_leaves_out_that_cell_alone(options):
    def both(x, a, b):
        return np.stack([a * x, b + x])

    y = np.ma.array(np.column_stack([Y, Y**2]), mask=np.c_[X < 2, X > 1.5])
    fit, (first, second) = fl.fit(both, X, y, **options), ~y.mask.T
    expected = X[first] @ Y[first] / (X[first] @ X[first]), np.mean((Y**2 - X)[second])
    assert fit.theta == pytest.approx(expected, rel=1e-5)
    assert fit.loss == pytest.approx(np.mean((fit.predict(X) - y) ** 2))
    assert fl.fit_many(both, X, [y.filled(np.nan)])[0].theta == pytest.approx(expected)
